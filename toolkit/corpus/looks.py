"""Refuses what is not running text, and says what it looks like."""

from typing import NamedTuple

import polars as pl

from ...errors import GroundvecError
from .tokens import NO_SPACES


class _Look(NamedTuple):
    name: str
    pattern: str
    advice: str
    share: float = 0.5  # of the opening rows, above which it holds
    fewest_rows: int = 1


_AS_TEXT = "Give its sentences as plain text"
_IN_ANY_CORPUS = (
    _Look("JSON or Python lists", r"""^\[\s*[{'"]|^\{\s*['"]|^"\w+":\s""", "Give it as a .jsonl or .parquet file"),
    _Look("XML or HTML", r"</\w+>|/>|^<[?!]\w|^<\w+ \w+=", _AS_TEXT, share=0.3),
    _Look("tagged words", r"(\S+[/_|][A-Z$.,:]\S*\s+){2}\S+[/_|][A-Z$.,:]", _AS_TEXT),
    _Look("parse trees", r"\([A-Z]+\S* \(?\S", _AS_TEXT, share=0.8, fewest_rows=2),
    _Look(
        "a tagged word a line",
        r"^\S*\p{Ll}\S*( +(O|[BIES]-\S+|[A-Z$]{2,6}))+$|^\d+( \S+){3,8} _( \S+)*$",
        _AS_TEXT,
        fewest_rows=3,
    ),
    _Look("words in pieces", r"\w@@ \w", "Remove each `@@ `", share=0.1),
    _Look("parallel sentences", r"\S \|\|\| \S", "Give one language's sentences"),
    _Look("escaped text", r"&(quot|apos);", "Unescape it", share=0.1, fewest_rows=3),
    _Look("UTF-8 that was read as Windows-1252", r"\p{Ll}Ã[\x{a0}-\x{bf}]", "Decode it as UTF-8", share=0.1),
    _Look("labelled lines", r"^__label__", _AS_TEXT),
    _Look("subtitles", r"^\d[\d:.,]+ --> \d", _AS_TEXT, share=0.15),
    _Look("numbers", r"^(\S+\s+){0,2}([-+]?\d[\d.,eE+-]*[\s;]*)+$", "Vectors go after -m, and pairs after -b", 0.8, 3),
)
_IN_PLAIN_TEXT = (
    _Look("a table", r"\S\t+\S|^[\w&&[:ascii:]]+[,;|][^\s\d]", "Number its text column with --text-column"),
    _Look(
        "a word a line", rf"^[\S--{NO_SPACES}]+$", "A word list goes after --words, with a corpus or --alone", 0.9, 5
    ),
)


def refuse_unless_text(rows: pl.Series, name: object, is_plain: bool = False) -> None:
    """Judges by the opening rows. The lines of a plain file can go wrong in more ways than a table's cells."""
    rows = rows.head(1000).str.slice(0, 2000).str.strip_chars()
    rows = rows.filter(rows != "")
    for look in _IN_ANY_CORPUS + _IN_PLAIN_TEXT * is_plain:
        alike = rows.filter(rows.str.contains(look.pattern))
        if len(rows) >= look.fewest_rows and len(alike) > look.share * len(rows):
            raise GroundvecError(
                f"{name} looks like {look.name}, not running text: {alike[0][:60]!r}. {look.advice}, or take each row "
                "as it is with --split lines."
            )
