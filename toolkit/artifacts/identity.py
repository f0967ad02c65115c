"""What an input is: digests of values and of files, and a watch on the files that a job is reading."""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from ...errors import GroundvecError
from .paths import cache_home

_SETTLED_SECONDS = 2  # some file systems keep times no finer, so a younger file could change unseen


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def file_digest(path: Path, algorithm: Any = xxhash.xxh3_64) -> str:
    """Of the whole content. The default is as fast as reading; formats that began with `sha256` keep that."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()[:16]


def _state(file: Path) -> tuple[int, ...] | None:
    """The last of these times cannot be set back, so it shows a copy that keeps the other."""
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def remembered_digests(files: Sequence[Path], algorithm: Any = xxhash.xxh3_64) -> list[str]:
    """Each file's `file_digest`. The cache remembers it for as long as the file's size and times stay the same."""
    names = [str(file.absolute()) for file in files]
    memory = cache_home() / "digests" / fingerprint([names and os.path.commonpath(names), algorithm == "sha256"])
    known, learnt, digests = {}, {}, []
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    for name, file in zip(names, files, strict=True):
        state = list(_state(file) or [0])
        *known_state, digest = known.get(name, [None])
        if known_state != state:
            is_settled = time.time() - state[-1] / 1e9 > _SETTLED_SECONDS
            digest = file_digest(file, algorithm)
            if is_settled:
                learnt[name] = [*state, digest]
        digests.append(digest)
    if learnt:
        with suppress(OSError):  # a read-only cache only costs time
            memory.parent.mkdir(parents=True, exist_ok=True)
            memory.write_text(json.dumps(known | learnt), encoding="utf-8")
    return digests


@dataclass(frozen=True)
class Watch:
    """Files as they were. Start it before they are first read, and check it before a result is kept."""

    states: tuple[tuple[Path, tuple[int, ...] | None], ...] = ()

    @classmethod
    def of(cls, files: Iterable[Path]) -> "Watch":
        return cls(tuple((file.absolute(), _state(file)) for file in files))

    def __add__(self, other: "Watch") -> "Watch":
        return Watch(self.states + other.states)

    def check(self) -> None:
        for file, state in self.states:
            if _state(file) != state:
                raise GroundvecError(
                    f"{file} changed while groundvec was using it, so nothing made from it since is kept. "
                    "Run the command again; in Python, load the model again too."
                )
