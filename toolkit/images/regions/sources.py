"""Tells what each SOURCE of `features` is."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ....errors import GroundvecError
from ...artifacts.identity import file_digest, fingerprint, remembered_digests
from ...artifacts.paths import visible_files
from ...inputs.text import members
from ...sources.downloads import open_zip
from ...stores.groups import is_store
from ...stores.images import Record
from ...stores.regions import RegionStore
from ..photos import Photo, is_photo, list_photos, photos_fingerprint
from .databases import lmdb_records, npz_records
from .tsv import tsv_records


@dataclass(frozen=True)
class Source:
    """Either features that exist, or photos to detect them in."""

    path: Path
    files: list[Path]
    records: Callable[[], Iterator[Record]] = lambda: iter(())
    photos: list[Photo] = field(default_factory=list)
    store: RegionStore | None = None

    def used_files(self, is_wanted: Callable[[str], bool]) -> set[Path]:
        return {photo.path for photo in self.photos if is_wanted(photo.key)} if self.photos else set(self.files)

    def fingerprint(self, is_wanted: Callable[[str], bool]) -> str:
        """Of all the content that is used. An npz file's name is its image's id."""
        if self.store:
            return self.store.fingerprint
        if self.photos:
            return photos_fingerprint([photo for photo in self.photos if is_wanted(photo.key)])
        names = [file.name for file in self.files if file.suffix.lower() == ".npz"]
        return fingerprint([names, remembered_digests(self.files)])

    def first_fingerprint(self) -> str:
        """What release 0.1.0 recorded of feature files: a file's 64 evenly spaced MiB, or the ends of a folder's."""
        if self.store:
            return self.store.fingerprint
        if self.path.is_dir():
            sizes = [(file, file.stat().st_size) for file in self.files]
            return fingerprint([(f.name, (n, fingerprint(_read(f, max(n - 1024, 0), 1024).hex()))) for f, n in sizes])
        if (size := self.path.stat().st_size) <= 64 << 20:
            return file_digest(self.path, "sha256")
        blocks = (_read(self.path, (size - (1 << 20)) * block // 63, 1 << 20) for block in range(64))
        return hashlib.sha256(str(size).encode() + b"".join(blocks)).hexdigest()[:16]


def _read(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)


def _is_tsv(name: str) -> bool:
    return ".tsv" in Path(name).name.lower()  # the released splits have names such as train.tsv.0


def _file_sources(path: Path) -> list[Source]:
    if path.suffix == ".mdb":
        return [Source(path, [path], partial(lmdb_records, path))]
    if path.suffix.lower() == ".npz":
        return [Source(path, [path], partial(npz_records, [path]))]
    if is_photo(path.name):
        return [Source(path, [path], photos=list_photos(path))]
    if path.suffix.lower() != ".zip":
        size = None if path.suffix.lower() in (".gz", ".bz2", ".xz") else path.stat().st_size
        return [Source(path, [path], partial(tsv_records, path, None, size))]
    with open_zip(path) as archive:
        tables = {name: archive.getinfo(name).file_size for name in members(archive) if _is_tsv(name)}
    if photos := list_photos(path):
        return [Source(path, [path], photos=photos)]
    return [Source(path, [path], partial(tsv_records, path, name, size)) for name, size in tables.items()]


def _folder_sources(path: Path) -> list[Source]:
    if is_store(path):
        store = RegionStore(path)
        return [Source(path, [path / "zarr.json"], store.records, store=store)]
    files = visible_files(path)
    if databases := [file for file in files if file.name == "data.mdb"]:
        return [source for file in databases for source in _file_sources(file)]
    arrays, photos = [file for file in files if file.suffix.lower() == ".npz"], [f for f in files if is_photo(f.name)]
    if len(arrays) > len(photos) or (arrays and len(arrays) == len(photos)):
        return [Source(path, arrays, partial(npz_records, arrays))]
    if photos:
        return [Source(path, photos, photos=[Photo(file) for file in photos])]
    return [source for file in files if _is_tsv(file.name) for source in _file_sources(file)]


def find_sources(path: Path) -> list[Source]:
    if not (sources := _folder_sources(path) if path.is_dir() else _file_sources(path)):
        raise GroundvecError(f"{path} holds no photos, feature TSV, LMDB or npz files.")
    return sources
