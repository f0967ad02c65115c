"""Bytes and lines from files, compressed or not."""

import bz2
import errno
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from ...errors import GroundvecError, some
from ..artifacts.paths import existing
from ..runtime import limits
from ..sources.downloads import open_zip

_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_BLOCK = 1 << 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def members(archive: zipfile.ZipFile) -> list[str]:
    """The archive's files, without those that macOS adds."""
    names = [name for name in archive.namelist() if not name.endswith("/")]
    return [name for name in names if not name.startswith("__MACOSX") and not Path(name).name.startswith(".")]


@contextmanager
def open_bytes(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """The file's content, or that of a zip's `member` or only file."""
    if not existing(path).is_file():
        raise GroundvecError(f"{path} is {'a folder' if path.is_dir() else 'a pipe or a device'}, not a file.")
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if file.peek(4).startswith(b"PK\3\4"):
                archive = stack.enter_context(open_zip(path))
                names = [member] if member else members(archive)
                if len(names) != 1 or names[0] not in archive.namelist():
                    raise GroundvecError(f"{path} is an archive of {some(members(archive))}. Unpack the file to use.")
                file = stack.enter_context(archive.open(names[0]))
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, file.peek(8)):
                    file = stack.enter_context(decompress(file))
                    break
            yield file
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a damaged zip seeks to nowhere
            raise
        raise GroundvecError(f"{path} is damaged or cut short: {error}.") from error


def _encoding(path: Path, member: str | None) -> str:
    with open_bytes(path, member) as file:
        head = file.read(_BLOCK)
    end = len(head)
    while len(head) == _BLOCK and end and head[end - 1] > 127:  # never cut a character in two
        end -= 2
    # Any UTF-8 character rules Windows-1252 out: in a file that mixes the two, the stray byte is an error.
    codecs = ["utf_8", "utf_16", "cp1252"][: 3 if head[:end].decode("utf-8", "ignore").isascii() else 2]
    match = from_bytes(head[:end], cp_isolation=codecs, threshold=10, preemptive_behaviour=False).best()
    return match.encoding if match else "utf_8"


def _text_blocks(path: Path, member: str | None = None) -> Iterator[tuple[int, str]]:
    """Stretches of the text with every line end as LF, each with the number of the line on which it starts."""
    encoding, number = _encoding(path, member), 1
    with open_bytes(path, member) as file:
        stream = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        try:
            while block := stream.read(_BLOCK):
                if ("\0" in block or not block.isascii()) and (bad := _NOT_TEXT.search(block)):
                    line = number + block.count("\n", 0, bad.start())
                    raise GroundvecError(f"{path}, line {line}: not text, or in mixed encodings. Save it as UTF-8.")
                yield number, block.replace("\ufeff", "")
                number += block.count("\n")
        except UnicodeError as error:
            raise GroundvecError(f"{path} is damaged after line {number}: {error}. Save it as UTF-8.") from error


def line_blocks(path: Path, member: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """Lists of lines without their ends, each with the number of its first line."""
    rest, next_number = "", 1
    for number, block in _text_blocks(path, member):
        lines = (rest + block).split("\n")
        if max(map(len, lines)) > limits.LINE_CHARACTERS:
            place = max(range(len(lines)), key=lambda index: len(lines[index]))
            limits.check_limit(
                len(lines[place]), limits.LINE_CHARACTERS, f"{path}, line {number + place}", "characters"
            )
        rest = lines.pop()
        next_number = number + len(lines)
        yield number, lines
    if rest:
        yield next_number, [rest]


def numbered_lines(path: Path, member: str | None = None) -> Iterator[tuple[int, str]]:
    for number, lines in line_blocks(path, member):
        yield from enumerate(lines, number)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise GroundvecError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise GroundvecError(f"{path} holds JSON that is nested too deeply, or an absurd number.") from error


def read_json_document(path: Path) -> Any:
    blocks, size = [], 0
    for _, block in _text_blocks(path):
        limits.check_limit(size := size + len(block), limits.LOADED_BYTES, path, "characters of JSON; use JSON lines")
        blocks.append(block)
    return parse_json("".join(blocks), path)
