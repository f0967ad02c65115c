"""Caption files: JSON in its several schemas, tables and Parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import GroundvecError, first_line, some
from ..inputs.arguments import as_list
from ..inputs.image_ids import image_key
from ..inputs.tables import Table, column_key, read_table
from ..inputs.text import numbered_lines, open_bytes, parse_json, read_json_document
from ..runtime import limits

Caption = tuple[str, str, str | None]  # the text, the image as written ("" for none), and the source if known
TEXT_COLUMNS = ("text", "caption", "captions", "sentence", "sentences", "prompt", "description", "comment", "raw")
# In order of preference. In Karpathy's splits `imgid` is only a running number.
_IMAGE_COLUMNS = (
    *("imageid", "photoflickrid", "cocoid", "photoid", "image", "imgpath", "imagepath", "filename", "imagename"),
    *("imagefile", "img", "photo", "imgid", "filepath"),
)
_SOURCE_OF_COLUMN = {"photoflickrid": "vist", "cocoid": "coco"}
_CHUNK_ROWS = 50_000


@dataclass(frozen=True)
class _Layout:
    """The places of a file's columns."""

    text: int
    image: int | None
    source: int | None
    is_sample: bool  # in other files, a `source` column may mean anything
    usual_source: str | None

    def source_of(self, written: object) -> str | None:
        return str(written) if written and (self.is_sample or written in ("coco", "vist")) else self.usual_source


@dataclass(frozen=True)
class Columns:
    """The names of the text and image columns, where they are not the usual ones."""

    text: str | None = None
    image: str | None = None

    def text_candidates(self, keys: Sequence[str]) -> list[int]:
        # VIST's `text` has placeholders such as [male] where `original_text` has names.
        wanted = [column_key(self.text)] if self.text else ["originaltext"] if "originaltext" in keys else TEXT_COLUMNS
        return [place for place, key in enumerate(keys) if key in wanted]

    def find(self, names: Sequence[str], where: object) -> _Layout:
        keys, listing = [column_key(name) for name in names], some(filter(None, names), 12)
        if len(texts := self.text_candidates(keys)) != 1:
            raise GroundvecError(f"{where}: cannot tell which of {listing} is the text. Name it with --text-column.")
        if self.image and column_key(self.image) not in keys:
            raise GroundvecError(f"{where} has no column {self.image}; it has {listing}.")
        wanted = [column_key(self.image)] if self.image else _IMAGE_COLUMNS
        image = next((keys.index(key) for key in wanted if key in keys), None)
        source = keys.index("source") if "source" in keys else None
        usual = None if image is None else _SOURCE_OF_COLUMN.get(keys[image])
        return _Layout(texts[0], image, source, {"text", "image", "source"} <= set(keys), usual)

    def is_header(self, line: str) -> bool:
        """Whether a line of what looks like plain text heads a table, as in Flickr8k's captions.txt."""
        keys = [column_key(cell) for cell in re.split(r"[\t,;|]", line)]
        has_image = "\t" in line or self.image or any(key in _IMAGE_COLUMNS for key in keys)
        return len(keys) > 1 and bool(has_image and self.text_candidates(keys))


def frames(captions: Iterator[Caption]) -> Iterator[pl.DataFrame]:
    while chunk := list(islice(captions, _CHUNK_ROWS)):
        yield pl.DataFrame(
            list(zip(*chunk, strict=True)), dict.fromkeys(("text", "image", "source"), pl.String), orient="col"
        )


def _from_table(table: Table, columns: Columns) -> Iterator[Caption]:
    if not (head := table.head()):
        return iter(())
    wide = any(row.filled > 1 and not row.is_comment for row in head)

    def is_header(keys: list[str]) -> bool:
        # Above wider rows, "Captions" alone is a title; after an unnamed index it is a header.
        return bool(columns.text_candidates(keys)) and (not wide or sum(map(bool, keys)) > 1 or not keys[0])

    header = table.find_header(is_header)
    if not header:
        raise table.error(
            head[0],
            f"no header names a text column ({columns.text or ', '.join(TEXT_COLUMNS[:4])}, …). Add one, or "
            "use --text-column.",
        )
    layout = columns.find(header.cells, table.name)

    def rows() -> Iterator[Caption]:
        for row in table.body():
            if row.is_comment and (layout.text or row.filled < header.filled):  # a caption may well start with #
                continue
            if len(row.cells) <= layout.text:
                raise table.error(row, "fewer fields than the header has.")
            source = layout.source_of(None if layout.source is None else row.cell(layout.source))
            yield row.cells[layout.text], "" if layout.image is None else row.cell(layout.image), source

    return rows()


def table_captions(path: Path, columns: Columns) -> Iterator[Caption]:
    return read_table(path, lambda table: _from_table(table, columns))


def _whole(text: object) -> str:
    """JSON can spell half a surrogate pair, which is no character."""
    return "" if text is None else str(text).encode(errors="replace").decode()


def _from_records(records: Iterable[tuple[str, Any]], columns: Columns, source: str | None = None) -> Iterator[Caption]:
    """Records with their places. The text may be a list of captions, or of objects that hold one."""
    layouts: dict[tuple[str, ...], _Layout] = {}
    for where, record in records:
        record = {columns.text or "text": record} if isinstance(record, str) else record
        if not isinstance(record, dict):
            raise GroundvecError(f"{where}: expected an object with a caption, not {str(record)[:40]!r}.")
        names, values = tuple(record), list(record.values())
        layout = layouts.get(names) or layouts.setdefault(names, columns.find(names, where))
        image, written = ("" if place is None else _whole(values[place]) for place in (layout.image, layout.source))
        for caption in text if isinstance(text := values[layout.text], list) else [text]:
            caption = caption.get("raw", caption) if isinstance(caption, dict) else caption
            if caption is not None and not isinstance(caption, str):
                raise GroundvecError(f"{where}: the caption {str(caption)[:40]!r} is not text.")
            yield _whole(caption), image, source or layout.source_of(written)


def _holds_json_lines(path: Path) -> bool:
    """By content, since either extension is used for either form: an object on one line, and another below it."""
    with open_bytes(path) as file:
        opening = file.read(limits.LINE_CHARACTERS).replace(b"\0", b"")
    return bool(re.match(rb"[^\[{]*\{[^\r\n]*\}\s*[\r\n]\s*\{", opening))


def _from_json_lines(path: Path, columns: Columns) -> Iterator[Caption]:
    lines = ((number, line) for number, line in numbered_lines(path) if line.strip())
    return _from_records(
        ((f"{path}, line {number}", parse_json(line, path, number)) for number, line in lines), columns
    )


def _annotations(document: dict[str, Any], columns: Columns) -> tuple[list[Any], Columns, str | None]:
    """The records of COCO's and VIST's schema, the columns to read from them, and `coco` if it is COCO itself."""
    # VIST wraps each annotation in a list.
    records = [
        record for entry in document["annotations"] for record in (entry if isinstance(entry, list) else [entry])
    ]
    if not all(isinstance(record, dict) and "image_id" in record for record in records):
        return records, columns, None
    images = [image for image in as_list(document.get("images")) if isinstance(image, dict) and "file_name" in image]
    files = {str(image.get("id")): str(image["file_name"]) for image in images}
    if all(image_key(number) == image_key(name) for number, name in files.items()):
        return records, columns, "coco"
    # Other collections borrow the schema and number their photos as they like, so their names are what counts.
    named = [record | {"file_name": files.get(str(record["image_id"]))} for record in records]
    return named, Columns(columns.text, columns.image or "file_name"), None


def json_captions(path: Path, columns: Columns) -> Iterator[Caption]:
    if _holds_json_lines(path):
        return _from_json_lines(path, columns)
    document, source = read_json_document(path), None
    if isinstance(document, dict) and isinstance(document.get("annotations"), list):
        document, columns, source = _annotations(document, columns)
    elif isinstance(document, dict) and isinstance(document.get("images"), list):  # Karpathy's own files
        document = document["images"]
    records = ((f"{path}, record {number}", record) for number, record in enumerate(as_list(document), 1))
    return _from_records(records, columns, source)


def frame_chunks(frame: pl.LazyFrame, columns: Columns, where: object) -> Iterator[pl.DataFrame]:
    try:
        schema = frame.collect_schema()
        layout = columns.find(schema.names(), where)
        image, written = (
            pl.lit(None, pl.String) if place is None else pl.nth(place).cast(pl.String)
            for place in (layout.image, layout.source)
        )
        source = (
            pl.when(written.is_in(["coco", "vist"]) | layout.is_sample)
            .then(written)
            .otherwise(pl.lit(layout.usual_source, pl.String))
        )
        frame = frame.select(text=pl.nth(layout.text), image=image, source=source)
        frame = frame.explode("text") if isinstance(schema.dtypes()[layout.text], pl.List) else frame
        yield from frame.cast({"text": pl.String}).collect_batches(chunk_size=_CHUNK_ROWS)
    except pl.exceptions.PolarsError as error:
        raise GroundvecError(f"{where} cannot be read as captions: {first_line(error)}") from error
