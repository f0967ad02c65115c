"""Bytes and lines from files, compressed or not."""

import bz2
import errno
import gzip
import io
import json
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from ...errors import GroundvecError, some
from ..artifacts.paths import existing
from ..runtime import limits
from ..sources.downloads import open_zip

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_OTHER_FORMATS = {
    rb"%PDF-": "a PDF document",
    rb"\{\\rtf": "an RTF document",
    rb"\xd0\xcf\x11\xe0": "an Office document",
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow file",
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb"\x80[\x02-\x05]": "a Python pickle, such as gensim's .kv, which could run code",
}
# Windows-1252 is read only if it fits as well as any of the others.
_LEGACY = [*(f"cp{number}" for number in range(1250, 1258)), "mac_roman", "koi8_r"]
_TWO_BYTE = ["shift_jis", "gb18030", "euc_kr"]
_WHOLE_JSON_BLOCKS = 32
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
    except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a damaged zip seeks to nowhere
            raise
        raise GroundvecError(f"{path} is damaged or cut short: {error}.") from error


def _encoding(path: Path, member: str | None) -> str:
    with open_bytes(path, member) as file:
        head = file.read(_BLOCK)
    if name := next((name for magic, name in _OTHER_FORMATS.items() if re.match(magic, head)), None):
        raise GroundvecError(f"{path} is {name}. It is not read here: export its content as text.")
    end = len(head)
    while len(head) == _BLOCK and end and head[end - 1] > 127:  # never cut a character in two
        end -= 2
    head, codecs = head[:end], ["utf_8", "utf_16"]
    # Any UTF-8 character rules the older encodings out: in a file that mixes the two, the stray byte is an error.
    if not head.isascii() and b"\0" not in head and head.decode("utf-8", "ignore").isascii():
        head, codecs = b"\n".join(line for line in head.splitlines() if not line.isascii()), codecs + _LEGACY
        codecs += _TWO_BYTE if re.search(rb"[\x80-\xff]{3}", head) else []  # they can read any lone accent too
    matches = from_bytes(head, cp_isolation=codecs, threshold=10, preemptive_behaviour=False)
    if not (best := matches.best()) or best.encoding not in _LEGACY + _TWO_BYTE:
        return best.encoding if best else "utf_8"
    if not any("cp1252" in match.could_be_from_charset and not best < match for match in matches):
        raise GroundvecError(f"{path} is in an old encoding, perhaps {best.encoding}. Save it as UTF-8.")
    return "cp1252"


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


def opening(lines: Iterable[tuple[int, str]], count: int) -> list[tuple[int, str]]:
    """So many numbered lines, or fewer if they are long."""
    taken, size = [], 0
    for entry in islice(lines, count):
        taken.append(entry)
        if (size := size + len(entry[1])) > 4 * _BLOCK:
            break
    return taken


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


class JsonLists:
    """The lists of a JSON document. A large one is streamed; a small one is read whole, which names a faulty line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        blocks = [block for _, block in islice(_text_blocks(path), _WHOLE_JSON_BLOCKS)]
        self._is_large = len(blocks) == _WHOLE_JSON_BLOCKS
        self.is_list = "".join(blocks[:1]).lstrip().startswith("[")
        self.whole = None if self._is_large else parse_json("".join(blocks), path)
        try:
            with suppress(ValueError):  # streaming has no limit of its own on depth
                json.loads(blocks[0] if self._is_large else "")
        except RecursionError as error:
            raise GroundvecError(f"{path} is past the limit of nesting in JSON.") from error

    def items(self, key: str | None = None) -> Iterator[Any]:
        """Those of the list under `key`, or of the document itself. There are none if that is no list."""
        if not self._is_large:
            found = self.whole.get(key) if isinstance(self.whole, dict) else self.whole
            yield from found if isinstance(found, list) else ()
            return
        import ijson

        content = ijson.from_iter(block.encode() for _, block in _text_blocks(self._path))
        try:
            yield from ijson.items(content, f"{key}.item" if key else "item", use_float=True)
        except ijson.JSONError as error:
            raise GroundvecError(f"{self._path} is not valid JSON: {' '.join(str(error).split())[:200]}") from error
