"""Paths as users give them, and the parts of their names."""

import os
import re
import shutil
from pathlib import Path

from platformdirs import user_cache_path

from ...errors import GroundvecError

PathLike = str | os.PathLike[str]


def exists(path: PathLike) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises on text that is too long to be a name)


def existing(path: PathLike) -> Path:
    path = Path(path).expanduser()
    if not exists(path):
        raise GroundvecError(f"{path} does not exist.")
    return path


def stem(path: Path) -> str:
    """The name without its compression and format extensions."""
    name = re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", path.absolute().name)
    return re.sub(r"\.[A-Za-z]\w{0,7}$", "", name) or name


def extension(path: Path) -> str:
    """The lower-cased extension of the format, under any compression."""
    return Path(re.sub(r"\.(gz|bz2|xz|zst|zip)$", "", path.name.lower())).suffix


def visible_files(folder: Path) -> list[Path]:
    """The files in a folder and below it, without hidden ones such as macOS's `._photo.jpg`."""
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return sorted(
        p for p in files if not any(part.startswith((".", "__MACOSX")) for part in p.relative_to(folder).parts)
    )


def cache_home() -> Path:
    return Path(os.environ.get("GROUNDVEC_HOME") or user_cache_path("groundvec")).expanduser()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name.replace("/", "--")).strip(".")[:100] or "_"
