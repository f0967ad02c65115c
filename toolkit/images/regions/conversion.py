"""The `features` command: feature files or photos in, a regions store out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import polars as pl

from ....choices import DeviceName, FeatureType, Precision
from ....errors import GroundvecError, some
from ....export.detector import ExportedDetector
from ...artifacts.identity import fingerprint
from ...artifacts.outputs import Output
from ...artifacts.resuming import Job
from ...console.progress import log
from ...inputs.image_ids import split_key
from ...stores.images import Record
from ...stores.regions import RegionStore
from ..photos import Photo, distinct_photos
from .sources import Source
from .writing import RegionJob, load_records


class UnreadablePhotosError(GroundvecError):
    """The store is written, but without some photos."""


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
    outdated: frozenset[str] = frozenset()  # images to leave out of a store that is kept

    @cached_property
    def _exported(self) -> ExportedDetector | None:
        return ExportedDetector.load(self.detector) if self.detector else None

    @property
    def job(self) -> Job:
        job: Job = {"sources": [source.fingerprint for source in self.sources], "dtype": self.dtype}
        job["images"] = None if self.wanted is None else fingerprint(sorted(self.wanted))
        return job | ({"detector": self._exported.fingerprint, "precision": self._precision} if self._exported else {})

    @property
    def _precision(self) -> Precision:
        return "fp32" if self.precision == "auto" else self.precision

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

    def _new_photos(self, kept: RegionStore | None) -> list[Photo]:
        photos = [photo for source in self.sources for photo in source.photos if self._is_wanted(photo.key)]
        photos = distinct_photos(photos)[self.shard[0] :: self.shard[1]]
        if not kept or not self._exported:
            return photos
        if kept.attrs["detector"] not in (None, self._exported.fingerprint):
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
        photos, exported = self._new_photos(kept), self._exported
        made_by = {
            "shard": self.shard,
            "appended_to": kept and kept.fingerprint,
            "detector": exported.fingerprint if exported else kept and kept.attrs["detector"],
        }
        untrained = [exported and exported.origin.random_weights, kept and kept.random_detector]
        random_detector = any([*untrained, *(source.random_detector for source in self.sources)])
        with output.staged() as staging:
            job = RegionJob(staging, self.job | made_by, self.dtype, output.overwrite)
            job.take(load_records(islice(self._records(kept), job.done["Converting"], None), self.dtype), "Converting")
            if self.detector:
                from ..detection.detecting import DetectorChoice, detect_photos

                choice = DetectorChoice(self.detector, self.device, self._precision, self.dtype)
                job.take(detect_photos(photos, job.done["Detecting"], choice, self.ray), "Detecting")
            if not job.writer.keys and self.shard[1] == 1:
                staging.progress.unlink(missing_ok=True)
                cause = some(job.failures, 1) or "the sources are empty, or the corpus names none of their images."
                raise GroundvecError(f"No image to store: {cause}")
            job.writer.finish(made_by | {"job": self.job, "random_detector": random_detector, "failures": job.failures})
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
