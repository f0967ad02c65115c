"""The speed suite: groundvec beside its peers, on whatever device is here. See docs/performance.md."""

import argparse
import importlib.metadata
import json
import os
import platform
import tempfile
from pathlib import Path

import psutil

from groundvec.toolkit.runtime.choosing import open_device
from groundvec.toolkit.runtime.hardware import Hardware
from groundvec.toolkit.runtime.machine import usable_cores

from suite import commands, detector, limits, multimodal, stacks, text
from suite.bench import Bench

SECTIONS = {
    "text": text.against_peers,
    "int8": text.int8,
    "embed": text.embed,
    "traced": text.traced,
    "decoder": stacks.decoder,
    "modernbert": stacks.modernbert,
    "multimodal": multimodal.against_peers,
    "paper": multimodal.paper_size,
    "detector": detector.against_pytorch,
    "commands": commands.commands,
    "scaling": commands.scaling,
    "limits": limits.past_each_limit,
}
QUICK_SECTIONS = ("text", "multimodal", "detector", "commands")


def machine(bench):
    cpu_info = Path("/proc/cpuinfo")
    names = (
        [line.split(": ")[1] for line in cpu_info.read_text().splitlines() if "model name" in line]
        if cpu_info.exists()
        else []
    )
    packages = {
        "groundvec",
        "onnxruntime",
        "onnxruntime-gpu",
        "torch",
        "transformers",
        "minicons",
        "numba",
        "polars",
        "zarr",
    }
    return {
        "cpu": names[0] if names else platform.processor(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "device": bench.device,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "versions": {d.name: d.version for d in importlib.metadata.distributions() if d.name in packages},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument(
        "--size", choices=("tiny", "quick", "full"), default="quick", help="tiny only shows that it works"
    )
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--corpus", type=Path, help="real captions, a line each, in place of generated ones")
    parser.add_argument("--words", type=Path, help="single target words, a line each")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--repeats", type=int, help="default: 3 at full size, else 1")
    parser.add_argument("-o", "--output", type=Path, default=Path("benchmark-results.json"))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GROUNDVEC_HOME"] = folder  # the exports of throwaway models do not belong in the user's cache
        repeats = options.repeats or (3 if options.size == "full" else 1)
        random_weights = options.random_weights or options.size == "tiny"
        bench = Bench(
            Path(folder),
            options.size,
            open_device(Hardware(options.device)).name,
            repeats,
            random_weights,
            options.corpus,
            options.words,
        )
        record = {
            "machine": machine(bench),
            "size": options.size,
            "random_weights": random_weights,
            "results": bench.results,
        }
        for name in options.sections or (QUICK_SECTIONS if options.size == "quick" else SECTIONS):
            bench.begin(name)
            SECTIONS[name](bench)
            options.output.write_text(json.dumps(record, indent=1))
    if wrong := [result["name"] for result in bench.results if result.get("check") and not result["met"]]:
        raise SystemExit(f"These do not give the same vectors: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
