"""Word pairs with human scores, from files in any of the layouts that circulate."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import GroundvecError, some
from ..artifacts.paths import extension
from .tables import SEPARATORS, Row, Table, as_number, column_key, read_table
from .text import read_json_document
from .words import as_phrase, normal_word, normal_words

_WORD_HEADER = re.compile(r"(word|w|term|concept|item|lemma|wort|mot|parola|palabra)[12ab]|(first|second)word")
_SCORE_HEADERS = (  # a name in the first set wins over one in the second
    {"score", "similarity", "sim", "humanmean", "human", "humanscore", "simlex999", "relatedness", "gold"},
    {"mean", "rating", "average", "avg", "meanrating", "similarityscore", "meanscore", "value"},
)
_PARTS_OF_SPEECH = {"n", "v", "a", "j", "noun", "verb", "adj", "adjective"}
_SPREADS = {"sd", "std", "stdev", "se", "var", "variance", "deviation", "rank", "n", "count"}
_ADVICE = "Name the columns, by header or by number, with --columns WORD1,WORD2,SCORE."


def _is_header(keys: list[str]) -> bool:
    keys = [key for key in keys if key]
    stems = [key[:-1] for key in keys if re.fullmatch(r"\D+[12]", key)]
    names_words = sum(bool(_WORD_HEADER.fullmatch(key)) for key in keys) == 2 or len(set(stems)) < len(stems)
    names_score = not any(key.isdigit() for key in keys) and any(
        names.intersection(keys[2:]) for names in _SCORE_HEADERS
    )
    return len(keys) >= 3 and ((names_words and not keys[2].isdigit()) or names_score)


def _is_label(cells: list[str]) -> bool:
    """Whether a column holds a part of speech or a relation, rather than words."""
    distinct = set(cells)
    few = len(distinct) <= 12 and (3 * len(distinct) <= len(cells) or all(map(str.isupper, distinct)))
    return few or {cell.lower() for cell in distinct} <= _PARTS_OF_SPEECH


def _with_rivals(table: Table, scores: list[int], numeric: list[int]) -> list[int]:
    """Beside `mean`, a column `mean (trimmed)` could be the score too, but `SD (mean)` could not."""
    cells = table.header.cells if table.header else []
    parts = {place: set(re.findall(r"[^\W_]+", cell.lower())) for place, cell in enumerate(cells)}
    names = _SCORE_HEADERS[0] | {column_key(cells[place]) for place in scores}
    rivals = [place for place in parts if place in numeric and parts[place] & names and not parts[place] & _SPREADS]
    return sorted({*scores, *rivals}) if scores else []


def _heads_ratings(rows: list[Row], place: int) -> bool:
    """Whether the column is a mean that each rater's own whole number follows, as in Rare Words."""

    def lies_among_them(row: Row) -> bool:
        mean, *ratings = (as_number(cell) for cell in [row.cell(place), *filter(None, row.cells[place + 1 :])])
        whole = [rating for rating in ratings if rating is not None and rating.is_integer()]
        return mean is not None and len(whole) == len(ratings) >= 3 and min(whole) <= mean <= max(whole)

    return all(map(lies_among_them, rows)) and any((as_number(row.cell(place)) or 0) % 1 for row in rows)


def _find_columns(table: Table, rows: list[Row]) -> tuple[int, int, int]:
    head = rows[:500]
    columns = {place: [row.cell(place) for row in head] for place in range(max(len(row.cells) for row in head))}
    columns = {place: cells for place, cells in columns.items() if 2 * sum(map(bool, cells)) >= len(cells)}
    numeric = [
        place for place, cells in columns.items() if 2 * sum(as_number(c) is not None for c in cells) >= len(cells)
    ]
    named = [
        place
        for place, cell in enumerate(table.header.cells if table.header else [])
        if _WORD_HEADER.fullmatch(column_key(cell))
    ]
    words = named if len(named) == 2 else [place for place in columns if place not in numeric]
    if len(words) > 2:
        words = [place for place in words if not _is_label(columns[place])]
    scores = _with_rivals(table, table.columns(_SCORE_HEADERS[0]) or table.columns(_SCORE_HEADERS[1]), numeric)
    if not scores:
        counts_up = [str(number) for number in range(len(head) + 1)]
        scores = [place for place in numeric if place or columns[place] not in (counts_up[:-1], counts_up[1:])]
        if scores and not table.header and _heads_ratings(head, scores[0]):
            scores = scores[:1]
        if not scores and len(columns) == 3:  # let the cell that is not a number be named
            words, scores = list(columns)[:2], list(columns)[2:]
    if len(words) != 2 or len(scores) != 1:
        which = "two columns hold the words" if len(words) != 2 else "column holds the score"
        raise table.error(table.header or rows[0], f"cannot tell which {which}. {_ADVICE}")
    return words[0], words[1], scores[0]


def _read_pairs(table: Table, names: list[str] | None) -> pl.DataFrame:
    picked = names and table.pick(names, numeric=True)
    table.find_header(_is_header)
    rows = table.load()
    while rows and not table.header and rows[0].filled == 1:  # a title
        del rows[0]
    # Frames that were saved with their index can end in a row that holds nothing else.
    rows = [row for row in rows if row.filled > 1 or not row.cells[0].isdigit()]
    if not rows:
        raise GroundvecError(f"{table.name} holds no word pairs. {SEPARATORS}")
    first, second, score = picked or _find_columns(table, rows)
    is_ragged = bool(picked or table.header) or _heads_ratings(rows[:500], score)
    widest = max(place for place, cell in enumerate(rows[len(rows) // 2].cells) if cell)
    for row in rows:
        if not row.cell(first) or not row.cell(second):
            raise table.error(row, "a word is missing.")
        if not is_ragged and as_number(row.cell(widest + 1)) is not None:
            raise table.error(row, f"a number more than the other rows have. {_ADVICE}")
    return _pair_frame(
        [row.cell(first) for row in rows], [row.cell(second) for row in rows], table.numbers(rows, score, "score")
    )


def _pair_frame(first: list[str], second: list[str], scores: list[float]) -> pl.DataFrame:
    words = [as_phrase(normal_word(word, cased=True)) for word in first + second]
    if all(word[-2:] in ("-n", "-v", "-j") for word in words):  # MEN's lemma form
        words = [word[:-2] for word in words]
    return pl.DataFrame({"word1": words[: len(first)], "word2": words[len(first) :], "human": scores})


def _from_records(records: Any, name: str) -> pl.DataFrame:
    entries = (
        list(records.items() if isinstance(records, dict) else enumerate(records, 1))
        if isinstance(records, dict | list)
        else []
    )
    if not entries:
        raise GroundvecError(f"{name} holds no word pairs.")
    first, second, scores = [], [], []
    for key, entry in entries:
        fields = {column_key(field): value for field, value in entry.items()} if isinstance(entry, dict) else {}
        score = next((fields[field] for field in ("score", "human", "similarity") if field in fields), "")
        if not all(isinstance(fields.get(field), str) and fields[field].strip() for field in ("word1", "word2")):
            raise GroundvecError(f"{name}, pair {key}: word1 or word2 is missing.")
        if (number := as_number(str(score).strip())) is None:
            raise GroundvecError(f"{name}, pair {key}: the score {score!r} is not a number.")
        first.append(fields["word1"])
        second.append(fields["word2"])
        scores.append(number)
    return _pair_frame(first, second, scores)


def fold_pairs(pairs: pl.DataFrame, name: object) -> pl.DataFrame:
    """In lower case. A pair of two words that would become one is refused, since its cosine would be 1."""
    folded = pairs.with_columns(normal_words(pairs[side]) for side in ("word1", "word2"))
    if (lost := pairs.filter((folded["word1"] == folded["word2"]) & (pairs["word1"] != pairs["word2"]))).height:
        raise GroundvecError(
            f"{name} pairs words that differ only in case: {some(lost['word1'] + ' and ' + lost['word2'], 3)}. "
            "Keep them apart with --cased, which a store must have been extracted with."
        )
    return folded


def read_pairs(source: Path | pl.DataFrame, names: list[str] | None = None) -> pl.DataFrame:
    """Columns `word1` and `word2`, in the case that they have, and `human`. Duplicates are kept."""
    if isinstance(source, Path) and extension(source) == ".json":
        return _from_records(read_json_document(source), str(source))
    return read_table(source, lambda table: _read_pairs(table, names), columns=3)
