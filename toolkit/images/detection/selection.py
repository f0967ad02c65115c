"""The detector's arithmetic on boxes: proposals from anchors, and the paper's choice of regions. All in float32."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....export.detector import DetectorSettings
from ....kernels.boxes import suppress

STRIDE = 16
_LARGEST_GROWTH = np.float32(np.log(1000 / 16))
_OVERLAPS = (0.5, 0.6, 0.7, 0.8, 0.9)


class Selection(NamedTuple):
    boxes: np.ndarray  # in the pixels of the resized image, best first
    scores: np.ndarray
    classes: np.ndarray
    proposals: np.ndarray  # the one that each came from
    overlap: float  # where the sweep stopped


def _decode(boxes: np.ndarray, deltas: np.ndarray, weights: Sequence[float], size: tuple[int, int]) -> np.ndarray:
    """Boxes moved by their deltas, and clipped to an image of (width, height)."""
    deltas = deltas.astype(np.float32) / np.array(weights, np.float32)
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sides / 2 + deltas[:, :2] * sides
    halves = np.exp(np.minimum(deltas[:, 2:], _LARGEST_GROWTH)) * sides / 2
    return np.hstack([centres - halves, centres + halves]).clip(0, np.array(size * 2, np.float32))


def propose(
    objectness: np.ndarray, deltas: np.ndarray, anchors: np.ndarray, settings: DetectorSettings, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The proposals and their logits, best first, from (anchor, y, x) logits and (4 × anchor, y, x) deltas."""
    logits = objectness.transpose(1, 2, 0).astype(np.float32)
    best = np.argsort(-logits, axis=None, kind="stable")[: settings.anchors_kept]
    y, x, anchor = np.unravel_index(best, logits.shape)
    shifts = (STRIDE * (np.stack([x, y, x, y], axis=1) + settings.anchor_offset)).astype(np.float32)
    own_deltas = deltas.reshape(len(anchors), 4, *logits.shape[:2])[anchor, :, y, x]
    boxes = _decode(anchors[anchor] + shifts, own_deltas, settings.proposal_weights, size)
    large = (boxes[:, 2:] - boxes[:, :2] > settings.smallest_proposal).all(axis=1)
    boxes, scores = boxes[large], logits.ravel()[best][large]
    kept = suppress(boxes, np.zeros(len(boxes), np.int64), settings.proposal_overlap, settings.proposals_kept)
    return boxes[kept], scores[kept]


def map_cells(proposals: np.ndarray) -> np.ndarray:
    """Each proposal's corners on the res4 map, with halves rounded away from zero."""
    return np.floor(proposals.astype(np.float64) / STRIDE + 0.5).astype(np.int64)


def select(
    proposals: np.ndarray,
    probabilities: np.ndarray,
    deltas: np.ndarray,
    settings: DetectorSettings,
    size: tuple[int, int],
) -> Selection:
    """Suppress within each class, ever more leniently, until enough regions remain. The last class is background."""
    proposal, kind = np.nonzero(probabilities[:, :-1] > np.float32(settings.lowest_score))
    order = np.argsort(-probabilities[proposal, kind], kind="stable")
    proposal, kind = proposal[order], kind[order]
    own_deltas = deltas.reshape(len(deltas), probabilities.shape[1] - 1, 4)[proposal, kind]
    boxes = _decode(proposals[proposal], own_deltas, settings.box_weights, size)
    for overlap in _OVERLAPS:
        if len(kept := suppress(boxes, kind, overlap, settings.regions)) == settings.regions:
            break
    return Selection(boxes[kept], probabilities[proposal, kind][kept], kind[kept], proposal[kept], overlap)
