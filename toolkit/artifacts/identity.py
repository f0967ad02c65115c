"""Short digests by which outputs record their inputs."""

import hashlib
import json
from pathlib import Path

_BLOCK, _BLOCKS = 1 << 20, 64


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


def file_fingerprint(path: Path, whole: bool = True) -> str:
    """A digest of the content. Unless `whole`, a huge file counts by its size and 64 evenly spaced blocks."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if whole or size <= _BLOCK * _BLOCKS:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        digest = hashlib.sha256(str(size).encode())
        for block in range(_BLOCKS):
            file.seek((size - _BLOCK) * block // (_BLOCKS - 1))
            digest.update(file.read(_BLOCK))
        return digest.hexdigest()[:16]
