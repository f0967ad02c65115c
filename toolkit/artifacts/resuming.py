"""Saved progress: when to save it, how it is kept, and whether it belongs to the job at hand."""

import json
import os
import signal
import threading
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import GroundvecError, Stopped
from ..console.progress import log
from .outputs import Output

SAVE_EVERY_SECONDS = 25.0
_SAVING_SHARE = 0.02
_QUEUED_SECONDS = 0.5  # of work that the device goes on with during a save
_OPTIONS = ("layers", "subwords", "contexts", "modality", "precision", "per_word", "seed", "dtype", "shard")
Job = dict[str, Any]  # what decides a result, by names that make sense in a message


def differences(job: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The keys whose values differ."""
    job, other = json.loads(json.dumps([job, other]))
    return [key for key in {**job, **other} if job.get(key) != other.get(key)]


def in_words(keys: list[str]) -> str:
    names = {key: f"--{key}".replace("_", "-") for key in _OPTIONS} | {"words": "words (from --words or -b)"}
    return " and ".join(names.get(key, key.replace("_", " ")) for key in keys)


def is_current(output: Output, changes: Callable[[Path], list[str]]) -> bool:
    """Whether the output is there and differs in nothing from the job at hand. If it differs it needs --overwrite."""
    if not output.path.exists() or output.strangers(output.path):
        output.check()
        return False
    if not (changed := changes(output.path)):
        log.info("%s is current.", output.path)
    elif not output.overwrite:
        raise GroundvecError(
            f"{output.path} differs from this run in its {in_words(changed)}. "
            "Choose another folder with -o, or replace it with --overwrite."
        )
    return not changed


class SavedProgress:
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self.job = path, job

    def save(self, state: dict[str, Any], **arrays: Any) -> None:
        """Replaces the last save only once this one is on disk."""
        temporary = self.path.with_suffix(".new")
        try:
            with temporary.open("wb") as file:
                np.savez(file, record=json.dumps({"job": self.job, "state": state}), **arrays)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self.path)
        finally:
            temporary.unlink(missing_ok=True)

    def load(self, overwrite: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        if not self.path.exists():
            return None
        try:
            with np.load(self.path) as saved:
                record = json.loads(saved["record"].item())
                if not (changed := differences(self.job, record["job"])):
                    log.info("Going on from the progress saved in %s.", self.path.parent)
                    return record["state"], {name: saved[name] for name in saved.files}
            problem = f"differs from this job in its {in_words(changed)}"
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
            problem = "is damaged"
        if not overwrite:
            raise GroundvecError(
                f"The unfinished work in {self.path.parent} {problem}. "
                "Run the command that started it, choose another output, or start again with --overwrite."
            )
        log.warning("Starting again: the unfinished work in %s %s.", self.path.parent, problem)
        self.path.unlink()
        return None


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
