"""Decoders, ModernBERT and text towers, on tiny models whose every parameter is random."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import groundvec
from groundvec import GroundvecError
from groundvec.export.graphs import Request
from groundvec.export.stack_families import describe_stack
from groundvec.toolkit.extraction import task, windows
from groundvec.toolkit.runtime.device import Device

from support import STACKS, WORDS, assert_equals_transformers, assert_same, make_model, make_stack, sentences, stacked

TEXTS = [*sentences(25, longest=7), "dog sees dog", "dog sees dog and cat", "dog"]


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    return groundvec.export_model(make_stack(tmp_path_factory.mktemp("mistral"), "mistral"))


@pytest.mark.parametrize("name", STACKS)
def test_every_layer_equals_transformers(name, tmp_path):
    model = groundvec.load_model(checkpoint := make_stack(tmp_path / "model", name))
    assert model.manifest.stack
    long = [] if name in ("clip", "siglip") else [" ".join(sentences(6, seed=1))]
    assert_equals_transformers(model, checkpoint, TEXTS + long)
    exact = groundvec.extract(model, TEXTS, words=WORDS)
    for layers in "0", "1", "0,2":
        part = groundvec.extract(model, TEXTS, words=WORDS, layers=layers)
        np.testing.assert_allclose(stacked(part), stacked(exact)[part.layers], atol=1e-5)
    rough = groundvec.extract(checkpoint, TEXTS, words=WORDS, precision="int8")
    assert 1e-5 < np.nanmax(np.abs(stacked(rough) - stacked(exact))) < 0.05 * np.nanmax(np.abs(stacked(exact)))


@pytest.mark.parametrize("name", ["qwen2", "siglip"])
def test_int8_with_rotated_inputs_is_close_at_any_batch_size(name):
    checkpoint = make_stack(Path("model"), name, hidden_size=64, intermediate_size=128)
    exact, rough, alone = (
        groundvec.extract(checkpoint, TEXTS, words=WORDS, precision=precision, batch_tokens=tokens)
        for precision, tokens in (("fp32", None), ("int8", None), ("int8", 1))
    )
    for other, tolerance in (exact, 0.06), (alone, 0.02):
        errors = np.linalg.norm(stacked(rough) - stacked(other), axis=2) / np.linalg.norm(stacked(other), axis=2)
        assert np.nanmax(errors) < tolerance


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sharded_16_bit_weights_stay_that_size(dtype, tmp_path):
    model = groundvec.load_model(checkpoint := make_stack(tmp_path / "model", "qwen3", dtype))
    assert len(list(checkpoint.glob("*.safetensors"))) > 1
    assert {entry.dtype for name, entry in model.manifest.tensors.items() if "rotary" not in name} == {dtype}
    assert_equals_transformers(model, checkpoint, TEXTS)
    assert groundvec.extract(checkpoint, TEXTS, words=WORDS, precision="int8").counts.any()


@pytest.mark.parametrize("name", ["mistral", "modernbert"])
def test_model_onnx_stands_alone_padded_or_not(name):
    folder = groundvec.export_model(checkpoint := make_stack(Path("model"), name))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    model, ids = transformers.AutoModel.from_pretrained(checkpoint), np.arange(5, 29).reshape(2, 12)
    real = np.array([[1] * 12, [1] * 4 + [0] * 8])
    for feed in {"input_ids": ids}, {"input_ids": ids, "attention_mask": real}:
        expected = model(**{key: torch.tensor(value) for key, value in feed.items()}, output_hidden_states=True)
        ours, theirs = np.array(session.run(None, feed)), torch.stack(expected.hidden_states).detach().numpy()
        np.testing.assert_allclose(ours[:, real > 0], theirs[:, real > 0], atol=1e-4)


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.sampled_from(["a", "dog", "ice cream", "umbrella"]), min_size=1, max_size=30), max_size=40),
    st.integers(1, 600),
    st.integers(10, 400),
    st.integers(1, 3),
    st.sampled_from(["mean", "summary"]),
)
def test_sharing_batches_windows_and_shards_change_nothing(
    mistral, tmp_path_factory, parts, tokens, window, shards, subwords
):
    options = {"corpus": ["a dog", *map(" ".join, parts)], "words": WORDS, "subwords": subwords}
    alone, folder = groundvec.load_model(mistral), tmp_path_factory.mktemp("shards")
    alone.planner.shares_prefixes = False
    expected = groundvec.extract(alone, batch_tokens=1, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(windows.WINDOW_SIZES, "cpu", window)
        for number in range(shards):
            groundvec.extract(
                mistral, output=folder / f"{number}.zarr", shard=(number, shards), batch_tokens=tokens, **options
            )
    assert_same(groundvec.load_vectors(groundvec.merge(list(folder.iterdir()), folder / "all")), expected, 1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 0.02)])
@pytest.mark.parametrize("name", ["qwen3", "modernbert", "siglip"])
def test_a_gpus_graphs_give_the_same_vectors_on_the_cpu(name, precision, tolerance, monkeypatch):
    expected = groundvec.extract(checkpoint := make_stack(Path("model"), name), TEXTS, words=WORDS)
    monkeypatch.setattr(task, "Request", lambda layers, *_: Request(layers, precision, for_gpu=True))
    assert_same(groundvec.extract(checkpoint, TEXTS, words=WORDS), expected, tolerance)


def test_a_decoder_does_no_work_twice(mistral, monkeypatch):
    rows, run = [], Device.run
    monkeypatch.setattr(
        Device, "run", lambda self, s, inputs, o: (rows.append(inputs["ids"].size), run(self, s, inputs, o))
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(mistral / "tokenizer.json"))
    needed = ["two small dog", "a cat", "two small cat", "two small dog sees a cat"]
    groundvec.extract(mistral, [text + " under the trees" for text in needed], words=["dog", "cat"])
    prefixes = {tuple(ids[:n]) for ids in tokenizer(needed)["input_ids"] for n in range(len(ids) + 1)}
    assert rows == [len(prefixes)]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama", {"rope_parameters": {"rope_type": "proportional", "rope_theta": 1e4}}),
        ("llama", {"hidden_act": "relu2"}),
        ("llama", {"is_causal": False}),
        ("gpt2", {"add_cross_attention": True}),
    ],
)
def test_a_setting_that_is_not_implemented_is_never_ignored(name, change):
    config = json.loads((make_stack(Path("model"), name) / "config.json").read_text())
    assert describe_stack(config) and not describe_stack(config | change)


@pytest.mark.parametrize("key", ["rope_interleaved", "use_bidirectional_attention"])
def test_a_setting_that_transformers_would_ignore_too_is_refused(key):
    with pytest.raises(GroundvecError, match=f"sets {key}"):
        groundvec.export_model(make_stack(Path("model"), "llama", **{key: True}))


def test_a_mistral_whose_layers_take_turns(tmp_path):
    checkpoint = make_stack(tmp_path / "model", "mistral")
    config = json.loads((checkpoint / "config.json").read_text()) | {"head_dim": 8}
    (checkpoint / "config.json").write_text(
        json.dumps(config | {"layer_types": ["full_attention", "sliding_attention"]})
    )
    assert_equals_transformers(groundvec.load_model(checkpoint), checkpoint, TEXTS)


def test_settings_in_their_older_spelling(tmp_path):
    config = json.loads((path := make_stack(tmp_path / "model", "llama") / "config.json").read_text())
    del config["rope_parameters"], config["head_dim"]
    path.write_text(json.dumps(config | {"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 3.0}}))
    model = groundvec.load_model(path.parent)
    assert model.manifest.stack
    assert_equals_transformers(model, path.parent, TEXTS)
    path.write_text(json.dumps(config | {"hidden_size": "wide"}))
    with pytest.raises(GroundvecError, match=r"config\.json of model is not valid"):
        groundvec.load_model(path.parent)


def test_a_traced_decoders_summary_is_its_end_token(tmp_path):
    sizes = {"n_embd": 32, "n_head": 2, "n_layer": 1, "n_positions": 96, "bos_token_id": 0, "eos_token_id": 2}
    checkpoint = make_model(tmp_path / "model", "gpt_bigcode", "bpe", **sizes)
    assert_equals_transformers(groundvec.load_model(checkpoint), checkpoint, TEXTS)


def test_berts_summary_is_its_class_token(bert, bert_checkpoint):
    ids = transformers.AutoTokenizer.from_pretrained(bert_checkpoint)("a dog", return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(bert_checkpoint)(**ids, output_hidden_states=True).hidden_states
    vectors = groundvec.extract(bert, ["a dog"], words=["dog"], subwords="summary")
    np.testing.assert_allclose(vectors["dog"], torch.cat(states)[:, 0].detach(), atol=1e-5)
