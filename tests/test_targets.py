"""What counts as a word, and rows that name the one to pool: case, forms, templates and capped samples."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import transformers

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.extraction import windows
from groundvec.toolkit.stores.arrays import finish_group
from groundvec.toolkit.stores.samples import SampleRecord, rows_digest, sample_record, write_sample

from support import (
    DATA,
    SIZES,
    WORDS,
    assert_pools_to,
    assert_same,
    cli,
    make_model,
    needs_shared,
    pytorch_occurrences,
    sentences,
    stacked,
    write_lines,
)

GERMAN = ["Der Weg ist weit.", "Er ist weg, und der Weg auch.", "Geh weg!", "Der Hund und die Katze sind weg."]
GERMAN_PAIRS = ["Weg\tweg\t2.1", "Hund\tKatze\t7", "Hund\tWeg\t1", "Katze\tweg\t0.5"]


@pytest.fixture(scope="module")
def roberta(inputs):
    return make_model(inputs / "tiny-roberta", "roberta", "bpe", **SIZES, max_position_embeddings=130, pad_token_id=1)


def states_at(checkpoint, text, start, stop):
    """(layer, dim): the mean of the pieces of this span, by plain PyTorch."""
    encoded = transformers.AutoTokenizer.from_pretrained(checkpoint)(text, return_offsets_mapping=True)
    pieces = [n for n, (a, b) in enumerate(encoded.pop("offset_mapping")) if a < stop and b > start]
    inputs = encoded.convert_to_tensors("pt", prepend_batch_axis=True)
    states = transformers.AutoModel.from_pretrained(checkpoint)(**inputs, output_hidden_states=True).hidden_states
    return np.stack([state[0, pieces].mean(0).detach() for state in states])


def edit_job(store, **changes):
    finish_group(Path(store), {"job": groundvec.load_vectors(store).attrs["job"] | changes})


@pytest.mark.parametrize(
    "model", ["tiny", pytest.param("google-bert/bert-base-multilingual-cased", marks=pytest.mark.slow)]
)
def test_cased_words_equal_pytorch_and_score_alike_from_their_file(model, roberta):
    model, pairs = roberta if model == "tiny" else model, write_lines(Path("de.tsv"), GERMAN_PAIRS)
    vectors = groundvec.extract(model, GERMAN, "de.zarr", benchmarks=pairs, cased=True)
    assert (vectors.words, vectors.counts.tolist()) == (["Weg", "weg", "Hund", "Katze"], [2, 3, 1, 1])
    for word in "Weg", "weg":
        spans = [(text, text.index(word), text.index(word) + 3) for text in GERMAN if word in text]
        np.testing.assert_allclose(vectors[word], np.mean([states_at(model, *span) for span in spans], 0), atol=1e-4)
    assert "hund" not in vectors and vectors.attrs["job"]["cased"]
    expected = groundvec.score("de.zarr", pairs).filter(layer=2, subset="all")["pairs", "rho"]
    groundvec.convert("de.zarr", "de.txt", 2)
    Path("copy.txt").write_bytes(Path("de.txt").read_bytes())
    for scores in groundvec.score("de.txt", pairs), groundvec.score("copy.txt", pairs, cased=True):
        assert scores.filter(subset="all")["pairs", "rho"].equals(expected) and expected["pairs"][0] == 4
    assert groundvec.similar("copy.txt", "Weg", cased=True)["word"].sort().to_list() == ["Hund", "Katze", "weg"]


@needs_shared
@pytest.mark.slow
def test_german_wordsim_scores_alike_from_the_store_and_its_file():
    pairs, model = DATA / "benchmarks/multilingual/wordsim353-german.txt", "google-bert/bert-base-multilingual-cased"
    groundvec.extract(model, None, "de.zarr", benchmarks=pairs, cased=True, templates="Das ist {}.", layers=4)
    scores = groundvec.score(["de.zarr", f"file={groundvec.convert('de.zarr', 'de.bin', 4)}"], pairs)
    assert scores["pairs"].to_list() == [350, 350] and scores["rho"][0] == scores["rho"][1]


def test_without_cased_words_that_fold_together_are_named(bert, store, caplog):
    assert groundvec.extract(bert, GERMAN, words=["Weg", "weg"]).counts.tolist() == [5]
    assert "--cased: Weg and weg" in caplog.text
    pairs, file = write_lines(Path("de.tsv"), GERMAN_PAIRS), write_lines(Path("v.txt"), ["Weg 1 0", "weg 0 1"])
    for use in (
        lambda: groundvec.extract(bert, GERMAN, benchmarks=pairs),
        lambda: groundvec.score(file, pairs),
        lambda: groundvec.score([file, store], pairs, cased=True),
    ):
        with pytest.raises(GroundvecError, match=r"differ only in case: Weg and weg.*--cased"):
            use()


def test_a_cased_study_beside_uncased_vectors(bert):
    pairs = write_lines(Path("de.tsv"), GERMAN_PAIRS[1:])
    groundvec.extract(bert, GERMAN, "folded.zarr", benchmarks=pairs)
    write_lines(Path("de.txt"), GERMAN)
    cli("run", "de.txt", "-m", f"cased={bert}", "-m", "folded.zarr", "-b", pairs, "--cased", "-o", "study")
    assert pl.read_csv("study/report-files/pairs.csv")["word2"].to_list() == ["Katze", "Weg", "weg"]
    versions = [groundvec.load_vectors(name).attrs["format_version"] for name in ("study/cased.zarr", "folded.zarr")]
    assert versions == [2, 1]
    with pytest.raises(GroundvecError, match="--cased"):
        groundvec.run("de.txt", f"cased={bert}", "study", benchmarks=pairs)


def test_invisible_characters_change_no_vector(bert):
    words = ["car", "pet", "carpet"]
    for hidden in "\u00ad", "\u200b", "\u200c", "\u2060", "\u200e":
        assert_same(*(groundvec.extract(bert, [f"A car{c}pet."], words=words) for c in (hidden, "")), 0)
    found = groundvec.embed(bert, [" A\u00ad car\u00adpet\u00ad and a car."], words).occurrences
    assert found.rows() == [(0, "carpet", 4, 11), (0, "car", 19, 22)]


def test_forms_pool_under_their_word(bert, bert_checkpoint):
    texts = ["He runs.", "She ran and saw a saw.", "We run.", "They see."]
    words = write_lines(Path("w.csv"), ["word,form", "run,ran", "run,Runs", "see,saw", "saw,", "run,run"])
    found = pytorch_occurrences(bert_checkpoint, texts, ["run", "ran", "runs", "see", "saw"])
    expected = {
        "run": found["run"] + found["ran"] + found["runs"],
        "see": found["see"] + found["saw"],
        "saw": found["saw"],
    }
    assert groundvec.sample(texts, words=words)["text"].to_list() == texts
    for given in words, pl.read_csv(words), {"run": ["ran", "runs"], "see": ["saw"], "saw": []}:
        vectors = groundvec.extract(bert, texts, words=given)
        assert vectors.words == ["run", "see", "saw"]
        assert_pools_to(vectors, expected)


def test_a_template_is_pooled_at_its_slot(bert, bert_checkpoint):
    templates = ["A dog and a {}.", "{}s run"]
    vectors = groundvec.extract(bert, words=["dog", "ice cream"], templates=templates)
    assert vectors.counts.tolist() == [2, 2]
    expected = states_at(bert_checkpoint, "A dog and a dog.", 12, 15) + states_at(bert_checkpoint, "dogs run", 0, 3)
    np.testing.assert_allclose(vectors["dog"], expected / 2, atol=1e-5)
    assert_same(*(groundvec.extract(bert, words=WORDS, **o) for o in ({"alone": True}, {"templates": "{}"})), 0)


@pytest.mark.parametrize("model", ["tiny", pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow)])
def test_a_slot_that_opens_a_template_follows_a_space(model, roberta):
    model = roberta if model == "tiny" else model
    alone = groundvec.extract(model, words=["dog"], alone=True)
    assert transformers.AutoTokenizer.from_pretrained(model).tokenize(" dog") == ["Ġdog"]
    np.testing.assert_allclose(alone["dog"], states_at(model, " dog", 1, 4), atol=1e-4)
    np.testing.assert_allclose(
        groundvec.extract(model, ["dog"], words=["dog"])["dog"], states_at(model, "dog", 0, 3), atol=1e-4
    )


def test_a_decoders_templates_share_their_start(inputs):
    sizes = {"n_embd": 32, "n_head": 2, "n_layer": 2, "bos_token_id": 0, "eos_token_id": 2}
    model = make_model(inputs / "template-gpt2", "gpt2", "decoder", **sizes)
    vectors = groundvec.extract(model, words=["dog", "ice cream"], templates=["The cat sees a {}.", "{} runs"])
    texts = ["The cat sees a dog.", " dog runs", "The cat sees a ice cream.", " ice cream runs"]
    assert_pools_to(vectors, pytorch_occurrences(model, texts, vectors.words, start_token=True))


def test_a_study_of_templates(bert, words, pairs):
    cli("run", "-m", f"m={bert}", "--template", "A photo of a {}.", "--words", words, "-b", pairs, "-o", "study")
    assert_same(
        groundvec.load_vectors("study/m.zarr"), groundvec.extract(bert, words=WORDS, templates="A photo of a {}.")
    )
    assert not Path("study/sample.parquet").exists()


def test_a_target_column(bert, monkeypatch, caplog):
    monkeypatch.setitem(windows.WINDOW_SIZES, "cpu", 40)
    texts = ["A dog sees a cat.", "A cat sits.", "A bird and a cat.", "A dog sees a cat.", "Dogs run."]
    (table := pl.DataFrame({"sentence": texts, "string": ["Dog", "cat", "bird", "cat", "dog"]})).write_csv("t.csv")
    table.write_ndjson("t.jsonl")
    groundvec.sample("t.csv", "s.parquet", target_column="string")
    once = groundvec.extract(bert, texts[:3], words=["cat"]).attrs["summary"]["tokens"]
    for corpus, column in (table, "string"), ("t.csv", "string"), ("t.jsonl", "string"), ("s.parquet", None):
        vectors = groundvec.extract(bert, corpus, target_column=column)
        assert (vectors.words, vectors.counts.tolist()) == (["dog", "cat", "bird"], [1, 2, 1])
        np.testing.assert_allclose(vectors["cat"], groundvec.extract(bert, texts[:2], words=["cat"])["cat"], atol=1e-5)
        assert vectors.attrs["summary"]["tokens"] == once
    assert "1 rows lack the target that they name: 'dog' in 'Dogs run.'" in caplog.text
    for shard in 0, 1:
        groundvec.extract(bert, "t.csv", f"{shard}.zarr", target_column="string", shard=(shard, 2))
    assert_same(groundvec.load_vectors(groundvec.merge(["0.zarr", "1.zarr"], "v.zarr")), vectors)
    with pytest.raises(GroundvecError, match="Only some rows"):
        groundvec.extract(bert, ["s.parquet", "t.csv"])


def test_a_capped_vector_does_not_depend_on_the_other_words(bert, bert_checkpoint, corpus):
    own = groundvec.sample(corpus, words=["dog"], per_word=3)["text"]
    groundvec.sample(corpus, "s.parquet", words=WORDS, per_word=3, capped=True)
    for drawn in "s.parquet", (frame := pl.read_parquet("s.parquet")):
        vectors = groundvec.extract(bert, drawn)
        assert_pools_to(vectors, pytorch_occurrences(bert_checkpoint, own, ["dog"]))
    uncapped = groundvec.extract(bert, frame["text"], words=WORDS)
    assert uncapped.counts.sum() > vectors.counts.sum() and frame["drawn_for"].list.len().max() > 1
    assert uncapped.attrs["summary"]["tokens"] == vectors.attrs["summary"]["tokens"]


def test_a_capped_sample_knows_its_case_and_forms(bert):
    groundvec.sample(
        GERMAN, "s.parquet", words={"Weg": [], "weg": [], "sein": ["ist", "sind"]}, cased=True, capped=True
    )
    vectors = groundvec.extract(bert, "s.parquet")
    assert dict(zip(vectors.words, vectors.counts, strict=True)) == {"Weg": 2, "weg": 3, "sein": 3}


def test_a_capped_sample_has_a_version_and_columns_that_stop_release_0_1(corpus):
    drawn = groundvec.sample(corpus, "s.parquet", words=WORDS, capped=True)
    record = json.loads(pl.read_parquet_metadata("s.parquet")["groundvec"])
    assert record["format_version"] == 2
    assert pl.read_parquet("s.parquet").columns == [*drawn.columns, "text_", "needs_format_version_2"]
    drawn.write_parquet("new.parquet", metadata={"groundvec": json.dumps(record | {"format_version": 3})})
    with pytest.raises(GroundvecError, match="format version 3"):
        groundvec.sample("new.parquet")


@pytest.mark.parametrize("contexts", ["mean", "max"])
def test_adding_words_to_a_capped_study_runs_only_their_rows(bert, lxmert, captions, regions, pairs, contexts):
    def run(folder, words, per_word=3):
        options = {"benchmarks": pairs, "features": regions, "per_word": per_word, "contexts": contexts}
        groundvec.run(captions, [f"a={bert}", f"b={lxmert}"], folder, words=words, capped=True, **options)
        return [groundvec.load_vectors(f"{folder}/{label}.zarr") for label in "ab"]

    before = [stacked(vectors) for vectors in run("study", WORDS[2:])]
    for earlier, grown, whole, added in zip(
        before, run("study", WORDS), run("whole", WORDS), run("added", WORDS[:2]), strict=True
    ):
        assert_same(grown, whole)
        np.testing.assert_array_equal(stacked(grown)[:, 2:], earlier)
        assert grown.attrs["job"] == whole.attrs["job"]
        assert grown.attrs["summary"]["tokens"] == added.attrs["summary"]["tokens"]
    for change in {"words": WORDS[1:]}, {"words": [*WORDS, "the"], "per_word": 4}:
        with pytest.raises(GroundvecError, match="--overwrite"):
            run("study", **change)


def test_adding_words_never_keeps_a_vector_that_would_differ(bert, corpus, pairs):
    groundvec.run(corpus, bert, "capped", words=WORDS[:4], benchmarks=pairs, capped=True)
    groundvec.run(corpus, bert, "plain", words=WORDS[:4], benchmarks=pairs)
    for folder, options in ("plain", {}), ("capped", {"capped": True, "subwords": "first"}):
        with pytest.raises(GroundvecError, match="--overwrite"):
            groundvec.run(corpus, bert, folder, words=WORDS, benchmarks=pairs, **options)


def test_a_sample_that_was_misread_is_not_current(bert, pairs):
    """Release 0.1.0 drew each token of a list as a row, from the same file with the same settings."""
    pl.DataFrame({"sentence": [text[:-1].split() for text in sentences(30)]}).write_ndjson("c.jsonl")
    groundvec.run("c.jsonl", bert, "study", benchmarks=pairs)
    record = sample_record(path := Path("study/sample.parquet"))
    job = {key: record.job[key] for key in ("corpus", "words", "per_word", "seed", "features")}

    def rerun_over(rows):
        write_sample(path, rows, SampleRecord(job, record.corpus_rows, record.summary, rows_digest(rows)))
        groundvec.run("c.jsonl", bert, "study", benchmarks=pairs)

    rerun_over(rows := pl.read_parquet(path))
    with pytest.raises(GroundvecError, match="differs from this run in its corpus reading"):
        rerun_over(rows.with_columns(pl.col("text").str.split(" ")).explode("text"))


def test_a_store_from_the_earlier_matching_is_not_current(roberta, pairs):
    for number, (text, is_revised) in enumerate([("İzmir has ice.", False), ("İce and a dog.", True)]):
        groundvec.run([text], f"m={roberta}", str(number), benchmarks=pairs)
        assert bool(groundvec.load_vectors(f"{number}/m.zarr").attrs["job"]["matching"]) == is_revised
    edit_job("1/m.zarr", matching=None)
    with pytest.raises(GroundvecError, match="differs from this run in its matching"):
        groundvec.run([text], f"m={roberta}", "1", benchmarks=pairs)
