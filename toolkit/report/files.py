"""A report on disk: a page that ends in its own digest, and beside it a folder with a listing."""

import hashlib
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...errors import GroundvecError
from ..artifacts.identity import file_digest
from ..artifacts.jobs import Job
from ..artifacts.outputs import Output
from ..artifacts.resuming import Draft
from ..artifacts.seals import WHOLE, Companion, Kind, Seal, read_listing, write_listing

_SIGNATURE = b"<!-- groundvec "
_file_digest = partial(file_digest, algorithm="sha256")


@dataclass(frozen=True)
class ReportJob(Job):
    content: str  # a fingerprint of all that it shows


def _digest(page: bytes) -> str:
    return hashlib.sha256(page).hexdigest()[:16]


def _meta(page: bytes, name: str) -> str | None:
    found = re.search(rf'<meta name="{name}" content="(?:groundvec )?(\w+)">'.encode(), page)
    return found[1].decode() if found else None


def _read_seal(path: Path) -> Seal:
    page, signature = path.read_bytes().rsplit(_SIGNATURE, 1)
    return Seal({WHOLE: signature.decode().removesuffix(" -->") or "none"}, {"content": _meta(page, "generator")})


def files_folder(page: Path) -> Path:
    return page.with_name(page.stem + "-files")


REPORT = Kind(
    _read_seal,
    lambda path: _digest(path.read_bytes().rpartition(_SIGNATURE)[0]),
    Companion(files_folder, Kind(read_listing, _file_digest)),
)


def is_from_run(path: Path, transform: str | None) -> bool:
    """Whether `run` wrote the page. Release 0.1.0 does not say, so there its sample table and transform must do."""
    if command := _meta(page := path.read_bytes(), "command"):
        return command == "run"
    return b"table2-sample" in page and f"<td>{transform or 'none'}</td></tr>".encode() in page


def report_output(page: Path, overwrite: bool) -> Output:
    if page.suffix.lower() not in (".html", ".htm"):
        raise GroundvecError(f"A report is a web page, so its name must end in .html, unlike {page}.")
    return Output(page, REPORT, overwrite)


def write_files(html: str, files: dict[str, bytes], draft: Draft) -> None:
    (folder := files_folder(draft.path)).mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    write_listing(folder, _file_digest)
    draft.path.write_bytes(html.encode() + _SIGNATURE + f"{_digest(html.encode())} -->".encode())
