"""Paths as users give them, and the parts of their names."""

import os
import re
from pathlib import Path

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
    name = re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", path.absolute().name)
    return re.sub(r"\.[A-Za-z]\w{0,7}$", "", name) or name


def extension(path: Path) -> str:
    """The lower-cased extension of the format, under any compression."""
    return Path(re.sub(r"\.(gz|bz2|xz|zip)$", "", path.name.lower())).suffix
