"""The `features` command: feature files or photos in, a regions store out."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from ...choices import DeviceName, FeatureType, Precision, check_choice
from ...errors import GroundvecError, some
from ..corpus.image_ids import split_key
from ..corpus.reading import Corpus, CorpusInput
from ..detection.photos import distinct_photos
from ..fingerprints import fingerprint
from ..inputs.arguments import PathLike, as_list, existing, parse_shard
from ..machine import ordered_map, usable_cores
from ..outputs import Output, Staging
from ..progress import ProgressBar, log
from ..resuming import Job, SavedProgress, checkpoints
from ..stores.groups import is_store, store_output
from ..stores.regions import RegionStore, RegionWriter, stored_image
from .records import Loaded, Record
from .sources import Source, find_sources


class UnreadablePhotosError(GroundvecError):
    """The store is written, but without some photos."""


def load_records(records: Iterable[Record], dtype: str) -> Iterator[Loaded]:
    def load(record: Record) -> Loaded:
        return Loaded(stored_image(record.key, record.where, record.load(), dtype), record.share)

    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        yield from ordered_map(pool, load, records, ahead=16)


class RegionJob:
    """Writes a regions store from a fixed sequence of images, and can go on from any point in it."""

    def __init__(self, staging: Staging, job: Job, dtype: str, overwrite: bool) -> None:
        self._progress = SavedProgress(staging.progress, job)
        state, arrays = self._progress.load(overwrite) or ({"done": 0, "failures": []}, None)
        self.done: int = state["done"]
        self.failures: list[str] = state["failures"]
        self.writer = RegionWriter(staging.path, dtype, arrays)

    def _save(self) -> None:
        self._progress.save({"done": self.done, "failures": self.failures}, **self.writer.flush())

    def take(self, images: Iterator[Loaded | None], title: str) -> None:
        with ExitStack() as stack:
            checkpoint, first, bar = stack.enter_context(checkpoints(self._save)), self.done, None
            for loaded in stack.enter_context(closing(images)):  # type: ignore[type-var]
                if loaded is None:
                    checkpoint()
                    continue
                if loaded.image:
                    self.writer.add(loaded.image)
                elif loaded.failure:
                    log.warning("%s", loaded.failure)
                    self.failures.append(loaded.failure)
                self.done += 1
                bar = bar or stack.enter_context(ProgressBar(title, 1, "images", done=loaded.share))
                bar.update(loaded.share, self.done - first)
                checkpoint()


def _wanted_ids(corpus: Corpus) -> set[str]:
    wanted = {image for chunk in corpus.chunks() for image in chunk["image"].drop_nulls().unique()}
    if not wanted:
        raise GroundvecError(f"No row of {corpus.name} names an image.")
    return wanted


@dataclass(frozen=True)
class Conversion:
    """A `features` command whose inputs are known, so that `run` can ask whether a store is current."""

    sources: list[Source]
    wanted: set[str] | None
    dtype: FeatureType = "float16"
    shard: tuple[int, int] = (0, 1)
    detector: Path | None = None
    device: DeviceName = "auto"
    precision: Precision = "auto"
    ray: bool | str = False

    @property
    def job(self) -> Job:
        job: Job = {"sources": [source.fingerprint for source in self.sources], "dtype": self.dtype}
        job["images"] = self.wanted and fingerprint(sorted(self.wanted))
        if self.detector:
            from ...export.detector import ExportedDetector

            job |= {"detector": ExportedDetector.load(self.detector).fingerprint, "precision": self._precision}
        return job

    @property
    def _precision(self) -> Precision:
        return "fp32" if self.precision == "auto" else self.precision

    def _is_wanted(self, key: str) -> bool:
        return self.wanted is None or split_key(key)[1] in self.wanted

    def _records(self, kept: RegionStore | None) -> Iterator[Record]:
        sources = [source for source in self.sources if not source.photos]
        records = (
            Record(record.key, record.where, record.load, (number + record.share) / len(sources))
            for number, source in enumerate(sources)
            for record in source.records()
            if self._is_wanted(record.key)
        )
        yield from kept.records() if kept else ()
        yield from islice(records, self.shard[0], None, self.shard[1])

    def write(self, output: Output, kept: RegionStore | None = None) -> Path:
        """`kept` is a store whose images come first, and are not detected again."""
        photos = [photo for source in self.sources for photo in source.photos if self._is_wanted(photo.key)]
        known = set(kept.keys if kept else ())
        photos = [photo for photo in distinct_photos(photos)[self.shard[0] :: self.shard[1]] if photo.key not in known]
        identity = self.job | {"shard": self.shard, "store_to_append_to": kept and kept.fingerprint}
        random_detector = any(source.random_detector for source in self.sources) or bool(kept and kept.random_detector)
        with output.staged() as staging:
            job = RegionJob(staging, identity, self.dtype, output.overwrite)
            before = 0

            def unconverted() -> Iterator[Record]:
                nonlocal before
                skipped = job.done
                for before, record in enumerate(self._records(kept), 1):
                    if before > skipped:
                        yield record

            job.take(load_records(unconverted(), self.dtype), "Converting")
            if self.detector:
                from ...export.detector import ExportedDetector
                from ..detection.detecting import DetectorChoice, detect_photos

                random_detector |= ExportedDetector.load(self.detector).origin.random_weights
                choice = DetectorChoice(self.detector, self.device, self._precision, self.dtype)
                job.take(detect_photos(photos, job.done - before, choice, self.ray), "Detecting")
            if not job.writer.keys and self.shard[1] == 1:
                staging.progress.unlink(missing_ok=True)
                cause = some(job.failures, 1) or "the sources are empty, or the corpus names none of their images."
                raise GroundvecError(f"No image to store: {cause}")
            job.writer.finish(
                {"job": self.job, "shard": self.shard, "random_detector": random_detector, "failures": job.failures}
            )
        _report(output.path, job, random_detector)
        return output.path


def _report(path: Path, job: RegionJob, random_detector: bool) -> None:
    counts = pl.Series(job.writer.counts, dtype=pl.Int64)
    empty = f", {(counts == 0).sum():,} of them without a detection" if 0 in counts else ""
    note = " They come from a detector with RANDOM WEIGHTS." if random_detector else ""
    log.info("Wrote %s regions of %s images%s to %s.%s", f"{counts.sum():,}", f"{len(counts):,}", empty, path, note)
    if job.failures:
        raise UnreadablePhotosError(
            f"{len(job.failures):,} photos could not be read; the others are in {path}. Mend them, and add them "
            "with --append.\n" + "\n".join(job.failures[:20])
        )


def export_detector(sources: Sequence[Source], detector: PathLike | None, random_weights: bool) -> Path | None:
    """The exported detector, if any source holds photos."""
    from ...export.manifest import is_exported
    from ..models import export_model

    if not any(source.photos for source in sources):
        return None
    if detector and is_exported(existing(detector)):
        return Path(detector)
    return export_model("detector", checkpoint=detector, random_weights=random_weights)


def features(
    sources: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    corpus: CorpusInput | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    dtype: FeatureType = "float16",
    detector: PathLike | None = None,
    random_weights: bool = False,
    device: DeviceName = "auto",
    precision: Precision = "auto",
    shard: str | tuple[int, int] | None = None,
    ray: bool | str = False,
    append: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a regions store from feature files (TSV, LMDB, npz), other stores, or photos.

    With `corpus`, only the images that its rows use are kept. A stopped call goes on where it was.
    If some photos cannot be read, the store is written without them, and then an error names them.
    """
    check_choice("dtype", dtype, FeatureType)
    paths = [existing(source) for source in as_list(sources)]
    kept = RegionStore(Path(output)) if append and is_store(Path(output)) else None
    target = store_output(Path(output), "regions", overwrite or bool(kept), paths)
    target.check()
    found = [source for path in paths for source in find_sources(path)]
    wanted = _wanted_ids(Corpus(corpus, text_column, image_column)) if as_list(corpus) else None  # type: ignore[arg-type]
    exported = export_detector(found, detector, random_weights)
    dtype = "float32" if kept and kept.dtype == "float32" else dtype
    conversion = Conversion(found, wanted, dtype, parse_shard(shard), exported, device, precision, ray)
    if (
        kept
        and kept.attrs["job"].get("detector", conversion.job.get("detector")) != conversion.job.get("detector")
        and exported
    ):
        raise GroundvecError(f"{output} was made by another detector, whose features do not mix with this one's.")
    return conversion.write(target, kept)
