"""Feature files or photos in, a regions store out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from ....choices import FeatureType
from ....errors import GroundvecError, some
from ....export.detector import ExportedDetector
from ...artifacts.identity import Watch, fingerprint
from ...artifacts.jobs import Job
from ...artifacts.outputs import Output
from ...artifacts.resuming import Draft
from ...console.progress import log
from ...inputs.image_ids import split_key
from ...sources.exported import checked_export
from ...stores.images import Record
from ...stores.regions import RegionsRecord, RegionStore
from ..detection.choice import DetectorChoice
from ..photos import Photo, distinct_photos
from .sources import Source
from .writing import RegionDraft, load_records


class UnreadablePhotosError(GroundvecError):
    """The store is written, but without some photos."""


@dataclass(frozen=True)
class RegionsJob(Job):
    sources: list[str]
    dtype: str
    images: str | None  # which ones are wanted, if not all
    detector: str | None = None
    precision: str | None = None


@dataclass(frozen=True)
class Conversion:
    """A `features` command whose inputs are known, so that `run` can ask whether a store is current."""

    sources: list[Source]
    dtype: FeatureType
    detector: DetectorChoice | None
    wanted: set[str] | None = None
    shard: tuple[int, int] = (0, 1)
    outdated: frozenset[str] = frozenset()  # images to leave out of a store that is kept

    @cached_property
    def _exported(self) -> ExportedDetector | None:
        return ExportedDetector.load(self.detector.folder) if self.detector else None

    @cached_property
    def _identity(self) -> tuple[Watch, RegionsJob]:
        watch = Watch.of(file for source in self.sources for file in source.used_files(self._is_wanted))
        sources = [source.fingerprint(self._is_wanted) for source in self.sources]
        job = RegionsJob(sources, self.dtype, None if self.wanted is None else fingerprint(sorted(self.wanted)))
        if self.detector and self._exported:
            watch += checked_export(self.detector.folder)
            job = replace(job, detector=self._exported.fingerprint, precision=self.detector.precision)
        return watch, job

    @property
    def job(self) -> RegionsJob:
        return self._identity[1]

    def _is_wanted(self, key: str) -> bool:
        return self.wanted is None or split_key(key)[1] in self.wanted

    def _records(self, kept: RegionStore | None) -> Iterator[Record]:
        sources = [source for source in self.sources if not source.photos]
        records = (
            replace(record, share=(number + record.share) / len(sources))
            for number, source in enumerate(sources)
            for record in source.records()
            if self._is_wanted(record.key)
        )
        yield from (record for record in (kept.records() if kept else ()) if record.key not in self.outdated)
        yield from islice(records, self.shard[0], None, self.shard[1])

    def new_photos(self, kept: RegionStore | None) -> list[Photo]:
        photos = [photo for source in self.sources for photo in source.photos if self._is_wanted(photo.key)]
        photos = distinct_photos(photos)[self.shard[0] :: self.shard[1]]
        if not kept or not self._exported:
            return photos
        if kept.record.detector not in (None, self._exported.fingerprint):
            raise GroundvecError(
                f"{kept.path} was made by another detector, whose features do not mix with this one's."
            )
        known = {key: crc for key, crc in zip(kept.keys, kept.photo_checksums, strict=True) if key not in self.outdated}
        for photo in photos:
            if photo.key in known and known[photo.key] != photo.checksum():
                raise GroundvecError(
                    f"{kept.path} has another image with the id of {photo}. Make a store for each collection, and "
                    "tie it to its corpus with --features SOURCE=PATH."
                )
        return [photo for photo in photos if photo.key not in known]

    def write(self, output: Output, kept: RegionStore | None = None) -> Path:
        """`kept` is a store whose images come first, and are not detected again."""
        (watch, job), photos, exported = self._identity, self.new_photos(kept), self._exported
        stores = [store for store in (kept, *(source.store for source in self.sources)) if store]
        is_random = any(store.random_detector for store in stores) or bool(exported and exported.origin.random_weights)
        detector = job.detector or (kept.record.detector if kept else None)
        record = RegionsRecord(job.record(), self.shard, detector, is_random, kept.fingerprint if kept else None)

        def convert(draft: Draft) -> None:
            regions = RegionDraft(draft, self.dtype)
            left = islice(self._records(kept), regions.done["Converting"], None)
            regions.take(load_records(left, self.dtype), "Converting")
            if self.detector:
                from ..detection.detecting import detect_photos

                regions.take(detect_photos(photos, regions.done["Detecting"], self.detector, self.dtype), "Detecting")
            if not regions.writer.keys and self.shard[1] == 1:
                draft.forget()
                cause = some(regions.failures, 1) or "the sources are empty, or the corpus names none of their images."
                raise GroundvecError(f"No image to store: {cause}")
            regions.writer.finish(replace(record, failures=tuple(regions.failures)))

        resumed = job.record() | {"shard": self.shard, "appended_to": record.appended_to}
        output.write(convert, sum((store.watch for store in stores), watch), resumed)
        _report(RegionStore(output.path, shard=True, checked=True))
        return output.path


def _report(store: RegionStore) -> None:
    path, counts, failures = store.path, store.counts, store.record.failures
    empty = f", {(counts == 0).sum():,} of them without a detection" if 0 in counts else ""
    note = " They come from a detector with RANDOM WEIGHTS." if store.random_detector else ""
    log.info("Wrote %s regions of %s images%s to %s.%s", f"{counts.sum():,}", f"{len(counts):,}", empty, path, note)
    if failures:
        raise UnreadablePhotosError(
            f"{len(failures):,} photos could not be read; the others are in {path}. Mend them, and add them "
            "with --append.\n" + "\n".join(failures[:20])
        )
