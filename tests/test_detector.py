import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
import xarray
from onnx import TensorProto, helper
from PIL import Image

import groundvec
from groundvec import GroundvecError
from groundvec.kernels.cpu import pool_regions
from groundvec.toolkit.images.detection.detector import Detector, network_input
from groundvec.toolkit.images.detection.selection import map_cells
from groundvec.toolkit.images.photos import Photo
from groundvec.toolkit.runtime.cpu import CpuDevice
from groundvec.toolkit.stores.regions import RegionStore

from support import SHARED, WORDS, cli, make_volta, needs_shared, write_lines

GOLDEN = SHARED / "golden-detector"


def photo(seed, size=(48, 32)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)).resize(size)


def with_threshold(threshold):
    folder = shutil.copytree(GOLDEN, Path("changed"), copy_function=shutil.copyfile)
    (folder / "config.yaml").write_text(
        (GOLDEN / "config.yaml").read_text().replace("score_thresh_test : 0.2", f"score_thresh_test : {threshold}")
    )
    return folder


@needs_shared
@pytest.mark.parametrize("name", ["landscape", "portrait", "greyscale"])
@pytest.mark.parametrize("is_padded", [False, True], ids=["as it is", "padded as on a GPU"])
def test_every_reference_array(name, is_padded, monkeypatch):
    monkeypatch.setattr(CpuDevice, "plans_by_shape", is_padded)
    detector, image = (
        Detector(groundvec.export_model("detector", checkpoint=GOLDEN), CpuDevice()),
        Photo(GOLDEN / f"{name}.png").decode(),
    )
    found, expected = (
        detector.detect(pixels := network_input(image, detector.exported.settings)),
        np.load(GOLDEN / "expected.npz"),
    )
    for array, ours, tolerance in [
        ("input", pixels[0], 1e-4),
        ("res4", found.res4, 2e-4),
        ("proposals", found.proposals, 0.01),
        ("objectness", found.objectness, 1e-3),
        ("proposal_features", found.proposal_features, 1e-4),
        ("boxes", found.regions.boxes * (image.size * 2), 0.01),
        ("features", found.regions.features, 1e-4),
        ("scores", found.selection.scores, 1e-4),
        ("classes", found.selection.classes, 0),
        ("proposal_index", found.selection.proposals, 0),
        ("nms_threshold", found.selection.overlap, 1e-7),
    ]:
        np.testing.assert_allclose(ours, expected[f"{name}_{array}"], atol=tolerance, rtol=0, err_msg=array)


@needs_shared
@pytest.mark.parametrize("suffix", ["", "_few"])
def test_reference_through_the_command_line(suffix):
    names = ["landscape"] if suffix else ["greyscale", "landscape", "portrait"]
    source, checkpoint = (GOLDEN / "landscape.png", with_threshold(0.6)) if suffix else (GOLDEN, GOLDEN)
    cli("features", source, "--detector", checkpoint, "--dtype", "float32", "-o", "r.zarr")
    store, expected = RegionStore(Path("r.zarr")), np.load(GOLDEN / "expected.npz")
    assert (store.keys, store.counts.tolist()) == (names, [5] if suffix else [36] * 3)
    for number, name in enumerate(names):
        features, boxes = store.regions(number)
        np.testing.assert_allclose(
            boxes * (Image.open(GOLDEN / f"{name}.png").size * 2), expected[f"{name}{suffix}_boxes"], atol=0.01
        )
        np.testing.assert_allclose(features, expected[f"{name}{suffix}_features"], atol=1e-4, rtol=0)


@needs_shared
def test_no_detection_counts_as_missing(lxmert):
    store = groundvec.features(GOLDEN / "landscape.png", "r.zarr", detector=with_threshold(0.99999))
    assert xarray.open_zarr(store)["count"].values.tolist() == [0]
    with pytest.raises(GroundvecError, match="has no detected region"):
        groundvec.extract(
            lxmert, write_lines(Path("c.csv"), ["text,image", "a dog,landscape.png"]), words=WORDS, features=store
        )


def test_region_pooling_equals_onnx_runtime():
    random = np.random.default_rng(0)
    feature_map = random.normal(size=(3, 50, 67)).astype(np.float32)
    boxes = np.sort(random.uniform(0, 1, (500, 2, 2)) * [1075, 810], axis=1).reshape(-1, 4).astype(np.float32)
    boxes[:4] = [(8, 8, 24, 24), (0, 0, 480, 480), (0, 0, 896, 100), (0, 0, 976, 100)]
    node = helper.make_node("MaxRoiPool", ["x", "rois"], ["y"], pooled_shape=[14, 14], spatial_scale=1 / 16)
    x, rois, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("x", "rois", "y"))
    model = helper.make_model(
        helper.make_graph([node], "g", [x, rois], [y]), opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    pool_regions(feature_map, map_cells(boxes), pooled := np.empty((500, 3, 14, 14), np.float32))
    np.testing.assert_array_equal(
        pooled, session.run(None, {"x": feature_map[None], "rois": np.pad(boxes, [(0, 0), (1, 0)])})[0]
    )


def test_photos_as_people_have_them():
    colour, exif = photo(0), Image.Exif()
    grey, exif[0x0112] = colour.convert("L"), 6
    for name, saved, options, expected in [
        ("a.WEBP", colour, {"lossless": True}, colour),
        ("b.png", colour.convert("RGBA"), {}, colour),
        ("c.png", grey, {}, grey),
        ("d.png", Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}, grey),
        ("e.png", colour.quantize(), {"transparency": 0}, colour.quantize()),
        ("f.JPG", colour.convert("CMYK"), {"quality": 100}, colour),
        ("g.png", colour.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, colour),
    ]:
        saved.save(name, **options)
        np.testing.assert_allclose(
            Photo(Path(name)).decode(), np.asarray(expected.convert("RGB"), int), atol=3 * ("f" in name), err_msg=name
        )


def test_bad_photos_are_named_and_the_others_kept(detector):
    Path("photos/more").mkdir(parents=True)
    photo(1).save("photos/1.jpg")
    photo(2, (4000, 3)).save("photos/more/2.PNG")
    Image.new("1", (13_000, 13_000)).save("photos/huge.png")
    Path("photos/cut.jpg").write_bytes(Path("photos/1.jpg").read_bytes()[:-200])
    for other in "notes.txt", "._1.jpg":
        Path("photos", other).write_text("not a photo")
    errors = cli("features", "photos", "--detector", detector, "-o", "r.zarr", status=1).stderr
    assert "2 photos could not be read" in errors and "cut.jpg" in errors and "huge.png is past the limit" in errors
    assert RegionStore(Path("r.zarr")).keys == ["1", "2"]
    Path("photos/huge.png").unlink()
    photo(4).save("photos/cut.jpg")
    assert RegionStore(groundvec.features("photos", "r.zarr", detector=detector, append=True)).keys == ["1", "2", "cut"]
    photo(3).save("photos/more/01.png")
    with pytest.raises(GroundvecError, match="has another image with the id"):
        groundvec.features("photos/more/01.png", "r.zarr", detector=detector, append=True)
    with pytest.raises(GroundvecError, match="different photos with one id"):
        groundvec.features("photos", "s.zarr", detector=detector)


def test_run_drops_a_bad_photo_from_the_report_and_detects_only_what_changed(detector, bert, pairs, monkeypatch):
    Path("photos").mkdir()
    for number in 1, 2:
        photo(number).save(f"photos/{number}.png")
    Path("photos/3.png").write_text("junk")
    corpus, calls, detect = (
        write_lines(Path("c.csv"), ["text,image", "a dog,1", "a cat,2", "a bird,3"]),
        [],
        Detector.detect,
    )
    monkeypatch.setattr(Detector, "detect", lambda *arguments: calls.append(None) or detect(*arguments))

    def rows_in_table_2():
        groundvec.run(
            corpus,
            bert,
            "s",
            benchmarks=pairs,
            features="photos",
            detector=detector,
            skip_missing_images=True,
            overwrite=True,
        )
        return pl.read_csv("s/report-files/table2-sample.csv")["rows"][-1]

    assert (rows_in_table_2(), len(calls)) == (2, 2)
    for number in 2, 3:
        photo(10 + number).save(f"photos/{number}.png")
    assert (rows_in_table_2(), len(calls)) == (3, 4)


def test_run_from_a_zip_detects_only_the_samples_photos(detector, pairs, tmp_path):
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for number in range(4):
            with archive.open(f"val2017/{number:012}.jpg", "w") as file:
                photo(number).save(file, "JPEG")
    corpus = write_lines(Path("c.csv"), ["text,image", "a dog and a cat,1", "a bird near a tree,2", "nothing,3"])
    model = groundvec.export_model(
        "lxmert", checkpoint=make_volta(tmp_path / "m", "lxmert", v_feature_size=2048), random_weights=True
    )
    best = groundvec.run(corpus, model, "study", benchmarks=pairs, features="photos.zip", detector=detector)
    assert RegionStore(Path("study/regions.zarr")).keys == ["1", "2"]
    assert best["pairs"][0] == 6
    assert "data:image/jpeg" in Path("study/report.html").read_text(encoding="utf-8")
