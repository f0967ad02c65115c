import collections
import gzip
import pickle
import zipfile
from pathlib import Path

import lmdb
import msgpack
import numpy as np
import pytest
import xarray

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.inputs.image_ids import image_key
from groundvec.toolkit.stores import regions as regions_store
from groundvec.toolkit.stores.regions import RegionStore

from support import DATA, image_regions, needs_shared, tsv_line, write_lines, write_tsv


def convert(source, **options):
    return xarray.open_zarr(groundvec.features(source, "out.zarr", overwrite=True, **options)).load()


def assert_holds(store, images):
    features, boxes = (np.concatenate(part) for part in zip(*map(image_regions, images), strict=True))
    assert store["image"].values.tolist() == [str(image) for image in images]
    assert store["count"].values.tolist() == [len(image_regions(image)[1]) for image in images]
    np.testing.assert_array_equal(store["features"], features)
    np.testing.assert_allclose(store["boxes"], boxes / [640, 480, 640, 480], atol=5e-4)


def write_lmdb(values):
    with lmdb.open("db") as database, database.begin(write=True) as transaction:
        for key, value in values.items():
            transaction.put(key.encode(), value)
    return "db"


@pytest.mark.parametrize("columns", [6, 10, 13])
def test_width_and_height_in_each_layout(columns):
    line = tsv_line(1, np.ones((36, 2048)), [(64, 48, 320, 240)] * 36, columns)
    store = convert(write_lines(Path("f.tsv"), [line + "\r"]))
    assert store["features"].shape == (36, 2048)
    np.testing.assert_allclose(store["boxes"][0], [0.1, 0.1, 0.5, 0.5])


def test_a_tsv_saved_with_quotes_and_empty_lines():
    quoted = '"' + tsv_line(1, *image_regions(1)).replace("\t", '"\t"') + '"\t'
    assert_holds(convert(write_lines(Path("f.tsv"), ["", quoted, "\t\t"])), [1])


def test_compressed_files_across_chunks(monkeypatch):
    monkeypatch.setattr(regions_store, "_CHUNK_BYTES", 200)
    Path("f.tsv.gz").write_bytes(gzip.compress(write_tsv(Path("f.tsv"), range(9)).read_bytes()))
    with zipfile.ZipFile("f.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("f.tsv", "trainval_36/f.tsv")
        archive.writestr("README", "about")
    for source in "f.tsv", "f.tsv.gz", "f.zip":
        assert_holds(convert(source), range(9))
    np.testing.assert_array_equal(RegionStore(Path("out.zarr")).regions(5).features, image_regions(5)[0])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_volta_lmdb_with_strings_or_arrays(protocol):
    names = "img_id img_h img_w objects_id objects_conf attrs_id attrs_conf num_boxes boxes features".split()  # noqa: SIM905
    as_text = collections.OrderedDict(zip(names, tsv_line(1, *image_regions(1)).split("\t"), strict=True))
    features, boxes = image_regions(2)
    as_arrays = {"img_h": np.int64(480), "img_w": 640, "boxes": boxes, "features": np.asfortranarray(features)}
    values = {"1": as_text, "2": as_arrays, "keys": [b"1", b"2"]}
    assert_holds(convert(write_lmdb({key: pickle.dumps(value, protocol) for key, value in values.items()})), [1, 2])


def test_the_unpickler_runs_nothing(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(GroundvecError, match="runs no pickled code"):
        convert(write_lmdb({"1": pickle.dumps({"features": Payload()})}))
    assert not (tmp_path / "ran").exists()


def test_a_damaged_pickle_allocates_nothing():
    with pytest.raises(GroundvecError, match="cannot be read"):
        convert(write_lmdb({"1": b"\x80\x02}r\xff\xff\xff\x7f."}))


def uniter_arrays(image):
    features, boxes = image_regions(image)
    boxes = np.column_stack([boxes / [640, 480, 640, 480], np.zeros((len(boxes), 2))])
    return {"features": features.astype("f2"), "norm_bb": boxes.astype("f2"), "conf": np.ones(len(boxes), "f2")}


def test_uniter_npz_and_lmdb():
    Path("npz").mkdir()
    values = {}
    for image in 1, 2:
        arrays, name = uniter_arrays(image), f"coco_val2014_{image:012}.npz"
        np.savez(Path("npz", name), **arrays)
        packed = {
            key: {b"nd": True, b"type": a.dtype.str, b"shape": a.shape, b"data": a.tobytes()}
            for key, a in arrays.items()
        }
        values[name] = msgpack.packb(packed)
    assert_holds(first := convert("npz"), [1, 2])
    np.savez(Path("npz", name), **arrays | {"features": -arrays["features"]})
    assert convert("npz").attrs["job"] != first.attrs["job"]
    assert_holds(convert(write_lmdb(values)), [1, 2])
    np.savez("5.npz", **uniter_arrays(5) | {"conf": np.float16([0.9] * 12 + [0.1] * 24)})
    assert convert("5.npz")["count"].values.tolist() == [12]


@needs_shared
def test_real_uniter_features():
    store = convert(DATA / "features/uniter/img_db")
    assert sorted(store["count"].values) == [13, 18, 21, 23, 25, 26, 29, 30, 34, 47]


def test_image_ids():
    assert {
        image_key(name) for name in ("42", "000000000042", "val2014/COCO_val2014_000000000042.jpg", r"a\42.JPG", "42.0")
    } == {"42"}
    assert [image_key(name) for name in ("c_42", "v_042", "000", "a.b")] == ["c_42", "v_42", "0", "a.b"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (tsv_line(2, *image_regions(2))[:-7], "line 2: cut short"),
        (tsv_line(2, *image_regions(2))[:60], "line 2: 9 columns"),
        (tsv_line(2, *image_regions(2, width=6)), "line 2: features of width 6"),
        (tsv_line(2, [[1e6] * 12], [[0, 0, 9, 9]]), "line 2: .*--dtype float32"),
        (tsv_line(2, [[np.nan] * 12], [[0, 0, 9, 9]]), "line 2: a feature is not finite"),
        (tsv_line(2, [[1] * 12], [[0, 0, 480, 640]]), "line 2: .*width and height swapped"),
        (tsv_line(2, np.ones((1001, 1)), np.ones((1001, 4))), "line 2 is past the limit of 1,000 regions"),
        (tsv_line(1, *image_regions(2)), "line 2: the image id 1 came before"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named_and_nothing_is_left(second, message):
    with pytest.raises(GroundvecError, match=message):
        convert(write_lines(Path("f.tsv"), [tsv_line(1, *image_regions(1)), second]))
    assert [path.name for path in Path().iterdir()] == ["f.tsv"]


def test_append_shards_and_a_corpus():
    groundvec.features(write_tsv(Path("a.tsv"), range(3)), "out.zarr")
    assert_holds(convert(write_tsv(Path("b.tsv"), range(2, 7)), append=True), range(7))
    shards = [groundvec.features("b.tsv", f"{index}.zarr", shard=f"{index}/6") for index in range(6)]
    assert_holds(xarray.open_zarr(groundvec.merge(shards, "all.zarr")), range(2, 7))
    assert_holds(convert("b.tsv", corpus=write_lines(Path("c.csv"), ["text,image", "a dog,003.jpg"])), [3])
