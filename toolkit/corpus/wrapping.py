"""Prose whose lines were broken at a fixed width, as in Project Gutenberg's books."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from .tokens import close_up

_SENTENCE_END = re.compile(r"""[.!?。！？।؟]['"’”»)\]]*$""")
_END_WITHIN = re.compile(r"""[^\W\d]{2} ?[.!?।؟]['"’”»)]* +\S|[。！？].""")
_HYPHENATED = re.compile(r"[^\W\d_]-$")
_WIDTHS = range(30, 200)
_LONG_PARAGRAPH = 100_000  # characters, past which one ends with the next sentence that ends a line


def _ends_sentence(line: str) -> bool:
    return not line or bool(_SENTENCE_END.search(line))


@dataclass(frozen=True)
class Wrapping:
    width: int
    is_hyphenated: bool = False  # by a typesetter, so that a hyphen at a line's end is not the word's own

    def continues(self, line: str, following: str) -> bool:
        """Whether the next word would not have fitted. Proportional type makes that inexact."""
        return bool(line.strip() and following.strip()) and len(line) + 1 + len(following.split()[0]) > 0.8 * self.width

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
        is_tight = all(len(line) + 1 + len(below.split()[0]) > filled[-1] for line, below in inside)
        starts = [line.lstrip() for above, line in pairwise(["", *lines]) if line and _ends_sentence(above)]
        has_capitals = sum(not start[0].islower() for start in starts) > 0.9 * len(starts)
        has_ends = 30 * sum(map(_ends_sentence, filter(None, lines))) >= len(filled)
        if not (goes_on >= 0.4 if ends_within else goes_on >= 0.6 and is_tight and has_capitals and has_ends):
            return None
        hyphens = sum(bool(_HYPHENATED.search(line)) for line, _ in inside)
        return cls(wrapping.width, hyphens >= max(3, 0.08 * len(inside)))

    def _joined(self, paragraph: str, line: str) -> str:
        if paragraph.endswith("\u00ad") or ((hyphen := _HYPHENATED.search(paragraph[-2:])) and self.is_hyphenated):
            return paragraph[:-1] + line if line[0].islower() else paragraph + line
        return paragraph + line if hyphen else paragraph[:-1] + close_up(f"{paragraph[-1]} {line[0]}") + line[1:]

    def paragraphs(self, lines: Iterable[str]) -> Iterator[str]:
        paragraph, above = "", ""
        for line in map(str.rstrip, lines):
            is_long = len(paragraph) > _LONG_PARAGRAPH * (1 if _ends_sentence(above) else 5)
            ends_early = not self.continues(above, line) and not (above and line.lstrip()[:1].islower())
            if is_long or ends_early:
                yield paragraph
                paragraph = line.strip()
            else:
                paragraph = self._joined(paragraph, line.strip())
            above = line
        yield paragraph
