"""Word lists and concreteness norms."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl

from ...errors import GroundvecError
from ..artifacts.paths import PathLike, extension
from .tables import TABLES, Row, Table, as_number, read_table

Words = PathLike | Iterable[str]
Norms = PathLike | Mapping[str, float]
_WORD_HEADERS = {"word", "words", "target", "targets", "targetword", "term", "terms", "lemma", "item", "token"}
_RATING_HEADERS = {"concm", "concreteness", "concretenessmean", "meanconcreteness", "conc", "concmean"}
_VAGUE_RATING_HEADERS = {"rating", "mean", "score", "meanrating"}


def normal_word(word: str) -> str:
    return " ".join(unicodedata.normalize("NFC", word).lower().split())


def _word_column(table: Table, rows: list[Row]) -> int:
    width = max(len(row.cells) for row in rows)
    candidates = table.columns(_WORD_HEADERS) or [
        column
        for column in range(width)
        if 2 * sum(bool(row.cell(column)) and as_number(row.cell(column)) is None for row in rows) > len(rows)
    ]
    if width > 1 and len(candidates) != 1:
        raise table.error(rows[0], "cannot tell which column holds the words. Head it `word`.")
    return candidates[0] if candidates else 0


def _read_words(table: Table, is_table: bool) -> list[str]:
    # In a plain list `word` is a word. It is a header in a table, or when it stands beside others.
    head = table.head()
    wide = any(row.filled > 1 and not row.is_comment for row in head)
    first = next((row for row in head if not row.is_comment and " " not in row.cells[0]), None)
    if wide:
        table.find_header(lambda keys: sum(map(bool, keys)) > 1 and bool(_WORD_HEADERS.intersection(keys)))
    elif is_table and first and "".join(first.cells).lower() in _WORD_HEADERS:
        table.find_header(lambda keys: bool(_WORD_HEADERS.intersection(keys)))
    if not (rows := table.load()):
        raise GroundvecError(f"{table.name} holds no words.")
    column = _word_column(table, rows)
    for row in rows:
        if not table.header and re.search(r"[,;] *\S", row.cell(column)) and as_number(row.cell(column)) is None:
            raise table.error(row, f"{row.cell(column)[:60]!r} looks like several words. Give a word a line.")
    return [re.sub(r"\s+#\s.*|(?<=\w)[,;]+$", "", row.cell(column)) for row in rows]


def read_words(words: Words) -> list[str]:
    """Distinct lower-cased words, in the order given, from a file or as they are."""
    if isinstance(words, str | os.PathLike):
        is_table = extension(path := Path(words)) in TABLES
        words = read_table(path, lambda table: _read_words(table, is_table))
    if not (distinct := [word for word in dict.fromkeys(map(normal_word, words)) if word]):
        raise GroundvecError("The word list is empty.")
    return distinct


def _read_ratings(table: Table) -> list[tuple[str, float]]:
    rating_headers = _RATING_HEADERS | _VAGUE_RATING_HEADERS
    table.find_header(lambda keys: bool(_WORD_HEADERS.intersection(keys) and rating_headers.intersection(keys)))
    rows = table.load()
    while rows and not table.header and rows[0].filled == 1:
        del rows[0]
    if not rows:
        raise GroundvecError(f"{table.name} holds no ratings.")
    word = _word_column(table, rows)
    others = [column for column, cell in enumerate(rows[0].cells) if cell and column != word]
    columns = table.columns(_RATING_HEADERS) or table.columns(_VAGUE_RATING_HEADERS) or others
    if len(columns) != 1:
        raise table.error(
            rows[0], "cannot tell which column holds the rating. Head it `concreteness`, and the words `word`."
        )
    ratings = table.numbers(rows, columns[0], "rating")
    for row, rating in zip(rows, ratings, strict=True):
        if not row.cell(word):
            raise table.error(row, "the word is missing.")
        if not 1 <= rating <= 5:
            raise table.error(row, f"the rating {rating:g} is not on the scale of 1 to 5, where 4 or more is concrete.")
    return [(row.cell(word), rating) for row, rating in zip(rows, ratings, strict=True)]


def read_norms(norms: Norms) -> pl.DataFrame:
    """Columns `word` and `concreteness`. A word that is rated twice gets the mean."""
    rated = norms.items() if isinstance(norms, Mapping) else read_table(Path(norms), _read_ratings, columns=2)
    rows = [(normal_word(word), float(rating)) for word, rating in rated]
    frame = pl.DataFrame(rows, {"word": pl.String, "concreteness": pl.Float64}, orient="row")
    return frame.group_by("word", maintain_order=True).mean()
