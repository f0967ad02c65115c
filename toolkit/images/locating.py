"""Finds each caption's image among feature stores, and refuses what is missing or ambiguous."""

import numpy as np
import polars as pl

from ...errors import GroundvecError
from ..console.progress import log
from ..corpus.matching import Matcher
from ..inputs.image_ids import split_key
from .features import ImageIndex

_TIE = "Tie features to a corpus's source with --features SOURCE=PATH, or give a corpus its source with SOURCE=PATH."


class ImageLocator:
    """Remembers which source each untied image has served, so that it sees a collision across chunks."""

    def __init__(self, index: ImageIndex, matcher: Matcher, skip_missing: bool) -> None:
        self._matcher, self._skip_missing, self._skipped = matcher, skip_missing, 0
        entries = [(tied or tie, name) for tie, keys, _ in index for tied, name in map(split_key, keys)]
        frame = pl.DataFrame(entries, {"source": pl.String, "image": pl.String}, orient="row").with_row_index(
            "position"
        )
        self._empty = np.concatenate([counts for _, _, counts in index]) == 0
        self._index = frame.group_by("source", "image").agg(pl.col("position").first().cast(pl.Int64), copies=pl.len())
        self._served = pl.DataFrame(schema={"image": pl.String, "source": pl.String})

    def positions(self, rows: pl.DataFrame) -> np.ndarray:
        """Each row's image, or -1. A tied image wins over an untied one."""
        untied = self._index.filter(pl.col("source").is_null()).drop("source")
        rows = rows.select("image", "source").join(
            self._index, on=["source", "image"], how="left", maintain_order="left"
        )
        rows = rows.join(untied, on="image", how="left", suffix="_untied", maintain_order="left")
        if (twice := rows.filter(pl.coalesce("copies", "copies_untied") > 1)).height:
            raise GroundvecError(f"The image id {twice['image'][0]} is ambiguous: several stores hold it. {_TIE}")
        served = rows.filter(pl.col("position").is_null() & pl.col("position_untied").is_not_null())
        self._served = pl.concat([self._served, served.select("image", "source")]).unique(maintain_order=True)
        if (shared := self._served.filter(pl.col("image").is_duplicated())).height:
            sources = " and ".join(shared.filter(pl.col("image") == shared["image"][0])["source"])
            raise GroundvecError(
                f"The image id {shared['image'][0]} is ambiguous: the sources {sources} both use it. {_TIE}"
            )
        positions = rows.select(pl.coalesce("position", "position_untied", -1)).to_series().to_numpy()
        return np.where(np.append(self._empty, True)[positions], -1, positions)

    def usable(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that have features, with their `position`. Only a row that holds a target word needs them."""
        rows = rows.with_columns(position=self.positions(rows))
        lacking = rows.filter(pl.col("position") < 0)
        lacking = lacking.filter(self._matcher.holds_word(lacking["text"]))
        if lacking.height and not self._skip_missing:
            raise self._missing(*lacking.select("text", "image", "source").row(0))
        self._skipped += lacking.height
        return rows.filter(pl.col("position") >= 0)

    def _missing(self, text: str, image: str | None, source: str) -> GroundvecError:
        skip = "drop such rows with --skip-missing-images"
        if image is None:
            return GroundvecError(
                f"The row {text[:60]!r} of {source} names no image. Use a corpus with an image column "
                f"(--image-column names it), or {skip}."
            )
        ties = self._index.filter(pl.col("image") == image)["source"].to_list()
        if ties and None not in ties and source not in ties:
            return GroundvecError(
                f"The image {image} of {source} is missing or ambiguous: it has features only for "
                f"{' and '.join(sorted(ties))}. {_TIE}"
            )
        cause = "has no detected region" if ties else "is missing from the features"
        return GroundvecError(f"The image {image} of {source} ({text[:60]!r}) {cause}. Add its features, or {skip}.")

    def report_skipped(self) -> None:
        if self._skipped:
            log.warning("Dropped %s rows whose image has no features.", f"{self._skipped:,}")
