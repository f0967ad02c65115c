"""Tokenises many sentences at once, into flat arrays."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from tokenizers import normalizers, pre_tokenizers

from ...export.tokenizer import load_tokenizer

_LITTLE_TEXT = 3000  # bytes. Below this, finding the distinct words costs more than it saves


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges [start, start + length), end to end."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def text_starts(texts: pl.Series) -> np.ndarray:
    """Where each text would start, in characters, if one space joined them all."""
    return bounds_of(texts.str.len_chars().to_numpy() + 1)[:-1]


class Pieces(NamedTuple):
    ids: np.ndarray  # of all texts, end to end
    offsets: np.ndarray  # (piece, 2): start and stop, counted as in `text_starts`
    bounds: np.ndarray  # of each text among the pieces


class Splitter:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = tokenizer = load_tokenizer(folder)
        tokenizer.encode_special_tokens = True  # "[MASK]" in a corpus is text
        self._is_by_word = (
            isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        )

    def _whole(self, texts: pl.Series) -> Pieces:
        """Offsets count from each text's own start."""
        encodings = self._tokenizer.encode_batch(texts.to_list(), add_special_tokens=False)
        bounds = bounds_of(np.fromiter(map(len, encodings), np.int64, len(encodings)))
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64, bounds[-1])
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        return Pieces(ids, np.fromiter(chain.from_iterable(pairs), np.int64, 2 * bounds[-1]).reshape(-1, 2), bounds)

    def split(self, texts: pl.Series) -> Pieces:
        """BERT's tokenizer never looks past a space, so each distinct word is split once, which a GPU needs."""
        if not self._is_by_word or texts.str.len_bytes().sum() < _LITTLE_TEXT:
            ids, offsets, bounds = self._whole(texts)
            return Pieces(ids, offsets + np.repeat(text_starts(texts), np.diff(bounds))[:, None], bounds)
        sentences = texts.str.split(" ")
        distinct = (words := sentences.explode()).unique()
        known, number = self._whole(distinct), words.cast(pl.Enum(distinct)).to_physical().to_numpy()
        counts = np.diff(known.bounds)[number]
        own = ranges(known.bounds[number], counts)
        offsets = known.offsets.take(own, axis=0) + np.repeat(text_starts(words), counts)[:, None]
        return Pieces(known.ids[own], offsets, bounds_of(counts)[bounds_of(sentences.list.len().to_numpy())])
