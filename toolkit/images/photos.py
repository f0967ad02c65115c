"""Photos as people have them, in folders and zips, decoded to 8-bit colour."""

import io
import os
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...errors import GroundvecError, first_line
from ..artifacts.identity import fingerprint, remembered_digests
from ..artifacts.paths import visible_files
from ..inputs.image_ids import image_key
from ..inputs.text import members
from ..runtime import limits
from ..runtime.threads import quietly
from ..sources.downloads import open_zip

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")  # Pillow has others that start outside programs


@lru_cache(maxsize=8)
def _archive(path: Path, modified: int) -> Any:
    """Kept open: listing COCO's zip takes a second."""
    return open_zip(path)


@dataclass(frozen=True)
class Photo:
    path: Path
    member: str | None = None  # of the zip at `path`

    def __str__(self) -> str:
        return f"{self.path}, {self.member}" if self.member else str(self.path)

    @property
    def key(self) -> str:
        return image_key(self.member or self.path.name)

    def _entry(self) -> Any:
        return _archive(self.path, self.path.stat().st_mtime_ns).getinfo(self.member)

    def content(self) -> bytes:
        size = self._entry().file_size if self.member else self.path.stat().st_size
        limits.check_limit(size, limits.LOADED_BYTES, self, "bytes")
        return (
            _archive(self.path, self.path.stat().st_mtime_ns).read(self.member)
            if self.member
            else self.path.read_bytes()
        )

    def checksum(self) -> int:
        return self._entry().CRC if self.member else zlib.crc32(self.content())

    def decode(self) -> Image.Image:
        """Upright RGB, without alpha."""
        try:
            content = io.BytesIO(self.content())
            with quietly():  # of a large size, and of faulty metadata
                image: Image.Image = Image.open(content, formats=_FORMATS)
                limits.check_limit(image.width * image.height, limits.IMAGE_PIXELS, self, "pixels")
                image.getexif()
            ImageOps.exif_transpose(image, in_place=True)
            image.info.pop("transparency", None)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255, not scale it
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            return image.convert("RGB")
        except GroundvecError:
            raise
        except Image.DecompressionBombError as error:
            raise GroundvecError(f"{self} is past the limit of {limits.IMAGE_PIXELS:,} pixels.") from error
        except Exception as error:  # decoders raise nearly any kind on damaged bytes
            cause = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
            raise GroundvecError(f"{self} cannot be read: {cause}.") from error


def photos_fingerprint(photos: list[Photo]) -> str:
    """Of their ids and their content. A zip lists its members' checksums."""
    files = [photo.path for photo in photos if not photo.member and os.access(photo.path, os.R_OK)]
    members = [photo.checksum() for photo in photos if photo.member]
    return fingerprint([[photo.key for photo in photos], remembered_digests(files), members])


def is_photo(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def list_photos(path: Path) -> list[Photo]:
    if path.is_dir():
        return [Photo(file) for file in visible_files(path) if is_photo(file.name)]
    if is_photo(path.name):
        return [Photo(path)]
    with open_zip(path) as archive:
        return [Photo(path, name) for name in sorted(members(archive)) if is_photo(name)]


def distinct_photos(photos: list[Photo]) -> list[Photo]:
    """One photo for each id. Copies are dropped, and different photos with one id are refused."""
    by_key: dict[str, Photo] = {}
    for photo in photos:
        other = by_key.setdefault(photo.key, photo)
        if other != photo and other.content() != photo.content():
            raise GroundvecError(
                f"{other} and {photo} are different photos with one id, {photo.key}. Rename one, or make a store for "
                "each collection and tie it to its corpus with --features SOURCE=PATH."
            )
    return list(by_key.values())
