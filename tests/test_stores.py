import errno
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xarray

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.artifacts import resuming
from groundvec.toolkit.artifacts.outputs import Output
from groundvec.toolkit.stores.groups import VECTORS
from groundvec.toolkit.stores.regions import RegionStore
from groundvec.toolkit.stores.samples import sample_record

from support import WORDS, assert_same, image_regions, sentences, stacked

FIXTURES = Path(__file__).parent / "stored" / "version-1"


def test_what_version_1_stored_still_opens():
    """These files are never made again: every release must read them."""
    vectors, regions = groundvec.load_vectors(FIXTURES / "vectors.zarr"), RegionStore(FIXTURES / "regions.zarr")
    assert (vectors.words, vectors.layers, vectors.counts.tolist()) == (
        ["dog", "ice cream", "volcano"],
        [0, 2],
        [2, 1, 0],
    )
    assert regions.keys == ["1", "c_3"]
    assert not VECTORS.damage(FIXTURES / "vectors.zarr") and sample_record(FIXTURES / "sample.parquet")
    np.testing.assert_array_equal(regions.regions(1).features, image_regions(3)[0])
    options = {"words": vectors.words, "layers": vectors.layers, "features": FIXTURES / "regions.zarr"}
    assert_same(groundvec.extract(FIXTURES / "model", FIXTURES / "sample.parquet", **options), vectors)


def test_xarray_opens_a_store_without_groundvec(store):
    code = "import sys, xarray; d = xarray.open_zarr(sys.argv[1]); print(d.vectors.dims, int(d['count'].sel(word='volcano')), d.complete, 'groundvec' in sys.modules)"  # noqa: E501
    done = subprocess.run([sys.executable, "-W", "error", "-c", code, store], capture_output=True, text=True)
    assert done.stdout == "('layer', 'word', 'dim') 0 True False\n", done.stderr


@pytest.mark.parametrize("damage", ["delete", "flip", "cut", "empty"])
@pytest.mark.parametrize("chunk", ["vectors/c/1/0/0", "count/c/0", "word/c/0", "features/c/0/0", "image/c/0"])
def test_a_damaged_chunk_is_an_error(store, regions, chunk, damage):
    is_vectors = (store / chunk).exists()
    path = shutil.copytree(store if is_vectors else regions, Path("copy.zarr")) / chunk
    content = path.read_bytes()
    path.write_bytes({"flip": bytes([content[0] ^ 1]) + content[1:], "cut": content[:-9]}.get(damage, b""))
    if damage == "delete":
        path.unlink()
    with pytest.raises(GroundvecError, match=r"copy\.zarr is damaged"):
        stacked(groundvec.load_vectors("copy.zarr")) if is_vectors else RegionStore(Path("copy.zarr")).regions(0)


@pytest.mark.parametrize(
    ("change", "message"), [({"complete": False}, "unfinished"), ({"format_version": 3}, "format version 3")]
)
def test_unfinished_and_newer_stores_are_refused(store, pairs, change, message):
    path = shutil.copytree(store, Path("copy.zarr")) / "zarr.json"
    group = json.loads(path.read_text())
    path.write_text(json.dumps(group | {"attributes": group["attributes"] | change}))
    with pytest.raises(GroundvecError, match=message):
        groundvec.score("copy.zarr", pairs)


def test_overwrite_spares_what_is_not_ours_and_inputs(bert, corpus, store):
    Path("thesis").mkdir()
    for name in "thesis/chapter.txt", "mine.parquet", "mine.html", "mine.txt":
        Path(name).write_text("precious")
    (shutil.copytree(store, Path("noted.zarr")) / "notes.txt").write_text("precious")
    groundvec.sample(corpus, "s.parquet", words=WORDS)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for write in (
        lambda: groundvec.extract(bert, corpus, "thesis", words=WORDS, overwrite=True),
        lambda: groundvec.extract(bert, corpus, "noted.zarr", words=WORDS, overwrite=True),
        lambda: groundvec.sample(corpus, "mine.parquet", words=WORDS, overwrite=True),
        lambda: groundvec.sample("s.parquet", "s.parquet", words=WORDS, overwrite=True),
        lambda: groundvec.report(store, "mine.html", overwrite=True),
        lambda: groundvec.convert(store, "mine.txt", 0, overwrite=True),
        lambda: groundvec.export_model("bert", "thesis", overwrite=True),
    ):
        with pytest.raises(GroundvecError, match=r"never replaces|would replace the input"):
            write()
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_open_vectors_never_turn_into_their_successor(bert, corpus):
    returned = groundvec.extract(bert, corpus, "v.zarr", words=["dog", "cat"])
    opened = groundvec.load_vectors("v.zarr")
    successor = groundvec.extract(bert, corpus, "v.zarr", words=["cat", "dog"], overwrite=True)
    np.testing.assert_allclose(returned["dog"], successor["dog"], atol=1e-6)
    with pytest.raises(GroundvecError, match="was replaced"):
        opened["dog"]
    opened = groundvec.load_vectors("v.zarr")
    Path("v.zarr").rename("moved.zarr")
    with pytest.raises(GroundvecError, match="moved after it was opened"):
        opened["dog"]


def rewrite(path, edit, output):
    edit(xarray.open_zarr(path).load()).to_zarr(output, mode="w", consolidated=False)
    return output


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x.transpose("word", "layer", "dim"),
        lambda x: x.transpose("layer", "dim", "word"),
        lambda x: x.sel(layer=1),
        lambda x: x.sel(word="dog"),
    ],
)
def test_reshaped_vectors_are_refused(store, pairs, edit):
    with pytest.raises(GroundvecError, match="was reshaped by another program"):
        groundvec.score(rewrite(store, edit, "edited.zarr"), pairs)


def test_edited_vectors_are_read_by_their_labels(store):
    edited = rewrite(store, lambda x: x.sel(layer=[1], word=["cat", "dog"]), "edited.zarr")
    np.testing.assert_array_equal(groundvec.load_vectors(edited)["dog", 1], groundvec.load_vectors(store)["dog", 1])


def test_reordered_regions_are_refused(regions):
    with pytest.raises(GroundvecError, match="rewritten by another program"):
        RegionStore(Path(rewrite(regions, lambda x: x.isel(image=slice(None, None, -1)), "edited.zarr")))


def test_an_edited_output_is_neither_current_nor_replaced(bert, corpus, pairs):
    def run():
        groundvec.run(corpus, f"b={bert}", "study", benchmarks=pairs, overwrite=True)

    run()
    rewrite("study/b.zarr", lambda x: x.assign(vectors=x.vectors - x.vectors.mean("word")), "study/b.zarr")
    with pytest.raises(GroundvecError, match=r"b\.zarr exists.*changed since"):
        run()
    sample = Path("study/sample.parquet")
    metadata = {"groundvec": pl.read_parquet_metadata(sample)["groundvec"]}
    pl.read_parquet(sample.read_bytes()).head(3).write_parquet(sample, metadata=metadata)
    with pytest.raises(GroundvecError, match=r"sample\.parquet exists.*changed since"):
        run()


def test_converted_vectors_stay_marked_as_random(bert_checkpoint, pairs):
    vectors = groundvec.extract(bert_checkpoint, words=WORDS, alone=True, random_weights=True)
    path = groundvec.convert(vectors, "v.txt", 1)
    assert groundvec.score(path, pairs)["random_weights"].all()
    path.write_text("dog 1 2\ncat 2 1\n")
    assert not groundvec.load_vectors(path).random_weights


def test_vectors_in_python(bert, corpus, store):
    vectors = groundvec.load_vectors(store)
    assert len(vectors) == np.count_nonzero(vectors.counts) and 5 not in vectors
    assert_same(pickle.loads(pickle.dumps(vectors)), vectors)
    assert vectors.transformed("standardize").transformed("drop:1").attrs["transform"] == "standardize, then drop:1"
    assert groundvec.extract(bert, corpus, words=WORDS, layers=np.arange(1, 3)).layers == [1, 2]
    for key in 0, (["dog", "cat"], 1), ("dog", slice(0, 2)), ("dog", "1"):
        with pytest.raises(GroundvecError, match=r"one word|one whole number"):
            vectors[key]


def test_a_second_writer_is_refused(bert, corpus):
    def write(draft):
        with pytest.raises(GroundvecError, match="Another process is writing"):
            groundvec.extract(bert, corpus, "v.zarr", words=WORDS)
        draft.path.write_text("the first writer's")

    Output(Path("v.zarr"), VECTORS).write(write)
    assert Path("v.zarr").read_text() == "the first writer's"


def test_a_full_disk_keeps_the_progress_and_the_old_output(bert, monkeypatch):
    old, texts = stacked(groundvec.extract(bert, ["a dog"], "v.zarr", words=WORDS)), sentences(60)
    saves, savez = [], np.savez

    def fill_up(file, **arrays):
        saves.append(savez(file, **arrays))
        if len(saves) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(resuming, "SAVE_EVERY_SECONDS", 0)
        patch.setattr(resuming, "_SAVING_SHARE", np.inf)
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(GroundvecError, match=r"disk is full.*progress is kept"):
            groundvec.extract(bert, texts, "v.zarr", words=WORDS, overwrite=True)
    np.testing.assert_array_equal(stacked(groundvec.load_vectors("v.zarr")), old)
    assert_same(
        groundvec.extract(bert, texts, "v.zarr", words=WORDS, overwrite=True),
        groundvec.extract(bert, texts, words=WORDS),
    )


def test_merge_names_the_shard_at_fault(bert, corpus, pairs):
    for name, index, words in ("0", 0, WORDS), ("1", 1, WORDS), ("again", 1, WORDS), ("other", 2, WORDS[:3]):
        groundvec.extract(bert, corpus, name, words=words, shard=f"{index}/3")
    Path("2.groundvec-partial").mkdir()
    for last, message in (
        ([], "missing: 2/3"),
        (["again"], "1/3 is repeated"),
        (["other"], "other is from another job.*words"),
        (["2"], "2 is unfinished"),
    ):
        with pytest.raises(GroundvecError, match=message):
            groundvec.merge(["0", "1", *last], "all.zarr")
    with pytest.raises(GroundvecError, match="only shard 0/3"):
        groundvec.score("0", pairs)
    with pytest.raises(GroundvecError, match="only shard 0/3"):
        groundvec.score(groundvec.extract(bert, corpus, words=WORDS, shard="0/3"), pairs)


def test_too_many_words_times_layers(uniter, captions, regions):
    with pytest.raises(GroundvecError, match="past the limit of 10,000,000 words × layers"):
        groundvec.extract(uniter, captions, words=[f"w{n}" for n in range(400_001)], features=regions, layers="all")
