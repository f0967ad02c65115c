"""Outputs and cache entries are never stale, swapped or lost."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image

import groundvec
from groundvec import GroundvecError
from groundvec.errors import Stopped
from groundvec.toolkit.artifacts import identity, resuming, staging
from groundvec.toolkit.artifacts.outputs import Output
from groundvec.toolkit.artifacts.seals import NOTED_FILE, write_note
from groundvec.toolkit.corpus import sampling
from groundvec.toolkit.extraction.sinks import WordSink
from groundvec.toolkit.sources.downloads import Download
from groundvec.toolkit.sources.models import ModelSource
from groundvec.toolkit.stores.regions import RegionStore, RegionWriter

from support import WORDS, assert_same, image_regions, sentences, stacked, tsv_line, write_lines, write_tsv


@pytest.fixture
def own_cache(home, monkeypatch):
    shutil.copytree(home / "downloads", "home/downloads")
    monkeypatch.setenv("GROUNDVEC_HOME", str(Path("home").resolve()))


def before(monkeypatch, owner, name, action):
    """Runs `action` before the first call of a function. Returns the list of calls."""
    calls, original = [], getattr(owner, name)

    def wrapped(*arguments, **options):
        calls.append(None)
        if len(calls) == 1:
            action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapped)
    return calls


def fail_rename_to(monkeypatch, name, error):
    rename = Path.rename

    def failing(self, target):
        if Path(target) == Path(name).resolve() and self.parent.name == "new":
            raise error
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", failing)


def overwrite_bytes(path, start, content):
    with path.open("rb+") as file:
        file.seek(start)
        file.write(content)


def test_a_failed_rename_keeps_the_old_output_and_the_finished_work(bert, corpus, monkeypatch):
    old = groundvec.extract(bert, ["a dog"], "v.zarr", words=WORDS)
    with monkeypatch.context() as patch:
        fail_rename_to(patch, "v.zarr", OSError(errno.EBUSY, "Device or resource busy"))
        with pytest.raises(GroundvecError, match=r"busy\. It is kept as .*new.v\.zarr"):
            groundvec.extract(bert, corpus, "v.zarr", words=WORDS, overwrite=True)
    assert_same(groundvec.load_vectors("v.zarr"), old)
    expected = groundvec.extract(bert, corpus, words=WORDS)
    monkeypatch.delattr(WordSink, "add")
    assert_same(groundvec.extract(bert, corpus, "v.zarr", words=WORDS, overwrite=True), expected)
    assert [path.name for path in Path().iterdir()] == ["v.zarr"]


@pytest.mark.parametrize("taken", ["", "vectors/c/1"])
def test_finished_work_that_was_moved_away_is_done_again(bert, corpus, taken, monkeypatch):
    with monkeypatch.context() as patch:
        fail_rename_to(patch, "v.zarr", OSError(errno.EBUSY, "Device or resource busy"))
        with pytest.raises(GroundvecError, match="It is kept as"):
            groundvec.extract(bert, corpus, "v.zarr", words=WORDS)
    shutil.rmtree(Path("v.zarr.groundvec-partial/new/v.zarr", taken))
    expected = groundvec.extract(bert, corpus, "v.zarr", words=WORDS[: None if taken else 3])
    assert_same(groundvec.load_vectors("v.zarr"), expected)


def test_progress_without_its_draft_starts_again(monkeypatch):
    table = write_tsv(Path("f.tsv"), range(5))
    before(monkeypatch, RegionWriter, "add", lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Stopped):
        groundvec.features(table, "r.zarr")
    shutil.rmtree("r.zarr.groundvec-partial/new")
    assert RegionStore(groundvec.features(table, "r.zarr")).keys == list("01234")


def test_a_mount_point_is_refused_before_any_work(bert, corpus, monkeypatch):
    Path("volume").mkdir()
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "volume")
    monkeypatch.delattr(WordSink, "add")
    with pytest.raises(GroundvecError, match="volume is a mount point"):
        groundvec.extract(bert, corpus, "volume", words=WORDS)


def test_a_failed_rename_leaves_a_page_with_its_own_files(store, pairs, monkeypatch):
    groundvec.report(store, "r.html", pairs)
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    fail_rename_to(monkeypatch, "r.html", OSError(errno.EACCES, "Permission denied"))
    with pytest.raises(GroundvecError, match="It is kept as"):
        groundvec.report(store, "r.html", pairs, transform="center", overwrite=True)
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.parametrize("call", ["report(store, 'out.html', pairs)", "convert(store, 'out.txt', 1)"])
def test_killed_between_its_two_renames_a_command_just_runs_again(call, store, pairs):
    code = f"""
import os, pathlib, sys
from groundvec import convert, report
store, pairs, rename = *sys.argv[1:], pathlib.Path.rename
pathlib.Path.rename = lambda old, new: (rename(old, new), new.parent == new.cwd() and os.kill(os.getpid(), 9))[0]
{call}
"""
    assert subprocess.run([sys.executable, "-c", code, store, pairs]).returncode == -signal.SIGKILL
    eval(f"groundvec.{call}")
    assert len(list(Path().iterdir())) == 2


def test_run_spares_a_report_that_it_did_not_write(store, corpus, pairs):
    groundvec.run(corpus, store, "study", benchmarks=pairs)
    groundvec.report(store, page := Path("study/report.html"), pairs, transform="center", overwrite=True)
    centred = page.read_bytes()
    with pytest.raises(GroundvecError, match=r"report\.html looks like the work of `report`.*--overwrite"):
        groundvec.run(corpus, store, "study", benchmarks=pairs)
    assert page.read_bytes() == centred
    groundvec.run(corpus, store, "study", benchmarks=pairs, overwrite=True)
    assert page.read_bytes() != centred


def test_one_changed_image_in_a_large_file_is_seen(lxmert, captions, pairs):
    lines = [tsv_line(image, *image_regions(image)) for image in range(1, 13)]
    blank = " " * (50 << 20)

    def first_features():
        write_lines(Path("f.tsv"), [" " * (1 << 20), lines[0], blank, blank, *lines[1:]])
        groundvec.run(captions, lxmert, "study", benchmarks=pairs, features="f.tsv", overwrite=True)
        return RegionStore(Path("study/regions.zarr")).regions(0).features, stacked(
            groundvec.load_vectors("study/lxmert-onnx.zarr")
        )

    _, old_vectors = first_features()
    lines[0] = tsv_line(1, *image_regions(100))
    features, vectors = first_features()
    np.testing.assert_array_equal(features, image_regions(100)[0])
    assert not np.allclose(vectors, old_vectors, equal_nan=True)


def test_a_photo_of_the_same_name_and_size_is_another_photo(detector, bert, pairs):
    Path("photos").mkdir()
    corpus, found = write_lines(Path("c.csv"), ["text,image", "a dog,1"]), []
    for colour in "red", "blue":
        Image.new("RGB", (40, 30), colour).save("photos/1.png", compress_level=0)
        groundvec.run(corpus, bert, "s", benchmarks=pairs, features="photos", detector=detector, overwrite=True)
        found.append((Path("photos/1.png").stat().st_size, RegionStore(Path("s/regions.zarr")).fingerprint))
    assert found[0][0] == found[1][0] and found[0][1] != found[1][1]


def test_a_file_is_read_again_only_when_it_may_have_changed(own_cache, monkeypatch):
    file, reads = write_lines(Path("f"), ["a"]), before(monkeypatch, identity, "file_digest", lambda: None)
    first = identity.remembered_digests([file])
    assert identity.remembered_digests([file]) == first and len(reads) == 2  # too young to trust its time
    monkeypatch.setattr(identity, "_SETTLED_SECONDS", -1)
    assert [identity.remembered_digests([file]) for _ in range(3)] == [first] * 3 and len(reads) == 3
    status = file.stat()
    time.sleep(0.02)
    os.utime(write_lines(file, ["b"]), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert identity.remembered_digests([file]) != first


@pytest.mark.parametrize("output", [None, "v.zarr"])
@pytest.mark.parametrize("changed", ["corpus", "regions", "model"])
def test_an_input_that_changes_during_a_job_stops_it(changed, output, bert_checkpoint, lxmert, captions, monkeypatch):
    corpus, table = write_lines(Path("c.txt"), sentences(40)), write_tsv(Path("f.tsv"), range(13))
    model = groundvec.export_model(bert_checkpoint, "m")
    options = {"model": model, "corpus": corpus}
    if changed == "regions":
        options = {"model": lxmert, "corpus": captions, "features": groundvec.features(table, "r.zarr")}
    written = corpus.stat().st_mtime_ns
    change = {
        "corpus": lambda: os.utime(write_lines(corpus, sentences(40)[::-1]), ns=(written, written)),
        "regions": lambda: groundvec.features(write_tsv(table, range(12, -1, -1)), "r.zarr", overwrite=True),
        "model": lambda: groundvec.export_model(bert_checkpoint, "m", random_weights=True, overwrite=True),
    }[changed]
    before(monkeypatch, WordSink, "add", change)
    monkeypatch.setattr(resuming, "SAVE_EVERY_SECONDS", 0)
    with pytest.raises(GroundvecError, match="changed while groundvec was using it"):
        groundvec.extract(output=output, words=WORDS, **options)
    assert not list(Path().glob("v.zarr*"))


def test_the_other_commands_watch_their_inputs_too(own_cache, bert_checkpoint, monkeypatch):
    corpus, table = write_lines(Path("c.txt"), sentences(40)), write_tsv(Path("f.tsv"), range(3))
    config = shutil.copytree(bert_checkpoint, Path("m")) / "config.json"
    for owner, name, file, command in [
        (sampling._Quotas, "offer", corpus, lambda: groundvec.sample(corpus, words=WORDS)),
        (RegionWriter, "add", table, lambda: groundvec.features(table, "r.zarr")),
        (ModelSource, "write", config, lambda: groundvec.export_model("m")),
    ]:
        before(monkeypatch, owner, name, lambda file=file: overwrite_bytes(file, file.stat().st_size, b"\n"))
        with pytest.raises(GroundvecError, match=f"{file.name} changed while"):
            command()
    assert not Path("r.zarr").exists() and not list(Path("home/models-2").iterdir())


def test_a_loaded_model_never_runs_its_folders_successor(bert_checkpoint):
    model = groundvec.load_model(folder := groundvec.export_model(bert_checkpoint, "m"))
    trained = groundvec.embed(folder, "a dog", "dog").vectors
    groundvec.export_model(bert_checkpoint, "m", random_weights=True, overwrite=True)
    for use in groundvec.embed, lambda *arguments: groundvec.extract(arguments[0], ["a dog"], words=["dog"]):
        with pytest.raises(GroundvecError, match="load the model again"):
            use(model, "a dog", "dog")
    assert not np.allclose(groundvec.embed(folder, "a dog", "dog").vectors, trained)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("damage", ["zeros", "emptied", "groundvec.json", "groundvec-files.json"])
def test_a_damaged_cache_entry_is_made_again(own_cache, bert_checkpoint, corpus, precision, damage):
    expected = groundvec.extract(bert_checkpoint, corpus, words=WORDS, precision=precision)
    (folder,) = Path("home").glob("int8-*/*" if precision == "int8" else "models-*/*")
    if damage == "emptied":
        for file in folder.iterdir():
            file.unlink()
    else:
        overwrite_bytes(folder / "weights.bin", 500, bytes(16_000))
    if damage.endswith(".json"):
        (folder / damage).write_text("[]")
    assert_same(groundvec.extract(bert_checkpoint, corpus, words=WORDS, precision=precision), expected, 0)


@pytest.mark.parametrize("name", ["weights.bin", "tokenizer.json", "model.onnx"])
def test_a_damaged_folder_of_ones_own_is_refused(bert, name):
    overwrite_bytes(shutil.copytree(bert, Path("m")) / name, 100, bytes(100))
    with pytest.raises(GroundvecError, match=f"{name} is damaged"):
        groundvec.embed("m", "a dog", "dog")


def test_a_damaged_download_is_fetched_again(own_cache, server):
    folder, address = server
    (folder / "a").write_bytes(b"content")
    for damage in b"c\0\0tent", b"":
        Download("a", address + "a").fetch().write_bytes(damage)
        assert Download("a", address + "a").fetch().read_bytes() == b"content"
    Download("a", address + "a").path.write_bytes(b"put here by hand")
    with pytest.raises(GroundvecError, match=r"delete .*a\.groundvec\.json, and put it at"):
        Download("a", address + "absent").fetch()
    assert Download("a", address + "a").path.read_bytes() == b"put here by hand"


def test_only_a_models_own_content_makes_a_new_export(own_cache, bert_checkpoint):
    folder = shutil.copytree(bert_checkpoint, Path("m"))
    first = groundvec.export_model(folder)
    for name in "train.log", "optimizer.pt", "training_args.bin", "model.safetensors":
        (folder / name).touch()
        assert groundvec.export_model(folder) == first
    overwrite_bytes(weights := folder / "model.safetensors", weights.stat().st_size - 4, bytes(4))
    assert groundvec.export_model(folder) != first


def test_a_node_whose_locks_are_its_own_spares_anothers_export(monkeypatch):
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    entry, started, made = Output(Path("entry").resolve(), NOTED_FILE), threading.Event(), []

    def make(draft):
        made.append(draft.path.write_text("first half"))
        started.set()
        time.sleep(0.5)
        draft.path.write_text(draft.path.read_text() + ", second half")
        write_note(draft.path, {})

    (other := threading.Thread(target=entry.cached, args=(make, entry.path.exists))).start()
    started.wait()
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    assert entry.cached(make, entry.path.exists).read_text() == "first half, second half" and len(made) == 1
    other.join()


def test_the_lease_of_a_node_that_died_runs_out(bert, corpus, monkeypatch):
    monkeypatch.setattr(staging, "LEASE_SECONDS", 1.0)
    with filelock.SoftFileLease("lease", lease_duration=1.0):
        marker = Path("lease").read_text().replace(f"host={socket.gethostname()}", "host=another-node")
    Path(".v.zarr.groundvec-partial.lease").write_text(marker)
    groundvec.extract(bert, corpus, "v.zarr", words=WORDS)
    assert sorted(path.name for path in Path().iterdir()) == ["v.zarr"]


def test_a_full_disk_is_named_by_every_command(own_cache, bert_checkpoint, corpus, store, pairs):
    """A limit on the size of files fails writes as a full disk does."""
    code = """
import resource, signal, sys
import groundvec as g
model, corpus, store, pairs = sys.argv[1:]
g.report(store, "warm.html", pairs), g.extract(model, corpus, words=["dog"])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))
for call in [
    lambda: g.sample(corpus, "out.parquet"),
    lambda: g.export_model(model, "out"),
    lambda: g.extract(model, corpus, "out.zarr", words=["dog"]),
    lambda: g.features("f.tsv", "out.zarr"),
    lambda: g.report(store, "out.html", pairs),
    lambda: g.convert(store, "out.txt", 1),
]:
    try:
        call()
    except g.GroundvecError as error:
        print(error)
"""
    write_tsv(Path("f.tsv"), range(3))
    done = subprocess.run(
        [sys.executable, "-c", code, bert_checkpoint, corpus, store, pairs], capture_output=True, text=True
    )
    assert done.stdout.count("The disk is full") == 6 and "Traceback" not in done.stderr, done.stderr
    assert not list(Path().glob("*out*"))


def test_a_damaged_tokenizer_in_a_checkpoint(bert_checkpoint):
    (shutil.copytree(bert_checkpoint, Path("m")) / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(GroundvecError, match="tokenizer in m is damaged"):
        groundvec.export_model("m")


def test_a_first_store_without_regions(lxmert, captions, regions):
    empty = groundvec.features(write_lines(Path("e.tsv"), ["99\t640\t480\t0\t\t"]), "empty.zarr")
    assert_same(*(groundvec.extract(lxmert, captions, words=WORDS, features=f) for f in ([empty, regions], regions)))
