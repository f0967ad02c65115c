from pathlib import Path

import numpy as np
import polars as pl
import pytest

import groundvec
from groundvec.toolkit.corpus.sampling import row_hashes

from support import WORDS, cli, sentences


@pytest.mark.parametrize("seed", [None, 0, 5])
def test_the_sample_is_the_union_of_each_words_first_rows(seed):
    texts = sentences(500) * 240  # enough for several chunks and prunings
    order = range(len(texts)) if seed is None else np.argsort(row_hashes(np.arange(len(texts)), seed))[:5000]
    holding = ([row for row in order if f" {word} " in f" {texts[row].lower()[:-1]} "][:7] for word in WORDS)
    expected = [texts[row] for row in sorted({row for rows in holding for row in rows})]
    assert (
        groundvec.sample(texts, words=WORDS, per_word=7, seed=seed or 0, in_order=seed is None)["text"].to_list()
        == expected
    )


def test_the_order_is_splitmix64():
    assert row_hashes(np.arange(2), 0).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_a_sample_is_a_corpus_and_is_described(captions, corpus, pairs):
    table = cli("sample", captions, corpus, "-b", pairs, "--per-word", 1000, "-o", "s.parquet").stdout.splitlines()
    sample = pl.read_parquet("s.parquet")
    assert sample.columns == ["text", "image", "source"]
    assert groundvec.sample(Path("s.parquet"), words=WORDS, per_word=1000).equals(sample)
    total = table[-1].split()
    assert [line.split()[0] for line in table] == ["source", "captions", "corpus", "total"]
    assert total[1:4] + total[5:] == [str(sample.height), "180", "12", "11", "55"]
