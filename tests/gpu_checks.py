"""A real GPU beside the CPU. Usage: gpu_checks.py CHECK ARGUMENT..."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import groundvec
from groundvec.errors import Stopped
from groundvec.toolkit.extraction.sinks import WordSink
from groundvec.toolkit.stores.regions import RegionStore

from support import WORDS, assert_same, sentences


def families(captions, regions, *models):
    options = {"corpus": captions, "words": WORDS, "features": regions, "layers": "all"}
    for model in models:
        expected = groundvec.extract(model, device="cpu", **options)
        for precision, tolerance in ("fp32", 1e-4), ("fp16", 0.03):
            loaded = groundvec.load_model(model, device="cuda", precision=precision)
            for tokens in None, 40:
                print(model, precision, tokens, file=sys.stderr)
                assert_same(groundvec.extract(loaded, batch_tokens=tokens, **options), expected, tolerance)


def embedding_in_threads(bert):
    model, texts = groundvec.load_model(bert, device="cuda", precision="fp32"), [sentences(200, n) for n in range(16)]
    on_cpu = groundvec.load_model(bert, device="cpu")
    with ThreadPoolExecutor(4) as pool:
        for own, found in zip(texts, pool.map(lambda own: groundvec.embed(model, own, WORDS), texts), strict=True):
            np.testing.assert_allclose(found.vectors, groundvec.embed(on_cpu, own, WORDS).vectors, atol=1e-4)


def resuming(bert):
    options, add = {"corpus": sentences(2000), "words": WORDS, "precision": "fp32", "batch_tokens": 500}, WordSink.add
    WordSink.add = lambda sink, batch: (
        add(sink, batch),
        batch.units.start > 500 and os.kill(os.getpid(), signal.SIGTERM),
    )
    with pytest.raises(Stopped):
        groundvec.extract(bert, output="v.zarr", device="cuda", **options)
    WordSink.add = add
    resumed = groundvec.extract(bert, output="v.zarr", device="cuda", **options)
    assert_same(resumed, groundvec.extract(bert, device="cpu", **options), 1e-4)


def detection(detector):
    Path("photos").mkdir()
    for number in range(12):
        pixels = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
        Image.fromarray(pixels).resize((40 + 7 * number, 80)).save(f"photos/{number}.png")
    ours, expected = (
        RegionStore(groundvec.features("photos", f"{device}.zarr", detector=detector, device=device, dtype="float32"))
        for device in ("cuda", "cpu")
    )
    assert ours.counts.tolist() == expected.counts.tolist() and ours.counts.any()
    for number in range(12):
        for found, wanted in zip(ours.regions(number), expected.regions(number), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
