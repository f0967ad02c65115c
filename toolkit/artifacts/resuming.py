"""An output in the making: its saved progress, when to save that, and whether it belongs to the job at hand."""

import json
import os
import signal
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import GroundvecError, Stopped
from ..console.progress import log
from .identity import Watch
from .jobs import JobRecord, differences, in_words
from .paths import remove
from .seals import Kind
from .staging import Staging

SAVE_EVERY_SECONDS = 25.0
_SAVING_SHARE = 0.02
_QUEUED_SECONDS = 0.5  # of work that the device goes on with during a save


class Saved(NamedTuple):
    state: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Draft:
    """Write the output at `path`. `saved` is what the same job last saved, if it was stopped."""

    def __init__(self, path: Path, staging: Staging, watch: Watch, job: JobRecord | None) -> None:
        self.path, self._staging, self._watch, self._job = path, staging, watch, job
        self.saved: Saved | None = None
        self.is_finished = False

    def resume(self, kind: Kind, overwrite: bool) -> None:
        """Take up the saved progress if it is this job's, and else start afresh."""
        problem = self._load(self._job, kind) if self._job and self._staging.progress.exists() else None
        if problem and not overwrite:
            raise GroundvecError(
                f"The unfinished work in {self._staging.folder} {problem}. "
                "Run the command that started it, choose another output, or start again with --overwrite."
            )
        if problem:
            log.warning("Starting again: the unfinished work in %s %s.", self._staging.folder, problem)
        if self.saved:
            log.info("Going on from the progress saved in %s.", self._staging.folder)
        else:
            self.forget()
            remove(self.path.parent)
        self.path.parent.mkdir(exist_ok=True)

    def _load(self, job: JobRecord, kind: Kind) -> str | None:
        """Returns what is wrong with the saved progress, if anything."""
        try:
            with np.load(self._staging.progress) as saved:
                record = json.loads(saved["record"].item())
                is_finished = "finished" in record["state"]
                if is_finished and kind.damage(self.path):  # its user has taken it, or a part of it
                    return None
                if changed := differences(job, record["job"] or {}):
                    return f"differs from this job in its {in_words(changed)}"
                self.saved, self.is_finished = Saved(record["state"], dict(saved)), is_finished
                return None
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
            return "is damaged"

    def save(self, state: dict[str, Any], **arrays: Any) -> None:
        """Replaces the last save only once this one is on disk, and never with work on an input that has changed."""
        self._watch.check()
        self._staging.check_lease()
        temporary = self._staging.progress.with_suffix(".new")
        try:
            with temporary.open("wb") as file:
                np.savez(file, record=json.dumps({"job": self._job, "state": state}), **arrays)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self._staging.progress)
        finally:
            temporary.unlink(missing_ok=True)

    def finish(self) -> None:
        self.save({"finished": True})

    def forget(self) -> None:
        remove(self._staging.progress)


@contextmanager
def checkpoints(save: Callable[[], None] | None) -> Iterator[Callable[[], None]]:
    """Yields a function to call whenever the state is consistent. It saves when that is due, and on a signal."""
    if save is None:
        yield lambda: None
        return
    received: list[int] = []
    due = time.monotonic() + SAVE_EVERY_SECONDS

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        received.append(number)

    def checkpoint() -> None:
        nonlocal due
        stopping = bool(received)
        if stopping or (started := time.monotonic()) >= due:
            save()
            if stopping:
                raise Stopped(received[0])
            due = started + max(SAVE_EVERY_SECONDS, (time.monotonic() - started - _QUEUED_SECONDS) / _SAVING_SHARE)

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread}
    try:
        yield checkpoint
        if received:
            checkpoint()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
