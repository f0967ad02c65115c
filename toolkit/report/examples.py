"""Chooses figure 5: sentences and photos for the two words of a pair on which the models disagree."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
from PIL import Image

from ...errors import GroundvecError
from ..console.progress import log
from ..corpus.matching import Matcher
from ..images.photos import list_photos
from .analysis import Analysis

_SENTENCES_A_WORD = 3


@dataclass(frozen=True)
class Example:
    parts: tuple[str, str, str]  # the sentence before the word, the word, and the rest
    photo: Image.Image | None


@dataclass(frozen=True)
class Disagreement:
    caption: str
    examples: dict[str, list[Example]]  # by word


def find_disagreement(analysis: Analysis, sample: pl.DataFrame, image_sources: list[Path]) -> Disagreement | None:
    if not analysis.alignments:
        return None
    listed = [photo for source in image_sources for photo in list_photos(source)]
    photos = {photo.key: photo for photo in listed}
    # An id that two sources or two files share could show the wrong photo, so it shows none.
    keys = pl.Series([photo.key for photo in listed], dtype=pl.String)
    has_photo = pl.col("image").is_in(keys.filter(keys.is_unique()).implode()) & (
        pl.col("source").n_unique().over("image") == 1
    )
    sample = sample.with_columns(has_photo=has_photo.fill_null(False)).with_row_index("row").cast({"row": pl.Int32})
    pairs = pl.concat(
        alignment.pairs.with_row_index("place").with_columns(apart=alignment.disagreement())
        for alignment in analysis.alignments.values()
    ).filter(pl.col("word1") != pl.col("word2"))
    words = pl.concat([pairs["word1"], pairs["word2"]]).unique(maintain_order=True)
    vocabulary = max((model.vocabulary for model in analysis.models), key=lambda own: (own.cased, len(own.forms)))
    found = Matcher(*vocabulary.only(words.to_list())).pooled(sample)
    found = found.with_columns(word=words.gather(found["word"])).join(sample, on="row", maintain_order="left")
    supply = found.group_by("word").agg(photos=pl.col("has_photo").any(), rows=pl.len().clip(0, _SENTENCES_A_WORD))
    pairs = pairs.join(supply, left_on="word1", right_on="word").join(
        supply, left_on="word2", right_on="word", suffix="2"
    )
    if not pairs.height:
        return None
    order = (
        pl.col("photos") & pl.col("photos2"),
        pl.min_horizontal("rows", "rows2"),
        pl.col("apart"),
        -pl.col("pair").cast(pl.Int64),
    )
    pair = pairs.sort(order, descending=True).row(0, named=True)

    def example(row: dict) -> Example:
        photo = None
        try:
            if row["has_photo"]:
                photo = photos[row["image"]].decode()
                photo.thumbnail((480, 480))
        except GroundvecError as error:
            log.warning("%s", error)
        text, start, stop = row["text"], row["start"], row["stop"]
        before, after = text[:start], text[stop:]
        return Example(
            ("…" + before[-120:] if start > 120 else before, text[start:stop], after[:120] + "…" * (len(after) > 120)),
            photo,
        )

    def examples(word: str) -> list[Example]:
        rows = found.filter(word=word).unique("text", keep="first", maintain_order=True)
        rows = rows.sort("has_photo", pl.col("image").is_first_distinct(), descending=True, maintain_order=True)
        return [example(row) for row in rows.head(_SENTENCES_A_WORD).iter_rows(named=True)]

    alignment, place = analysis.alignments[pair["benchmark"]], pair["place"]
    fifths = ", ".join(
        f"{name} {fifth}" for name, fifth in zip(analysis.names.values(), alignment.model_bins[:, place], strict=True)
    )
    caption = (
        f"Contexts of “{pair['word1']}” and “{pair['word2']}” ({pair['benchmark']}). The fifth of the list in which "
        f"the pair falls, where 1 is the most similar: people {alignment.human_bins[place]}, {fifths}."
    )
    return Disagreement(caption, {word: examples(word) for word in (pair["word1"], pair["word2"])})
