"""Limits on input, far above what real data needs. Past one, input is refused before memory runs out."""

from ...errors import GroundvecError

LINE_CHARACTERS = 1_000_000
FEATURE_LINE_BYTES = 128 << 20
TABLE_ROWS = 1_000_000  # of a word list, pair file or norms; corpora stream
WORDS_TIMES_LAYERS = 10_000_000
REGIONS_PER_IMAGE = 1_000
IMAGE_PIXELS = 150_000_000
LOADED_BYTES = 1 << 30  # a JSON document, a workbook, an npz file or a photo, unpacked
ARCHIVE_BYTES = 20 << 30  # a model's archive, unpacked


def check_limit(amount: int, limit: int, where: object, what: str) -> None:
    if amount > limit:
        raise GroundvecError(f"{where} is past the limit of {limit:,} {what}.")
