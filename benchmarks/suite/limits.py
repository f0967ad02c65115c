"""Input past each limit, under a cap on memory and time."""

import gzip
import sys
import zipfile

from PIL import Image

import groundvec
from groundvec.benchmarks.suite import inputs
from groundvec.benchmarks.suite.bench import run_process
from groundvec.benchmarks.suite.multimodal import untrained_folder

MOST_GB, MOST_SECONDS = 2, 30


def _endless(path, block, megabytes):
    """Gzip members can be joined, so a small file unpacks to any size."""
    path.write_bytes(gzip.compress(block * ((1 << 20) // len(block))) * megabytes)
    return path


def _inflated(path, size):
    """A zip whose directory claims a member of that size."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("features.npy", "")
        archive.filelist[0].file_size = size
    return path


def past_each_limit(bench):
    folder, words = bench.folder, inputs.word_file(bench)
    sample, features = ("sample", "--words", words, "-o", folder / "s.parquet"), ("features", "-o", folder / "r.zarr")
    corpus = inputs.write_lines(folder / "short.txt", inputs.captions(bench, 10))
    cases = {
        "a line of text": (*sample, _endless(folder / "line.txt.gz", b"a", 10_000)),
        "a line of features": (*features, _endless(folder / "line.tsv.gz", b"a", 10_000)),
        "regions of an image": (*features, inputs.feature_tsv(folder / "crowded.tsv", 1, count=1001)),
        "an npz file": (*features, _inflated(folder / "large.npz", 1 << 40)),
        "a workbook": (*sample, _inflated(folder / "large.xlsx", 1 << 40)),
        "a model's archive": ("export", "vokenization", "--checkpoint", _inflated(folder / "large.zip", 1 << 40)),
    }
    if bench.size != "tiny":
        Image.new("1", (20_000, 20_000)).save(folder / "large.png")
        many = inputs.write_lines(folder / "many.txt", (f"w{number}" for number in range(300_000)))
        model, store = untrained_folder(bench, "lxmert", tiny=True), inputs.region_store(folder / "one.zarr", 1, 64)
        cases |= {
            "a photo": (
                *features,
                folder / "large.png",
                "--detector",
                groundvec.export_model("detector", random_weights=True),
            ),
            "a JSON document": (*sample, _endless(folder / "large.json.gz", b"[", 10_000)),
            "rows of a word list": (*sample, corpus, "--words", _endless(folder / "words.txt.gz", b"a\n", 10_000)),
            "words × layers": (
                "extract",
                model,
                corpus,
                "--features",
                store,
                "--words",
                many,
                "--layers",
                "all",
                "-o",
                folder / "v.zarr",
            ),
        }
    for name, arguments in cases.items():
        command = [sys.executable, "-m", "groundvec.cli", *arguments]
        _, (peak, message) = bench.time(name, lambda c=command: run_process(c, 1, MOST_GB, MOST_SECONDS), repeats=1)
        if "past the limit" not in message:
            raise RuntimeError(f"{name} was not refused as past a limit: {message}")
        bench.figure(f"{name}: peak memory", peak, "GB")
