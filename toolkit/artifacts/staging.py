"""Outputs are built beside their final place and renamed into it, so that a failure never costs a finished one."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import SoftFileLease, Timeout

from ...errors import GroundvecError
from .paths import remove

LEASE_SECONDS = 30.0


def unfinished_folder(output: Path) -> Path:
    output = output.resolve()
    return output.with_name(output.name + ".groundvec-partial")


@dataclass(frozen=True)
class Staging:
    """The folder in which one process builds an output."""

    folder: Path
    places: dict[Path, Path]  # where each new path goes. The last is the output itself, and its rename decides.
    lease: SoftFileLease

    @property
    def progress(self) -> Path:
        """While this file exists, unfinished work is kept."""
        return self.folder / "progress.npz"

    def check_lease(self) -> None:
        if loss := self.lease.compromise:
            raise GroundvecError(
                f"The hold on {self.folder} was lost ({loss.reason}). Another process may be writing it."
            )

    def put_in_place(self) -> None:
        self.check_lease()
        (self.folder / "replaced").mkdir()
        for new, place in self.places.items():
            if place.exists():
                place.rename(self.folder / "replaced" / new.name)
            new.rename(place)

    def settle(self) -> None:
        """Tidy up after a `put_in_place` that went through, and undo one that stopped on the way."""
        if not (replaced := self.folder / "replaced").exists():
            return
        if list(self.places)[-1].exists():
            for new, place in self.places.items():
                if not new.exists():
                    place.rename(new)
                if (replaced / new.name).exists():
                    (replaced / new.name).rename(place)
        else:
            remove(self.progress)
        remove(replaced)

    def leave(self) -> None:
        if not self.lease.compromise:
            self.settle()
            if not self.progress.exists():
                remove(self.folder)


def _acquire(lease: SoftFileLease, output: Path, wait: bool) -> None:
    """A dead process of this machine shows at once. One of another machine shows only when its lease runs out."""
    is_remote = (owner := lease.owner) and owner.hostname != socket.gethostname()
    try:
        lease.acquire(timeout=-1 if wait else 1.2 * LEASE_SECONDS if is_remote else 0.3)
    except Timeout:
        raise GroundvecError(f"Another process is writing {output}. Wait for it, or choose another output.") from None


@contextmanager
def staged(output: Path, places: dict[Path, Path], wait: bool) -> Iterator[Staging]:
    """The staging folder, held by a lease: unlike a lock, that holds across the nodes that share a file system."""
    folder = unfinished_folder(output)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lease = SoftFileLease(folder.with_name(f".{folder.name}.lease"), lease_duration=LEASE_SECONDS)
    _acquire(lease, output, wait)
    with ExitStack() as stack:
        stack.callback(lease.release)
        stack.callback((staging := Staging(folder, places, lease)).leave)
        folder.mkdir(exist_ok=True)
        staging.settle()
        yield staging
