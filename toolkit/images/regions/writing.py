"""Writing a regions store as a job that can be stopped and resumed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from ...artifacts.resuming import Draft, checkpoints
from ...console.progress import ProgressBar, log
from ...runtime.machine import usable_cores
from ...runtime.threads import ordered_map
from ...stores.images import Loaded, Record
from ...stores.regions import RegionWriter, stored_image


def load_records(records: Iterable[Record], dtype: str) -> Iterator[Loaded]:
    def load(record: Record) -> Loaded:
        return Loaded(stored_image(record.key, record.where, record.load(), dtype, record.photo_checksum), record.share)

    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        yield from ordered_map(pool, load, records, ahead=16)


class RegionDraft:
    """Writes a regions store from fixed sequences of images, and can go on from any point in them."""

    def __init__(self, draft: Draft, dtype: str) -> None:
        self._draft = draft
        state, arrays = (draft.path.exists() and draft.saved) or ({"done": {}, "failures": []}, None)
        self.done = Counter[str](state["done"])  # by the title of each sequence
        self.failures: list[str] = state["failures"]
        self.writer = RegionWriter(draft.path, dtype, arrays)

    def _save(self) -> None:
        self._draft.save({"done": self.done, "failures": self.failures}, **self.writer.flush())

    def take(self, images: Iterator[Loaded | None], title: str) -> None:
        with ExitStack() as stack:
            checkpoint, first, bar = stack.enter_context(checkpoints(self._save)), self.done[title], None
            for loaded in stack.enter_context(closing(images)):  # type: ignore[type-var]
                if loaded is None:
                    checkpoint()
                    continue
                if loaded.image:
                    self.writer.add(loaded.image)
                elif loaded.failure:
                    log.warning("%s", loaded.failure)
                    self.failures.append(loaded.failure)
                self.done[title] += 1
                bar = bar or stack.enter_context(ProgressBar(title, 1, "images", done=loaded.share))
                bar.update(loaded.share, self.done[title] - first)
                checkpoint()
