import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xarray
from PIL import Image

import groundvec
from groundvec import GroundvecError
from groundvec.errors import Stopped
from groundvec.toolkit.extraction import windows
from groundvec.toolkit.extraction.sinks import WordSink
from groundvec.toolkit.images.detection.detector import Detector
from groundvec.toolkit.stores.regions import RegionWriter

from support import WORDS, assert_same, sentences, write_lines, write_tsv

# The command line, saving all the time, in small windows and chunks. At its Nth step of work it sends itself a signal.
EAGER = """
import os, sys
from groundvec import cli
from groundvec.toolkit.artifacts import resuming
from groundvec.toolkit.extraction import sinks, windows
from groundvec.toolkit.stores import regions, vectors
resuming.SAVE_EVERY_SECONDS, resuming._SAVING_SHARE = 0.01, 0.5
windows.WINDOW_SIZES["cpu"], regions._CHUNK_BYTES = 20_000, 20_000
number, last, steps = int(sys.argv.pop(1)), int(sys.argv.pop(1)), []

def counted(step):
    def count(*arguments):
        steps.append(print("step", flush=True))
        if len(steps) == last:
            os.kill(os.getpid(), number)
        return step(*arguments)
    return count

for owner, name in (sinks.WordSink, "add"), (regions.RegionWriter, "add"), (vectors.Vectors, "layer"):
    setattr(owner, name, counted(getattr(owner, name)))
cli.main()
"""


def contents(path):
    return xarray.open_zarr(path).load()


def stop_at(monkeypatch, owner, method, call):
    """Sends this process SIGTERM during that call of a method. Returns the list of calls so far."""
    calls, original = [], getattr(owner, method)

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    monkeypatch.setattr(owner, method, counted)
    return calls


@pytest.mark.parametrize("command", ["extract", "features", "merge regions", "merge vectors"])
def test_killed_at_random_moments(command, bert, words, pairs):
    corpus, table = write_lines(Path("c.txt"), sentences(3000)), write_tsv(Path("f.tsv"), range(1500))
    if command == "merge regions":
        arguments = ["merge", *(groundvec.features(table, f"{n}.zarr", shard=(n, 2)) for n in range(2))]
    elif command == "merge vectors":
        arguments = [
            "merge",
            *(f"{n}.zarr" for n in range(2) if groundvec.extract(bert, corpus, f"{n}.zarr", words=WORDS, shard=(n, 2))),
        ]
    else:
        arguments = ["features", table] if command == "features" else ["extract", bert, corpus, "--words", words]

    def steps(output, number=0, last=0):
        """The exit status, and how many steps of work were begun."""
        command = [sys.executable, "-c", EAGER, *map(str, [int(number), last, *arguments]), "-o", output]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout.count("step")

    (status, whole), random = steps("straight.zarr"), np.random.default_rng(0)
    resumes = command != "merge vectors"
    assert status == 0
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT) if resumes else (signal.SIGKILL,):
        status, _ = steps("killed.zarr", number, int(whole * random.uniform(0.1, 0.2)) + 2)
        assert status == (-number if number == signal.SIGKILL else 128 + number)
        for path in "killed.zarr", "killed.zarr.groundvec-partial/new/killed.zarr":
            with pytest.raises(GroundvecError):
                groundvec.score(path, pairs)
    status, rest = steps("killed.zarr")
    assert status == 0 and (0 < rest < 0.8 * whole if resumes else rest == whole)
    xarray.testing.assert_allclose(contents("killed.zarr"), contents("straight.zarr"), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("kind", "contexts"), [("bert", "mean"), ("bert", "max"), ("uniter", "min")])
@pytest.mark.parametrize("call", [2, 15])
def test_a_stopped_extraction_does_only_the_rest(request, kind, contexts, call, captions, regions, pairs, monkeypatch):
    monkeypatch.setitem(windows.WINDOW_SIZES, "cpu", 1500)
    options = {
        "model": request.getfixturevalue(kind),
        "corpus": captions,
        "words": WORDS,
        "features": regions,
        "contexts": contexts,
    }
    options |= {"batch_tokens": 1, "modality": "mm" if kind == "uniter" else "lang"}
    calls = stop_at(monkeypatch, WordSink, "add", call)
    with pytest.raises(Stopped):
        groundvec.extract(output="v.zarr", **options)
    assert len(calls) == call
    with pytest.raises(GroundvecError, match="unfinished"):
        groundvec.score("v.zarr", pairs)
    for change, name in (
        ({"words": WORDS[:4]}, "words"),
        ({"corpus": pl.read_csv(captions)[:30]}, "corpus"),
        ({"layers": 1}, "layers"),
    ):
        with pytest.raises(GroundvecError, match=f"differs from this job in its.*{name}"):
            groundvec.extract(output="v.zarr", **options | change)
    resumed, in_two_parts = groundvec.extract(output="v.zarr", **options), len(calls)
    straight = groundvec.extract(**options)
    assert_same(resumed, straight)
    assert (len(calls), resumed.attrs["summary"]["tokens"]) == (2 * in_two_parts, straight.attrs["summary"]["tokens"])
    assert [path.name for path in Path().iterdir()] == ["v.zarr"]


def test_stopped_conversion_and_detection_do_only_the_rest(detector, monkeypatch):
    Path("photos").mkdir()
    for number in range(4):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (30, 40, 3), np.uint8)).save(
            f"photos/{number}.png"
        )
    for source, owner, method in (
        (write_tsv(Path("f.tsv"), range(4)), RegionWriter, "add"),
        ("photos", Detector, "detect"),
    ):
        calls = stop_at(monkeypatch, owner, method, 2)
        with pytest.raises(Stopped):
            groundvec.features(source, f"{method}.zarr", detector=detector)
        resumed = contents(groundvec.features(source, f"{method}.zarr", detector=detector))
        assert len(calls) == 4
        xarray.testing.assert_identical(
            resumed, contents(groundvec.features(source, "straight.zarr", detector=detector, overwrite=True))
        )


def test_run_picks_up_where_it_stopped(bert, lxmert, captions, regions, pairs, monkeypatch):
    def run(**changes):
        return groundvec.run(
            captions, [bert, lxmert], "study", benchmarks=pairs, features=regions.with_name("features.tsv"), **changes
        )

    def written():
        return {
            path: path.stat().st_mtime_ns
            for path in Path("study").rglob("*")
            if path.is_file() and "partial" not in str(path)
        }

    stop_at(monkeypatch, WordSink, "add", 45)
    with pytest.raises(Stopped):
        run()
    before, best = written(), run()
    assert Path("study/bert-onnx.zarr/zarr.json") in before and Path("study/lxmert-onnx.zarr/zarr.json") not in before
    after = written()
    assert before.items() <= after.items()
    assert run().equals(best) and written() == after
    with pytest.raises(GroundvecError, match=r"in its --per-word.*--overwrite"):
        run(per_word=1)
    assert written() == after
    assert not run(per_word=1, overwrite=True).equals(best)
