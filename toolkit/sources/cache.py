"""The cache of downloads and exports, which many jobs may share."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ..artifacts.outputs import remove


def cache_home() -> Path:
    return Path(os.environ.get("GROUNDVEC_HOME") or user_cache_path("groundvec")).expanduser()


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name.replace("/", "--")).strip(".")[:100] or "_"


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, made first if it is missing. One job makes it while the others wait, and it appears only when whole."""
    if path.exists():  # before any lock, so that a full cache may be read-only
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".unfinished-{path.name}")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            remove(unfinished)
            try:
                make(unfinished)
                unfinished.rename(path)
            finally:
                remove(unfinished)
    return path
