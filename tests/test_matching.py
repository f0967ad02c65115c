import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import groundvec
from groundvec.toolkit.corpus.matching import Matcher
from groundvec.toolkit.corpus.reading import plain_text
from groundvec.toolkit.inputs.words import read_words

from support import assert_same


@pytest.mark.parametrize(
    ("words", "text", "counts"),
    [
        (["cat"], "The cat left the catnip.", [1]),
        (["bat"], "A bat chased a bat.", [2]),
        (["Owl"], "Owl, owl, OWL.", [3]),
        (["café", "cafe"], "The cafe\u0301 shut.", [1, 0]),
        (["猫", "dog"], "我的猫很小dog了", [1, 1]),
        (["แมว"], "ฉันรักแมวมาก", [1]),
        (["dog", "ice-cream", "won"], "The dog's ice-cream won't melt.", [1, 1, 0]),
        (["won", "can"], "We won, but CAN’T; they won'ts", [2, 0]),
        (["ice cream", "ice"], "We ate ice  cream.", [1, 1]),
        (["dog"], "hot-dog dogs dog2 2dog dog_x", [2]),
        (["straße", "strasse"], "Straße", [1, 0]),
        (["İstanbul", "dog"], "İİ İstanbul dog", [1, 1]),
        (["ışık", "insan"], "Işık ve ışık. İnsan ve insan.", [2, 2]),
        (["Işık", "İnsan", "kır", "kir"], "IŞIK, İNSAN, kır", [1, 1, 1, 0]),
        (["car", "pet", "carpet"], "A car\u00adpet.", [0, 0, 1]),
        (["کتاب", "کتاب\u200cها"], "کتاب\u200cها", [0, 1]),
        (["οδος"], "ΟΔΟΣ οδος", [2]),
        (["क"], "कि क", [1]),
    ],
)
def test_occurrences(words, text, counts):
    found = Matcher(read_words(words)).find(plain_text(pl.Series([text])))
    assert [(found["word"] == number).sum() for number in range(len(words))] == counts


@given(
    st.lists(st.text("ntaé -", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=5),
    st.lists(st.text("ntaNÉé '-1\n", max_size=25), min_size=1, max_size=4),
)
def test_matches_equal_a_regular_expression(words, texts):
    words = read_words(words)
    patterns = [re.escape(word).replace(r"\ ", r"\s+") for word in words]
    expected = {
        (row, number, *match.span(1))
        for row, text in enumerate(texts)
        for number, pattern in enumerate(patterns)
        for match in re.finditer(rf"(?<!\w)(?=({pattern})(?!\w)(?!(?<=n)'t\b))", text.lower())
    }
    assert sorted(Matcher(words).find(pl.Series(texts)).rows()) == sorted(expected)


def test_composition_changes_no_vector(bert):
    assert_same(
        *(groundvec.extract(bert, [text], words=["café"]) for text in ("The cafe\u0301 shut.", "The café shut.")), 0
    )


def test_unknown_pieces_are_skipped_and_counted(bert):
    vectors = groundvec.extract(bert, ["A dog🦊 ran.", "A dog🦊 ran.", "A dog ran."], words=["dog"])
    assert (vectors.counts.tolist(), vectors.attrs["summary"]["skipped"]) == ([1], 2)


def test_a_special_token_in_the_text_is_text(bert):
    assert_same(*(groundvec.extract(bert, [text], words=["mask"]) for text in ("a [MASK] b", "a [ mask ] b")), 0)
