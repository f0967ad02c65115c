"""A report on disk. Each file carries or has a digest, so that one which its user has edited is never replaced."""

import hashlib
import json
from pathlib import Path

from ...errors import GroundvecError
from ..artifacts.outputs import Output, strangers_in

_LISTING = "groundvec-files.json"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _signed(page: bytes) -> bytes:
    return page + f"<!-- groundvec {_digest(page)} -->".encode()


def _page_strangers(page: Path) -> list[Path]:
    content = page.read_bytes() if page.is_file() else b""
    return [] if content == _signed(content.rpartition(b"<!-- groundvec ")[0]) else [page]


def _listing(folder: Path) -> dict[str, str] | None:
    try:
        return dict(json.loads((folder / _LISTING).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _folder_strangers(folder: Path) -> list[Path]:
    if (digests := _listing(folder)) is None:
        return [folder]
    unchanged = [
        n for n, digest in digests.items() if (folder / n).is_file() and _digest((folder / n).read_bytes()) == digest
    ]
    return strangers_in(folder, [_LISTING, *unchanged])


class ReportFiles:
    """The page, and the folder beside it."""

    def __init__(self, page: Path, overwrite: bool) -> None:
        if page.suffix.lower() not in (".html", ".htm"):
            raise GroundvecError(f"A report is a web page, so its name must end in .html, unlike {page}.")
        self.page, self.folder = page, page.with_name(page.stem + "-files")
        self._outputs = Output(page, overwrite, _page_strangers), Output(self.folder, overwrite, _folder_strangers)
        for output in self._outputs:
            output.check()

    def are_whole_with(self, stamp: str) -> bool:
        names = _listing(self.folder)
        whole = names is not None and all((self.folder / name).is_file() for name in names)
        return whole and self.page.is_file() and stamp.encode() in self.page.read_bytes()

    def write(self, html: str, files: dict[str, bytes]) -> None:
        listing = json.dumps({name: _digest(content) for name, content in files.items()}, indent=1)
        with self._outputs[0].staged() as page, self._outputs[1].staged() as folder:
            folder.path.mkdir()
            for name, content in (files | {_LISTING: listing.encode()}).items():
                (folder.path / name).write_bytes(content)
            page.path.write_bytes(_signed(html.encode()))
