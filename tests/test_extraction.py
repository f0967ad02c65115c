import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import polars as pl
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.extraction import int8, windows
from groundvec.toolkit.extraction.batches import cut
from groundvec.toolkit.extraction.pieces import Splitter
from groundvec.toolkit.extraction.sinks import WordSink
from groundvec.toolkit.extraction.totals import Totals
from groundvec.toolkit.runtime.cpu import CpuDevice

from support import WORDS, assert_same, cli, pytorch_occurrences, sentences, stacked

TEXTS = sentences(60)
REDUCTIONS = {
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "first": lambda a, axis: a.take(0, axis),
    "last": lambda a, axis: a.take(-1, axis),
}


@settings(max_examples=12)
@given(st.permutations(TEXTS), st.integers(1, 600), st.integers(1, 3), st.integers(40, 3000))
def test_batches_order_threads_and_windows_change_nothing(bert, texts, tokens, threads, window):
    expected = groundvec.extract(bert, TEXTS, words=WORDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(windows.WINDOW_SIZES, "cpu", window)
        assert_same(groundvec.extract(bert, texts, words=WORDS, batch_tokens=tokens, threads=threads), expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 40)), max_size=60), st.integers(1, 300), st.booleans())
def test_batches_cover_every_unit_once(units, tokens, pad):
    regions, lengths = np.array(sorted(units), np.int64).reshape(-1, 2).T
    batches = list(cut(lengths, regions, tokens, pad))
    assert [n for batch in batches for n in range(batch.start, batch.stop)] == list(range(len(units)))
    for batch in batches:
        assert len(set(regions[batch])) == 1
        assert pad or len(set(lengths[batch])) == 1
        assert len(lengths[batch]) == 1 or len(lengths[batch]) * lengths[batch].max() <= tokens


@pytest.fixture(scope="module")
def occurrences(bert_checkpoint):
    return pytorch_occurrences(bert_checkpoint, TEXTS, WORDS[:-1])


@pytest.mark.parametrize("contexts", ["mean", "min", "max"])
@pytest.mark.parametrize("subwords", REDUCTIONS)
def test_pooling_choices_equal_numpy_whole_and_in_shards(bert, occurrences, subwords, contexts):
    options = {"words": WORDS, "subwords": subwords, "contexts": contexts}
    vectors = groundvec.extract(bert, TEXTS, **options)
    for word, found in occurrences.items():
        expected = REDUCTIONS[contexts]([REDUCTIONS[subwords](pieces, axis=1) for pieces in found], axis=0)
        np.testing.assert_allclose(vectors[word], expected, atol=1e-5)
    for index in range(2):
        groundvec.extract(bert, TEXTS, f"{index}.zarr", shard=(index, 2), **options)
    merged = groundvec.load_vectors(groundvec.merge(["1.zarr", "0.zarr"], "all.zarr"))
    assert_same(merged, vectors)
    assert (merged.attrs["job"]["subwords"], merged.attrs["job"]["contexts"]) == (subwords, contexts)


def test_words_alone(bert, bert_checkpoint):
    vectors = groundvec.extract(bert, words=WORDS, alone=True)
    assert set(vectors.counts) == {1}
    for word in "ice", "ice cream":
        np.testing.assert_allclose(
            vectors[word], pytorch_occurrences(bert_checkpoint, [word], [word])[word][0].mean(1), atol=1e-5
        )


@pytest.mark.parametrize("layers", ["0", "1", "0,2", "1-2"])
def test_some_layers_equal_those_of_all(bert, layers):
    whole, part = (groundvec.extract(bert, TEXTS, words=WORDS, layers=choice) for choice in ("all", layers))
    np.testing.assert_allclose(stacked(part), stacked(whole)[part.layers], atol=1e-5)


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["the", "dog", "umbrella", "ice cream"]), min_size=100, max_size=400))
def test_long_sentences_lose_no_occurrence(bert, parts):
    words, parts = ["dog", "umbrella", "ice cream"], [*parts, "dog"]
    assert groundvec.extract(bert, [" ".join(parts)], words=words).counts.tolist() == [
        parts.count(word) for word in words
    ]


def test_a_word_past_the_limit_comes_from_a_full_window(bert, bert_checkpoint):
    tokenizer = json.loads((bert_checkpoint / "tokenizer.json").read_text())
    tokenizer["truncation"] = {"direction": "Right", "max_length": 16, "strategy": "LongestFirst", "stride": 0}
    (shutil.copytree(bert_checkpoint, Path("truncating")) / "tokenizer.json").write_text(json.dumps(tokenizer))
    vectors = groundvec.extract("truncating", ["the " * 600 + "otter"], words=["otter"])
    ids = transformers.AutoTokenizer.from_pretrained(bert_checkpoint)("the " * 121 + "otter", return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(bert_checkpoint)(**ids).last_hidden_state
    assert states.shape[1] == 128
    np.testing.assert_allclose(vectors["otter", 2], states[0, -6:-1].mean(0).detach(), atol=1e-5)


def test_embed_rows_average_to_extract(bert):
    model = groundvec.load_model(bert)
    rows, vectors = groundvec.embed(model, TEXTS, WORDS), groundvec.extract(model, TEXTS, words=WORDS)
    assert rows.vectors.shape == (vectors.counts.sum(), 3, 32)
    for word in WORDS[:-1]:
        np.testing.assert_allclose(
            rows.vectors[(rows.occurrences["word"] == word).to_numpy()].mean(0), vectors[word], atol=1e-5
        )
    assert all(TEXTS[n][start:stop].lower() == word for n, word, start, stop in rows.occurrences.iter_rows())


def test_embed_with_a_target_for_each_sentence(bert):
    rows = groundvec.embed(
        bert, [" A dog, a cat", "A dog, a cat", "", "a bird"], targets=["Cat", "dog", "dog", "dog"], layers=[2]
    )
    assert rows.occurrences.rows() == [(0, "cat", 10, 13), (1, "dog", 2, 5)]
    np.testing.assert_allclose(
        rows.vectors[::-1], groundvec.embed(bert, "A dog, a cat", ["dog", "cat"], layers=2).vectors, atol=1e-6
    )
    assert groundvec.embed(bert, "a bird", "dog").vectors.shape == (0, 3, 32)


def test_sums_do_not_saturate():
    """In float32, 2²⁴ + 1 is 2²⁴."""
    sink = WordSink(Totals.empty(1, 1, 4, "mean"), CpuDevice())
    for weights in [2**24], [1] * 3000:
        occurrences = pl.DataFrame({"word": 0, "weight": weights})
        sink.add(SimpleNamespace(occurrences=occurrences, pooled=np.ones((len(weights), 1, 4), np.float32)))
    assert (sink.totals().layer(0) == 1).all()


@given(st.lists(st.text("dog DOG.,'\t\u0301\u00ad\0éİΣ猫🦊[]", max_size=20), min_size=1, max_size=8))
def test_splitting_distinct_words_gives_the_tokenizers_pieces(bert, texts):
    texts = pl.Series([*texts, "[SEP] skateboards"] * 50)
    by_word, whole = Splitter(bert), Splitter(bert)
    assert by_word._is_by_word
    whole._is_by_word = False
    for ours, expected in zip(by_word.split(texts), whole.split(texts), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("contexts", ["mean", "min"])
def test_a_state_that_is_not_finite_stops_the_run(bert_checkpoint, contexts):
    model = transformers.AutoModel.from_pretrained(bert_checkpoint)
    with torch.no_grad():
        model.encoder.layer[1].output.LayerNorm.weight.fill_(3e38)
    model.save_pretrained(shutil.copytree(bert_checkpoint, "huge"))
    with pytest.raises(GroundvecError, match="infinite or NaN"):
        groundvec.extract("huge", TEXTS, "v.zarr", words=WORDS, contexts=contexts)
    assert not Path("v.zarr").exists()


def test_int8_is_close_and_independent_of_the_batch(bert, lxmert, uniter, captions, regions):
    for model in bert, lxmert, uniter:
        options = {"corpus": captions, "words": WORDS, "features": regions}
        rough = groundvec.extract(model, precision="int8", **options)
        assert 1e-5 < np.nanmax(np.abs(stacked(rough) - stacked(groundvec.extract(model, **options)))) < 0.1
        assert_same(rough, groundvec.extract(model, precision="int8", batch_tokens=1, threads=1, **options))


INT8_CHECK = """
import numpy as np
from pathlib import Path
from groundvec.export.builder import Builder
from groundvec.export.layers import Int8Layers
from groundvec.export.quantize import weight_levels
from groundvec.export.weights import WeightWriter
from groundvec.toolkit.runtime.sessions import cpu_session

def worst_error(levels):
    tensor = lambda name, shape: levels.T.astype("i1") if "levels" in name else np.ones(shape, "f4")
    g = Builder(WeightWriter(Path(), tensor))
    products = {name: Int8Layers(g, 0).product(g.input(name, "f4", [8, 65]), "shared", 32, 65) for name in "ab"}
    feed = {"a": np.ones((8, 65), "f4"), "b": np.random.default_rng(0).choice([-1, 1], (8, 65)).astype("f4")}
    results = cpu_session(g.graph({f"of_{name}": y for name, y in products.items()}), 1).run(None, feed)
    return max(np.abs(result - x @ levels.T).max() for result, x in zip(results, feed.values()))

matrix = np.random.default_rng(0).normal(size=(32, 65)).astype("f4")
matrix[0], matrix[1], matrix[2] = 1, -1, np.arange(65) % 2
print(worst_error(weight_levels(matrix)[0]) < 0.01, worst_error(np.full((32, 65), 127)) < 0.01)
"""


@pytest.mark.parametrize("emulator", [[], ["valgrind", "-q", "--tool=none"]], ids=["here", "without VNNI"])
def test_int8_products_are_exact_on_every_processor(emulator):
    """Two nodes share the weights, as in the multimodal models. Valgrind's processor has AVX2 alone."""
    if emulator and not (shutil.which("valgrind") and platform.machine() == "x86_64"):
        pytest.skip("needs Valgrind on x86")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS")}
    done = subprocess.run(
        [*emulator, sys.executable, "-c", INT8_CHECK], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    ours_are_exact, plain_8_bits_are_exact = done.stdout.split()
    assert ours_are_exact == "True"
    assert not emulator or plain_8_bits_are_exact == "False"


def test_a_model_that_int8_would_damage_is_refused(bert_checkpoint):
    model = transformers.AutoModel.from_pretrained(bert_checkpoint)
    with torch.no_grad():  # huge weights on two equal channels cancel, and rounding does not
        norm, dense = model.encoder.layer[0].attention.output.LayerNorm, model.encoder.layer[0].intermediate.dense
        norm.weight[:2], norm.bias[:2] = 0, 1
        dense.weight[:, 0], dense.weight[:, 1] = 3000, -3000
    model.save_pretrained(shutil.copytree(bert_checkpoint, "fragile"))
    with pytest.raises(GroundvecError, match=rf"int8 would damage.*{int8.LEAST_AGREEMENT} is needed"):
        groundvec.extract("fragile", TEXTS, words=WORDS, precision="int8")


def test_profile_and_trace(bert, corpus, words):
    errors = cli("extract", bert, corpus, "--words", words, "-o", "v.zarr", "--profile", "--trace", "trace.json").stderr
    for part in "start-up", "reading", "tokenising", "feature I/O", "inference", "pooling", "writing":
        assert part in errors
    assert "on cpu" in errors and "fp32" in errors and "11 words found" in errors and "1 missing (volcano)" in errors
    assert any(event["args"].get("op_name") == "Gemm" for event in json.loads(Path("trace.json").read_text()))


def test_values_in_memory(bert):
    model, frame = groundvec.load_model(bert), pandas.DataFrame({"caption": [*TEXTS, None]})
    expected = groundvec.extract(model, TEXTS, words=WORDS)
    for corpus in frame, frame["caption"].dropna(), np.array(TEXTS), pl.Series(TEXTS):
        assert_same(groundvec.extract(model, corpus, words=WORDS), expected, 0)
    assert list(expected) == WORDS[:-1]
    pairs = pandas.DataFrame({"word1": "dog", "word2": WORDS, "score": range(12)})
    assert groundvec.score(expected, pairs)["pairs"][0] == 11
    for call, message in [
        (lambda: groundvec.extract(model, ["a dog", None], words=WORDS), "Sentence 1 is None"),
        (lambda: groundvec.extract(model, TEXTS, words=WORDS, random_weights=True), "Set them in load_model"),
        (lambda: groundvec.score(expected, [("dog", "cat", 1)]), "Expected a path"),
        (lambda: groundvec.load_model("Bert"), "Did you mean bert"),
    ]:
        with pytest.raises(GroundvecError, match=message):
            call()
