"""What `extract` says when it is done."""

import time

import numpy as np
import psutil

from ...errors import some
from ..console.progress import Timings, log
from ..stores.vectors import Summary, Vectors

_STAGES = (
    "loading the model",
    "reading",
    "tokenising",
    "feature I/O",
    "inference",
    "pooling",
    "saving progress",
    "writing",
)


def log_summary(vectors: Vectors) -> None:
    record, summary = vectors.record, vectors.record.summary
    missing = [vectors.words[row] for row in np.flatnonzero(vectors.counts == 0)]
    log.info(
        f"%s on {record.device} in {record.precision}: {summary.tokens:,} tokens at "
        f"{summary.tokens_per_second:,.0f} tokens/s.\n{len(vectors.words) - len(missing):,} words found in "
        f"{vectors.counts.sum():,} occurrences, {len(missing):,} missing%s; "
        f"{summary.skipped:,} occurrences skipped as unknown to the tokenizer.",
        vectors.label + (" (RANDOM WEIGHTS)" if vectors.random_weights else ""),
        f" ({some(missing)})" if missing else "",
    )


def log_profile(timings: Timings, summary: Summary) -> None:
    """Shown whatever the log level, since it was asked for."""
    process = psutil.Process()
    # The kernel gives a process's start to the tick, but its boot time only to the second.
    age = time.time() - process.create_time()
    if hasattr(time, "CLOCK_BOOTTIME"):
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    after = time.time() - (summary.started or 0) - summary.seconds
    phases = {"start-up": age - after - summary.seconds, "batches": summary.seconds, "finishing": after}
    lines = ["Wall-clock seconds", *(f"  {name:18}{seconds:9.2f}" for name, seconds in phases.items())]
    lines += ["Busy seconds, summed over threads (a GPU's time shows where the host waits for it)"]
    lines += [f"  {name:18}{timings.seconds[name]:9.2f}" for name in _STAGES]
    log.warning("\n".join(lines))
