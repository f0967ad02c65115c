"""A real Ray cluster, on this machine's loopback address alone."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from PIL import Image

import groundvec
from groundvec.toolkit.extraction import windows
from groundvec.toolkit.extraction.totals import Totals
from groundvec.toolkit.runtime.cluster import open_cluster
from groundvec.toolkit.stores.regions import RegionStore

from support import WORDS, assert_same

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def cluster(home):
    with open_cluster(True, "cpu") as opened:
        yield opened


def descendants():
    return [
        process for process in psutil.Process().children(recursive=True) if process.status() != psutil.STATUS_ZOMBIE
    ]


@pytest.mark.parametrize("kind", ["bert", "lxmert"])
def test_one_run_three_shards_and_ray_agree(cluster, request, kind, captions, regions, monkeypatch):
    options = {"model": request.getfixturevalue(kind), "corpus": captions, "words": WORDS, "features": regions}
    expected = groundvec.extract(**options)
    shards = [
        f"{index}.zarr" for index in range(3) if groundvec.extract(output=f"{index}.zarr", shard=(index, 3), **options)
    ]
    assert_same(groundvec.load_vectors(groundvec.merge(shards, "all.zarr")), expected)
    monkeypatch.setitem(windows.WINDOW_SIZES, "cpu", 150)
    merge, merged, killed = Totals.merge, [], []

    def lose_the_workers(*arguments):
        if len(merged) == 2:
            killed.extend(
                process.pid
                for process in descendants()
                if " ".join(process.cmdline()).startswith(("ray::IDLE", "ray::_pool"))
            )
            for pid in killed:
                os.kill(pid, signal.SIGKILL)
        merged.append(merge(*arguments))

    monkeypatch.setattr(Totals, "merge", lose_the_workers)
    vectors = groundvec.extract(ray=True, **options)
    assert killed and len(merged) > 8 and "Ray" in vectors.attrs["device"]
    assert_same(vectors, expected)


def test_words_alone_and_photos(cluster, bert, detector):
    assert_same(*(groundvec.extract(bert, words=WORDS, alone=True, ray=ray) for ray in (True, False)))
    options = {"words": {"Dog": ["dogs"], "dog": [], "volcano": []}, "cased": True}
    assert_same(*(groundvec.extract(bert, ["Dog sees dogs", "A dog"], ray=ray, **options) for ray in (True, False)))
    Path("photos").mkdir()
    for number in range(3):
        Image.new("RGB", (40, 30), (80 * number, 20, 200)).save(f"photos/{number}.png")
    on_ray, here = (
        RegionStore(groundvec.features("photos", f"{ray}.zarr", detector=detector, ray=ray)) for ray in (True, False)
    )
    assert (on_ray.keys, on_ray.counts.tolist()) == (here.keys, here.counts.tolist())
    assert on_ray.regions(2).features == pytest.approx(here.regions(2).features, rel=2e-3)


def test_a_local_cluster_has_no_dashboard_and_listens_on_loopback(cluster):
    processes = descendants()
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)
    listening = {
        c.laddr.ip for process in processes for c in process.net_connections() if c.status == psutil.CONN_LISTEN
    }
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
