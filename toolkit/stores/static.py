"""GloVe, word2vec and fastText files. gensim's text reader is many times slower, as it parses every word's numbers."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from ...errors import GroundvecError, first_line, some
from ..artifacts.paths import extension, stem
from ..artifacts.seals import NOTED_FILE
from ..inputs.tables import TABLES, Row, Table, as_number, is_total, read_table
from ..inputs.text import numbered_lines, open_bytes
from ..inputs.words import as_phrase, normal_word
from ..sources.downloads import Download, verify_zip
from .vectors import Vectors

GLOVE = Download("glove.6B.zip", "https://nlp.stanford.edu/data/wordvecs/glove.6B.zip", verify=verify_zip)
GLOVE_MEMBER = "glove.6B.300d.txt"
_WORD2VEC_HEADER = re.compile(r"\s*([0-9]{1,12})\s+([1-9][0-9]{0,5})\s*", re.ASCII)
_BINARY_WORD = re.compile(rb"\n*( |[^ ]*) ")
_FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"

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
    lines = ((number, line) for number, raw in numbered_lines(path, member) if (line := raw.rstrip(" \t")))
    promised, width, count = None, 0, 0
    for number, line in lines:
        fields = re.split(r"[ \t]+", line.lstrip(" \t"))
        if header := _WORD2VEC_HEADER.fullmatch(line):
            promised, width = int(header[1]), int(header[2])
        elif line[0] in " \t" and as_number(fields[0]) is not None:
            continue  # the vector of a space, which does not show the width
        elif (width := _trailing_numbers(fields)) > 1 and not (line.startswith("#") and width < len(fields) - 1):
            lines = chain([(number, line)], lines)  # type: ignore[assignment]
        elif number < 10:
            continue  # a title or a comment
        break
    if width < 2:
        raise GroundvecError(f"{path} is not a store, nor a GloVe or word2vec file: no line is a word and its numbers.")
    for number, line in lines:
        word, _, numbers = line.partition(" ")
        if not word or numbers.count(" ") != width - 1 or "\t" in line or numbers.startswith(" ") or "  " in numbers:
            fields = re.split(r"[ \t]+", line.lstrip(" \t"))
            if line[0] in " \t" and len(fields) == width and as_number(fields[0]) is not None:
                fields = [" ", *fields]
            if line.lstrip().startswith("#") and _trailing_numbers(fields) < min(2, len(fields)):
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
            while not (found := _BINARY_WORD.match(buffer, at)) or found.end() + size > len(buffer):
                if len(buffer) - at > size + 4096 or not (more := file.read(1 << 20)):
                    raise GroundvecError(f"{path} is cut short or damaged at word {number:,} of {count:,}.")
                buffer, at = buffer[at:] + more, 0
            at = found.end() + size
            yield found[1].decode(errors="replace"), partial(np.frombuffer, buffer[found.end() : at], "<f4")
        if (buffer[at:] + file.read(100)).strip():
            raise GroundvecError(f"{path} is damaged: it goes on after the {count:,} words that it promises.")


def _fasttext_entries(path: Path) -> Entries:
    from gensim.models.fasttext import load_facebook_vectors

    try:
        keyed = load_facebook_vectors(str(path.absolute()))
    except Exception as error:  # gensim raises nearly any kind on damaged bytes
        raise GroundvecError(f"{path} is a fastText model that cannot be read: {first_line(error)}") from error
    # gensim mixes character n-grams into the end-of-line token, which fastText itself does not.
    return ((word, partial(keyed.get_vector, word)) for word in keyed.index_to_key if word != "</s>")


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
    above = next((line for line in reversed(filled) if line < first), first)
    if len(cells := filled[above]) >= width and counting[0] not in (cells, cells[1:]) and cells[1:] != counting[1]:
        first = above if any(as_number(cell) is not None for cell in cells) else first  # a faulty row, refused below

    def entries() -> Entries:
        rows = (row for row in table.rows if row.line >= first and not row.is_comment)
        firsts: list[Row] = []  # the first number of each row is enough to tell a last row of totals
        for row, below in pairwise(chain(rows, [None])):
            assert row
            word, *numbers = filter(None, row.cells)
            if len(numbers) != width:
                raise table.error(row, f"{len(numbers)} numbers, where others have {width}.")
            firsts.append(Row(row.line, [word, numbers[0]]))
            if below or len(firsts) == 1 or not is_total(firsts[-1], firsts[:-1]):
                yield word, partial(_parse, numbers, f"{table.name}, line {row.line}")

    return entries()


def _entries(path: Path, member: str | None) -> Entries:
    if extension(path) in TABLES:
        return read_table(path, _table_entries, columns=3)
    if extension(path) == ".npz":
        raise GroundvecError(f"{path} holds NumPy arrays (.npz). Save the vectors in word2vec's format.")
    with open_bytes(path, member) as file:
        first, rest = file.readline(100), file.read(4096)
    if first.startswith(_FASTTEXT_MAGIC):
        return _fasttext_entries(path)
    is_text = re.match(rb"\s*[^\n]+?([ \t]+[-+0-9.,eE]+){2,}[ \t]*([\r\n]|[-+0-9.,eE]*$)", rest)
    is_binary = _WORD2VEC_HEADER.fullmatch(first.decode("latin-1")) and not is_text
    return _binary_entries(path) if is_binary else _text_entries(path, member)


def spelling_error(name: object, wanted: Collection[str], held: Collection[str]) -> GroundvecError:
    return GroundvecError(f"{name} holds none of the words ({some(wanted, 3)}). It spells its own like {some(held)}.")


def read_static(
    path: Path, wanted: Collection[str] | None = None, member: str | None = None, cased: bool = False
) -> Vectors:
    """One layer, 0, with all the file's words or only the `wanted` ones. `ice_cream` serves `ice cream`.

    Unless `cased`, a lower-case entry wins over other spellings, of which the first counts.
    """
    seal = NOTED_FILE.seal(path)  # which `convert` wrote, if it wrote this very file
    record = seal.job if seal and not NOTED_FILE.edits(path) else {}
    cased = bool(record["job"].get("cased") if "job" in record else cased or record.get("cased"))
    phrases = None if wanted is None else {as_phrase(normal_word(word, cased)) for word in wanted}
    kept: dict[str, np.ndarray] = {}
    exact: set[str] = set()
    width, first_words = 0, list[str]()
    for written, parse in _entries(path, member):
        width = width or len(parse())
        word = normal_word(written, cased)
        name = word if phrases is None else as_phrase(word)
        if len(first_words) < 5:
            first_words.append(written)
        is_exact = written in (name, word)
        if name and (phrases is None or name in phrases) and (name not in kept or (is_exact and name not in exact)):
            kept[name] = parse()
            exact.update([name] if is_exact else [])
    if not width:
        raise GroundvecError(f"{path} holds no vectors.")
    if wanted and not kept:
        raise spelling_error(path, wanted, first_words)
    matrix = np.array(list(kept.values()), np.float32).reshape(len(kept), width)
    found = np.isfinite(matrix).all(axis=1) & matrix.any(axis=1)
    matrix[~found] = np.nan
    model = {"name": path.name, "paper_model": "glove" if member == GLOVE_MEMBER else None}
    attributes = {
        "model": model | {"random_weights": record.get("model", {}).get("random_weights", False)},
        "random_detector": record.get("random_detector", False),
    } | ({"cased": True} if cased else {})
    return Vectors(stem(path), list(kept), [0], width, np.asarray(found, np.int64), attributes, lambda _: matrix)
