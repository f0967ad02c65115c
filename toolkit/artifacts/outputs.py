"""Every output and cache entry: whether it is current, whether it may be replaced, and how it is written."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...errors import GroundvecError, some
from ..console.progress import log
from .identity import Watch
from .jobs import Job, JobRecord, in_words
from .resuming import Draft
from .seals import Kind
from .staging import Staging, staged, unfinished_folder

T = TypeVar("T")


def _is_vacant(place: Path) -> bool:
    return not place.exists() or (place.is_dir() and not any(place.iterdir()) and place != Path.cwd())


@dataclass(frozen=True)
class Output:
    path: Path
    kind: Kind
    overwrite: bool = False
    inputs: Sequence[Path] = ()

    def _parts(self, path: Path) -> dict[Path, Kind]:
        """The companion, if there is one, and then the output itself, were it at `path`."""
        companion = self.kind.companion
        return ({companion.beside(path): companion.kind} if companion else {}) | {path: self.kind}

    @property
    def _draft_path(self) -> Path:
        return unfinished_folder(self.path) / "new" / self.path.name

    @contextmanager
    def _staged(self, wait: bool = False) -> Iterator[Staging]:
        pairs = zip(self._parts(self._draft_path), self._parts(self.path), strict=True)
        try:
            with staged(self.path, {new: place.resolve() for new, place in pairs}, wait) as staging:
                yield staging
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            kept = " Saved progress is kept." if unfinished_folder(self.path).exists() else ""
            message = f"The disk is full at {self.path}. Make room, and run the command again.{kept}"
            raise GroundvecError(message) from error

    def check(self) -> None:
        """Refuse what would lose something. Commands call this before any work."""
        for path, kind in self._parts(self.path).items():
            place = path.resolve()
            if inside := [given for given in self.inputs if given.resolve().is_relative_to(place)]:
                raise GroundvecError(f"The output {path} would replace the input {inside[0]}. Choose another.")
            if os.path.ismount(place):
                raise GroundvecError(f"{path} is a mount point, which cannot be replaced. Name an output inside it.")
            if not _is_vacant(place) and (edits := kind.edits(path)):
                raise GroundvecError(
                    f"{some(edits)} exists, but was not written by this command, or was changed since. groundvec never "
                    "replaces that, even with --overwrite: choose another output, or move it away."
                )
        if not (self.overwrite or _is_vacant(self.path.resolve())):
            raise GroundvecError(f"{self.path} exists. Choose another output, or replace it with --overwrite.")

    def is_current(self, job: Job, *equivalents: Job) -> bool:
        """Whether this job, or one that is as good, made what is there. Another job's output needs --overwrite."""
        parts, seal = self._parts(self.path).items(), self.kind.seal(self.path)
        if not seal or any(kind.edits(path) or kind.lost(path) for path, kind in parts):
            self.check()
            return False
        if not (changed := min((one.differences(seal.job) for one in (job, *equivalents)), key=len)):
            log.info("%s is current.", self.path)
        elif not self.overwrite:
            raise GroundvecError(
                f"{self.path} differs from this run in its {in_words(changed)}. "
                "Choose another folder with -o, or replace it with --overwrite."
            )
        return not changed

    def write(self, make: Callable[[Draft], T], watch: Watch | None = None, job: JobRecord | None = None) -> T | None:
        """`make` writes the draft from the watched files. With `job`, its work outlasts a stop or a failure.

        Returns what `make` does, or None if an earlier call had finished the draft.
        """
        self.check()
        with self._staged() as staging:
            (draft := Draft(self._draft_path, staging, watch or Watch(), job)).resume(self.kind, self.overwrite)
            made = None if draft.is_finished else make(draft)
            draft.finish()
            try:
                self.check()
                staging.put_in_place()
            except (OSError, GroundvecError) as error:
                cause = f"{error.strerror}." if isinstance(error, OSError) else error
                raise GroundvecError(
                    f"The result is finished, but could not be renamed to {self.path}: {cause} It is kept as "
                    f"{draft.path}. Move it yourself, or remove the cause and run the command again."
                ) from error
            return made

    def cached(self, make: Callable[[Draft], object], is_sound: Callable[[], bool], watch: Watch | None = None) -> Path:
        """A cache entry, made first if it is missing or damaged. One job makes it while the others wait."""
        if not is_sound():  # before any lease, so that a full cache may be read-only
            with self._staged(wait=True) as staging:
                if not is_sound():
                    if self.path.exists():
                        log.warning("%s is not as it was written, so it is made again.", self.path)
                    (draft := Draft(self._draft_path, staging, watch or Watch(), None)).resume(self.kind, True)
                    make(draft)
                    draft.finish()
                    staging.put_in_place()
        return self.path
