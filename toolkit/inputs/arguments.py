"""The forms that arguments take: one or many, labelled or not."""

import os
import re
from collections.abc import Iterator, KeysView, Sequence, ValuesView
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import GroundvecError, first_line
from ..artifacts.paths import PathLike, exists

ColumnNames = str | Sequence[str | int] | None


def as_frame(value: Any) -> pl.DataFrame | None:
    """A Polars or pandas frame, or None for anything else."""
    if isinstance(value, pl.DataFrame | pl.LazyFrame):
        return value.lazy().collect()
    if not (type(value).__name__ == "DataFrame" and hasattr(value, "isna")):
        return None
    if any(value.index.names) and not set(value.index.names) & set(value.columns):
        value = value.reset_index()
    cells = value.astype(object).where(~value.isna(), None).to_dict("list")
    plain = {str(name): [c.tolist() if hasattr(c, "tolist") else c for c in column] for name, column in cells.items()}
    try:
        return pl.DataFrame(plain, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise GroundvecError(f"The pandas frame cannot be read: {first_line(error)}") from error


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)  # a set's own order changes from one process to the next
    is_array = getattr(value, "ndim", None) == 1  # NumPy's or pandas'
    if is_array or isinstance(value, list | tuple | range | pl.Series | Iterator | KeysView | ValuesView):
        return list(value)
    return [value if (frame := as_frame(value)) is None else frame]


def named_columns(columns: ColumnNames, count: int) -> list[str] | None:
    """Of the lists given with --columns, the one of this length: 1 for words, 2 for norms and 3 for pairs."""
    given = [str(item) for item in as_list(columns)]
    lists = [item.split(",") for item in given] if any("," in item for item in given) else [given]
    lengths = [len(names) for names in lists]
    if max(lengths) > 3 or len(set(lengths)) < len(lengths):
        raise GroundvecError("--columns takes WORD1,WORD2,SCORE for pairs, WORD,RATING for norms or WORD for words.")
    return next(([name.strip() for name in names] for names in lists if len(names) == count), None)


def refuse_unused_columns(columns: ColumnNames, words: object = None, norms: object = None) -> None:
    for count, given, what in (1, words, "WORD is for a word list"), (2, norms, "WORD,RATING is for norms"):
        if given is None and named_columns(columns, count):
            raise GroundvecError(f"--columns {what}, and there is none here. For pairs it is WORD1,WORD2,SCORE.")


def _path_text(argument: PathLike) -> str:
    if not isinstance(argument, str | os.PathLike):
        raise GroundvecError(f"Expected a path or a name here, not {argument!r:.60}.")
    return os.fspath(argument)


def as_path(argument: PathLike) -> Path:
    return Path(_path_text(argument)).expanduser()


def labelled(argument: PathLike) -> tuple[str | None, str]:
    """`LABEL=PATH` as its parts. Either may hold `=`, so what exists on disk decides."""
    text = _path_text(argument)
    places = [place for place, character in enumerate(text) if character == "=" and place]
    expanded = os.path.expanduser
    if exists(expanded(text)) or not places:
        return None, expanded(text)
    place = next((place for place in places if exists(expanded(text[place + 1 :]))), places[-1])
    return text[:place], expanded(text[place + 1 :])


def parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", "/".join(map(str, as_list("0/1" if shard is None else shard))).strip())
    if not match or int(match[1]) >= int(match[2]):
        raise GroundvecError(f"--shard {shard} is not I/N with I from 0 to N-1, such as 0/4.")
    return int(match[1]), int(match[2])
