"""Finds occurrences of target words in text, by one rule for every model."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import polars as pl
import regex

from ...errors import GroundvecError
from ...kernels.matching import LETTER, OTHER, SPACE, UNSEEN, UNSPACED, find_words

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Line_Break=SA}ーｰ]")
_LETTER = regex.compile(r"[\p{L}\p{N}\p{M}\ufdd0]")
# İ is the one character that lower-casing makes longer. A noncharacter stands in for it, so that offsets hold.
_DOTTED_I, _STAND_IN = "İ", "\ufdd0"
_classes = np.full(0x110000, UNSEEN, np.uint8)


def _classify(code_points: np.ndarray) -> None:
    for code_point in np.unique(code_points[_classes[code_points] == UNSEEN]):
        character = chr(code_point)
        kind = UNSPACED if _UNSPACED.match(character) else LETTER if _LETTER.match(character) else OTHER
        _classes[code_point] = SPACE if character.isspace() else kind


_classify(np.arange(128))


class Matcher:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` are distinct, composed and lower-cased."""
        self.words = words
        edges: list[dict[int, int]] = [{}]
        ends = {}
        for number, word in enumerate(words):
            for spelling in {word, word.replace(_DOTTED_I.lower(), _STAND_IN)}:
                node = 0
                for label in map(ord, spelling):
                    if (node := edges[node].setdefault(label, len(edges))) == len(edges):
                        edges.append({})
                ends[node] = number
        node_words = np.full(len(edges), -1, np.int32)
        node_words[list(ends)] = list(ends.values())
        pairs = np.fromiter(chain.from_iterable(chain.from_iterable(sorted(e.items()) for e in edges)), np.int32)
        self._trie = np.cumsum([0, *map(len, edges)], dtype=np.int32), pairs[::2].copy(), pairs[1::2].copy(), node_words

    def find(self, texts: pl.Series) -> pl.DataFrame:
        """Columns `row`, `word` (its number), `start` and `stop` (in characters), in the order of the NFC texts."""
        joined = ("\n".join(texts.to_list()) + "\n").replace(_DOTTED_I, _STAND_IN).lower()
        code_points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        if not joined.isascii():
            _classify(code_points[code_points > 127])
        bounds = np.concatenate([[0], np.cumsum(texts.str.len_chars().to_numpy().astype(np.int64) + 1)])
        found = np.empty((len(code_points) // 4, 4), np.int32)
        while (count := find_words(code_points, bounds, _classes, *self._trie, found)) > len(found):
            found = np.empty((count, 4), np.int32)
        return pl.DataFrame(found[:count], ["row", "word", "start", "stop"], orient="row")

    def holds_word(self, texts: pl.Series) -> np.ndarray:
        holds = np.zeros(len(texts), bool)
        holds[self.find(texts)["row"].to_numpy()] = True
        return holds


def no_word_error(words: int, corpus: str, needs_features: bool) -> GroundvecError:
    rows = " in a row that has features" if needs_features else ""
    return GroundvecError(f"None of the {words:,} target words occurs in {corpus}{rows}.")
