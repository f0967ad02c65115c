"""Prose whose lines were broken at a fixed width, as in Project Gutenberg's books."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import regex

from ...errors import GroundvecError
from .tokens import NO_SPACES, close_up

_SENTENCE_END = re.compile(r"""[.!?。！？।؟]['"’”»)\]]*$""")
_END_WITHIN = re.compile(r"""[^\W\d]{2} ?[.!?।؟]['"’”»)]* +\S|[。！？].""")
_HYPHENATED = re.compile(r"[^\W\d_]-$")
_WIDTHS = range(30, 200)
_LONG_PARAGRAPH = 100_000  # characters, past which one ends with the next sentence that ends a line


def _ends_sentence(line: str) -> bool:
    return not line or bool(_SENTENCE_END.search(line))


def _reach(line: str, following: str) -> int:
    """The line's length with the next word, which in a script without spaces is a character."""
    word = following.split()[0]
    return len(line) + 1 + (1 if not word.isascii() and regex.match(NO_SPACES, word) else len(word))


@dataclass(frozen=True)
class Wrapping:
    width: int
    is_hyphenated: bool = False  # by a typesetter, so that a hyphen at a line's end is not the word's own

    def continues(self, line: str, following: str) -> bool:
        """Whether the next word would not have fitted. Proportional type makes that inexact."""
        return bool(line.strip() and following.strip()) and _reach(line, following) > 0.8 * self.width

    @classmethod
    def of(cls, lines: list[str]) -> "Wrapping | None":
        """Lines are wrapped if those that stop in mid-sentence are full, and the sentence goes on below them."""
        lines = [line.rstrip() for line in lines]
        filled = sorted(len(line) for line in lines if line)
        if len(filled) < 2:
            return None
        wrapping = cls(filled[max((len(filled) - 1) * 9 // 10, 1)])
        if wrapping.width not in _WIDTHS or sum(n > 1.15 * wrapping.width for n in filled) > 1 + len(filled) // 50:
            return None
        breaks = [(line, below) for line, below in pairwise(lines) if line and below]
        inside = [(line, below) for line, below in breaks if not _ends_sentence(line)]
        full = [below.lstrip() for line, below in inside if wrapping.continues(line, below)]
        if not full or len(full) < max(0.75 * len(inside), 0.3 * len(breaks)):
            return None
        # Captions are about as long as each other, and often lack their full stop. But few hold two sentences, and
        # either all start with a capital or none does.
        goes_on = sum(not below[0].isupper() for below in full) / len(full)
        ends_within = sum(bool(_END_WITHIN.search(line)) for line in lines) >= 0.15 * len(filled)
        tight = sum(_reach(line, below) > filled[-1] for line, below in inside) / len(inside)
        starts = [line.lstrip()[0] for above, line in pairwise(["", *lines]) if line and _ends_sentence(above)]
        has_capitals = sum(map(str.isupper, starts)) > 9 * sum(map(str.islower, starts))
        has_ends = 30 * sum(map(_ends_sentence, filter(None, lines))) >= len(filled)
        # Without capitals, a line that starts in lower case shows nothing, and only the full lines can tell.
        if ends_within:
            is_prose = goes_on >= 0.4 and (has_capitals or (tight >= 0.9 and len(inside) >= 5))
        else:
            is_prose = goes_on >= 0.6 and tight == 1 and has_capitals and has_ends
        if not is_prose:
            return None
        hyphens = sum(bool(_HYPHENATED.search(line)) for line, _ in inside)
        return cls(wrapping.width, hyphens >= max(3, 0.08 * len(inside)))

    def _joined(self, paragraph: str, line: str) -> str:
        if paragraph.endswith("\u00ad") or ((hyphen := _HYPHENATED.search(paragraph[-2:])) and self.is_hyphenated):
            return paragraph[:-1] + line if line[0].islower() else paragraph + line
        return paragraph + line if hyphen else paragraph[:-1] + close_up(f"{paragraph[-1]} {line[0]}") + line[1:]

    def paragraphs(self, lines: Iterable[str], name: object) -> Iterator[str]:
        paragraph, above, joins, odd_joins = "", "", 0, 0
        for line in map(str.rstrip, lines):
            is_long = len(paragraph) > _LONG_PARAGRAPH * (1 if _ends_sentence(above) else 5)
            ends_early = not self.continues(above, line) and not (above and line.lstrip()[:1].islower())
            if is_long or ends_early:
                yield paragraph
                paragraph, joins, odd_joins = line.strip(), 0, 0
            else:
                joins += 1
                odd_joins += not self.continues(above, line) or len(above) > 1.15 * self.width
                if odd_joins > max(20, 0.3 * joins):
                    raise GroundvecError(
                        f"{name} starts as wrapped prose, but near {line[:40]!r} it looks like a sentence a line. "
                        "Put each kind in a file of its own, or take every line as it is with --split lines."
                    )
                paragraph = self._joined(paragraph, line.strip())
            above = line
        yield paragraph
