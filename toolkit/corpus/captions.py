"""Caption files: JSON in its several schemas, tables and Parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from ...errors import GroundvecError, first_line, some
from .. import limits
from ..inputs.tables import Table, column_key, read_table
from ..inputs.text import numbered_lines, open_bytes, parse_json, read_json_document

Caption = tuple[str, str]  # the text, and the image as written ("" for none)
TEXT_COLUMNS = ("text", "caption", "captions", "sentence", "sentences", "prompt", "description", "comment", "raw")
_IMAGE_COLUMNS = (  # in order of preference
    *("imageid", "imgid", "photoflickrid", "cocoid", "photoid", "image", "imgpath", "imagepath", "filename"),
    *("imagename", "imagefile", "img", "photo", "filepath"),
)
_CHUNK_ROWS = 50_000


@dataclass(frozen=True)
class Columns:
    """The names of the text and image columns, where they are not the usual ones."""

    text: str | None = None
    image: str | None = None

    def text_candidates(self, keys: Sequence[str]) -> list[int]:
        # VIST's `text` has placeholders such as [male] where `original_text` has names.
        wanted = [column_key(self.text)] if self.text else ["originaltext"] if "originaltext" in keys else TEXT_COLUMNS
        return [place for place, key in enumerate(keys) if key in wanted]

    def find(self, names: Sequence[str], where: object) -> tuple[int, int | None]:
        keys, listing = [column_key(name) for name in names], some(filter(None, names), 12)
        if len(texts := self.text_candidates(keys)) != 1:
            raise GroundvecError(f"{where}: cannot tell which of {listing} is the text. Name it with --text-column.")
        if self.image and column_key(self.image) not in keys:
            raise GroundvecError(f"{where} has no column {self.image}; it has {listing}.")
        wanted = [column_key(self.image)] if self.image else _IMAGE_COLUMNS
        return texts[0], next((keys.index(key) for key in wanted if key in keys), None)


@dataclass(frozen=True)
class Captions:
    source: str | None  # where the file's layout reveals it
    rows: Iterator[Caption]

    def frames(self) -> Iterator[pl.DataFrame]:
        while chunk := list(islice(self.rows, _CHUNK_ROWS)):
            texts, images = zip(*chunk, strict=True)
            yield pl.DataFrame({"text": texts, "image": images}, {"text": pl.String, "image": pl.String})


def _source_of(image_column: str) -> str | None:
    return {"photoflickrid": "vist", "cocoid": "coco"}.get(column_key(image_column))


def _from_table(table: Table, columns: Columns) -> Captions:
    if not (head := table.head()):
        return Captions(None, iter(()))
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
    text, image = columns.find(header.cells, table.name)

    def rows() -> Iterator[Caption]:
        for row in table.body():
            if row.is_comment and (text or row.filled < header.filled):  # a caption may well start with #
                continue
            if len(row.cells) <= text:
                raise table.error(row, "fewer fields than the header has.")
            yield row.cells[text], "" if image is None else row.cell(image)

    return Captions(None if image is None else _source_of(header.cells[image]), rows())


def table_captions(path: Path, columns: Columns) -> Captions:
    return read_table(path, lambda table: _from_table(table, columns))


def _from_records(records: Iterable[tuple[str, Any]], columns: Columns, source: str | None = None) -> Captions:
    """Records with their places. The text may be a list of captions, or of objects that hold one."""
    records = iter(records)
    if (first := next(records, None)) is None:
        return Captions(None, iter(()))
    layouts: dict[tuple[str, ...], tuple[str, str | None]] = {}

    def fields(where: str, record: Any) -> tuple[str, str | None]:
        if not isinstance(record, dict):
            raise GroundvecError(f"{where}: expected an object with a caption, not {str(record)[:40]!r}.")
        if (names := tuple(record)) not in layouts:
            text, image = columns.find(names, where)
            layouts[names] = names[text], None if image is None else names[image]
        return layouts[names]

    def rows() -> Iterator[Caption]:
        for where, record in chain([first], records):
            if isinstance(record, str):
                record = {columns.text or "text": record}
            text, image = fields(where, record)
            name = "" if image is None or record[image] is None else str(record[image])
            for caption in record[text] if isinstance(record[text], list) else [record[text]]:
                caption = caption.get("raw", caption) if isinstance(caption, dict) else caption
                if caption is not None and not isinstance(caption, str):
                    raise GroundvecError(f"{where}: the caption {str(caption)[:40]!r} is not text.")
                # JSON can spell half a surrogate pair, which is no character.
                yield (caption or "").encode(errors="replace").decode(), name.encode(errors="replace").decode()

    image = None if isinstance(first[1], str) else fields(*first)[1]
    return Captions(source or _source_of(image or ""), rows())


def _holds_json_lines(path: Path) -> bool:
    """By content, since either extension is used for either form: an object on one line, and another below it."""
    with open_bytes(path) as file:
        opening = file.read(limits.LINE_CHARACTERS).replace(b"\0", b"")
    return bool(re.match(rb"[^\[{]*\{[^\r\n]*\}\s*[\r\n]\s*\{", opening))


def _from_json_lines(path: Path, columns: Columns) -> Captions:
    lines = ((number, line) for number, line in numbered_lines(path) if line.strip())
    return _from_records(
        ((f"{path}, line {number}", parse_json(line, path, number)) for number, line in lines), columns
    )


def json_captions(path: Path, columns: Columns) -> Captions:
    if _holds_json_lines(path):
        return _from_json_lines(path, columns)
    document, source = read_json_document(path), None
    if isinstance(document, dict) and isinstance(document.get("annotations"), list):
        # VIST wraps each annotation in a list.
        nested = [entry if isinstance(entry, list) else [entry] for entry in document["annotations"]]
        document = [record for entry in nested for record in entry]
        source = "coco" if document and isinstance(document[0], dict) and "image_id" in document[0] else None
    elif isinstance(document, dict) and isinstance(document.get("images"), list):
        # Karpathy's own files, in which `imgid` is only a running number.
        document, columns = document["images"], Columns(columns.text, columns.image or "filename")
    elif not isinstance(document, list):
        document = [document]
    return _from_records(((f"{path}, record {number}", r) for number, r in enumerate(document, 1)), columns, source)


def frame_chunks(frame: pl.LazyFrame, columns: Columns, where: object) -> Iterator[pl.DataFrame]:
    """Chunks with `text` and `image`, and with `source` if the frame is a sample or its image column reveals one."""
    try:
        schema = frame.collect_schema()
        names = schema.names()
        text, image = columns.find(names, where)
        selection = [
            pl.nth(text).alias("text"),
            (pl.lit("") if image is None else pl.nth(image)).cast(pl.String).alias("image"),
        ]
        if names == ["text", "image", "source"]:
            selection.append(pl.col("source").cast(pl.String))
        elif image is not None and (source := _source_of(names[image])):
            selection.append(pl.lit(source).alias("source"))
        frame = frame.select(selection)
        frame = frame.explode("text") if isinstance(schema[names[text]], pl.List) else frame
        yield from frame.cast({"text": pl.String}).collect_batches(chunk_size=_CHUNK_ROWS)
    except pl.exceptions.PolarsError as error:
        raise GroundvecError(f"{where} cannot be read as captions: {first_line(error)}") from error
