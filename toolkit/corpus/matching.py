"""Finds occurrences of target words in text, by one rule for every model."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import polars as pl
import regex

from ...errors import GroundvecError, some
from ...kernels.matching import LETTER, OTHER, SPACE, UNSEEN, UNSPACED, find_words
from ..console.progress import log
from ..inputs.words import JOINERS, Vocabulary, normal_word
from .chunks import TARGETS, slices
from .tokens import UNSPACED_SCRIPTS

_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Line_Break=SA}}ーｰ]")
_LETTER = regex.compile(rf"[\p{{L}}\p{{N}}\p{{M}}]|{JOINERS}")
_classes = np.full(0x110000, UNSEEN, np.uint8)


def _classify(code_points: np.ndarray) -> None:
    for code_point in np.unique(code_points[_classes[code_points] == UNSEEN]):
        character = chr(code_point)
        kind = UNSPACED if _UNSPACED.match(character) else LETTER if _LETTER.match(character) else OTHER
        _classes[code_point] = SPACE if character.isspace() else kind


_classify(np.arange(128))


class _Trie:
    def __init__(self, spellings: Mapping[str, int]) -> None:
        edges: list[dict[int, int]] = [{}]
        ends = {}
        for spelling, number in spellings.items():
            node = 0
            for label in map(ord, spelling):
                if (node := edges[node].setdefault(label, len(edges))) == len(edges):
                    edges.append({})
            ends[node] = number
        numbers = np.full(len(edges), -1, np.int32)
        numbers[list(ends)] = list(ends.values())
        pairs = np.fromiter(chain.from_iterable(chain.from_iterable(sorted(e.items()) for e in edges)), np.int32)
        self._arrays = np.cumsum([0, *map(len, edges)], dtype=np.int32), pairs[::2].copy(), pairs[1::2].copy(), numbers

    def find(self, joined: str, bounds: np.ndarray) -> np.ndarray:
        code_points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        if not joined.isascii():
            _classify(code_points[code_points > 127])
        found = np.empty((len(code_points) // 4, 4), np.int32)
        while (count := find_words(code_points, bounds, _classes, *self._arrays, found)) > len(found):
            found = np.empty((count, 4), np.int32)
        return found[:count]


class Matcher:
    def __init__(self, words: Sequence[str], cased: bool = False, forms: Mapping[str, list[str]] | None = None) -> None:
        """Takes the fields of a `Vocabulary`."""
        self.words, self.vocabulary = words, Vocabulary(list(words), cased, forms or {})
        self._numbers = {word: number for number, word in enumerate(words)}
        owned = [(form, self._numbers[word]) for word, own in self.vocabulary.forms.items() for form in own]
        spellings = {spelling: n for n, spelling in enumerate(dict.fromkeys([*words, *(form for form, _ in owned)]))}
        owners = [(spellings[spelling], word) for spelling, word in [*self._numbers.items(), *owned]]
        self._owners = pl.DataFrame(owners, {"spelling": pl.Int32, "word": pl.Int32}, orient="row")
        # A word with a dotless ı is Turkish, where I is its capital. For any other word, I is the capital of i.
        turkish = {spelling: n for spelling, n in spellings.items() if "ı" in spelling and not cased}
        self._tries = {"i": _Trie({spelling: n for spelling, n in spellings.items() if spelling not in turkish})}
        self._tries |= {"ı": _Trie(turkish)} if turkish else {}

    def _folded(self, text: str, small_i: str) -> str:
        """İ is the one character that lower-casing would make longer, which would shift the offsets."""
        return text if self.vocabulary.cased else text.replace("İ", "i").replace("I", small_i).lower()

    def find(self, texts: pl.Series) -> pl.DataFrame:
        """Columns `row`, `word` (its number), `start` and `stop` (in characters), in the order of the NFC texts."""
        parts = [np.empty((0, 4), np.int32)]
        for part in slices(texts):
            joined = "\n".join(texts[part].to_list()) + "\n"
            bounds = np.concatenate([[0], np.cumsum(texts[part].str.len_chars().to_numpy().astype(np.int64) + 1)])
            for small_i, trie in self._tries.items():
                parts.append(trie.find(self._folded(joined, small_i), bounds))
                parts[-1][:, 0] += part.start
        found = pl.DataFrame(np.concatenate(parts), ["row", "word", "start", "stop"], orient="row")
        if self.vocabulary.forms:
            found = found.rename({"word": "spelling"}).join(self._owners, on="spelling", maintain_order="left_right")
        found = found.select("row", "word", "start", "stop")
        return found.sort("row", "start", "stop", maintain_order=True) if len(self._tries) > 1 else found

    def holds_word(self, texts: pl.Series) -> np.ndarray:
        holds = np.zeros(len(texts), bool)
        holds[self.find(texts)["row"].to_numpy()] = True
        return holds

    def numbers(self, written: pl.Series) -> pl.Series:
        """Each word's number, or null for one that is no target."""
        known = {word: self._numbers.get(normal_word(word, self.vocabulary.cased)) for word in written.unique()}
        return written.replace_strict(known, return_dtype=pl.Int32).cast(pl.Int32)

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`row` and `word` for each of our words that a row names, in an order that the other words do not change."""
        names = rows.select(name=TARGETS).with_row_index("row").explode("name").drop_nulls().sort("row", "name")
        numbered = names.select(pl.col("row").cast(pl.Int32), word=self.numbers(names["name"]))
        return numbered.drop_nulls().unique(maintain_order=True)

    def pooled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """As `find`, but where the rows name their targets, only those."""
        found = self.find(rows["text"])
        if TARGETS not in rows.columns:
            return found
        return found.join(self.named(rows), on=["row", "word"], how="semi", maintain_order="left")

    def unmet(self, rows: pl.DataFrame) -> list[str]:
        """Each target that its own row does not hold, for `warn_of_unmet`."""
        if TARGETS not in rows.columns:
            return []
        unmet = self.named(rows).join(self.find(rows["text"]), on=["row", "word"], how="anti", maintain_order="left")
        return [f"{self.words[word]!r} in {rows['text'][row][:40]!r}" for row, word in unmet.iter_rows()]

    def needs_script_rules(self, texts: pl.Series) -> bool:
        """Whether Turkish capitals or joiners decide a match here. Release 0.1.0 knew of neither."""
        odd = texts.filter(texts.str.contains(f"İ|{JOINERS}" + "|I" * (len(self._tries) > 1)))
        for row, word, start, stop in self.find(odd).iter_rows():
            if "İ" in (written := odd[row][start:stop]) or ("I" in written and "ı" in self.words[word]):
                return True
        parted = odd.str.replace_all(JOINERS, "-")
        return not self.find(parted).equals(self.find(odd))


def warn_of_unmet(unmet: list[str]) -> None:
    if unmet:
        advice = "A word list with a `form` column pools other forms"
        log.warning("%s rows lack the target that they name: %s. %s.", f"{len(unmet):,}", some(unmet, 2), advice)


def no_word_error(words: int, corpus: str, needs_features: bool) -> GroundvecError:
    rows = " in a row that has features" if needs_features else ""
    return GroundvecError(f"None of the {words:,} target words occurs in {corpus}{rows}.")
