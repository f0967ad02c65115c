"""Checkpoints that would export without complaint, and give another model's vectors."""

import json
import shutil
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors.torch import load_file, save_file

import groundvec
from groundvec import GroundvecError
from groundvec.export.traced import _difference

from support import (
    SIZES,
    WORDS,
    assert_pools_to,
    assert_same,
    make_model,
    make_stack,
    pytorch_occurrences,
    sentences,
    write_lines,
)

TEXTS = sentences(20)
DISTILBERT = {"dim": 16, "n_heads": 1, "hidden_dim": 16, "n_layers": 1}


def edit_config(folder, **changes):
    (path := folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    return path.parent


def add_tensors(folder, *names):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(tensors | {name: torch.ones(3, 3) for name in names}, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def copy(bert_checkpoint):
    return shutil.copytree(bert_checkpoint, Path("model"))


def test_a_named_weights_file_beside_another():
    run = make_model(Path("run"), "distilbert", **DISTILBERT)
    model = transformers.AutoModel.from_pretrained(run)
    with torch.no_grad():
        model.embeddings.word_embeddings.weight.neg_()
    torch.save(model.state_dict(), run / "epoch3.bin")
    model.save_pretrained(shutil.copytree(run, "epoch3"))
    assert_pools_to(
        groundvec.extract(run / "epoch3.bin", TEXTS, words=WORDS), pytorch_occurrences("epoch3", TEXTS, WORDS)
    )


@pytest.mark.parametrize("settings", [{}, {"position_embedding_type": "relative_key"}], ids=["native", "traced"])
def test_tensors_that_nothing_reads(copy, settings):
    add_tensors(edit_config(copy, **settings), "encoder.layer.1.attention.self.distance_embedding.weight")
    with pytest.raises(GroundvecError, match=r"has no place for \(encoder.layer.1.attention.self.distance_embedding"):
        groundvec.export_model(copy)


def test_adapters_inside_a_block_and_under_a_task_heads_prefix(copy):
    transformers.AutoModelForMaskedLM.from_pretrained(
        make_model(Path("d"), "distilbert", **DISTILBERT)
    ).save_pretrained("d")
    for folder, block in (copy, "encoder.layer.0"), (Path("d"), "distilbert.transformer.layer.0"):
        with pytest.raises(GroundvecError, match=r"has no place for .*adapter_up"):
            groundvec.export_model(add_tensors(folder, f"{block}.output.adapters.a.adapter_up.weight"))


def test_a_missing_shard():
    next(make_stack(Path("model"), "llama", "bfloat16").glob("model-*.safetensors")).unlink()
    with pytest.raises(GroundvecError, match=r"safetensors is missing, though"):
        groundvec.export_model("model")


def test_a_bias_that_the_configuration_denies():
    with pytest.raises(GroundvecError, match=r"has no place for \(layers.0.self_attn.k_proj.bias"):
        groundvec.export_model(edit_config(make_stack(Path("model"), "llama with biases"), attention_bias=False))


def test_task_heads_buffers_and_further_blocks_are_fine(copy, bert):
    add_tensors(
        edit_config(copy, num_hidden_layers=1), "cls.predictions.transform.dense.weight", "embeddings.position_ids"
    )
    assert_same(groundvec.extract(copy, TEXTS, words=WORDS), groundvec.extract(bert, TEXTS, words=WORDS, layers="0-1"))
    assert groundvec.export_model(add_tensors(make_stack(Path("gpt"), "gpt2"), "transformer.h.0.attn.bias"))


@pytest.mark.parametrize(
    "reference", ["a/b--modeling_bert.OtherBertModel", "bert_layers.BertModel", "modeling_bert.BertModel"]
)
def test_a_model_with_code_of_its_own(copy, reference):
    with pytest.raises(GroundvecError, match=f"code of its own .{reference}"):
        groundvec.export_model(edit_config(copy, auto_map={"AutoModel": reference}))


def test_a_leftover_auto_map_is_fine():
    leftover = {
        "AutoConfig": "configuration_qwen2.Qwen2Config",
        "AutoModelForCausalLM": "modeling_qwen2.Qwen2ForCausalLM",
    }
    assert groundvec.load_model(edit_config(make_stack(Path("model"), "qwen2"), auto_map=leftover)).manifest.stack


@pytest.mark.parametrize("files", [["vocab.txt"], ["tokenizer.json"], ["vocab.txt", "tokenizer.json"]])
def test_a_cased_vocabulary_without_its_settings(copy, files):
    pieces = json.loads((copy / "tokenizer.json").read_text())["model"]["vocab"]
    pieces = [{"dog": "Dog", "cat": "Cat"}.get(piece, piece) for piece in pieces]
    transformers.BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}, do_lower_case=False).save_pretrained(
        copy
    )
    expected = pytorch_occurrences(copy, ["a Dog"], ["dog"])
    write_lines(copy / "vocab.txt", pieces)
    for name in {"vocab.txt", "tokenizer.json", "tokenizer_config.json"} - set(files):
        (copy / name).unlink()
    assert expected["dog"][0].shape[1] == 1
    assert_pools_to(groundvec.extract(copy, ["a Dog"], words=["dog"]), expected)


@pytest.mark.parametrize("word", ["snorgle", "<wug>"])
def test_the_users_own_special_token(copy, word):
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(copy), transformers.AutoModel.from_pretrained(copy)
    tokenizer.add_tokens([word], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for part in tokenizer, model:
        part.save_pretrained("extended")
    expected = pytorch_occurrences("extended", [f"a {word} runs"], [word])
    assert expected[word][0].shape[1] == 1
    assert_pools_to(groundvec.extract("extended", [f"a {word} runs"], words=[word]), expected)
    assert_same(*(groundvec.extract("extended", [text], words=["dog"]) for text in ("[SEP] dog", "[ sep ] dog")))


@pytest.mark.parametrize(("kind", "file"), [("deberta-v2", "spm.model"), ("albert", "spiece.model")])
def test_only_a_sentencepiece_file(kind, file):
    with Path(file).open("wb") as output:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences(200)),
            model_writer=output,
            vocab_size=55,
            user_defined_symbols="[CLS],[SEP],[MASK],[PAD],<pad>",
            minloglevel=2,
        )
    folder = make_model(Path("model"), kind, **SIZES | {"num_hidden_layers": 1})
    for path in folder.glob("tokenizer*"):
        path.unlink()
    shutil.move(file, folder)
    assert_pools_to(
        groundvec.extract(folder, ["dog sees dog"], words=["dog"]),
        pytorch_occurrences(folder, ["dog sees dog"], ["dog"]),
    )


@pytest.mark.parametrize(
    ("error", "name", "message"),
    [
        (GatedRepoError, "a/b", "a/b is gated. Accept its terms.*hf auth login"),
        (RevisionNotFoundError, "a/b@v9", "a/b has no branch, tag or commit 'v9'"),
        (RepositoryNotFoundError, "m/SmolLM2", "(?s)m/SmolLM2 does not exist. m holds: m/SmolLM2-135M"),
    ],
)
def test_a_name_that_the_hub_refuses(error, name, message, monkeypatch):
    Path("m/SmolLM2-135M").mkdir(parents=True)
    monkeypatch.setattr(huggingface_hub, "model_info", mock.Mock(side_effect=error("no", response=mock.MagicMock())))
    with pytest.raises(GroundvecError, match=message):
        groundvec.export_model(name)


def test_each_revision_is_its_own_model_and_outputs_name_its_commit(home, bert_checkpoint):
    repository, commits = home / "hub/models--lab--tiny", {"main": "a" * 40, "step1": "b" * 40}
    (repository / "refs").mkdir(parents=True)
    for depth, (branch, commit) in enumerate(commits.items(), 1):
        (repository / "refs" / branch).write_text(commit)
        edit_config(shutil.copytree(bert_checkpoint, repository / "snapshots" / commit), num_hidden_layers=depth)
    for name, commit, depth in ("", "a", 1), ("@step1", "b", 2), ("@" + "b" * 40, "b", 2):
        vectors = groundvec.extract("lab/tiny" + name, TEXTS, words=WORDS)
        assert (vectors.attrs["model"]["revision"], vectors.layers[-1]) == (commit * 40, depth)


def test_an_adapter():
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text("{}")
    with pytest.raises(GroundvecError, match=r"holds an adapter.*merge_and_unload"):
        groundvec.export_model("lora")


@pytest.mark.parametrize("kind", ["idefics3", "llava"])
def test_a_model_that_sees_is_never_run_blind(kind):
    transformers.AutoConfig.for_model(kind).save_pretrained("model")
    with pytest.raises(GroundvecError, match=rf"\({kind}\) is a model that sees"):
        groundvec.export_model("model")


def test_a_traces_check_tells_an_outliers_rounding_from_a_fault():
    states = np.random.default_rng(0).normal(size=(2, 5, 64)).astype(np.float32)
    states[:, 0, 7] = 20_000
    rounded, wrong = states.copy(), states.copy()
    rounded[:, 0, 7] += 5
    wrong[0, 0, 8:] += 0.01  # nothing beside that token's norm
    assert _difference(rounded, states) < 1e-3 < _difference(wrong, states)
