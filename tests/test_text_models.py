import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from safetensors.torch import load_file

import groundvec
from groundvec import GroundvecError
from groundvec.export import families

from support import (
    ROOT,
    SIZES,
    WORDS,
    assert_pools_to,
    assert_same,
    make_model,
    pytorch_occurrences,
    sentences,
    stacked,
)

TEXTS = [*sentences(30), "We ate ice  cream.", "dog sees dog"]


@pytest.mark.parametrize(
    ("model_type", "tokenizer", "extra"),
    [
        ("bert", "wordpiece", {}),
        ("bert", "wordpiece", {"hidden_act": "relu", "layer_norm_eps": 1e-3}),
        ("roberta", "bpe", {"type_vocab_size": 1}),
        ("xlm-roberta", "unigram", {"hidden_act": "gelu_new"}),
    ],
)
def test_every_layer_matches_pytorch(tmp_path, model_type, tokenizer, extra):
    folder = make_model(tmp_path / "model", model_type, tokenizer, **SIZES, **extra)
    vectors = groundvec.extract(folder, TEXTS, words=WORDS)
    assert vectors.layers == [0, 1, 2]
    assert groundvec.load_model(folder).manifest.encoder
    assert_pools_to(vectors, pytorch_occurrences(folder, TEXTS, WORDS))
    assert np.isnan(stacked(vectors)[:, WORDS.index("volcano")]).all()


@pytest.mark.parametrize(
    ("model_type", "tokenizer", "sizes"),
    [
        (
            "gpt_bigcode",
            "decoder",
            {"n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 96, "bos_token_id": 0, "eos_token_id": 2},
        ),
        ("t5", "unigram", {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 2, "num_layers": 2}),
        ("mpnet", "bpe", SIZES),
    ],
)
def test_traced_models_match_pytorch(tmp_path, model_type, tokenizer, sizes):
    folder = make_model(tmp_path / "model", model_type, tokenizer, **sizes)
    vectors = groundvec.extract(folder, TEXTS, words=WORDS)
    assert_pools_to(vectors, pytorch_occurrences(folder, TEXTS, WORDS, start_token=model_type == "gpt_bigcode"))
    np.testing.assert_allclose(
        groundvec.extract(folder, TEXTS, words=WORDS, layers=1).layer(1), vectors.layer(1), atol=1e-5
    )
    assert groundvec.extract(folder, ["the " * 700 + "dog"], words=["dog"]).counts.tolist() == [1]
    with pytest.raises(GroundvecError, match="int8 is not available"):
        groundvec.extract(folder, TEXTS, words=WORDS, precision="int8")


def test_a_trace_that_differs_from_pytorch_is_refused(tmp_path, monkeypatch):
    folder = make_model(tmp_path / "model", "distilbert", dim=16, n_heads=1, hidden_dim=16, n_layers=1)
    from groundvec.export.traced import TracedModel

    states = TracedModel._states
    monkeypatch.setattr(
        TracedModel, "_states", lambda self, ids: [s + 0.1 * (ids.shape[1] > 100) for s in states(self, ids)]
    )
    with pytest.raises(GroundvecError, match="differs from PyTorch at layer 0"):
        groundvec.export_model(folder, "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model"]


def test_model_onnx_stands_alone_padded_or_not(bert, bert_checkpoint):
    onnx.checker.check_model(bert / "model.onnx", full_check=True)
    assert {node.domain for node in onnx.load(bert / "model.onnx").graph.node} == {""}
    session = onnxruntime.InferenceSession(bert / "model.onnx", providers=["CPUExecutionProvider"])
    assert [output.name for output in session.get_outputs()] == ["hidden_0", "hidden_1", "hidden_2"]
    model, ids = transformers.AutoModel.from_pretrained(bert_checkpoint), np.arange(5, 19).reshape(2, 7)
    for feed in {"input_ids": ids}, {"input_ids": ids, "attention_mask": np.array([[1] * 7, [1] * 4 + [0] * 3])}:
        expected = model(**{name: torch.tensor(value) for name, value in feed.items()}, output_hidden_states=True)
        np.testing.assert_allclose(session.run(None, feed), torch.stack(expected.hidden_states).detach(), atol=1e-5)


@pytest.fixture
def edited(bert_checkpoint, tmp_path):
    def edit(change):
        folder = shutil.copytree(bert_checkpoint, tmp_path / "edited")
        tensors = change({name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()})
        (folder / "model.safetensors").unlink()
        torch.save(tensors, folder / "pytorch_model.bin")
        return folder

    return edit


def test_prefixes_and_old_names_load(edited, bert):
    def old_names(tensors):
        return {
            "module.bert." + n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
            for n, t in tensors.items()
        }

    folder = edited(lambda tensors: {"model_state_dict": old_names(tensors)})
    assert_same(groundvec.extract(folder, TEXTS, words=WORDS), groundvec.extract(bert, TEXTS, words=WORDS), 0)


def test_vokenization_archive(edited, bert):
    folder = edited(
        lambda tensors: {f"bert.{n}": t for n, t in tensors.items()} | {"visual_cls_head.weight": torch.ones(3)}
    )
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | {"voken_size": 50000})
    )
    archive = shutil.make_archive("vlm", "zip", folder.parent, folder.name)
    vectors = groundvec.extract("vokenization", TEXTS, words=WORDS, checkpoint=archive)
    assert_same(vectors, groundvec.extract(bert, TEXTS, words=WORDS), 0)


NAME = "encoder.layer.1.output.dense.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: {name: tensor for name, tensor in tensors.items() if name != NAME},
            f"lacks the tensor {NAME}",
        ),
        (lambda tensors: tensors | {NAME: tensors[NAME].T}, f"{NAME} has the shape"),
        (lambda tensors: tensors | {NAME: tensors[NAME] * np.nan}, f"{NAME} holds values that are not finite"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(edited, change, message):
    with pytest.raises(GroundvecError, match=message):
        groundvec.export_model(edited(change))


def test_no_pickle_or_remote_code_is_run(edited, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = edited(lambda tensors: tensors | {"extra": Payload()})
    with pytest.raises(GroundvecError, match="runs no pickled code"):
        groundvec.export_model(folder)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    )
    with pytest.raises(GroundvecError, match=r"not supported.*code of its own"):
        groundvec.export_model(folder)
    assert not (tmp_path / "ran").exists()


def test_random_weights_are_seeded_and_kept_apart(bert_checkpoint):
    first, second = (groundvec.export_model(bert_checkpoint, name, random_weights=True) for name in "ab")
    assert (first / "weights.bin").read_bytes() == (second / "weights.bin").read_bytes()
    assert groundvec.export_model(bert_checkpoint, random_weights=True) != groundvec.export_model(bert_checkpoint)
    assert groundvec.extract(first, TEXTS, words=WORDS).random_weights


def test_the_manuals_new_family_is_one_entry(monkeypatch):
    assert '`"camembert": _roberta`' in (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    monkeypatch.setitem(families.BERT_LIKE, "camembert", families._roberta)
    checkpoint, texts = make_model(Path("camembert"), "camembert", "unigram", **SIZES), sentences(20)
    model = groundvec.load_model(checkpoint)
    assert model.manifest.encoder  # not traced
    assert_pools_to(groundvec.extract(model, texts, words=WORDS), pytorch_occurrences(checkpoint, texts, WORDS))


def test_a_cut_weights_file_is_refused(bert, tmp_path):
    (shutil.copytree(bert, tmp_path / "cut") / "weights.bin").write_bytes(b"short")
    with pytest.raises(GroundvecError, match=r"weights\.bin is missing or cut short"):
        groundvec.load_model("cut")
