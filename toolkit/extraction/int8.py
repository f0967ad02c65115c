"""Calibrates a model's 8-bit weights on a fixed input, and refuses a model that they would damage."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import GroundvecError
from ...export.builder import Graph
from ...export.manifest import Manifest, read_record, write_record
from ...export.portable import output_name
from ...export.quantize import calibration_graph, quantize
from ...export.tokenizer import load_tokenizer
from ...export.weights import Weights
from ..artifacts.identity import Watch
from ..artifacts.outputs import Output
from ..artifacts.paths import cache_home
from ..console.progress import log
from ..images.source import region_inputs
from ..runtime.machine import usable_cores
from ..runtime.sessions import cpu_session
from ..sources.exported import EXPORTED, write_export
from .settings import INT8_RECIPE

# The least mean cosine between a token's centred states in int8 and in fp32, at any layer.
LEAST_AGREEMENT = 0.99
Feed = dict[str, np.ndarray]


def _feeds(manifest: Manifest, folder: Path) -> Iterator[Feed]:
    """Sentences that come with groundvec, so every shard calibrates alike, with seeded sparse features if needed."""
    tokenizer, framing = load_tokenizer(folder), manifest.framing
    random = np.random.default_rng(0)
    room = framing.max_length - len(framing.prefix) - len(framing.suffix)
    for line in Path(__file__).with_name("calibration.txt").read_text(encoding="utf-8").splitlines():
        ids = tokenizer.encode(line, add_special_tokens=False).ids[:room]
        feed = {"input_ids": np.array([framing.prefix + ids + framing.suffix])}
        if image := manifest.region_input:
            features = np.maximum(random.normal(-1, 2, (1, 18, image.feature_width)), 0).astype(np.float32)
            corners = np.sort(random.random((18, 2, 2), np.float32), axis=1)
            boxes = region_inputs(features, corners, 18, image)["boxes"][None]
            whole = [features.mean(axis=1, keepdims=True)] * bool(image.global_region)
            parts = [*whole, features] if image.global_region == "first" else [features, *whole]
            feed |= {"features": np.concatenate(parts, axis=1), "boxes": boxes}
        yield feed


def _run(graph: Graph, feeds: list[Feed]) -> dict[str, list[np.ndarray]]:
    session = cpu_session(graph, usable_cores())
    results = [session.run(None, {name: feed[name] for name in graph.inputs if name in feed}) for feed in feeds]
    return {output.name: [result[place] for result in results] for place, output in enumerate(session.get_outputs())}


def _agreement(exact: list[np.ndarray], rough: list[np.ndarray], manifest: Manifest) -> float:
    """Centring keeps a direction that all tokens share from hiding the damage."""
    inside = slice(len(manifest.framing.prefix), -len(manifest.framing.suffix) or None)
    a, b = (np.concatenate([state[0, inside] for state in states]) for states in (exact, rough))
    a, b = a - (centre := a.mean(axis=0)), b - centre
    return float(np.mean((a * b).sum(axis=1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))))


def _calibrate(manifest: Manifest, weights: Weights, folder: Path) -> None:
    log.info("Calibrating %s for int8; the result is cached.", manifest.origin.name)
    feeds = list(_feeds(manifest, weights.folder))
    exact = _run(calibration_graph(manifest, weights), feeds)
    # Every third sentence is kept out of the calibration, and checks it.
    observed = {name: [value for number, value in enumerate(values) if number % 3] for name, values in exact.items()}
    folder.mkdir()
    quantized, graph = quantize(manifest, weights, observed, folder)
    rough = _run(graph, feeds[::3])
    agreement = [_agreement(exact[output_name(n)][::3], rough[output_name(n)], manifest) for n in manifest.layers]
    write_record(folder, "int8 weights", {"tensors": quantized.index, "agreement": agreement})


def int8_weights(manifest: Manifest, weights: Weights, watch: Watch) -> Weights:
    name = manifest.origin.name
    if not (manifest.encoder or manifest.stack):
        raise GroundvecError(f"int8 is not available for {name}, which is a traced model. Use --precision fp32.")
    path = cache_home() / f"int8-{INT8_RECIPE}" / manifest.fingerprint
    write_export(Output(path, EXPORTED), partial(_calibrate, manifest, weights), watch, is_cached=True)
    record = read_record(path, "int8 weights")
    worst = int(np.argmin(record["agreement"]))
    if not record["agreement"][worst] >= LEAST_AGREEMENT:
        raise GroundvecError(
            f"int8 would damage {name}: at layer {worst} its states agree with fp32 at a cosine of only "
            f"{record['agreement'][worst]:.3f}, where {LEAST_AGREEMENT} is needed. Use --precision fp32."
        )
    return Weights(path, record["tensors"])
