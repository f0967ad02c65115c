"""The `merge` command: shards in, one store out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import GroundvecError, some
from ..artifacts.identity import Watch
from ..artifacts.jobs import differences, in_words
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..artifacts.resuming import Draft
from ..console.progress import log
from ..images.regions.writing import RegionDraft, load_records
from ..inputs.arguments import as_list, as_path
from ..runtime.threads import uses_threads
from ..stores.groups import REGIONS, VECTORS, read_header
from ..stores.regions import RegionStore
from ..stores.vector_store import read_vectors, write_vectors
from ..stores.vectors import Summary
from .boundary import checks_arguments


def _ordered_shards(paths: list[Path]) -> tuple[list[Path], list[dict[str, Any]]]:
    """Every shard of one job, once each and in order, and their attributes."""
    if not paths:
        raise GroundvecError("No shards were given.")
    headers = [read_header(path, shard=True) for path in paths]
    first, shards = headers[0], dict[int, Path]()
    for path, header in zip(paths, headers, strict=True):
        index, count = header["shard"]
        ours, theirs = (
            {"contents": h["groundvec_format"], "shard_count": h["shard"][1]} | h["job"] for h in (first, header)
        )
        if changed := differences(ours, theirs):
            raise GroundvecError(f"{path} is from another job than {paths[0]}: they differ in {in_words(changed)}.")
        if index in shards:
            raise GroundvecError(f"Shard {index}/{count} is repeated: {shards[index]} and {path}.")
        shards[index] = path
    count = first["shard"][1]
    if missing := [f"{index}/{count}" for index in range(count) if index not in shards]:
        raise GroundvecError(f"These shards are missing: {some(missing, 20)}. Run or finish them, and merge again.")
    return [shards[index] for index in range(count)], headers


def _merge_vectors(paths: list[Path], draft: Draft) -> None:
    shards = [read_vectors(path, shard=True) for path in paths]
    first, counts = shards[0], np.sum([shard.counts for shard in shards], axis=0)
    if not counts.any():
        raise GroundvecError("No word has a vector in any shard.")
    contexts = first.record.job["contexts"]

    def merged(place: int) -> np.ndarray:
        total = np.full((len(counts), first.width), 0.0 if contexts == "mean" else np.nan)
        for shard in shards:
            layer, seen = shard.layer(first.layers[place]), shard.counts > 0
            if contexts == "mean":
                total[seen] += layer[seen] * (shard.counts[seen] / counts[seen])[:, None]
            else:
                total = (np.fmin if contexts == "min" else np.fmax)(total, layer)
        total[counts == 0] = np.nan
        return total.astype(np.float32)

    records = [shard.record for shard in shards]
    tokens, seconds = sum(r.summary.tokens for r in records), sum(r.summary.seconds for r in records)
    skipped = sum(record.summary.skipped for record in records)
    record = replace(
        first.record,
        shard=(0, 1),
        device=" and ".join(sorted({record.device for record in records})),
        precision=" and ".join(sorted({record.precision for record in records})),
        summary=Summary(first.record.summary.rows, tokens, skipped, seconds, tokens / seconds),
    )
    if " and " in record.precision:
        log.warning("The shards were run in %s, because some of them overflowed in fp16.", record.precision)
    write_vectors(draft.path, replace(first, counts=counts, attrs=record.attrs(), _read=merged))


def _merge_regions(paths: list[Path], draft: Draft) -> None:
    shards = [RegionStore(path, shard=True) for path in paths]
    # Shards were dealt their images in turn, so taking them in turn restores the order.
    records = [record for turn in zip_longest(*(shard.records() for shard in shards)) for record in turn if record]
    regions = RegionDraft(draft, dtype := shards[0].record.job["dtype"])
    regions.take(load_records(records[regions.done["Merging"] :], dtype), "Merging")
    failures = tuple(failure for shard in shards for failure in shard.record.failures)
    regions.writer.finish(replace(shards[0].record, shard=(0, 1), failures=failures))


@checks_arguments
@uses_threads
def merge(stores: Sequence[PathLike], output: PathLike, *, overwrite: bool = False) -> Path:
    """Join all the shards of one `extract` or `features` job."""
    given = [as_path(store) for store in as_list(stores)]
    watch, (paths, headers) = Watch.of(path / "zarr.json" for path in given), _ordered_shards(given)
    kind, join = (VECTORS, _merge_vectors) if headers[0]["groundvec_format"] == "vectors" else (REGIONS, _merge_regions)
    job = {"shards": sorted(header["chunk_digest"] for header in headers)}
    Output(Path(output), kind, overwrite, paths).write(partial(join, paths), watch, job)
    return Path(output)
