"""Word lists and concreteness norms."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from ...errors import GroundvecError, some
from ..artifacts.paths import PathLike, extension
from ..console.progress import log
from .arguments import ColumnNames, as_frame, as_list, named_columns
from .tables import SEPARATORS, TABLES, Row, Table, as_number, column_key, read_table

Words = PathLike | pl.DataFrame | Iterable[str] | Mapping[str, Iterable[str]]
Norms = PathLike | pl.DataFrame | Mapping[str, float]
# Soft hyphens, zero-width spaces and marks of direction. Joiners are part of the spelling in Persian and Indic scripts.
UNSEEN_CHARACTERS = "[\u00ad\u034f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
JOINERS = "[\u200c\u200d]"
INVISIBLE = re.compile(f"{UNSEEN_CHARACTERS}|(?<![\u0590-\u1fff\u2190-\U0010ffff]){JOINERS}|(?<=i)\u0307")
_FORM_HEADERS = {"form", "forms", "wordform", *(f"form{number}" for number in range(1, 100))}
_WORD_HEADERS = {"word", "words", "target", "targets", "targetword", "term", "terms", "lemma", "item", "token"}
_RATING_HEADERS = {"concm", "concreteness", "concretenessmean", "meanconcreteness", "conc", "concmean"}
_VAGUE_RATING_HEADERS = {"rating", "mean", "score", "meanrating"}


class Vocabulary(NamedTuple):
    """The target words: distinct, composed, and in lower case unless `cased`."""

    words: list[str]
    cased: bool = False
    forms: Mapping[str, list[str]] = {}  # other spellings that count as a word

    def only(self, words: list[str]) -> "Vocabulary":
        return Vocabulary(words, self.cased, {word: self.forms[word] for word in words if word in self.forms})


def normal_word(word: str, cased: bool = False) -> str:
    if not word.isascii():
        word = unicodedata.normalize("NFC", INVISIBLE.sub("", word))
        if not cased and re.search("[ıİğĞ]", word):  # Turkish has a dotted and a dotless i, each with its capital
            word = word.replace("I", "ı").replace("İ", "i")
    return " ".join((word if cased else word.lower()).split())


def normal_words(words: pl.Series, cased: bool = False) -> pl.Series:
    return words.replace({word: normal_word(word, cased) for word in words.unique()})


def as_phrase(word: str) -> str:
    """`olive_oil` is how files that split at spaces write `olive oil`."""
    return re.sub(r"(?<=[^\s_])_+(?=[^\s_])", " ", word) if "_" in word else word


def _word_column(table: Table, rows: list[Row], advice: str) -> int:
    width = max(len(row.cells) for row in rows)
    candidates = table.columns(_WORD_HEADERS) or [
        column
        for column in range(width)
        if 2 * sum(bool(row.cell(column)) and as_number(row.cell(column)) is None for row in rows) > len(rows)
    ]
    if width > 1 and len(candidates) != 1:
        raise table.error(rows[0], f"cannot tell which column holds the words. {advice}")
    return candidates[0] if candidates else 0


def _without_title(table: Table, rows: list[Row]) -> list[Row]:
    """In a table a title is a row of one cell. In a list it may be a phrase, so only its user can tell."""
    if table.header or len(rows) < 2:
        return rows
    first, gaps = rows[0].cell(0), [below.line - row.line > 1 for row, below in pairwise(rows[:30])]
    is_short = rows[0].filled == 1 and 2 * sum(row.filled > 1 for row in rows) > len(rows)
    if is_short and (" " in first or gaps[0]):
        return list(dropwhile(lambda row: row.filled == 1, rows))
    ends_like_one = first.endswith(":") or not rows[1].cell(0).strip("-=")
    is_set_apart = any(gaps[:3]) and (len(gaps) == 1 or not all(gaps))
    if is_short or ends_like_one or (" " in first and is_set_apart and (gaps[0] or first[0].isupper())):
        raise table.error(
            rows[0], f"{first[:60]!r} looks like a title. Put `# ` before it or, if it is a word, move it down."
        )
    return rows


def _read_words(table: Table, is_table: bool, names: list[str] | None) -> list[tuple[str, str]]:
    """Each word as written, with one of its forms or with ""."""
    picked, head = names and table.pick(names, numeric=False), table.head()
    # In a plain list `word` is a word. It is a header in a table, or when it stands beside others.
    wide = any(row.filled > 1 and not row.is_comment for row in head)
    first = next((row for row in head if not row.is_comment and " " not in row.cells[0]), None)
    if wide:
        table.find_header(lambda keys: sum(map(bool, keys)) > 1 and bool(_WORD_HEADERS.intersection(keys)))
    elif is_table and first and column_key("".join(first.cells)) in _WORD_HEADERS:
        table.find_header(lambda keys: bool(_WORD_HEADERS.intersection(keys)))
    if not (rows := _without_title(table, table.load())):
        raise GroundvecError(f"{table.name} holds no words.")
    column = picked[0] if picked else _word_column(table, rows, "Name it, by header or number, with --columns WORD.")
    forms = [place for place in table.columns(_FORM_HEADERS) if place != column]
    cells = [row.cell(place) for row in rows for place in forms if row.cell(place)]
    if len(cells) >= 4 and 2 * len(set(cells)) <= len(cells):
        raise table.error(
            rows[0], f"the `form` column repeats {cells[0]!r} and the like. If those are no forms, rename it."
        )
    entries = []
    for row in rows:
        if not table.header and re.search(r"[,;] *\S", row.cell(column)) and as_number(row.cell(column)) is None:
            raise table.error(row, f"{row.cell(column)[:60]!r} looks like several words. Give a word a line.")
        word = re.sub(r"\s+#\s.*|(?<=\w)[,;]+$", "", row.cell(column))
        if not word and (table.is_frame or any(map(row.cell, forms))):
            raise table.error(row, "the word is missing.")
        entries += [(word, form) for form in re.split("[,;|]", ",".join(map(row.cell, forms)))]
    return entries


def _given_words(words: Any) -> list[tuple[str, str]]:
    """From Python. A dictionary's lists are forms, and its other values, such as counts, mean nothing."""
    listed = list(words) if isinstance(words, Iterable) else [words]
    entries = [(word, "") for word in listed]
    for word, value in words.items() if isinstance(words, Mapping) else ():
        if isinstance(value, str):
            raise GroundvecError(f"Give the forms of {word!r} as a list, such as [{value!r}], or give only the words.")
        entries += (
            [(word, form) for form in as_list(value)]
            if isinstance(value, Iterable) and not isinstance(value, Mapping)
            else []
        )
    if odd := [part for entry in entries for part in entry if not isinstance(part, str)]:
        raise GroundvecError(f"The word {odd[0]!r:.60} is not text.")
    return entries


def _twins(words: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for word in dict.fromkeys(words):
        spellings.setdefault(key(word), []).append(word)
    return [" and ".join(written) for written in spellings.values() if len(written) > 1]


def name_twins(words: Iterable[str], cased: bool = False) -> None:
    """Says which words become one, and which stay two although one may be a slip of the other."""
    written = [normal_word(word, cased=True) for word in words]
    if not cased and (folded := _twins(written, normal_word)):
        log.warning("Words that differ only in case count as one, unless you pass --cased: %s.", some(folded))
    distinct = written if cased else map(normal_word, written)
    if slips := _twins(distinct, lambda word: unicodedata.normalize("NFKC", word).removesuffix(".")):
        log.warning("Words that differ only in a full stop or in their letters' shape count as two: %s.", some(slips))


def read_vocabulary(words: Words, cased: bool = False, columns: ColumnNames = None) -> Vocabulary:
    """The words in the order given, from a file, from a frame or as they are."""
    source = Path(words) if isinstance(words, str | os.PathLike) else as_frame(words)
    if source is None:
        entries = _given_words(words)
    else:
        is_table = not isinstance(source, Path) or extension(source) in TABLES
        source = (
            source
            if isinstance(source, Path)
            else source.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(","))
        )
        entries = read_table(source, lambda table: _read_words(table, is_table, named_columns(columns, 1)))
    name_twins((word for word, _ in entries), cased)
    forms: dict[str, set[str]] = {}
    for word, form in entries:
        if word := normal_word(word, cased):
            forms.setdefault(word, set()).update({normal_word(form, cased)} - {"", word})
    if not forms:
        raise GroundvecError("The word list is empty.")
    return Vocabulary(list(forms), cased, {word: sorted(own) for word, own in forms.items() if own})


def read_words(words: Words) -> list[str]:
    return read_vocabulary(words).words


def _read_ratings(table: Table, names: list[str] | None) -> list[tuple[str, float]]:
    picked, rating_headers = names and table.pick(names, numeric=True), _RATING_HEADERS | _VAGUE_RATING_HEADERS
    table.find_header(lambda keys: bool(_WORD_HEADERS.intersection(keys) and rating_headers.intersection(keys)))
    rows = table.load()
    while rows and not table.header and rows[0].filled == 1:
        del rows[0]
    if not rows:
        raise GroundvecError(f"{table.name} holds no ratings. {SEPARATORS}")
    advice = "Name the columns, by header or by number, with --columns WORD,RATING."
    word = picked[0] if picked else _word_column(table, rows, advice)
    others = [column for column, cell in enumerate(rows[0].cells) if cell and column != word]
    columns = picked[1:] if picked else table.columns(_RATING_HEADERS) or table.columns(_VAGUE_RATING_HEADERS) or others
    if len(columns) != 1:
        raise table.error(rows[0], f"cannot tell which column holds the rating. {advice}")
    ratings = table.numbers(rows, columns[0], "rating")
    for row, rating in zip(rows, ratings, strict=True):
        if not row.cell(word):
            raise table.error(row, "the word is missing.")
        if not 1 <= rating <= 5:
            scale = "the scale of 1 to 5, where 4 or more is concrete"
            raise table.error(row, f"the rating {rating:g} of {row.cell(word)!r} is not on {scale}.")
    return [(row.cell(word), rating) for row, rating in zip(rows, ratings, strict=True)]


def read_norms(norms: Norms, columns: ColumnNames = None, cased: bool = False) -> pl.DataFrame:
    """Columns `word` and `concreteness`. A word that is rated twice gets the mean."""
    source, names = Path(norms) if isinstance(norms, str | os.PathLike) else as_frame(norms), named_columns(columns, 2)
    if source is None:
        if not hasattr(norms, "items"):
            raise GroundvecError(f"Norms are a file, a frame or a dictionary of ratings, not {norms!r:.60}.")
        cells = [(str(word), str(rating)) for word, rating in norms.items()]
        source, names = pl.DataFrame(cells, ["word", "concreteness"], orient="row"), None
    is_empty = isinstance(source, pl.DataFrame) and source.is_empty()
    rated = [] if is_empty else read_table(source, lambda table: _read_ratings(table, names), columns=2)
    rows = [(normal_word(word, cased), rating) for word, rating in rated]
    frame = pl.DataFrame(rows, {"word": pl.String, "concreteness": pl.Float64}, orient="row")
    return frame.group_by("word", maintain_order=True).mean()
