"""Whether an output is still as groundvec wrote it. Formats differ only in where they keep their seal."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .identity import file_digest, remembered_digests
from .jobs import JobRecord

WHOLE = "."  # the name of the part that is the output itself
LISTING = "groundvec-files.json"
_LITTER = (".DS_Store", "._", ".~lock.", "~$", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Seal:
    """What an output says of itself."""

    parts: Mapping[str, str | None]  # the digest of each as it was written, or None where another part covers it
    job: JobRecord = field(default_factory=dict)


@dataclass(frozen=True)
class Kind:
    """A format of output or cache entry."""

    read_seal: Callable[[Path], Seal]  # may raise, as parsing does, where there is none
    digest: Callable[[Path], str]  # of a part as it is now
    companion: "Companion | None" = None

    def seal(self, path: Path) -> Seal | None:
        try:
            return self.read_seal(path)
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def edits(self, path: Path) -> list[Path]:
        """What, at an existing path, groundvec did not write or somebody has changed."""
        if not (seal := self.seal(path)):
            return [path]
        checked = {path / name: digest for name, digest in seal.parts.items() if digest and (path / name).exists()}
        entries = path.iterdir() if path.is_dir() else ()
        added = [entry for entry in entries if entry.name not in seal.parts and not entry.name.startswith(_LITTER)]
        return [part for part, digest in checked.items() if self.digest(part) != digest] + added

    def lost(self, path: Path) -> list[Path]:
        seal = self.seal(path)
        return [path / name for name in seal.parts if not (path / name).exists()] if seal else [path]

    def damage(self, path: Path) -> list[Path]:
        """The parts that are lost or changed. Files that were added harm no reader."""
        seal = self.seal(path)
        parts = {path / name for name in (WHOLE, *seal.parts)} if seal else {path}
        return self.lost(path) or [part for part in self.edits(path) if part in parts]


@dataclass(frozen=True)
class Companion:
    """A second path that is written, and put in place, with an output."""

    beside: Callable[[Path], Path]
    kind: Kind


def write_listing(folder: Path, digest: Callable[[Path], str] = file_digest) -> None:
    """Seals a folder of plain files."""
    digests = {file.name: digest(file) for file in sorted(folder.iterdir()) if file.name != LISTING}
    (folder / LISTING).write_text(json.dumps(digests, indent=1), encoding="utf-8")


def read_listing(folder: Path) -> Seal:
    return Seal(dict(json.loads((folder / LISTING).read_bytes())) | {LISTING: None})


def note_path(file: Path) -> Path:
    return (file := file.resolve()).with_name(file.name + ".groundvec.json")


def write_note(file: Path, record: JobRecord) -> None:
    """Seals a file whose format has no room for a seal."""
    note = {**record, "fingerprint": file_digest(file, "sha256")}
    note_path(file).write_text(json.dumps(note, indent=1), encoding="utf-8")


def _read_note(note: Path) -> Seal:
    record = json.loads(note.read_bytes())
    return Seal({WHOLE: record["fingerprint"]}, record)


_NOTE = Kind(lambda note: Seal(dict.fromkeys(_read_note(note).parts)), file_digest)
NOTED_FILE = Kind(
    lambda file: _read_note(note_path(file)),
    lambda file: remembered_digests([file], "sha256")[0],
    Companion(note_path, _NOTE),
)
