import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from gensim.models import KeyedVectors
from scipy import stats

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.inputs.datasets import load_benchmarks
from groundvec.toolkit.inputs.words import read_norms
from groundvec.toolkit.report.analysis import benchmark_statistics
from groundvec.toolkit.scoring.alignment import alignments
from groundvec.toolkit.scoring.comparison import Comparison, best_layers, rated_pairs
from groundvec.toolkit.scoring.statistics import cross_validated, spearman, with_intervals

from support import DATA, SHARED, WORDS, cli, needs_shared, sentences, write_lines

NORMS = DATA / "concreteness/Concreteness_ratings_Brysbaert_et_al_BRM.txt"


def with_cosines(cosines, name="v.txt"):
    """A vector file in which `w<n>` has the nth cosine with `base`."""
    return write_lines(
        Path(name), ["base 1 0", *(f"w{n} {c} {(1 - c * c) ** 0.5}" for n, c in enumerate(cosines) if c is not None)]
    )


def pair_frame(human, words=None):
    return pl.DataFrame({"word1": "base", "word2": [f"w{n}" for n in words or range(len(human))], "score": human})


@pytest.mark.parametrize(
    ("human", "cosines", "words", "rho", "pairs"),
    [
        ([1, 2, 3, 4, 5], [0.1, 0.3, 0.2, 0.8, None], None, 0.8, 4),
        ([1, 2, 2, 2, 5], [0.1, 0.4, 0.3, 0.2, 0.9], None, 0.894427, 5),
        ([9, 7, 8, 2], [0.8, 0.5, 0.1], [0, 0, 1, 2], 0.632456, 4),
        ([2, 2, 2], [0.1, 0.2, 0.3], None, None, 3),
        ([1, 2], [0.1, 0.2], None, None, 2),
        ([1, 2], [None, None], None, None, 0),
    ],
)
def test_rho(human, cosines, words, rho, pairs, caplog):
    scores = groundvec.score(with_cosines(cosines), pair_frame(human, words))
    assert scores["rho", "pairs", "total"].rows() == [(pytest.approx(rho, abs=1e-6), pairs, len(human))]
    assert ("No ρ" in caplog.text) == (rho is None)


def test_models_share_their_pairs(caplog):
    models, pairs = (
        [with_cosines([0.1, 0.2, 0.3, 0.0], "a.txt"), with_cosines([0.1, 0.2, 0.3, None], "b.txt")],
        pair_frame([1, 2, 3, 4]),
    )
    assert groundvec.score(models, pairs)["model", "pairs", "rho"].rows() == [
        ("a", 3, pytest.approx(1)),
        ("b", 3, pytest.approx(1)),
    ]
    assert "lack one of their words: 1 for b." in caplog.text
    assert groundvec.score(models, pairs, pairs="own")["pairs"].to_list() == [4, 3]
    with pytest.raises(GroundvecError, match="LABEL=PATH"):
        groundvec.score([models[0], "a=b.txt"], pairs)


def test_stores_that_differ_are_named(store, bert, pairs, caplog):
    groundvec.score([store, groundvec.extract(bert, sentences(50), words=WORDS, precision="int8")], pairs)
    assert "another sample" in caplog.text and "int8" in caplog.text


def test_concrete_pairs():
    vectors, pairs = with_cosines([0.1, 0.2, 0.3, 0.0, 0.5]), pair_frame([1, 2, 3, 4, 5])
    scores = groundvec.score(vectors, pairs, norms={"base": 5, "w0": 4, "w1": 4.5, "w2": 5, "w3": 3.99})
    assert scores["subset", "total", "rho"].row(1) == ("concrete", 3, pytest.approx(1))
    assert groundvec.score(vectors, pairs, norms={"base": 5, "w0": 4})["subset"].to_list() == ["all"]


def test_formats(store, pairs):
    table, text, records = (
        cli("score", f"=1+1={store}", "-b", pairs, "--format", style).stdout for style in ("table", "csv", "json")
    )
    frame = pl.read_csv(io.StringIO(text))
    assert frame.columns[:7] == ["model", "layer", "benchmark", "subset", "pairs", "total", "rho"]
    assert (frame["model"][0], json.loads(records)[0]["model"]) == ("'=1+1", "=1+1")
    assert f"{frame.filter(subset='all')['rho'].max():.4f}*" in table and "55/66" in table


def test_weighted_rho_equals_scipy_on_the_resample():
    random = np.random.default_rng(0)
    cosines, human, weights = random.integers(0, 9, (2, 40)), random.integers(0, 5, 40), random.integers(0, 3, (5, 40))
    expected = [[stats.spearmanr(row.repeat(w), human.repeat(w))[0] for w in weights] for row in cosines]
    np.testing.assert_allclose(spearman(cosines, human, weights), expected, atol=1e-12)


def test_intervals_and_cross_validation():
    random = np.random.default_rng(0)
    human = random.normal(size=300)
    pairs = rated_pairs({"b": pair_frame(human).rename({"score": "human"})}, read_norms({}))
    noisy = human + random.normal(size=(1, 300))
    cosines = {
        "base": noisy,
        "same": 2 * noisy,
        "better": human + 0.3 * random.normal(size=(1, 300)),
        "noise": random.normal(size=(60, 300)),
    }
    comparison = Comparison(pairs, {name: list(range(len(values))) for name, values in cosines.items()}, cosines)
    best = with_intervals(comparison, comparison.scores(), 0)[1]
    assert best.equals(with_intervals(comparison, comparison.scores(), 0)[1])
    base, same, better, noise = best.to_dicts()
    reference = stats.bootstrap(
        (noisy[0], human),
        lambda a, b: stats.spearmanr(a, b)[0],
        paired=True,
        n_resamples=1000,
        method="percentile",
        rng=0,
    )
    assert (base["low"], base["high"]) == pytest.approx(reference.confidence_interval, abs=0.015)
    assert (same["difference_low"], same["difference_high"]) == (0, 0)
    assert 0 < better["difference_low"] < better["difference"] < better["difference_high"]
    assert base["cross_validated"] == pytest.approx(base["rho"])
    assert noise["cross_validated"] < noise["rho"] - 0.05
    assert cross_validated(noisy[:, :5], pairs[:5], 0) is None


def test_transforms(store):
    vectors = groundvec.load_vectors(store)
    rows = vectors.layer(1)[:-1].astype(float)
    centred = rows - rows.mean(0)
    top = np.linalg.svd(centred)[2][:2]
    for name, expected in {
        "center": centred,
        "standardize": centred / rows.std(0),
        "drop:2": centred - centred @ top.T @ top,
    }.items():
        np.testing.assert_allclose(vectors.transformed(name).layer(1), [*expected, [np.nan] * 32], atol=1e-5)
    for name in "whiten", "drop:50":
        with pytest.raises(GroundvecError, match="transform"):
            vectors.transformed(name).layer(1)


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.bin.gz", "v.txt.gz"])
def test_gensim_loads_what_convert_writes(store, pairs, name):
    groundvec.convert(store, name, 1, transform="center")
    keyed, rho = (
        KeyedVectors.load_word2vec_format(name, binary="bin" in name),
        groundvec.score(store, pairs, transform="center").filter(layer=1)["rho"][0],
    )
    joined = write_lines(Path("joined.tsv"), [pairs.read_text().replace("ice cream", "ice_cream")])
    assert keyed.evaluate_word_pairs(str(joined))[1][0] == pytest.approx(rho, abs=1e-6)
    assert groundvec.score(name, pairs)["pairs", "rho"].row(0) == (55, pytest.approx(rho, abs=1e-6))
    ours = groundvec.similar(store, "Dog", 1, count=3, transform="center")
    assert ours["similarity"].to_list() == pytest.approx(
        [cosine for _, cosine in keyed.most_similar("dog", topn=3)], abs=1e-5
    )


def test_looking_words_up(store):
    vectors = groundvec.load_vectors(store)
    np.testing.assert_array_equal(vectors.to_xarray()["vectors"].sel(word="cat"), vectors["CAT"])
    assert "Near spellings: umbrella" in cli("similar", store, "umbrela", status=1).stderr
    assert len(cli("similar", store, "dog", "-n", 4, "--layer", 0).stdout.splitlines()) == 5
    with pytest.raises(GroundvecError, match="never occurred"):
        vectors["volcano"]
    with pytest.raises(GroundvecError, match="no layer 7"):
        vectors.layer(7)


@needs_shared
def test_the_papers_tables_from_the_authors_cosines():
    pair_sets, norms = load_benchmarks(DATA / "paper/benchmarks_filtered"), read_norms(NORMS)
    pairs, theirs = rated_pairs(pair_sets, norms), pl.read_parquet(SHARED / "paper/similarities.parquet")
    layers, cosines = {}, {}
    for (model,), rows in sorted(theirs.group_by("model")):
        order = pl.col("benchmark").str.to_uppercase().replace_strict(list(pair_sets), range(5))
        rows, layers[model] = rows.sort("layer", order, maintain_order=True), sorted(set(rows["layer"]))
        assert rows["word1"].str.to_lowercase().to_list() == pairs["word1"].to_list() * len(layers[model])
        cosines[model] = rows["similarity"].to_numpy().reshape(len(layers[model]), -1)
    comparison = Comparison(pairs, layers, cosines)
    best = best_layers(comparison.scores())
    whole, concrete = best.filter(subset="all"), best.filter(subset="concrete")
    assert whole["layer"].to_list() == [27, 27, 21, 33, 21, 20, 14, 16, 26, 14]
    assert whole["rho"].round(4).to_list() == [
        0.7821,
        0.6000,
        0.4438,
        0.7417,
        0.2443,
        0.7927,
        0.6204,
        0.4729,
        0.7714,
        0.3875,
    ]
    assert concrete["rho"].round(4).to_list() == [
        0.8648,
        0.6606,
        0.5749,
        0.7862,
        0.1098,
        0.8374,
        0.5558,
        0.5534,
        0.7910,
        0.1529,
    ]
    assert concrete["pairs"].to_list() == [44, 121, 396, 1917, 210] * 2
    shares = [alignment.aligned_shares() for alignment in alignments(comparison, best).values()]
    assert [round(share["all"][1], 2) for share in shares] == [0.49, 0.37, 0.35, 0.43, 0.30]
    assert [share["similar"][1] for share in shares] == pytest.approx([0.50, 0.43, 0.38, 0.47, 0.31], abs=0.025)
    table = benchmark_statistics(pairs, pairs)
    assert (table["pairs"].to_list(), table["words"].to_list()) == (
        [65, 306, 957, 2976, 2890],
        [48, 384, 994, 750, 729],
    )
    assert table["concreteness"].to_list() == pytest.approx([4.37, 3.91, 3.65, 4.41, 3.14], abs=0.011)


@needs_shared
def test_glove_on_the_papers_pairs():
    scores = groundvec.score(
        DATA / "vectors/glove.6B.50d.benchmark-words.txt", DATA / "paper/benchmarks_filtered", norms={}
    )
    assert scores.select(pl.col("rho").round(4), "pairs").rows() == [
        (0.6688, 21),
        (0.5219, 239),
        (0.2846, 694),
        (0.6847, 1585),
        (0.1291, 1970),
    ]
