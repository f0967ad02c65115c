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

_METADATA_KEY = "groundvec"


@dataclass(frozen=True)
class SampleRecord:
    job: dict[str, Any]
    corpus_rows: dict[str, int]  # per source
    summary: list[dict[str, Any]]  # the table that `sample` printed
    rows: str  # their digest
    format_version: int = 1


def rows_digest(rows: pl.DataFrame) -> str:
    return fingerprint(rows.select(pl.all().cast(pl.String).fill_null("").str.join("\0")).row(0))


def _record(path: Path) -> SampleRecord:
    try:
        return msgspec.json.decode(pl.read_parquet_metadata(path)[_METADATA_KEY], type=SampleRecord)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} is not a Parquet file") from error


def _digest(path: Path) -> str:
    try:
        return rows_digest(pl.read_parquet(path, glob=False))
    except pl.exceptions.PolarsError:
        return "unreadable"


SAMPLE = Kind(lambda path: Seal({WHOLE: (record := _record(path)).rows}, record.job), _digest)


def sample_record(path: Path) -> SampleRecord | None:
    """None if the file is no sample, or its rows were edited."""
    return None if SAMPLE.edits(path) else _record(path)


def write_sample(path: Path, rows: pl.DataFrame, record: SampleRecord) -> None:
    rows.write_parquet(buffer := io.BytesIO(), metadata={_METADATA_KEY: json.dumps(asdict(record))})
    path.write_bytes(buffer.getbuffer())  # Polars would hide a full disk inside an error of its own
