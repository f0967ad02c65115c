"""Exported folders as outputs and cache entries, and the check that one is still as it was exported."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...errors import DamagedError, some
from ...export.manifest import (
    FOLDER_FILES,
    MANIFEST_FILE,
    TOKENIZER_FILE,
    Manifest,
    identity,
    is_exported,
    model_fingerprint,
    record_kind,
)
from ...export.weights import WEIGHTS_FILE, Weights
from ..artifacts.identity import Watch, file_digest, fingerprint
from ..artifacts.outputs import Output
from ..artifacts.paths import cache_home
from ..artifacts.resuming import Draft
from ..artifacts.seals import LISTING, Kind, Seal, read_listing, write_listing


def _read_seal(folder: Path) -> Seal:
    if is_exported(folder) and not (folder / LISTING).exists():  # release 0.1.0 wrote no listing
        return Seal(dict.fromkeys(name for name in FOLDER_FILES if (folder / name).exists()))
    if MANIFEST_FILE not in (seal := read_listing(folder)).parts:
        raise ValueError("the listing is damaged")
    return seal


EXPORTED = Kind(_read_seal, file_digest)


def _matches_its_fingerprint(folder: Path) -> bool:
    """For a folder without a listing. This is slow, so the cache remembers the content that has passed."""
    if not (manifest := Manifest.load(folder)).encoder:
        return True  # such a fingerprint covers more than the folder holds
    digests = [file_digest(folder / name) for name in (MANIFEST_FILE, TOKENIZER_FILE, WEIGHTS_FILE)]
    if (passed := cache_home() / "digests" / f"{fingerprint(digests)}.passed").exists():
        return True
    weights = Weights(folder, manifest.tensors)
    if model_fingerprint(folder, weights.content_digest(), identity(manifest.encoder)) != manifest.fingerprint:
        return False
    with suppress(OSError):
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return True


@lru_cache(maxsize=32)
def _check(folder: Path, watch: Watch) -> None:
    if lost := EXPORTED.lost(folder):
        raise DamagedError(f"{some(lost)} is missing or cut short. Delete the folder and export again.")
    is_model = record_kind(folder) == "model"
    damage = EXPORTED.damage(folder)
    if is_model and not (folder / LISTING).exists() and not _matches_its_fingerprint(folder):
        damage = [folder]
    if damage:
        raise DamagedError(f"{some(damage)} is damaged. Delete the folder and export again.")


def checked_export(folder: Path) -> Watch:
    """Reads all of the folder, once in a process, since damage need not change a file's size or time."""
    _check(folder, watch := Watch.of(folder / name for name in sorted(FOLDER_FILES)))
    return watch


def _is_sound(folder: Path) -> bool:
    with suppress(DamagedError):
        return bool(checked_export(folder))
    return False


def write_export(output: Output, write: Callable[[Path], object], watch: Watch, is_cached: bool) -> Path:
    def sealed(draft: Draft) -> None:
        write(draft.path)
        write_listing(draft.path)

    if is_cached:
        return output.cached(sealed, lambda: _is_sound(output.path), watch)
    output.write(sealed, watch)
    return output.path
