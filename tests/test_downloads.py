import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.artifacts.outputs import Output
from groundvec.toolkit.artifacts.seals import NOTED_FILE, write_note
from groundvec.toolkit.commands import loading
from groundvec.toolkit.inputs import datasets
from groundvec.toolkit.runtime import limits
from groundvec.toolkit.sources import models
from groundvec.toolkit.sources.downloads import Download
from groundvec.toolkit.stores import static

from support import WORDS, cli


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GROUNDVEC_HOME", str(tmp_path / "home"))


@pytest.fixture
def unreachable(monkeypatch):
    """Points every default download at a closed port of this machine."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for name, download in datasets.DOWNLOADS.items():
            monkeypatch.setitem(datasets.DOWNLOADS, name, replace(download, url=f"{address}/{name}"))
        for module in datasets, sys.modules[groundvec.fetch.__module__]:
            monkeypatch.setattr(module, "NORMS", replace(datasets.NORMS, url=f"{address}/norms"))
        yield address


def test_a_checked_download_is_fetched_once(server):
    folder, address = server
    (folder / "a").write_bytes(b"content")
    download = Download("a", address + "a", hashlib.sha256(b"content").hexdigest())
    assert download.fetch().read_bytes() == b"content"
    (folder / "a").unlink()
    assert download.fetch().read_bytes() == b"content"


@pytest.mark.parametrize("name", ["lxmert", "vokenization", "checked"])
@pytest.mark.parametrize("served", ["absent", "page", "broken"])
def test_an_error_page_or_a_part_is_never_kept(server, name, served):
    folder, address = server
    (folder / "page").write_text("<html>Please log in</html>")
    (folder / "broken").write_bytes(bytes(5000))
    download = replace(models.RELEASED.get(name, datasets.NORMS), url=address + served)
    with pytest.raises(GroundvecError) as caught:
        download.fetch()
    assert download.url in str(caught.value) and str(download.path) in str(caught.value)
    assert not list(download.path.parent.iterdir())


def test_released_weights_and_glove_come_from_their_archives(server, bert_checkpoint, corpus, pairs, monkeypatch):
    folder, address = server
    shutil.make_archive(str(folder / "vlm"), "zip", bert_checkpoint.parent, bert_checkpoint.name)
    monkeypatch.setitem(
        models.RELEASED, "vokenization", replace(models.RELEASED["vokenization"], url=address + "vlm.zip")
    )
    with monkeypatch.context() as patch:
        patch.setattr(limits, "ARCHIVE_BYTES", 1000)
        with pytest.raises(GroundvecError, match="past the limit of 1,000 bytes unpacked"):
            groundvec.export_model("vokenization")
    assert groundvec.extract("vokenization", corpus, words=WORDS).attrs["model"]["paper_model"] == "vokenization"
    with zipfile.ZipFile(folder / "glove.zip", "w") as archive:
        archive.writestr("glove.6B.50d.txt", "dog 1 2\n")
        archive.writestr("glove.6B.300d.txt", "dog 1 2 3\n")
    monkeypatch.setattr(loading, "GLOVE", replace(static.GLOVE, url=address + "glove.zip"))
    assert groundvec.load_vectors("glove")["dog", 0].tolist() == [1, 2, 3]


def test_offline_defaults_are_named_and_needed_ones_are_errors(unreachable, store, bert, corpus, caplog):
    assert set(groundvec.score(store)["benchmark"]) == {"wordsim353", "simlex999"}
    assert all(f"without {name}" in caplog.text for name in ("rg65", "men", "simverb3500", "the concreteness norms"))
    for call in lambda: groundvec.score(store, "men"), lambda: groundvec.sample(corpus):
        with pytest.raises(GroundvecError, match=r"(?s)put it at.*groundvec fetch.*-b wordsim353"):
            call()
    with pytest.raises(GroundvecError, match=r"(?s)Fetched .*onnx, but not these.*rg65.*norms"):
        groundvec.fetch(str(bert))
    errors = cli("export", "some/model", status=1, env=os.environ | {"HF_ENDPOINT": unreachable}).stderr
    assert f"{unreachable}/some/model" in errors and "some--model" in errors


def test_many_jobs_share_a_cache(tmp_path):
    made = []

    def make(draft):
        made.append(draft.path.write_text("half"))
        time.sleep(0.1)
        draft.path.write_text("whole")
        write_note(draft.path, {})

    entry = Output(tmp_path / "entry", NOTED_FILE)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: entry.cached(make, entry.path.exists).read_text(), range(4))) == ["whole"] * 4
    assert len(made) == 1


def test_a_full_cache_needs_no_connection(home, bert_checkpoint, corpus):
    shutil.copytree(home / "downloads", "home/downloads")
    shutil.copytree(bert_checkpoint, "home/downloads/google-bert--bert-base-uncased")
    code = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import groundvec
groundvec.fetch("bert")
groundvec.run(sys.argv[1], "bert", "study")
"""
    done = subprocess.run([sys.executable, "-c", code, corpus], capture_output=True, text=True)
    assert done.returncode == 0 and Path("study/report.html").exists(), done.stderr
