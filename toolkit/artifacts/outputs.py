"""Outputs are built beside their final place and renamed into it, so that a failure never costs a finished one."""

import errno
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ...errors import GroundvecError, some

_LITTER = (".DS_Store", "._", ".~lock.", "~$", "Thumbs.db", "desktop.ini")


def unfinished_folder(output: Path) -> Path:
    output = output.resolve()
    return output.with_name(output.name + ".groundvec-partial")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Staging:
    path: Path  # write the output here
    progress: Path  # while this file exists, unfinished work is kept


@dataclass(frozen=True)
class Output:
    path: Path
    overwrite: bool
    strangers: Callable[[Path], list[Path]]  # what, at an existing path, is not as this kind of command wrote it
    inputs: Iterable[Path] = ()

    def check(self) -> None:
        """Refuse early what `staged` would refuse."""
        place = self.path.resolve()
        for path in self.inputs:
            if path.resolve().is_relative_to(place):
                raise GroundvecError(f"The output {self.path} would replace the input {path}. Choose another.")
        if not place.exists() or (place.is_dir() and not any(place.iterdir()) and place != Path.cwd()):
            return
        if strangers := self.strangers(place):
            what = some(self.path / path.relative_to(place) for path in strangers)
            raise GroundvecError(
                f"{what} exists, but was not written by this command, or was changed since. groundvec never replaces "
                "that, even with --overwrite: choose another output, or move it away."
            )
        if not self.overwrite:
            raise GroundvecError(f"{self.path} exists. Choose another output, or replace it with --overwrite.")

    @contextmanager
    def staged(self) -> Iterator[Staging]:
        self.check()
        place, folder = self.path.resolve(), unfinished_folder(self.path)
        staging, old = Staging(folder / "output", folder / "progress.npz"), folder / "old"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise GroundvecError(
                f"Another process is writing {self.path}. Wait for it, or choose another output."
            ) from None
        try:
            self._settle(old, place)
            self.check()
            if not staging.progress.exists():
                remove(staging.path)
            yield staging
            self.check()
            staging.progress.unlink(missing_ok=True)
            if place.exists():
                place.rename(old)
            staging.path.rename(place)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            kept = " Saved progress is kept." if staging.progress.exists() else ""
            raise GroundvecError(
                f"The disk is full at {self.path}. Make room, and run the command again.{kept}"
            ) from error
        finally:
            self._settle(old, place)
            if not staging.progress.exists():
                shutil.rmtree(folder, ignore_errors=True)
            lock.release()

    @staticmethod
    def _settle(old: Path, place: Path) -> None:
        """Finish or undo a replacement that stopped between its two renames."""
        if old.exists() and not place.exists():
            old.rename(place)
        remove(old)


def strangers_in(folder: Path, names: Collection[str] | None) -> list[Path]:
    """The folder's entries besides `names` and what desktops leave behind. Without names, the folder itself."""
    if names is None or not folder.is_dir():
        return [folder]
    return [path for path in folder.iterdir() if path.name not in names and not path.name.startswith(_LITTER)]
