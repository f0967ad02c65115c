"""Caption files: JSON in its several schemas, tables and Parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import GroundvecError, first_line, some
from ..inputs.image_ids import image_key
from ..inputs.tables import Table, column_key, read_table
from ..inputs.text import JsonLists, numbered_lines, open_bytes, parse_json
from ..runtime import limits
from .chunks import SCHEMA, TARGETS, batched, slices
from .tokens import are_tokens, untokenised

# The text or a list, the image as written ("" for none), the source if known, and the targets if the row names any.
Caption = tuple[str | list[str], str, str | None, list[str] | None]
_TOKEN_COLUMNS = ("tokens", "words")
TEXT_COLUMNS = ("text", "caption", "captions", "sentence", "sentences", "prompt", "description", "comment", "raw")
# In order of preference. In Karpathy's splits `imgid` is only a running number.
_IMAGE_COLUMNS = (
    *("imageid", "photoflickrid", "cocoid", "photoid", "image", "imgpath", "imagepath", "filename", "imagename"),
    *("imagefile", "img", "photo", "imgid", "filepath"),
)
_SOURCE_OF_COLUMN = {"photoflickrid": "vist", "cocoid": "coco"}
_PARQUET_ROWS = 64  # read at a time, since each may be a million characters long


@dataclass(frozen=True)
class _Layout:
    """The places of a file's columns."""

    text: int
    image: int | None
    source: int | None
    target: int | None
    is_sample: bool  # in other files, a `source` column may mean anything
    usual_source: str | None

    def source_of(self, written: object) -> str | None:
        return str(written) if written and (self.is_sample or written in ("coco", "vist")) else self.usual_source


@dataclass(frozen=True)
class Columns:
    """The names of the columns, where they are not the usual ones."""

    text: str | None = None
    image: str | None = None
    target: str | None = field(default=None, repr=False)  # the repr is part of stored fingerprints

    def text_candidates(self, keys: Sequence[str]) -> list[int]:
        # VIST's `text` has placeholders such as [male] where `original_text` has names.
        wanted = [column_key(self.text)] if self.text else ["originaltext"] if "originaltext" in keys else TEXT_COLUMNS
        places = [place for place, key in enumerate(keys) if key in wanted]
        return places if places or self.text else [place for place, key in enumerate(keys) if key in _TOKEN_COLUMNS]

    def find(self, names: Sequence[str], where: object) -> _Layout:
        keys, listing = [column_key(name) for name in names], some(filter(None, names), 12)
        if len(texts := self.text_candidates(keys)) != 1:
            raise GroundvecError(f"{where}: cannot tell which of {listing} is the text. Name it with --text-column.")
        for name in self.image, self.target:
            if name and column_key(name) not in keys:
                raise GroundvecError(f"{where} has no column {name}; it has {listing}.")
        target = keys.index(key) if (key := column_key(self.target or TARGETS)) in keys else None
        wanted = [column_key(self.image)] if self.image else _IMAGE_COLUMNS
        image = next((keys.index(key) for key in wanted if key in keys), None)
        source = keys.index("source") if "source" in keys else None
        usual = None if image is None else _SOURCE_OF_COLUMN.get(keys[image])
        return _Layout(texts[0], image, source, target, {"text", "image", "source"} <= set(keys), usual)

    def is_header(self, line: str) -> bool:
        """Whether a line of what looks like plain text heads a table, as in Flickr8k's captions.txt."""
        keys = [column_key(cell) for cell in re.split(r"[\t,;|]", line)]
        has_image = "\t" in line or self.image or self.target or any(key in _IMAGE_COLUMNS for key in keys)
        return len(keys) > 1 and bool(has_image and self.text_candidates(keys))


def frames(captions: Iterator[Caption]) -> Iterator[pl.DataFrame]:
    """A list is one sentence's tokens, or a row for each caption. The file's first lists decide for all."""
    holds_tokens = None
    for batch in batched(captions, lambda row: len(row[0] if isinstance(row[0], str) else " ".join(row[0]))):
        if lists := [row[0] for row in batch if isinstance(row[0], list)]:
            if holds_tokens is None and (several := [items for items in lists if len(items) > 1]):
                holds_tokens = are_tokens(several)
            batch = [(text, *row[1:]) for row in batch for text in _texts(row[0], bool(holds_tokens))]
        if batch:
            frame = pl.DataFrame(list(zip(*batch, strict=True))[:3], SCHEMA, orient="col")
            if batch[0][3] is not None:
                frame = frame.with_columns(pl.Series(TARGETS, [row[3] for row in batch], pl.List(pl.String)))
            yield frame


def _texts(cell: str | list[str], holds_tokens: bool) -> list[str]:
    return [cell] if isinstance(cell, str) else [untokenised(cell)] if holds_tokens else cell


def _from_table(table: Table, columns: Columns) -> Iterator[Caption]:
    if not (head := table.head()):
        return iter(())
    wide = any(row.filled > 1 and not row.is_comment for row in head)

    def is_header(keys: list[str]) -> bool:
        # Above wider rows, "Captions" alone is a title; after an unnamed index it is a header.
        if (columns.text or "").isdigit():  # a column's number, which a numbered row may hold too
            return False
        return bool(columns.text_candidates(keys)) and (not wide or sum(map(bool, keys)) > 1 or not keys[0])

    if header := table.find_header(is_header):
        names = header.cells
    elif columns.text and columns.text.isdigit():
        names = [str(number + 1) for number in range(max(len(row.cells) for row in head))]
    else:
        raise table.error(
            head[0],
            f"no header names a text column ({columns.text or ', '.join(TEXT_COLUMNS[:4])}, …). Name it with "
            "--text-column, or give its number if the table has no header.",
        )
    layout = columns.find(names, table.name)

    def rows() -> Iterator[Caption]:
        for row in table.body():
            # A caption may well start with #, but not a row that has no room for one.
            if row.is_comment and (layout.text or row.filled < sum(map(bool, names))):
                continue
            if len(row.cells) <= layout.text:
                if row.cells[0].startswith("#") and row.filled == 1:
                    continue
                raise table.error(row, "fewer fields than the header has.")
            source = layout.source_of(None if layout.source is None else row.cell(layout.source))
            targets = None if layout.target is None else [row.cell(layout.target)]
            yield row.cells[layout.text], "" if layout.image is None else row.cell(layout.image), source, targets

    return rows()


def table_captions(path: Path, columns: Columns) -> Iterator[Caption]:
    return read_table(path, lambda table: _from_table(table, columns))


def _whole(text: object) -> str:
    """JSON can spell half a surrogate pair, which is no character."""
    return "" if text is None else str(text).encode(errors="replace").decode()


def _cell_text(cell: Any, where: str) -> str | list[str]:
    """Text, or a list: of tokens, of captions, of objects that hold one, or of the token lists of several."""
    if isinstance(cell, dict):
        cell = next((cell[key] for key in ("raw", "tokens") if key in cell), cell)
    if cell is None or isinstance(cell, str):
        return _whole(cell)
    if not isinstance(cell, list):
        raise GroundvecError(f"{where}: the caption {str(cell)[:40]!r} is not text.")
    items = (item if isinstance(item, str) and item.isascii() else _cell_text(item, where) for item in cell)
    return [item if isinstance(item, str) else untokenised(item) for item in items]


def _from_records(records: Iterable[tuple[str, Any]], columns: Columns, source: str | None = None) -> Iterator[Caption]:
    """Records with their places."""
    layouts: dict[tuple[str, ...], _Layout] = {}
    for where, record in records:
        record = {columns.text or "text": record} if isinstance(record, str | list) else record
        if not isinstance(record, dict):
            raise GroundvecError(f"{where}: expected an object with a caption, not {str(record)[:40]!r}.")
        names, values = tuple(record), list(record.values())
        layout = layouts.get(names) or layouts.setdefault(names, columns.find(names, where))
        image, written = ("" if place is None else _whole(values[place]) for place in (layout.image, layout.source))
        targets = None
        if layout.target is not None:
            targets = list(map(_whole, named if isinstance(named := values[layout.target], list) else [named]))
        yield _cell_text(values[layout.text], where), image, source or layout.source_of(written), targets


def _holds_json_lines(path: Path) -> bool:
    """By content, since either extension is used for either form: a record on one line, and another below it."""
    with open_bytes(path) as file:
        opening = file.read(8 * limits.LINE_CHARACTERS).replace(b"\0", b"")
    return bool(re.match(rb"[^\[{]*[\[{][^\r\n]*[\]}]\s*[\r\n]\s*[\[{]", opening))


def _from_json_lines(path: Path, columns: Columns) -> Iterator[Caption]:
    lines = ((number, line) for number, line in numbered_lines(path) if line.strip())
    return _from_records(
        ((f"{path}, line {number}", parse_json(line, path, number)) for number, line in lines), columns
    )


def _annotations(document: JsonLists, columns: Columns) -> tuple[Iterator[Any], Columns, str | None] | None:
    """The records of COCO's and VIST's schema, the columns to read from them, and `coco` if it is COCO itself."""
    # VIST wraps each annotation in a list.
    records = (
        one for entry in document.items("annotations") for one in (entry if isinstance(entry, list) else [entry])
    )
    if (first := next(records, None)) is None:
        return None
    if not (isinstance(first, dict) and "image_id" in first):
        return chain([first], records), columns, None
    images = (image for image in document.items("images") if isinstance(image, dict) and "file_name" in image)
    files = {str(image.get("id")): str(image["file_name"]) for image in images}
    if all(image_key(number) == image_key(name) for number, name in files.items()):
        return chain([first], records), columns, "coco"
    # Other collections borrow the schema and number their photos as they like, so their names are what counts.
    named = (
        record | {"file_name": files.get(str(record.get("image_id")))} if isinstance(record, dict) else record
        for record in chain([first], records)
    )
    return named, replace(columns, image=columns.image or "file_name"), None


def json_captions(path: Path, columns: Columns) -> Iterator[Caption]:
    if _holds_json_lines(path):
        return _from_json_lines(path, columns)
    document, source = JsonLists(path), None
    if document.is_list:
        records = document.items()
    elif annotated := _annotations(document, columns):
        records, columns, source = annotated
    else:  # Karpathy's own files, or a single record
        first = next(records := document.items("images"), document.whole)
        records = chain([first] if first else [], records)
    return _from_records(((f"{path}, record {number}", one) for number, one in enumerate(records, 1)), columns, source)


def _flat_chunks(frame: pl.DataFrame, layout: _Layout) -> Iterator[pl.DataFrame]:
    image, written = (
        pl.lit(None, pl.String) if place is None else pl.nth(place).cast(pl.String)
        for place in (layout.image, layout.source)
    )
    source = (
        pl.when(written.is_in(["coco", "vist"]) | layout.is_sample)
        .then(written)
        .otherwise(pl.lit(layout.usual_source, pl.String))
    )
    named = {} if layout.target is None else {TARGETS: pl.concat_list(pl.nth(layout.target)).cast(pl.List(pl.String))}
    rows = frame.select(text=pl.nth(layout.text).cast(pl.String), image=image, source=source, **named)
    return (rows[part] for part in slices(rows["text"]))


def _read_columns(schema: pl.Schema, columns: Columns, where: object) -> list[str]:
    """The names of the columns that are used. Others may hold whole photos."""
    names = [name for name in schema if schema[name] != pl.Null] or schema.names()
    layout = columns.find(names, where)
    places = {layout.text, layout.image, layout.source, layout.target}
    is_part_of_sample = [name for name in schema if name in SCHEMA and name not in names]
    return [name for place, name in enumerate(names) if place in places] + is_part_of_sample


def frame_chunks(parts: Iterator[pl.DataFrame], columns: Columns, where: object) -> Iterator[pl.DataFrame]:
    """From frames of one schema."""
    try:
        if (first := next(parts, None)) is None:
            return
        used = _read_columns(first.schema, columns, where)
        layout, parts = columns.find(used, where), (part.select(used) for part in chain([first], parts))
        if first.schema[used[layout.text]].is_nested():
            records = (record for part in parts for record in part.iter_rows(named=True, buffer_size=_PARQUET_ROWS))
            yield from frames(_from_records(((str(where), record) for record in records), columns))
        else:
            yield from chain.from_iterable(_flat_chunks(part, layout) for part in parts)
    except pl.exceptions.PolarsError as error:
        raise GroundvecError(f"{where} cannot be read as captions: {first_line(error)}") from error


def parquet_frames(path: Path, columns: Columns) -> Iterator[pl.DataFrame]:
    """Arrow reads a page at a time. Polars would read a row group, which is often the whole file."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as file, ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
            used = _read_columns(pl.Schema(table.schema_arrow), columns, path)
            batches = table.iter_batches(_PARQUET_ROWS, columns=used, use_threads=False)
            for some_batches in batched(batches, pa.RecordBatch.get_total_buffer_size):
                yield pl.DataFrame(pa.Table.from_batches(some_batches).combine_chunks())
    except (pa.ArrowException, OSError) as error:
        raise GroundvecError(f"{path} cannot be read as captions: {first_line(error)}") from error
