"""Checked downloads into the cache."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...errors import DownloadError, GroundvecError
from ..artifacts.outputs import Output
from ..artifacts.paths import cache_home
from ..artifacts.seals import NOTED_FILE, note_path, write_note
from ..console.progress import ProgressBar, log
from ..runtime import limits

TIMEOUT_SECONDS = (4, 60)  # to connect, and to wait for more data


def failure_reason(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"the server answered {status}" if status else "the connection failed or broke off"


class _Meter:
    """What pooch expects of a progress bar."""

    def __init__(self, name: str) -> None:
        self.total, self._name, self._received = 0, name, 0
        self._bar: ProgressBar | None = None

    def update(self, size: int) -> None:
        self._bar = self._bar or ProgressBar(self._name, self.total / 1e6, "MB").__enter__()
        self._received += size
        self._bar.update(self._received / 1e6)

    def close(self) -> None:
        if self._bar:
            self._bar.__exit__()

    reset = close


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    sha256: str | None = None
    verify: Callable[[Path], object] | None = None  # for files without a published hash: raises unless it is whole

    @property
    def path(self) -> Path:
        return cache_home() / "downloads" / self.name

    def fetch(self) -> Path:
        return Output(self.path, NOTED_FILE).cached(lambda draft: self._download(draft.path), self._is_sound)

    def _is_sound(self) -> bool:
        """A file without a note was put there by hand."""
        is_there = self.path.is_file() and self.path.stat().st_size > 0
        return is_there and not (NOTED_FILE.seal(self.path) and NOTED_FILE.edits(self.path))

    def _download(self, target: Path) -> None:
        import pooch
        import requests

        log.info("Downloading %s", self.url)
        meter = _Meter(self.name)
        try:
            pooch.HTTPDownloader(progressbar=meter, chunk_size=1 << 20, timeout=TIMEOUT_SECONDS)(self.url, target, None)
        except requests.RequestException as error:
            raise self._failure(failure_reason(error)) from error
        finally:
            meter.close()
        if self.sha256 and pooch.file_hash(target) != self.sha256:
            raise self._failure("what arrived has the wrong checksum")
        try:
            if self.verify:
                self.verify(target)
        except GroundvecError as error:
            raise self._failure("what arrived is cut short, or is an error page") from error
        write_note(target, {"url": self.url})

    def _failure(self, reason: str) -> DownloadError:
        note = f"delete {note_path(self.path)}, " if note_path(self.path).exists() else ""
        return DownloadError(
            f"Could not download {self.url}: {reason}. Get it elsewhere, {note}and put it at {self.path}"
        )


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise GroundvecError(f"{path} is not a whole zip archive.") from error


def verify_zip(path: Path) -> None:
    open_zip(path).close()


def unpack(path: Path, folder: Path) -> None:
    with open_zip(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_limit(size, limits.ARCHIVE_BYTES, path, "bytes unpacked")
        try:
            archive.extractall(folder)
        except zipfile.BadZipFile as error:
            raise GroundvecError(f"{path} is damaged: {error}.") from error
