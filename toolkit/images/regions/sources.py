"""Tells what each SOURCE of `features` is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ....errors import GroundvecError
from ...artifacts.identity import file_fingerprint, fingerprint
from ...inputs.text import members
from ...sources.downloads import open_zip
from ...stores.groups import is_store
from ...stores.images import Record
from ...stores.regions import RegionStore
from ..photos import Photo, is_photo, list_photos, visible_files
from .databases import lmdb_records, npz_records
from .tsv import tsv_records


@dataclass(frozen=True)
class Source:
    """Either features that exist, or photos to detect them in."""

    fingerprint: str
    records: Callable[[], Iterator[Record]] = lambda: iter(())
    photos: list[Photo] = field(default_factory=list)
    random_detector: bool = False


def _is_tsv(name: str) -> bool:
    return ".tsv" in Path(name).name.lower()  # the released splits have names such as train.tsv.0


def _ending(path: Path) -> str | None:
    """Uncompressed files keep their size when their values change. An npz file ends with its arrays' checksums."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp"):
        return None
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1024, 0))
        return fingerprint(file.read().hex())


def _listing(files: list[Path]) -> str:
    return fingerprint([(path.name, path.exists() and (path.stat().st_size, _ending(path))) for path in files])


def _file_sources(path: Path) -> list[Source]:
    content = file_fingerprint(path, whole=False)
    if path.suffix == ".mdb":
        return [Source(content, partial(lmdb_records, path))]
    if path.suffix.lower() == ".npz":
        return [Source(content, partial(npz_records, [path]))]
    if is_photo(path.name):
        return [Source(content, photos=list_photos(path))]
    if path.suffix.lower() != ".zip":
        size = None if path.suffix.lower() in (".gz", ".bz2", ".xz") else path.stat().st_size
        return [Source(content, partial(tsv_records, path, None, size))]
    with open_zip(path) as archive:
        tables = {name: archive.getinfo(name).file_size for name in members(archive) if _is_tsv(name)}
    if photos := list_photos(path):
        return [Source(content, photos=photos)]
    return [Source(content, partial(tsv_records, path, name, size)) for name, size in tables.items()]


def _folder_sources(path: Path) -> list[Source]:
    if is_store(path):
        store = RegionStore(path)
        return [Source(store.fingerprint, store.records, random_detector=store.random_detector)]
    files = visible_files(path)
    if databases := [file for file in files if file.name == "data.mdb"]:
        return [source for file in databases for source in _file_sources(file)]
    arrays, photos = [file for file in files if file.suffix.lower() == ".npz"], [f for f in files if is_photo(f.name)]
    if len(arrays) > len(photos) or (arrays and len(arrays) == len(photos)):
        return [Source(_listing(arrays), partial(npz_records, arrays))]
    if photos:
        return [Source(_listing(photos), photos=[Photo(file) for file in photos])]
    return [source for file in files if _is_tsv(file.name) for source in _file_sources(file)]


def find_sources(path: Path) -> list[Source]:
    if not (sources := _folder_sources(path) if path.is_dir() else _file_sources(path)):
        raise GroundvecError(f"{path} holds no photos, feature TSV, LMDB or npz files.")
    return sources
