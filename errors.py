"""The errors that reach users as one message, without a traceback."""

from collections.abc import Iterable


class GroundvecError(Exception):
    """Something that the user can put right. The message names the cause and, where there is one, the way out."""


class DownloadError(GroundvecError):
    """A file is not in the cache and could not be downloaded."""


class DamagedError(GroundvecError):
    """An exported folder is no longer as it was written. In the cache it is made again."""


class NonFiniteError(GroundvecError):
    """A model gave an infinite or NaN state."""


class Stopped(BaseException):
    """A signal stopped a job, after its progress was saved. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped. Progress is saved: the same command goes on from here.")
        self.signal_number = signal_number


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
