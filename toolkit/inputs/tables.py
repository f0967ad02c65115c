"""The one table reader: delimited text and workbooks as rows of text, for corpora, word lists, pairs and norms."""

import csv
import math
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, starmap, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl

from ...errors import GroundvecError, first_line, some
from ..artifacts.paths import existing, extension
from ..runtime import limits
from ..sources.downloads import open_zip
from .text import numbered_lines, opening

T = TypeVar("T")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".tab", *WORKBOOKS)
_DELIMITERS = "\t;,|"  # in order of preference: a semicolon file may have decimal commas in every row
SEPARATORS = "Columns are separated by tabs, commas, semicolons, | or spaces."
_HEAD_ROWS = 200
_COMMENT = re.compile(r"\s*#( |#|$)")
_QUOTED_FIELD = re.compile(rf'(?<![^\n{_DELIMITERS}]) *+"(?:[^"]++|"")*+" *+(?![^\n{_DELIMITERS}])')  # may span lines
_TOTAL = re.compile(r"(?i)((?P<sum>(grand )?totals?|sum|count)|mean|average)(?P<more>:.*|\W+\d+( \w+)?)?")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))


class MissingColumnError(GroundvecError):
    """A table lacks a column that its user named."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool = False

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def column_key(name: str) -> str:
    """A header without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def as_number(cell: str) -> float | None:
    cell = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
    number = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return number if math.isfinite(number) else None


def is_total(last: Row, rows: list[Row]) -> bool:
    """`total` can be a word too, so the row needs figures that follow from the others, or a label's form."""
    labels = [cell for cell in last.cells if cell and as_number(cell) is None]
    if len(labels) != 1 or not (label := _TOTAL.fullmatch(labels[0])):
        return False
    is_capital = labels[0][0].isupper()

    def follows(place: int, figure: float) -> bool:
        column = [number for row in rows if (number := as_number(row.cell(place))) is not None]
        rounding = 0.51 * 10 ** -len(re.sub(r"^[^.,]*[.,]?", "", last.cells[place]))
        summaries = [sum(column), len(rows)] if label["sum"] else [sum(column) / max(len(column), 1)]
        if not is_capital:  # a count or a mean could well be the word's own figure
            summaries = [sum(column)] if label["sum"] and sum(column) > max(column, default=0) else []
        return any(abs(figure - summary) <= rounding for summary in summaries)

    figures = [follows(place, n) for place, cell in enumerate(last.cells) if (n := as_number(cell)) is not None]
    return bool(label["more"]) or (any(figures) if figures else is_capital and min(row.filled for row in rows) > 1)


@dataclass
class Table:
    """Rows that are not empty, with their cells stripped. They can be read once."""

    name: str
    rows: Iterator[Row]
    header: Row | None = None
    is_frame: bool = False  # then an empty cell may be a word that pandas took for a missing value, such as `null`

    def error(self, row: Row, problem: str) -> GroundvecError:
        return GroundvecError(f"{self.name}, line {row.line}: {problem}")

    def head(self) -> list[Row]:
        """The first rows, without using them up."""
        head = list(islice(self.rows, 30))
        self.rows = chain(head, self.rows)
        return head

    def find_header(self, is_header: Callable[[list[str]], bool]) -> Row | None:
        """Skip any title above the first row whose `column_key`s satisfy `is_header`, and that row."""
        for place, row in enumerate([] if self.header else self.head()):
            if is_header([column_key(cell) for cell in row.cells]):
                self.header, self.rows = row, islice(self.rows, place + 1, None)
                break
        return self.header

    def columns(self, names: Collection[str]) -> list[int]:
        """The places of the header's columns that have one of these keys."""
        return [
            place for place, cell in enumerate(self.header.cells if self.header else []) if column_key(cell) in names
        ]

    def pick(self, names: Sequence[str], numeric: bool) -> list[int]:
        """The places of the columns that a user gave, by header or by number from 1. The last may be `numeric`."""
        wanted, head = [column_key(name) for name in names], [row for row in self.head() if not row.is_comment]
        if not all(name.isdigit() for name in names):
            self.find_header(lambda keys: all(key in keys or key.isdigit() for key in wanted))
        elif numeric and head and not self.header:
            last = int(names[-1]) - 1
            above = list(takewhile(lambda row: as_number(row.cell(last)) is None, head))
            if above and len(above) < len(head):
                self.header, self.rows = above[-1], dropwhile(lambda row: row.line <= above[-1].line, self.rows)
        cells = self.header.cells if self.header else max((row.cells for row in head), key=len, default=[])
        places = []
        for name, key in zip(names, wanted, strict=True):
            by_header = [cells.index(name)] if self.header and name in cells else self.columns({key})
            found = [int(name) - 1] if name.isdigit() and 0 < int(name) <= len(cells) else by_header
            if len(found) != 1:
                lacking = [name for name in names if not name.isdigit() and name not in cells] or [name]
                raise MissingColumnError(f"{self.name} has no column {some(lacking)}; it has {some(cells, 12)}.")
            places += found
        if len(set(places)) < len(places):
            raise GroundvecError(f"--columns {','.join(names)} names one column twice.")
        return places

    def body(self) -> Iterator[Row]:
        """The rows under the header. One that is wider than the header has its cells in the wrong columns."""
        header = self.header
        width = header and max(place for place, cell in enumerate(header.cells) if cell) + 1
        for row in self.rows:
            if width and len(row.cells) > width and any(row.cells[width:]) and not row.is_comment:
                raise self.error(
                    row, "more fields than the header has. Put quotes around a field that holds the separator."
                )
            # Files joined end to end repeat their header. In a single column it may as well be a word.
            if not header or row.cells != header.cells or header.filled == 1:
                yield row

    def load(self) -> list[Row]:
        """The whole body, without comments, and without a last row that only sums up the others."""
        rows = list(islice((row for row in self.body() if not row.is_comment), limits.TABLE_ROWS + 1))
        limits.check_limit(len(rows), limits.TABLE_ROWS, self.name, "rows")
        return rows[:-1] if len(rows) > 1 and is_total(rows[-1], rows[:-1]) else rows

    def numbers(self, rows: list[Row], column: int, what: str) -> list[float]:
        numbers, marked = [], dict[str, Row]()
        for row in rows:
            cell = row.cell(column)
            if (number := as_number(cell)) is None:
                raise self.error(row, f"the {what} {cell!r} is not a number." if cell else f"the {what} is missing.")
            numbers.append(number)
            if mark := re.search(r"[.,]", cell):
                marked.setdefault(mark[0], row)
        if len(marked) > 1:
            row = marked[","]
            raise self.error(row, f"the {what} {row.cell(column)!r} has a comma, where others have a decimal point.")
        return numbers


def _sniff(lines: list[str], columns: int) -> str | None:
    """The delimiter that gives the most lines one same number of fields."""
    records = _QUOTED_FIELD.sub('""', "\n".join(line for line in lines if not _COMMENT.match(line)))
    lines = [re.sub(r'"[^"]*"', "", record) for record in records.split("\n") if record.strip()]

    def agreement(delimiter: str) -> float:
        counts = Counter(line.count(delimiter) + 1 for line in lines)
        return max((count for fields, count in counts.items() if fields >= max(columns, 2)), default=0) / len(lines)

    if not lines:
        return None
    best = max(_DELIMITERS, key=lambda delimiter: agreement(delimiter) - 0.05 * _DELIMITERS.index(delimiter))
    return best if agreement(best) >= (0.3 if columns > 1 else 0.5) else None


def _delimited_rows(path: Path, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    returned: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def take() -> tuple[int, str] | None:
        return returned.popleft() if returned else next(lines, None)

    def record(first: str) -> Iterator[str]:
        yield first + "\n"
        while len(taken) < 100 and (following := take()):
            taken.append(following)
            yield following[1] + "\n"

    # A caption may hold quotes of its own in a file that knows no quoting; tab-separated files often do not.
    literal = delimiter == "\t"
    while entry := take():
        number, line = entry
        cells = line.split(delimiter)
        if '"' in line and not _COMMENT.match(line):
            taken.clear()
            padded = re.sub(rf'(?<=") +(?={re.escape(delimiter)}|$)', "", line) if line.count('"') % 2 == 0 else line
            for attempt in dict.fromkeys((line, padded)):
                try:
                    quoted = next(csv.reader(record(attempt), delimiter=delimiter, skipinitialspace=True, strict=True))
                except csv.Error:
                    quoted = None
                if quoted and not (literal and taken and any("\t" in cell for cell in quoted)):
                    cells = quoted
                    break
                returned.extendleft(reversed(taken))
                taken.clear()
            else:
                if not literal and len(cells) > 1:
                    raise GroundvecError(f'{path}, line {number}: a quoted field is not closed, or holds a single ".')
        yield Row(number, cells)


def _text_rows(path: Path, columns: int) -> Iterator[Row]:
    lines = numbered_lines(path)
    head = opening(lines, _HEAD_ROWS)
    declared = head and re.fullmatch(r'"?sep=(.)"?\s*', head[0][1], re.IGNORECASE)
    delimiter = declared[1] if declared else _sniff([line for _, line in head], columns)
    lines = chain(head[bool(declared) :], lines)
    if delimiter:
        return _delimited_rows(path, lines, delimiter)
    if columns > 1:
        return (Row(number, [line] if _COMMENT.match(line) else line.split()) for number, line in lines)
    return _delimited_rows(path, lines, "\t")


def _sheets(path: Path) -> dict[str, Iterable[Row]]:
    import fastexcel

    if extension(path) != ".xls":
        with open_zip(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_limit(unpacked, limits.LOADED_BYTES, path, "bytes unpacked")
    try:
        book = fastexcel.read_excel(path)
        sheets = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        frames = {sheet.name: sheet.to_polars().fill_null("") for sheet in sorted(sheets, key=lambda s: -s.height)}
    except fastexcel.FastExcelError as error:
        raise GroundvecError(f"{path} is not a readable workbook: {first_line(error)}") from error
    return {
        f"{path}, sheet {name}": (Row(number, list(cells)) for number, cells in enumerate(frame.iter_rows(), 1))
        for name, frame in frames.items()
        if frame.height
    }


def _tidy(rows: Iterable[Row], columns: int) -> Iterator[Row]:
    """`# note` is a comment anywhere. `#note` is one only where it cannot be data: at the top, or too short a row."""
    at_top = True
    for row in rows:
        # A table that was copied from a chat or a README may still be in its code fence.
        if any(cells := list(map(str.strip, row.cells))) and not cells[0].startswith("```"):
            is_comment = False
            if cells[0].startswith("#"):
                is_alone, is_marked = not any(cells[1:]), bool(_COMMENT.match(cells[0]))
                is_comment = (is_marked or at_top or columns > 1) if is_alone else is_marked and cells[0] != "#"
            at_top = at_top and is_comment
            yield Row(row.line, cells, is_comment)


def _frame_table(frame: pl.DataFrame) -> Table:
    """Its lines are its rows, counted from 0."""
    cells = ([("" if value is None else str(value)).strip() for value in row] for row in frame.iter_rows())
    return Table("The frame", starmap(Row, enumerate(cells)), Row(0, frame.columns), is_frame=True)


def read_table(path: Path | pl.DataFrame, interpret: Callable[[Table], T], columns: int = 1) -> T:
    """What `interpret` makes of the file, which needs at least so many columns. One sheet of a workbook must fit."""
    if isinstance(path, pl.DataFrame):
        return interpret(_frame_table(path))
    if extension(path := existing(path)) not in WORKBOOKS:
        return interpret(Table(str(path), _tidy(_text_rows(path, columns), columns)))
    results, failures = {}, []
    for name, rows in _sheets(path).items():
        try:
            results[name] = interpret(Table(name, _tidy(rows, columns)))
        except GroundvecError as error:
            failures.append(error)
    if len(results) > 1:
        sheets = some(name.rpartition(", sheet ")[2] for name in results)
        raise GroundvecError(f"{path} has several sheets that could be meant ({sheets}). Save the one to use alone.")
    if not results:
        raise failures[0] if failures else GroundvecError(f"{path} is empty.")
    return next(iter(results.values()))
