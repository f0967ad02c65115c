"""Inputs that look like another kind, and settings that must not get lost between commands."""

import textwrap
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import groundvec
from groundvec import GroundvecError
from groundvec.toolkit.corpus.reading import Corpus
from groundvec.toolkit.inputs.words import read_vocabulary

from support import sentences, write_lines

GERMAN = [
    "Am 3. Oktober kam Dr. Müller mit dem Hund nach Hause.",
    "Er sah die Katze bzw. den Kater im 2. Haus der Straße.",
    "Im 19. Jahrhundert war der Weg ca. drei Meter breit.",
]


def texts(corpus, **options):
    return pl.concat(Corpus(corpus, **options).chunks())["text"].to_list()


def captions(count, extra=""):
    """Lower-case, without a full stop, and of much the same length."""
    made = (" ".join(sentences(3, seed)).lower().replace(".", "")[:45].strip() for seed in range(count))
    return [text + " with mr. smith" * (number % 4 == 0) + extra for number, text in enumerate(made)]


@pytest.mark.parametrize("extra", ["", ". it is big"])
def test_lower_case_captions_are_not_joined(extra):
    assert texts(write_lines(Path("c.txt"), lines := captions(300, extra))) == lines


def test_captions_below_wrapped_prose_are_refused():
    prose = textwrap.wrap(" ".join(GERMAN * 450), 70)
    with pytest.raises(GroundvecError, match="starts as wrapped prose"):
        texts(write_lines(Path("c.txt"), [*prose, "", *captions(300)]))


def test_german_prose_is_split_by_german_rules():
    assert texts(write_lines(Path("c.txt"), textwrap.wrap(" ".join(GERMAN * 8), 65))) == GERMAN * 8


def test_words_at_the_start_of_a_line_are_not_ids():
    years, pairs = (
        [f"{year} was a good year for dogs." for year in range(1990, 1999)],
        ["Run!\tLauf weg!", "Go!\tGeh weg!"],
    )
    assert texts(write_lines(Path("c.txt"), years)) == years
    assert texts(write_lines(Path("c.txt"), pairs), split="lines") == pairs
    with pytest.raises(GroundvecError, match="looks like a table"):
        texts("c.txt")


@pytest.mark.parametrize(
    ("lines", "look"),
    [
        (["Der O", "Hund O", "Müller B-PER", "", "Hund NN I-NC O"], "a tagged word a line"),
        (["1 Der der DET ART _ 2 det _ _", "2 Hund Hund NOUN NN _ 0 root _ _"] * 2, "a tagged word a line"),
        (["Die Hund@@ e@@ hütte steht"], "words in pieces"),
        (["Der Hund bellt . ||| The dog barks ."], "parallel sentences"),
        (["&quot; Der Hund bellt . &quot;"] * 3, "escaped text"),
        (["Der Hund lÃ¤uft weg."], "UTF-8 that was read as Windows-1252"),
        (["Der", "Hund", "bellt", "laut", "."], "a word a line"),
        (["1\tDer\tder\tDET", "2\tHund\tHund\tNOUN"], "a table"),
    ],
)
def test_what_is_not_running_text_in_a_file_or_a_list(lines, look):
    for corpus in write_lines(Path("c.txt"), lines), lines:
        with pytest.raises(GroundvecError, match=f"looks like {look}"):
            texts(corpus)


def test_a_folder_loses_only_its_notes():
    Path("c").mkdir()
    for name in "LICENSE", "README.md", "license_plates.txt":
        write_lines(Path("c", name), [f"The dog read {name}."])
    assert texts(Path("c")) == ["The dog read license_plates.txt."]


def test_a_text_column_by_number_in_a_numbered_table():
    rows = ["A dog runs.", "A cat sits.", "A bird flies."]
    assert texts(write_lines(Path("c.csv"), [f"{n},{row}" for n, row in enumerate(rows, 1)]), text_column="2") == rows


@pytest.mark.parametrize("words", [["niño", "año", "perro"], ["blåbær", "øl", "hund"]])
def test_a_few_accents_in_windows_1252(words):
    Path("w.txt").write_bytes("\n".join(words).encode("cp1252"))
    assert read_vocabulary("w.txt").words == words


def test_forms_in_every_shape():
    forms = ["hunde", "hundes"]
    for words in (
        {"hund": np.array(forms)},
        pl.DataFrame({"word": ["hund"], "form": [forms]}),
        write_lines(Path("w.csv"), ["word,form1,form2", "hund,hunde,hundes"]),
    ):
        assert read_vocabulary(words).forms == {"hund": forms}
    labels = write_lines(Path("w.csv"), ["word,form", "dog,short", "cat,short", "umbrella,long", "volcano,long"])
    for words, message in ({"hund": "hunde"}, "as a list"), (labels, "`form` column repeats"):
        with pytest.raises(GroundvecError, match=message):
            read_vocabulary(words)


def test_no_row_of_a_target_column_is_lost_in_silence(caplog):
    rows = pl.DataFrame({"text": ["We run.", "We ran off."], "target": ["run", "ran"]})
    with pytest.raises(GroundvecError, match="Rows name 'ran' as their target, which is a form"):
        groundvec.sample(rows, words={"run": ["ran"]}, target_column="target")
    groundvec.sample(rows.with_columns(target=pl.lit("run")), target_column="target")
    assert "1 rows lack the target that they name: 'run' in 'We ran off.'" in caplog.text


@pytest.mark.parametrize("capped", [False, True])
def test_a_sample_keeps_its_case_and_forms_whatever_names_the_words(bert, capped):
    corpus = ["Dog runs.", "A dog sits.", "Two dogs sit."]
    groundvec.sample(corpus, "s.parquet", words={"Dog": [], "dog": ["dogs"]}, cased=True, capped=capped)
    vectors = groundvec.extract(bert, "s.parquet", words=["Dog", "dog"])
    assert (vectors.words, vectors.counts.tolist(), vectors.cased) == (["Dog", "dog"], [1, 2], True)
    groundvec.sample(corpus, "folded.parquet", words=["dog"], capped=True)
    with pytest.raises(GroundvecError, match="capped without --cased"):
        groundvec.extract(bert, "folded.parquet", cased=True)


def test_cased_words_have_their_own_concreteness():
    vectors = write_lines(Path("v.txt"), ["Weg 1 2", "weg 2 1", "Hund 1 3", "Haus 3 1"])
    pairs = pl.DataFrame({"word1": ["Weg", "weg", "Haus"], "word2": "Hund", "score": [1, 2, 3]})
    scores = groundvec.score(vectors, pairs, norms={"Weg": 4.6, "weg": 1.4, "hund": 5, "Haus": 5}, cased=True)
    assert scores.filter(subset="concrete")["total"].to_list() == [2]


def test_columns_are_never_ignored_nor_forced_on_another_file(store, pairs):
    with pytest.raises(GroundvecError, match="WORD is for a word list, and there is none"):
        groundvec.score(store, pairs, columns="other")
    rows = ["dog,cat,1,9", "dog,bird,2,5", "cat,bird,3,1"]
    files = write_lines(Path("a.csv"), rows), write_lines(Path("b.csv"), ["word1,word2,score,rater", *rows])
    with pytest.raises(GroundvecError, match="b has its pairs in other columns"):
        groundvec.score(store, files, columns="1,2,4")
