"""The forms that arguments take: one or many, labelled or not."""

import os
import re
from typing import Any

import polars as pl

from ...errors import GroundvecError
from ..artifacts.paths import PathLike, exists


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    if (
        isinstance(value, list | tuple | range | set | pl.Series) or getattr(value, "ndim", None) == 1
    ):  # NumPy and pandas too
        return list(value)
    is_pandas = type(value).__name__ == "DataFrame" and hasattr(value, "isna")
    return [pl.DataFrame(value.astype(object).where(~value.isna(), None).to_dict("list")) if is_pandas else value]


def labelled(argument: PathLike) -> tuple[str | None, str]:
    """`LABEL=PATH` as its parts. Either may hold `=`, so what exists on disk decides."""
    if not isinstance(argument, str | os.PathLike):
        raise GroundvecError(f"Expected a path or a name here, not {argument!r:.60}.")
    text = os.fspath(argument)
    places = [place for place, character in enumerate(text) if character == "=" and place]
    if exists(text) or not places:
        return None, text
    place = next((place for place in places if exists(text[place + 1 :])), places[-1])
    return text[:place], text[place + 1 :]


def parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard.strip() if isinstance(shard, str) else "{}/{}".format(*shard or (0, 1)))
    if not match or int(match[1]) >= int(match[2]):
        raise GroundvecError(f"--shard {shard} is not I/N with I from 0 to N-1, such as 0/4.")
    return int(match[1]), int(match[2])
