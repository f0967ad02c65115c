import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
import transformers

import groundvec
from groundvec import GroundvecError
from groundvec.export.families import CTRL_CONFIGS, describe
from groundvec.export.graphs import Request, derive_graphs
from groundvec.export.manifest import Manifest
from groundvec.export.weights import Weights
from groundvec.toolkit.corpus.matching import Matcher
from groundvec.toolkit.extraction import windows
from groundvec.toolkit.extraction.running import Runner
from groundvec.toolkit.extraction.settings import Pooling, choose_layers
from groundvec.toolkit.extraction.task import Task
from groundvec.toolkit.images.features import open_features
from groundvec.toolkit.images.source import image_source

from support import (
    DATA,
    FEATURE_WIDTH,
    SHARED,
    SIZES,
    WORDS,
    assert_pools_to,
    assert_same,
    cli,
    image_regions,
    make_model,
    needs_shared,
    pytorch_occurrences,
    stacked,
    tsv_line,
    write_lines,
    write_tsv,
)

GOLDEN = SHARED / "golden"


def run_onnx(folder, **feed):
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"), providers=["CPUExecutionProvider"])
    wanted = {entry.name for entry in session.get_inputs() + session.get_overridable_initializers()}
    values = session.run(None, {name: value for name, value in feed.items() if name in wanted})
    return dict(zip([output.name for output in session.get_outputs()], values, strict=True))


def image_tensors(image):
    features, boxes = image_regions(image)
    return torch.tensor(features)[None], torch.tensor(boxes / [640, 480, 640, 480], dtype=torch.float32)[None]


@needs_shared
@pytest.mark.parametrize("name", CTRL_CONFIGS)
def test_reference_states_and_vectors(name):
    source = GOLDEN / f"ctrl_{name}"
    cli("export", name, "--checkpoint", source / "pytorch_model.bin", "-o", "model")
    onnx.checker.check_model("model/model.onnx", full_check=True)
    hidden, expected = np.load(source / "hidden.npz"), np.load(source / "vectors.npz")
    for number in range(3):
        states = run_onnx(
            "model", **{key: hidden[f"s{number}_{key}"][None] for key in ("input_ids", "features", "boxes")}
        )
        for ours, theirs in ("hidden", "text"), ("regions", "regions"):
            found = np.concatenate([states[f"{ours}_{layer}"] for layer in expected["layers"]])
            np.testing.assert_allclose(found, hidden[f"s{number}_{theirs}"], atol=1e-4, rtol=0)
    for features in "features.tsv", "features.lmdb":
        cli("features", GOLDEN / features, "--dtype", "float32", "-o", "regions.zarr", "--overwrite")
        options = "--words", GOLDEN / "words.txt", "--features", "regions.zarr", "--layers", "all", "--overwrite"
        cli("extract", "model", GOLDEN / "captions.json", *options, "-o", "v.zarr")
        vectors = groundvec.load_vectors("v.zarr")
        assert vectors.counts.tolist() == expected["counts"].tolist()
        np.testing.assert_allclose(stacked(vectors), expected["vectors"], atol=1e-4, rtol=0)
    default = groundvec.extract("model", GOLDEN / "captions.json", words=GOLDEN / "words.txt", features="regions.zarr")
    np.testing.assert_allclose(stacked(default), expected["vectors"][default.layers], atol=1e-4, rtol=0)
    built_in, given = describe(CTRL_CONFIGS[name])[0], Manifest.load(Path("model")).encoder
    for ours, theirs in zip(built_in.streams, given.streams, strict=True):
        assert all(
            getattr(ours, row) == getattr(theirs, row) for row in ("attends_text", "attends_regions", "feeds_forward")
        )
    assert built_in.shared == given.shared


@needs_shared
@pytest.mark.parametrize("name", CTRL_CONFIGS)
def test_full_size_on_real_features(name):
    folder = groundvec.export_model(name, "model", random_weights=True)
    groundvec.features(DATA / "features/uniter/img_db", "regions.zarr")
    vectors = groundvec.extract(
        folder, DATA / "features/uniter/img_db_captions.tsv", words=["guys", "girl"], features="regions.zarr"
    )
    assert vectors.width == 768 and vectors.counts.all() and np.isfinite(stacked(vectors)).all()
    shutil.rmtree(folder)


def test_default_layers_are_the_papers():
    layers = {name: describe(config)[0].default_layers for name, config in CTRL_CONFIGS.items()}
    every_block = list(range(2, 25, 2))
    assert layers == {
        "lxmert": [21, 24, 27, 30, 33],
        "vilbert": list(range(14, 37, 2)),
        "uniter": every_block,
        "visualbert": every_block,
    }


def test_lxmert_matches_transformers(lxmert, lxmert_checkpoint, captions, regions):
    texts, images = pl.read_csv(captions)

    def states_of(model, ids, row):
        return model(ids, *image_tensors(images[row]), output_hidden_states=True).language_hidden_states

    vectors = groundvec.extract(lxmert, captions, words=WORDS, features=regions, layers="all")
    assert_pools_to(
        vectors, pytorch_occurrences(lxmert_checkpoint, texts, WORDS, states_of=states_of), layers=[2, 4, 6, 9, 12]
    )
    ids, (features, boxes) = torch.arange(5, 12)[None], image_tensors(1)
    masks = {
        "attention_mask": torch.tensor([[1] * 5 + [0] * 2]),
        "visual_attention_mask": torch.tensor([[1] * 10 + [0] * 3]),
    }
    theirs = transformers.AutoModel.from_pretrained(lxmert_checkpoint)(
        ids, features, boxes, **masks, output_hidden_states=True
    )
    feed = {
        "input_ids": ids,
        "features": features,
        "boxes": boxes,
        "attention_mask": masks["attention_mask"],
        "region_mask": masks["visual_attention_mask"],
    }
    ours = run_onnx(lxmert, **{name: value.numpy() for name, value in feed.items()})
    np.testing.assert_allclose(
        [ours[f"regions_{n}"] for n in (2, 4, 9, 12)], torch.stack(theirs.vision_hidden_states).detach(), atol=1e-4
    )


def test_visualbert_matches_transformers(tmp_path, captions, regions):
    folder = make_model(tmp_path / "model", "visual_bert", **SIZES, visual_embedding_dim=FEATURE_WIDTH, pad_token_id=0)
    texts, images = pl.read_csv(captions)

    def states_of(model, ids, row):
        return model(ids, visual_embeds=image_tensors(images[row])[0], output_hidden_states=True).hidden_states

    vectors = groundvec.extract(folder, captions, words=WORDS, features=regions, layers="0,2,4")
    assert_pools_to(vectors, pytorch_occurrences(folder, texts, WORDS, states_of=states_of))


@pytest.mark.parametrize("modality", ["lang", "vis", "mm"])
def test_modalities_equal_numpy(uniter, regions, modality):
    """Also: images of 2, 13 and 36 regions in one run give what each gives alone."""
    rows, found = pl.DataFrame({"text": ["a skateboard", "the skateboard", "a skateboard"], "image": [1, 2, 3]}), []
    for text, image in rows.iter_rows():
        features, boxes = (tensor[0].numpy() for tensor in image_tensors(image))
        boxes = np.vstack([np.float32([0, 0, 1, 1]), boxes])
        boxes = np.column_stack([boxes, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])])
        ids = transformers.PreTrainedTokenizerFast(tokenizer_file=str(uniter / "tokenizer.json"))(text)["input_ids"]
        states = run_onnx(
            uniter, input_ids=np.array([ids]), features=np.vstack([features.mean(0), features])[None], boxes=boxes[None]
        )
        word = np.array([states[f"hidden_{layer}"][0, 2:4].max(0) for layer in (0, 3, 24)])
        whole = np.array([states[f"regions_{layer}"][0, 0] for layer in (0, 3, 24)])
        found.append({"lang": word, "vis": whole, "mm": word * whole}[modality])
    options = {
        "words": ["skateboard"],
        "features": regions,
        "layers": [0, 3, 24],
        "modality": modality,
        "subwords": "max",
    }
    np.testing.assert_allclose(
        groundvec.extract(uniter, rows, **options)["skateboard"], np.mean(found, axis=0), atol=2e-5
    )
    np.testing.assert_allclose(
        groundvec.embed(uniter, rows["text"], images=rows["image"].to_list(), **options).vectors, found, atol=2e-5
    )


def test_embed_takes_images_as_arrays(lxmert, regions):
    texts, arrays = ["a dog", "a cat", "the dog"], {n: tuple(t[0].numpy() for t in image_tensors(n)) for n in (1, 2)}
    stored = groundvec.embed(lxmert, texts, WORDS, images=[2, 1, 2], features=regions)
    np.testing.assert_allclose(
        groundvec.embed(lxmert, texts, WORDS, images=[arrays[n] for n in (2, 1, 2)]).vectors, stored.vectors, atol=1e-5
    )


def test_no_work_is_done_twice(lxmert, regions, monkeypatch):
    rows, ran = pl.DataFrame({"text": ["a dog", "a cat", "a dog", "a dog"], "image": [1, 1, 4, 4]}), {}
    stage = Runner._run_stage
    monkeypatch.setattr(
        Runner,
        "_run_stage",
        lambda self, part, items, *rest: ran.update({part: len(items)}) or stage(self, part, items, *rest),
    )
    vectors = groundvec.extract(lxmert, rows, words=WORDS, features=regions)
    assert (ran, vectors.attrs["summary"]["tokens"], vectors.counts[0]) == ({"text": 2, "region": 2}, 12, 3)
    manifest = Manifest.load(lxmert)
    graphs = derive_graphs(manifest, Weights(lxmert, manifest.tensors), Request((9, 12)))
    used = {tensor.name for tensor in onnx.load_from_string(graphs.main.model).graph.initializer}
    assert "encoder.layer.8.output.v_dense.weight" in used
    assert (
        not {
            "encoder.layer.11.output.v_dense.weight",
            "encoder.layer.1.output.v_dense.weight",
            "encoder.layer.1.output.dense.weight",
        }
        & used
    )
    assert set(derive_graphs(manifest, Weights(lxmert, manifest.tensors), Request((4,))).stages) == {"text"}


def image_windows(rows, regions, staged_states, *arguments):
    images = SimpleNamespace(sizes=lambda positions: np.full(len(positions), regions))
    task = SimpleNamespace(images=images, staged_states=staged_states)
    return [window.rows for window in windows.table_windows(rows, task, *arguments)]


def test_windows_and_shards_change_nothing_and_split_no_image(lxmert, captions, regions, monkeypatch):
    options = {"corpus": captions, "words": WORDS, "features": regions}
    expected = groundvec.extract(lxmert, **options)
    monkeypatch.setitem(windows.WINDOW_SIZES, "cpu", 700)
    assert_same(groundvec.extract(lxmert, batch_tokens=20, **options), expected)
    rows = pl.DataFrame({"text": "a dog", "position": np.arange(300) // 5})
    shards = [pl.concat(image_windows(rows, 36, 4, 5000, (index, 3))) for index in range(3)]
    assert [(shard.height, shard["position"].n_unique()) for shard in shards] == [(100, 20)] * 3


@pytest.mark.parametrize("layers", [None, "all", "0-4"])
@pytest.mark.parametrize("kind", ["lxmert", "uniter"])
def test_a_window_is_sized_for_every_state_that_it_holds(request, kind, layers, regions):
    manifest = Manifest.load(folder := request.getfixturevalue(kind))
    pooling = Pooling(choose_layers(layers, manifest))
    held = derive_graphs(manifest, Weights(folder, manifest.tensors), Request(pooling.layers)).stages["text"].widths
    task = Task(groundvec.load_model(folder), Matcher(WORDS), pooling, image_source(manifest, open_features(regions)))
    assert len(held) <= task.staged_states
    rows = pl.DataFrame({"text": "a dog " * 10, "position": np.arange(300)})
    assert image_windows(rows, 1, 25, 20_000)[0].height < image_windows(rows, 1, 4, 20_000)[0].height / 4


def test_a_row_without_a_target_needs_no_image(bert, lxmert, regions):
    rows = pl.DataFrame({"text": ["a dog", "nothing"], "image": [1, 99]})
    assert (
        len({groundvec.extract(m, rows, words=WORDS, features=regions).attrs["job"]["corpus"] for m in (bert, lxmert)})
        == 1
    )


def test_colliding_ids_need_a_tie(lxmert, tmp_path):
    rows = pl.DataFrame({"text": ["a dog", "a cat"], "image": ["c_000000000042", "v_42"]})
    for name, image in ("coco", 1), ("vist", 2):
        groundvec.features(write_lines(tmp_path / f"{name}.tsv", [tsv_line(42, *image_regions(image))]), f"{name}.zarr")
    keyed = write_lines(
        tmp_path / "both.tsv", [tsv_line("c_042", *image_regions(1)), tsv_line("v_42", *image_regions(2))]
    )
    expected = groundvec.extract(lxmert, rows, words=WORDS, features=groundvec.features(keyed, "both.zarr"))
    for features in ["coco=coco.zarr", "vist=vist.zarr"], ["coco.zarr", "vist=vist.zarr"]:
        assert_same(groundvec.extract(lxmert, rows, words=WORDS, features=features), expected)
    for features in ["coco.zarr"], ["coco.zarr", "vist.zarr"]:
        with pytest.raises(GroundvecError, match=r"42 is ambiguous.*SOURCE=PATH"):
            groundvec.extract(lxmert, rows, words=WORDS, features=features)


def test_refusals_come_before_inference(
    lxmert, lxmert_checkpoint, bert, captions, corpus, regions, tmp_path, monkeypatch
):
    few = groundvec.features(write_tsv(tmp_path / "few.tsv", range(1, 6)), "few.zarr")
    wide = groundvec.features(
        write_lines(tmp_path / "wide.tsv", [tsv_line(1, *image_regions(1, width=7))]), "wide.zarr"
    )
    dropped = [
        groundvec.extract(m, captions, words=WORDS, features=few, skip_missing_images=True) for m in (lxmert, bert)
    ]
    assert dropped[0].counts.tolist() == dropped[1].counts.tolist()
    assert dropped[0].attrs["job"]["corpus"] == dropped[1].attrs["job"]["corpus"]
    monkeypatch.setattr(Runner, "run", None)
    for model, rows, options, message in [
        (lxmert, captions, {}, "multimodal.*--features"),
        ("lxmert", captions, {}, "multimodal.*--features"),
        (lxmert, captions, {"features": wide}, "width 7.*width 12"),
        (lxmert, captions, {"features": few}, "image 10 of captions.*missing.*--skip-missing-images"),
        (lxmert, corpus, {"features": regions}, "names no image"),
        (lxmert, captions, {"features": regions, "modality": "vis"}, "global image region"),
        (
            "uniter",
            captions,
            {"features": regions, "checkpoint": lxmert_checkpoint},
            "lxmert checkpoint, not a VOLTA uniter",
        ),
    ]:
        with pytest.raises(GroundvecError, match=message):
            groundvec.extract(model, rows, words=WORDS, **options)


@needs_shared
def test_a_bare_file_of_another_family_is_refused():
    shutil.copy(GOLDEN / "ctrl_vilbert/vocab.txt", ".")
    with pytest.raises(GroundvecError, match="groundvec export vilbert --checkpoint"):
        groundvec.export_model(
            "lxmert", checkpoint=shutil.copy(GOLDEN / "ctrl_vilbert/pytorch_model.bin", "weights.bin")
        )
