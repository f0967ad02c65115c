"""One spelling for each image, however captions and feature files write it."""

import re
import unicodedata
from itertools import combinations

import polars as pl

from ...errors import GroundvecError

PHOTO_EXTENSION = r"\.(?:jpe?g|png|webp|gif|bmp|tiff?)"
_EXTENSION = re.compile(rf"(?i)({PHOTO_EXTENSION}(#\d+)?|\.np[yz])$|(?<=\d)\.0$")
_COLLECTION = re.compile(r"(?i)^(coco_[a-z-]+\d*_|flickr30k_)")
_PAPER_KEY = re.compile(r"([cv])_(\d+)")
_PAPER_SOURCES = {"c": "coco", "v": "vist"}


def _base_name(raw: str) -> str:
    return _EXTENSION.sub("", unicodedata.normalize("NFC", raw).strip().replace("\\", "/").rpartition("/")[2])


def image_key(raw: str) -> str:
    """The id without folder, extension, collection prefix and leading zeros. The paper's `c_` or `v_` stays."""
    name = _base_name(raw)
    tied = _PAPER_KEY.fullmatch(name)
    prefix, name = (f"{tied[1]}_", tied[2]) if tied else ("", _COLLECTION.sub("", name))
    return prefix + (name.lstrip("0") or name[:1])


def split_key(key: str) -> tuple[str | None, str]:
    """The source that a key is tied to, if any, and its id."""
    tied = _PAPER_KEY.fullmatch(key)
    return (_PAPER_SOURCES[tied[1]], tied[2]) if tied else (None, key)


def caption_image(raw: str) -> tuple[str | None, str | None]:
    """The source that a caption's image name reveals, if any, and its id."""
    if raw.isdigit():  # the usual case, which a large corpus meets a million times
        return None, raw.lstrip("0") or "0"
    source, name = split_key(image_key(raw))
    return source or ("coco" if re.match(r"(?i)coco_[a-z-]+\d*_", _base_name(raw)) else None), name or None


class ImageFolders:
    """Notices when `cats/1.jpg` and `dogs/1.jpg` become one id. That matters only once features are looked up."""

    def __init__(self) -> None:
        self._seen = [pl.DataFrame(schema=dict.fromkeys(("source", "id", "written"), pl.String))]

    def note(self, images: pl.DataFrame) -> None:
        """Takes `source`, `id` and `written`. COCO's ids are the same in each of its folders."""
        self._seen.append(images.filter(pl.col("written").str.contains(r"[/\\]"), pl.col("source") != "coco").unique())

    def clash(self) -> str | None:
        shared = pl.concat(self._seen).group_by("source", "id").agg(pl.col("written").unique().sort())
        for names in shared.filter(pl.col("written").list.len() > 1).sort("id")["written"]:
            for pair in combinations(names, 2):
                folders = ["/" + name.replace("\\", "/").rpartition("/")[0].lstrip("./") for name in pair]
                short, long = sorted(folders, key=len)
                if short != "/" and not long.endswith(short):  # a path may be given in full, or in part
                    return " and ".join(pair)
        return None


def refuse_clash(clash: str | None) -> None:
    if clash:
        raise GroundvecError(
            f"The images {clash} are ambiguous: features know an image by its name, without the folder. Choose an "
            "--image-column whose names differ, or give each folder its own corpus and features, as SOURCE=PATH."
        )
