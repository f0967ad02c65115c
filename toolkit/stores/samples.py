"""A sample's Parquet file, which holds its own record."""

import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ..artifacts.identity import fingerprint
from ..artifacts.seals import WHOLE, Kind, Seal
from .groups import refuse_newer

_METADATA_KEY = "groundvec"
# Release 0.1.0 never looks at a sample's version. It does refuse two columns that could be the text, and lists them.
_VERSION_2_COLUMNS = ("text_", "needs_format_version_2")


@dataclass(frozen=True)
class SampleRecord:
    job: dict[str, Any]
    corpus_rows: dict[str, int]  # per source
    summary: list[dict[str, Any]]  # the table that `sample` printed
    rows: str  # their digest
    format_version: int = 1  # 2 if the rows name their targets
    image_clash: str | None = None  # two images of the corpus that have one id


def rows_digest(rows: pl.DataFrame) -> str:
    rows = rows.drop(_VERSION_2_COLUMNS, strict=False).with_columns(pl.selectors.list().list.join("\n"))
    return fingerprint(rows.select(pl.all().cast(pl.String).fill_null("").str.join("\0")).row(0))


def _record(path: Path) -> SampleRecord:
    try:
        record = json.loads(pl.read_parquet_metadata(path)[_METADATA_KEY])
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} is not a Parquet file") from error
    refuse_newer(record["format_version"], path)
    return msgspec.convert(record, SampleRecord)


def _digest(path: Path) -> str:
    try:
        return rows_digest(pl.read_parquet(path, glob=False))
    except pl.exceptions.PolarsError:
        return "unreadable"


SAMPLE = Kind(lambda path: Seal({WHOLE: (record := _record(path)).rows}, record.job), _digest)


def stated_record(path: Path) -> SampleRecord | None:
    """What a sample says of itself, even if its rows were edited."""
    return _record(path) if path.suffix.lower() == ".parquet" and SAMPLE.seal(path) else None


def sample_record(path: Path) -> SampleRecord | None:
    """None if the file is no sample, or its rows were edited."""
    return None if SAMPLE.edits(path) else _record(path)


def write_sample(path: Path, rows: pl.DataFrame, record: SampleRecord) -> None:
    if record.format_version == 2:
        rows = rows.with_columns(**dict.fromkeys(_VERSION_2_COLUMNS))
    rows.write_parquet(buffer := io.BytesIO(), metadata={_METADATA_KEY: json.dumps(asdict(record))})
    path.write_bytes(buffer.getbuffer())  # Polars would hide a full disk inside an error of its own
