"""One spelling for each image, however captions and feature files write it."""

import re
import unicodedata

_EXTENSION = re.compile(r"(?i)\.(jpe?g|png|webp|gif|bmp|tiff?|npz|npy)$|(?<=\d)\.0$")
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
    source, name = split_key(image_key(raw))
    return source or ("coco" if re.match(r"(?i)coco_[a-z-]+\d*_", _base_name(raw)) else None), name or None
