"""Frames as text for terminals, spreadsheets and programs. Users' text stays text in each."""

import re
from typing import Any

import polars as pl

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def cell_text(value: Any) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else _CONTROLS.sub(" ", str(value))


def as_table(frame: pl.DataFrame) -> str:
    columns = []
    for column in frame:
        cells = [cell_text(column.name), *map(cell_text, column)]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if column.dtype.is_numeric() else cell.ljust(width) for cell in cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def as_csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = r"^(\s*[=+\-@]|[\t\r])"
    frame = frame.with_columns(pl.col(pl.String).str.replace(formula, "'${1}"))
    return frame.rename({name: "'" + name for name in frame.columns if re.match(formula, name)}).write_csv()


def formatted(frame: pl.DataFrame, style: str) -> str:
    return {"table": as_table, "csv": as_csv, "json": lambda rows: rows.write_json() + "\n"}[style](frame)
