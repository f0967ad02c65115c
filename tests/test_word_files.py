"""Word lists, pair files, norms and vector files that are odd in some way, and their counterparts in Python."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.inputs.datasets import gensim_data, load_benchmarks
from groundvec.toolkit.inputs.pairs import read_pairs
from groundvec.toolkit.inputs.words import read_norms, read_vocabulary, read_words

from support import DATA, WORDS, assert_same, cli, needs_shared, sentences, write_lines

VECTORS = ["dog 1 0", "cat 1 1", "owl 0 1", "olive_oil -1 1"]


@pytest.mark.parametrize(
    ("name", "lines", "words"),
    [
        ("w.csv", ["word", "dog", "word", "cat"], ["dog", "word", "cat"]),
        ("w.txt", ["#my words", "dog", "#metoo", "# a note", "cat"], ["dog", "#metoo", "cat"]),
        ("w.csv", ["word,count", "#word,", "dog,2"], ["#word", "dog"]),
        ("w.csv", ["My words", "word", "dog"], ["dog"]),
        ("w.csv", ["My words", "dog,3", "cat,4"], ["dog", "cat"]),
        ("w.csv", ["word,count", "dog,3", "cat,4", "Total,7"], ["dog", "cat"]),
        ("w.csv", ["word,count", "dog,3", "cat,4", "total,2500"], ["dog", "cat", "total"]),
        ("w.csv", ["word,length", "dog,3", "horse,5", "mean,4"], ["dog", "horse", "mean"]),
        ("w.csv", ["word,form", "run,ran", "total,"], ["run", "total"]),
        ("w.csv", ["```csv", "word", "dog", "```"], ["dog"]),
        ("w.txt", ["dog", "cat", "Total: 2"], ["dog", "cat"]),
        ("w.txt", ["ice cream", "cat", "total"], ["ice cream", "cat", "total"]),
    ],
)
def test_word_lists(name, lines, words):
    assert read_words(write_lines(Path(name), lines)) == words


@pytest.mark.parametrize("title", [["My word list", ""], ["Animals:"], ["Animals", "-------"]])
def test_a_title_above_a_plain_list_is_refused(title):
    with pytest.raises(GroundvecError, match=r"line 1: .* looks like a title"):
        read_words(write_lines(Path("w.txt"), [*title, "dog", "cat"]))


def test_a_row_of_means_is_no_rating():
    assert read_norms(write_lines(Path("n.csv"), ["word,Conc.M", "dog,5", "idea,2", "Mean,3.5"])).height == 2


def test_a_table_of_vectors_loses_its_totals_but_no_faulty_row():
    path = write_lines(Path("v.csv"), ["word,a,b", "dog,0.5,1", "cat,2.5,2", "Total,3,3"])
    assert groundvec.load_vectors(path).words == ["dog", "cat"]
    with pytest.raises(GroundvecError, match=r"line 2: '\(1\)' is not a number"):
        groundvec.load_vectors(write_lines(path, ["word,a,b", "dog,0.5,(1)", "cat,2.5,2"]))


def test_likely_slips_are_named(caplog):
    assert read_words(["dog", "dog.", "cat", "ｃａｔ"]) == ["dog", "dog.", "cat", "ｃａｔ"]
    assert "count as two: dog and dog., cat and ｃａｔ" in caplog.text


def test_an_unknown_separator_is_refused_with_those_that_are_read():
    with pytest.raises(GroundvecError, match="tabs, commas, semicolons"):
        read_pairs(write_lines(Path("p.txt"), ["owl~hawk~9", "dog~cat~7"]))


def test_raters_columns():
    path = write_lines(Path("p.txt"), ["a\tb\t5.88\t7\t7\t1\t4", "c\td\t3\t2\t3\t4", "e\tf\t2.5\t0\t5\t1\t4\t2"])
    assert read_pairs(path)["human"].to_list() == [5.88, 3, 2.5]
    with pytest.raises(GroundvecError, match="--columns"):
        read_pairs(write_lines(path, ["a\tb\t5\t7\t7\t1\t4", "c\td\t3\t2\t3\t4\t5"]))


@needs_shared
def test_rare_words_and_card_660():
    rare, card = load_benchmarks([DATA / "benchmarks/more/rw.txt", DATA / "benchmarks/more/card-660.tsv"]).values()
    assert (rare.height, rare.row(0)) == (2034, ("squishing", "squirt", 5.88))
    assert (card.height, card.row(0)) == (660, ("pokemon", "pocket monsters", 3.81))


def test_columns_choose_the_score(pairs):
    rows = ["dog,cat,3,1", "dog,owl,2,2", "dog,olive oil,1,3"]
    vectors = write_lines(Path("v.txt"), VECTORS)
    write_lines(Path("p.csv"), ["word1,word2,mean(trimmed),mean", *rows])
    write_lines(Path("bare.csv"), rows)
    assert "--columns" in cli("score", vectors, "-b", "p.csv", status=1).stderr
    assert (
        ",1.0,"
        in cli("score", vectors, "-b", "p.csv", "--columns", "word1,word2,mean(trimmed)", "--format", "csv").stdout
    )
    for name, columns in ("p.csv", ["word1", "word2", "mean"]), ("p.csv", "1,2,4"), ("bare.csv", [1, 2, 4]):
        assert groundvec.score(vectors, name, columns=columns)["rho", "total"].row(0) == (pytest.approx(-1), 3)
    assert groundvec.score(vectors, ["p.csv", pairs, "men"], columns="word1,word2,mean")["rho"][0] == pytest.approx(-1)
    for columns, message in ("word1,word2,maen", "no column maen"), ("1,2,9", "no column 9"), ("1,1,3", "twice"):
        with pytest.raises(GroundvecError, match=message):
            groundvec.score(vectors, "p.csv", columns=columns)


def test_columns_of_word_lists_and_norms():
    path = write_lines(Path("t.csv"), ["Wort,Art,Konkret,SD", "Hund,Nomen,4.5,1.5", "Idee,Nomen,1.5,1.25"])
    for read in read_words, read_norms:
        with pytest.raises(GroundvecError, match="--columns WORD"):
            read(path)
    assert read_vocabulary(path, columns=["Wort", "a,b,c"]).words == ["hund", "idee"]
    assert read_norms(path, "Wort,Konkret").rows() == [("hund", 4.5), ("idee", 1.5)]


def test_an_underscore_is_a_space(bert):
    pairs = write_lines(Path("p.tsv"), ["olive_oil\tdog\t1", "olive_oil\tcat\t2", "cat\tdog\t3"])
    vectors = groundvec.extract(bert, ["A dog and a cat like olive oil."], benchmarks=pairs)
    assert (vectors.words[0], vectors.counts[0], "olive_oil" in vectors) == ("olive oil", 1, True)
    joined = replace(vectors, words=["olive_oil", *vectors.words[1:]])
    scores = groundvec.score({"a": vectors, "b": joined, "c": write_lines(Path("v.txt"), VECTORS)}, pairs)
    assert set(scores.filter(subset="all")["pairs"]) == {3}


@pytest.mark.parametrize("token", [" ", "", "\u00a0", "\u0085"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_token_that_is_a_space(token, place):
    entries = [("dog", [1, 2, 3]), ("cat", [4, 5, 6])]
    entries.insert(place, (token, [0.5, 0.25, 0.75]))
    lines = [f"{word} {' '.join(map(str, vector))}" for word, vector in entries]
    records = [word.encode() + b" " + np.array(vector, "<f4").tobytes() + b"\n" for word, vector in entries]
    Path("v.bin").write_bytes(b"3 3\n" + b"".join(records))
    for path in write_lines(Path("v.txt"), lines), write_lines(Path("v.vec"), ["3 3", *lines]), "v.bin":
        vectors = groundvec.load_vectors(path)
        assert (vectors.words, vectors.layer().tolist()) == (["dog", "cat"], [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize("spelling", ["/c/en/{}", "{}_NOUN"])
def test_a_file_that_spells_words_otherwise_shows_how(spelling, pairs):
    path = write_lines(Path("v.txt"), [f"{spelling.format(word)} 1 {n}" for n, word in enumerate(["dog", "cat"])])
    for use in (
        lambda: groundvec.score(path, pairs),
        lambda: groundvec.score(path, pairs, transform="center"),
        lambda: groundvec.similar(path, "dog"),
    ):
        with pytest.raises(GroundvecError, match=f"(?i){spelling.format('dog')}"):
            use()


def test_fasttext_is_read_and_other_formats_are_named():
    binary, text = (groundvec.load_vectors(gensim_data(f"crime-and-punishment.{end}")) for end in ("bin", "vec"))
    assert binary.words == [word for word in text.words if word != "</s>"]
    np.testing.assert_allclose(binary.layer(), [text[word, 0] for word in binary.words], atol=1e-4)
    np.save("v.npy", np.ones((2, 2)))
    np.savez("v.npz", np.ones((2, 2)))
    Path("v.kv").write_bytes(pickle.dumps({"dog": [1, 2]}))
    for name, message in ("v.npy", "NumPy"), ("v.npz", "NumPy"), ("v.kv", "pickle, such as gensim's"):
        with pytest.raises(GroundvecError, match=message):
            groundvec.load_vectors(name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame({"count": range(len(WORDS)), "word": WORDS}),
        lambda: pd.DataFrame({"count": range(len(WORDS)), "word": WORDS}).set_index("word"),
        lambda: pl.DataFrame({"stimulus": WORDS}),
        lambda: pd.Series(WORDS),
        lambda: np.array(WORDS),
        lambda: dict.fromkeys(WORDS).keys(),
        lambda: dict.fromkeys(WORDS, 3),
        lambda: (word for word in WORDS),
    ],
)
def test_words_as_python_holds_them(bert, make):
    expected = groundvec.extract(bert, sentences(9), words=WORDS)
    assert_same(groundvec.extract(bert, iter(sentences(9)), words=make()), expected, 0)
    assert len(groundvec.embed(bert, sentences(9), make()).vectors) == expected.counts.sum()


def test_numpy_integers_and_the_home_folder(bert, corpus, pairs, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "home"))
    two = np.int64(2)
    drawn = groundvec.sample(corpus, "~/s.parquet", words=WORDS, per_word=two, seed=two)
    assert drawn.equals(groundvec.sample(corpus, words=WORDS, per_word=2, seed=2))
    for n in np.arange(2):
        groundvec.extract(
            bert, ["~/s.parquet"], f"~/{n}.zarr", words=WORDS, layers=two, batch_tokens=two, shard=(n, two)
        )
    groundvec.merge(["~/0.zarr", "~/1.zarr"], Path("~/v.zarr"))
    groundvec.convert("~/v.zarr", "~/v.txt", two)
    assert groundvec.similar("~/v.zarr", "dog", two, count=two).height == 2
    assert set(groundvec.score(["a=~/v.zarr", "~/v.txt"], pairs)["model"]) == {"a", "v"}
    assert [path.name for path in Path().iterdir()] == ["home"]


def test_norms_and_pairs_as_python_holds_them(store):
    ratings = {"dog": 5, "cat": np.float32(4.5), "river": 1}
    frame = pd.DataFrame({"Word": list(ratings), "Conc.M": list(ratings.values())})
    for norms in frame, pd.Series(ratings):
        assert read_norms(norms).equals(read_norms(ratings))
    pairs = pd.DataFrame({"Word 1": "dog", "Word 2": ["cat", "river", "tree"], "Human (mean)": [3, 2, 1]})
    pairs.to_csv("pairs.csv")
    assert groundvec.score(store, pairs).equals(groundvec.score(store, "pairs.csv"))


def test_embed_reads_a_corpus(bert, corpus, words):
    drawn = groundvec.sample(corpus, "s.parquet", words=["dog"], per_word=3)
    expected = groundvec.embed(bert, drawn["text"].to_list(), "dog")
    for given in "s.parquet", Path("s.parquet"), drawn:
        assert groundvec.embed(bert, given, "dog").occurrences.equals(expected.occurrences)
    assert len(expected.vectors) >= 3 and len(groundvec.embed(bert, "The dog ate notes.txt", "dog").vectors) == 1
    assert groundvec.embed(bert, "A dog and a cat", str(words)).occurrences["word"].to_list() == ["dog", "cat"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("score(store, norms={'dog': float('nan')})", "'nan' is not a number"),
        ("score(store, norms={'dog': 150})", "150 of 'dog' is not on the scale"),
        ("score(store, norms=[1, 2])", "Norms are"),
        ("score(store, 3)", "Expected a path"),
        ("score(store, {'a': None})", "Expected a path"),
        ("score(store, [('dog', 'cat', 1)])", "Expected a path"),
        ("score(store, transform=2)", "transform must be text"),
        ("score(np.ones((2, 2)))", "Expected a path"),
        ("sample(corpus, words=['dog', None])", "None is not text"),
        ("sample(corpus, words=7)", "7 is not text"),
        ("sample(corpus, words=pd.DataFrame({'word': ['dog', None]}))", "line 1: the word is missing"),
        ("sample(corpus, per_word='3')", "per_word must be a whole number"),
        ("sample(corpus, per_word=2.5)", "per_word must be a whole number"),
        ("sample(corpus, 3)", "output must be"),
        ("sample(corpus, corpus / 's.parquet')", "corpus.txt"),
        ("sample(None)", "empty"),
        ("sample([1, 2])", "not text"),
        ("sample(['A dog \\ud800'])", "not text"),
        ("extract(None, corpus)", "model must be"),
        ("extract(bert, corpus, shard=1)", "--shard"),
        ("extract(bert, corpus, layers=1.5)", "--layers"),
        ("extract(bert, templates='A photo')", "needs one {}"),
        ("embed(bert, 'absent.parquet', 'dog')", "does not exist"),
        ("embed(bert, ['A dog'], targets=[None])", "not text"),
        ("embed(bert, ['A dog'], targets=[])", "1 sentences, but 0 targets"),
        ("similar(store, 3)", "word must be text"),
        ("merge([1], 'v.zarr')", "Expected a path"),
        ("load_model(bert, threads='2')", "threads must be"),
    ],
)
def test_a_mistake_in_python_is_a_groundvec_error(call, message, bert, corpus, store):
    with pytest.raises(GroundvecError, match=message):
        eval(f"groundvec.{call}")
