"""Timing, and the table of results."""

import contextlib
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import torch

from groundvec.export.builder import Builder
from groundvec.export.weights import Weights
from groundvec.toolkit.runtime.machine import usable_cores
from groundvec.toolkit.runtime.sessions import cpu_session


def run_process(command, status=0, most_gb=math.inf, most_seconds=math.inf):
    """Returns the peak GB and the standard error. Memory is sampled, since a child's own figure starts at ours."""
    with tempfile.TemporaryFile() as errors, ThreadPoolExecutor(1) as pool:
        process = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=errors)
        watched, deadline = psutil.Process(process.pid), time.monotonic() + most_seconds

        def watch():
            peak = 0
            with contextlib.suppress(psutil.Error):
                while process.returncode is None:
                    peak = max(peak, watched.memory_info().rss / 1e9)
                    if peak > most_gb or time.monotonic() > deadline:
                        process.kill()
                    time.sleep(0.02)
            return peak

        peak = pool.submit(watch)
        process.wait()
        errors.seek(0)
        message = errors.read().decode(errors="replace")
        if process.returncode != status:
            raise RuntimeError(f"{command} ended with status {process.returncode}:\n{message}")
        return peak.result(), message


@dataclass
class Bench:
    folder: Path
    size: str
    device: str
    repeats: int
    random_weights: bool
    corpus: Path | None
    words: Path | None
    results: list = field(default_factory=list)
    section: str = ""
    errors: str = ""  # of the last process
    __hash__ = object.__hash__

    def pick(self, tiny, quick, full):
        return {"tiny": tiny, "quick": quick, "full": full}[self.size]

    def begin(self, section):
        self.section = section
        print(f"\n{section}", flush=True)

    def _add(self, name, shown, **record):
        self.results.append({"section": self.section, "name": name, **record})
        print(f"  {name:62} {shown}", flush=True)

    def time(self, name, function, repeats=None, warm_up=False):
        """The median seconds, and the function's last result."""
        if warm_up:
            function()
        seconds = []
        for _ in range(repeats or self.repeats):
            started = time.perf_counter()
            result = function()
            seconds.append(time.perf_counter() - started)
        median, spread = statistics.median(seconds), max(seconds) - min(seconds)
        self._add(
            name,
            f"{median:10.3f} s  (spread {spread:.3f} over {len(seconds)})",
            value=median,
            unit="s",
            repeats=seconds,
            spread=spread,
        )
        return median, result

    def process(self, name, *arguments, repeats=None):
        """A whole Python process. Returns its median seconds and its peak GB."""
        seconds, (peak, self.errors) = self.time(name, lambda: run_process([sys.executable, *arguments]), repeats)
        self.results[-1]["peak_gb"] = peak
        return seconds, peak

    def command(self, name, *arguments, repeats=None):
        return self.process(name, "-m", "groundvec.cli", *arguments, repeats=repeats)

    def figure(self, name, value, unit="", at_least=None, at_most=None, check=False):
        """A derived figure. Speed targets hold at full size only; a `check` of the vectors holds at every size."""
        target, shown = {}, f"{value:10.4g} {unit}" if value < 1000 else f"{value:10,.0f} {unit}"
        if (check or self.size == "full") and (at_least, at_most) != (None, None):
            met = bool(value >= at_least if at_most is None else value <= at_most)
            target = {"at_least": at_least, "at_most": at_most, "met": met, "check": check}
            shown += f"  ({'meets' if met else 'MISSES'} {f'≥ {at_least}' if at_most is None else f'≤ {at_most}'})"
        self._add(name, shown, value=float(value), unit=unit, **target)

    def same_vectors(self, name, ours, theirs, at_least=0.9999):
        """The least cosine between corresponding vectors."""
        if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
            raise RuntimeError(f"{name} found other words")
        self.figure(f"{name}: least cosine", np.nanmin(cosines(ours, theirs)), at_least=at_least, check=True)

    def share_of_peak(self, flops, seconds_of_a_run):
        """The peak is measured on both sides of each run, because a processor's speed drifts."""
        peaks, shares = [self._peak_flops()], []
        for _ in range(self.repeats):
            rate = flops / seconds_of_a_run()
            peaks.append(self._peak_flops())
            shares.append(rate / max(peaks[-2:]))
        self.figure("matrix-product peak", statistics.median(peaks) / 1e9, "GFLOP/s")
        self.figure("share of the peak", statistics.median(shares), at_least=0.85)

    def _peak_flops(self):
        """The best rate of a large matrix product: fp16 on a GPU; on a CPU fp32, with a product on each core."""
        if self.device == "cuda":
            x, workers = torch.randn(8192, 8192, device="cuda", dtype=torch.float16), 1
            flops, product = 2 * 8192**3, lambda: (x @ x)[0, 0].item()
        else:
            x, workers, g = np.ones((512, 768), np.float32), usable_cores(), Builder(Weights(Path(), {}))
            y = g.op("MatMul", g.input("x", np.float32, x.shape), g.constant(np.ones((768, 3072)), np.float32))
            session = cpu_session(g.graph({"y": y}), 1)
            flops, product = 2 * x.size * 3072, lambda: session.run(None, {"x": x}) and None
        rates = []
        with ThreadPoolExecutor(workers) as pool:
            for _ in range(self.pick(1, 3, 10)):
                started = time.perf_counter()
                list(pool.map(lambda _: product(), range(20 * workers)))
                rates.append(20 * workers * flops / (time.perf_counter() - started))
        return max(rates)


def cosines(a, b):
    return (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def stacked(vectors):
    return np.stack([vectors.layer(layer) for layer in vectors.layers])
