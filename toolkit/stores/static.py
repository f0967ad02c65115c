"""GloVe and word2vec files."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ...errors import GroundvecError
from ..artifacts.paths import extension, stem
from ..artifacts.seals import NOTED_FILE
from ..inputs.tables import TABLES, Table, as_number, read_table
from ..inputs.text import numbered_lines, open_bytes
from ..inputs.words import normal_word
from ..sources.downloads import Download, verify_zip
from .vectors import Vectors

GLOVE = Download("glove.6B.zip", "https://nlp.stanford.edu/data/wordvecs/glove.6B.zip", verify=verify_zip)
GLOVE_MEMBER = "glove.6B.300d.txt"
_WORD2VEC_HEADER = re.compile(r"\s*([0-9]{1,12})\s+([1-9][0-9]{0,5})\s*", re.ASCII)

Entries = Iterator[tuple[str, Callable[[], np.ndarray]]]  # numbers are parsed only for the words that are kept


def _parse(fields: list[str] | str, where: str) -> np.ndarray:
    fields = fields.split(" ") if isinstance(fields, str) else fields
    try:
        with np.errstate(over="ignore"):
            vector = np.array(fields, np.float32)
    except ValueError:
        vector = np.array([as_number(field) for field in fields], np.float32)
    if not (finite := np.isfinite(vector)).all():
        raise GroundvecError(f"{where}: {fields[int(finite.argmin())][:30]!r} is not a number.")
    return vector


def _trailing_numbers(fields: list[str]) -> int:
    return next(
        (count for count, field in enumerate(reversed(fields[1:])) if as_number(field) is None), len(fields) - 1
    )


def _text_entries(path: Path, member: str | None) -> Entries:
    lines = ((number, line) for number, raw in numbered_lines(path, member) if (line := raw.strip(" \t")))
    promised, width, count = None, 0, 0
    for number, line in lines:
        if header := _WORD2VEC_HEADER.fullmatch(line):
            promised, width = int(header[1]), int(header[2])
        elif (width := _trailing_numbers(line.split())) > 1 and not (
            line.startswith("#") and width < len(line.split()) - 1
        ):
            lines = chain([(number, line)], lines)  # type: ignore[assignment]
        elif number < 10:
            continue  # a title or a comment
        break
    if width < 2:
        raise GroundvecError(f"{path} is not a store, nor a GloVe or word2vec file: no line is a word and its numbers.")
    for number, line in lines:
        word, _, numbers = line.partition(" ")
        if numbers.count(" ") != width - 1 or "\t" in line or numbers.startswith(" ") or "  " in numbers:
            fields = re.split(r"[ \t]+", line)
            if line.startswith("#") and _trailing_numbers(fields) < min(2, len(fields)):
                continue
            # A few words in the large GloVe sets hold spaces.
            if len(fields) <= width or _trailing_numbers(fields) > width:
                raise GroundvecError(f"{path}, line {number}: {len(fields) - 1} numbers, where the first has {width}.")
            word, numbers = " ".join(fields[:-width]), " ".join(fields[-width:])
        count += 1
        yield word, partial(_parse, numbers, f"{path}, line {number}")
    if promised is not None and count != promised:
        raise GroundvecError(f"{path}, line 1: promises {promised:,} words, but the file holds {count:,}.")


def _binary_entries(path: Path) -> Entries:
    with open_bytes(path) as file:
        count, width = map(int, file.readline().split())
        buffer, at, size = b"", 0, 4 * width
        for number in range(1, count + 1):
            while (space := buffer.find(b" ", at)) < 0 or space + 1 + size > len(buffer):
                if len(buffer) - at > size + 4096 or not (more := file.read(1 << 20)):
                    raise GroundvecError(f"{path} is cut short or damaged at word {number:,} of {count:,}.")
                buffer, at = buffer[at:] + more, 0
            word, at = buffer[at:space].lstrip(b"\n").decode(errors="replace"), space + 1 + size
            yield word, partial(np.frombuffer, buffer[space + 1 : at], "<f4")


def _table_entries(table: Table) -> Entries:
    head = [row for row in table.head() if not row.is_comment]
    width = max((row.filled - 1 for row in head), default=0)
    # A header names the dimensions, or numbers them.
    counting = [[str(n) for n in range(start, start + width)] for start in (0, 1)]
    filled = {row.line: list(filter(None, row.cells)) for row in head}
    whole = (line for line, cells in filled.items() if _trailing_numbers(cells) == width and cells[1:] not in counting)
    first = next(whole, None)
    if width < 2 or first is None:
        raise GroundvecError(f"{table.name} holds no vectors: no row is a word and its numbers.")
    last_heading = next((row for row in reversed(head) if row.line < first), None)
    if last_heading and sum(as_number(cell) is not None and not cell.isdigit() for cell in last_heading.cells) > 1:
        first = last_heading.line  # a faulty first row, to be refused below

    def entries() -> Entries:
        for row in table.rows:
            if row.line >= first and not row.is_comment:
                word, *numbers = filter(None, row.cells)
                if len(numbers) != width:
                    raise table.error(row, f"{len(numbers)} numbers, where others have {width}.")
                yield word, partial(_parse, numbers, f"{table.name}, line {row.line}")

    return entries()


def _is_binary(path: Path, member: str | None) -> bool:
    with open_bytes(path, member) as file:
        first, rest = file.readline(100), file.read(4096)
    has_header = _WORD2VEC_HEADER.fullmatch(first.decode("latin-1"))
    return bool(has_header) and not re.match(rb"\s*[^\n]+?([ \t]+[-+0-9.,eE]+){2,}[ \t]*([\r\n]|[-+0-9.,eE]*$)", rest)


def read_static(path: Path, wanted: Collection[str] | None = None, member: str | None = None) -> Vectors:
    """One layer, 0, with all the file's words or only the `wanted` ones.

    A lower-case entry wins over other spellings, of which the first counts. `ice_cream` serves `ice cream`.
    """
    if extension(path) in TABLES:
        entries = read_table(path, _table_entries, columns=3)
    else:
        entries = _binary_entries(path) if _is_binary(path, member) else _text_entries(path, member)
    kept: dict[str, np.ndarray] = {}
    exact: set[str] = set()
    width = 0
    for written, parse in entries:
        width = width or len(parse())
        word = normal_word(written)
        for name in {word, normal_word(word.replace("_", " "))} if wanted is not None else {word}:
            if (wanted is None or name in wanted) and (name not in kept or (name == written and name not in exact)):
                kept[name] = parse()
                exact.update({name} & {written})
    if not width:
        raise GroundvecError(f"{path} holds no vectors.")
    matrix = np.array(list(kept.values()), np.float32).reshape(len(kept), width)
    found = np.isfinite(matrix).all(axis=1) & matrix.any(axis=1)
    matrix[~found] = np.nan
    seal = NOTED_FILE.seal(path)  # which `convert` wrote, if it wrote this very file
    record = seal.job if seal and not NOTED_FILE.edits(path) else {}
    model = {"name": path.name, "paper_model": "glove" if member == GLOVE_MEMBER else None}
    attributes = {
        "model": model | {"random_weights": record.get("model", {}).get("random_weights", False)},
        "random_detector": record.get("random_detector", False),
    }
    return Vectors(stem(path), list(kept), [0], width, np.asarray(found, np.int64), attributes, lambda _: matrix)
