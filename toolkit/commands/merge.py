"""The `merge` command: shards in, one store out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import GroundvecError, some
from ..artifacts.outputs import Output
from ..artifacts.paths import PathLike
from ..artifacts.resuming import differences, in_words
from ..console.progress import log
from ..images.regions.writing import RegionJob, load_records
from ..inputs.arguments import as_list
from ..stores.groups import read_header, store_output
from ..stores.regions import RegionStore
from ..stores.vector_store import read_vectors, write_vectors


def _ordered_shards(paths: list[Path]) -> tuple[list[Path], dict[str, Any]]:
    """Every shard of one job, once each and in order, and the first one's attributes."""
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
    return [shards[index] for index in range(count)], first


def _merge_vectors(paths: list[Path], output: Output) -> None:
    shards = [read_vectors(path, shard=True) for path in paths]
    first, counts = shards[0], np.sum([shard.counts for shard in shards], axis=0)
    if not counts.any():
        raise GroundvecError("No word has a vector in any shard.")
    contexts = first.attrs["job"]["contexts"]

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

    summary = {key: sum(shard.attrs["summary"][key] for shard in shards) for key in ("tokens", "skipped", "seconds")}
    summary |= {"rows": first.attrs["summary"]["rows"], "tokens_per_second": summary["tokens"] / summary["seconds"]}
    made_by = {key: " and ".join(sorted({shard.attrs[key] for shard in shards})) for key in ("device", "precision")}
    if " and " in made_by["precision"]:
        log.warning("The shards were run in %s, because some of them overflowed in fp16.", made_by["precision"])
    attributes = first.attrs | made_by | {"shard": [0, 1], "summary": summary}
    with output.staged() as staging:
        write_vectors(staging.path, replace(first, counts=counts, attrs=attributes, _read=merged))


def _merge_regions(paths: list[Path], output: Output) -> None:
    shards = [RegionStore(path, shard=True) for path in paths]
    attributes = shards[0].attrs
    # Shards were dealt their images in turn, so taking them in turn restores the order.
    records = [record for turn in zip_longest(*(shard.records() for shard in shards)) for record in turn if record]
    with output.staged() as staging:
        dtype = attributes["job"]["dtype"]
        job = RegionJob(staging, {"shards": [shard.fingerprint for shard in shards]}, dtype, output.overwrite)
        job.take(load_records(records[job.done["Merging"] :], dtype), "Merging")
        failures = [failure for shard in shards for failure in shard.attrs["failures"]]
        job.writer.finish(attributes | {"shard": [0, 1], "failures": failures})


def merge(stores: Sequence[PathLike], output: PathLike, *, overwrite: bool = False) -> Path:
    """Join all the shards of one `extract` or `features` job."""
    paths, attributes = _ordered_shards([Path(store) for store in as_list(stores)])
    kind = attributes["groundvec_format"]
    (_merge_vectors if kind == "vectors" else _merge_regions)(paths, store_output(Path(output), kind, overwrite, paths))
    return Path(output)
