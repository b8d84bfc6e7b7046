"""Find the pairs of detections, from two views of one image, that may be one object.

A view is a tile or the whole image. Two views can only be compared on what both of them show, so a box is judged
against the other one clipped to its own view, and masks are compared within the overlap.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._versions import zip_strict
from ._masks import Patch, hull

OUTWARD = np.array([[-1], [-1], [1], [1]], np.float32)
"""Times a box, it gives four numbers that all grow with the box."""

_SLACK = 2.0  # Pixels of the model's input. A detector's box ends about this near to the edge that cuts its object,
_SLACK_SHARE = 0.05  # and this share of its own size further off.
_PAIRS_AT_ONCE = 1 << 16


@dataclass
class Detections:
    """What all the views of one image found, in the image's pixels."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    views: np.ndarray
    """For each detection, its row in ``windows``."""
    windows: np.ndarray
    """``(V, 4)``: what each view shows. Together they cover the image."""
    pixel: float = 1.0
    """The size of a pixel of a tile, as the model gets it."""
    patches: Sequence[Patch] | None = None

    @cached_property
    def reach(self) -> np.ndarray:
        """``(4, N)``: how far each box reaches to the left, top, right and bottom."""
        return np.array(self.boxes.T, np.float32, order='C') * OUTWARD

    @cached_property
    def seams(self) -> np.ndarray:
        """``(4, N)``: the reach of each detection's view, or infinity where the image ends too."""
        sides = self.windows.T.astype(np.float32) * OUTWARD
        return np.where(sides < sides.max(axis=1, keepdims=True), sides, np.float32(np.inf)).take(self.views, axis=1)

    @cached_property
    def cut_sides(self) -> np.ndarray:
        """``(4, N)``: whether the object may go on beyond that side of its tile."""
        slack = _SLACK * self.pixel + _SLACK_SHARE * (self.reach + self.reach[[2, 3, 0, 1]])
        return self.reach + slack >= self.seams

    @cached_property
    def cut(self) -> np.ndarray:
        return np.logical_or.reduce(self.cut_sides)


class Matches(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray
    """On what both views show."""
    branching: np.ndarray
    """Whether one of the two is among several separate pieces of the other, like the arms of a U."""


def find_matches(found: Detections, threshold: float) -> Matches:
    """Return the pairs that agree by ``threshold``. Their labels differ only if one is cut and the other isn't."""
    # Growing the cut sides lets pieces meet even if their tiles don't overlap.
    slack = _SLACK * found.pixel
    grown = found.reach + np.float32(slack) * found.cut_sides
    limits = np.where(found.cut_sides, found.seams + slack, np.float32(np.inf))
    kept = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))]
    for first, second in _overlapping(grown * OUTWARD):
        related = (found.labels[first] == found.labels[second]) | (found.cut[first] != found.cut[second])
        related &= found.views[first] != found.views[second]
        first, second = first[related], second[related]
        pairs = np.array([first, second])
        agreement, iou = _compare_boxes(grown.take(pairs, axis=1), limits.take(pairs, axis=1), slack)
        likely = agreement >= (threshold if found.patches is None else threshold / 4)
        kept.append((first[likely], second[likely], agreement[likely], iou[likely]))
    first, second, agreement, iou = map(np.concatenate, zip_strict(*kept))
    if found.patches is None:
        return Matches(first, second, iou, np.zeros(len(first), bool))

    both, *areas = _mask_areas(found, found.patches, first, second)
    union, smaller = areas[0] + areas[1] - both, np.minimum(*areas)
    # A piece need only lie within the other mask, which may have further parts in the overlap.
    is_piece = np.where(areas[0] < areas[1], found.cut[first], found.cut[second])
    agreement = np.where(union > 0, both / np.maximum(np.where(is_piece, smaller, union), 1), agreement)
    iou = np.where(union > 0, both / np.maximum(union, 1), iou)
    good = agreement >= threshold
    pieces = good & is_piece & (found.labels[first] == found.labels[second])
    piece, body = np.where(areas[0] < areas[1], (first, second), (second, first))[:, pieces]
    _, family, count = np.unique(
        body * len(found.windows) + found.views[piece], return_inverse=True, return_counts=True
    )
    branching = np.zeros(len(first), bool)
    # Pieces that together claim no more than the body has are its parts, and not rivals for the same part.
    claimed = np.bincount(family, both[pieces])[family]
    branching[pieces] = (count[family] > 1) & (claimed <= 1.1 * np.maximum(*areas)[pieces])
    return Matches(first[good], second[good], iou[good], branching[good])


def _overlapping(boxes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each overlapping pair of ``(4, N)`` boxes once, a bounded number at a time, by a sweep along bands."""
    left, top, right, bottom = boxes.astype(np.float64) - boxes.min()
    band = 2 * (bottom - top).mean() + 1
    first_band = (top / band).astype(int)
    rows, bands = _ranges(first_band, (bottom / band).astype(int) - first_band + 1)
    origins = bands * (right.max() + 1)  # The bands lie end to end.
    starts = origins + left[rows]
    order = starts.argsort()
    rows, starts, bands = rows[order], starts[order], bands[order]
    following = np.arange(1, len(rows) + 1)
    counts = np.maximum(starts.searchsorted(origins[order] + right[rows]) - following, 0)
    top, bottom, begins_here = top[rows], bottom[rows], first_band[rows] == bands
    stops = counts.cumsum().searchsorted(np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE)).tolist()
    for start, stop in zip_strict([0, *stops], [*stops, len(rows)]):
        one, other = _ranges(following[start:stop], counts[start:stop])
        one += start
        met = (top[one] < bottom[other]) & (top[other] < bottom[one]) & (begins_here[one] | begins_here[other])
        yield rows[one[met]], rows[other[met]]


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the range, and the value, for all the values of all the ranges."""
    numbers = np.arange(len(starts)).repeat(lengths)
    return numbers, np.arange(len(numbers)) + (starts - lengths.cumsum() + lengths)[numbers]


def _compare_boxes(reach: np.ndarray, limits: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the agreement and the IoU of pairs, ``(4, 2, P)``, with each box clipped to the other's limits."""
    clipped = np.minimum(reach, limits[:, ::-1])
    lengths = np.maximum(clipped[:2] + clipped[2:], 0)  # (axis, box, pair)
    common = clipped.min(axis=1)
    common = np.maximum(common[:2] + common[2:], 0)
    # Clipping a box from the side leaves its height as it was, but a round or slanted object may be far lower there.
    # So that height only bounds the other box's, and if both are such bounds they need merely overlap well.
    lost = reach > clipped + slack
    loose = (lost[:2] | lost[2:])[::-1]
    spans = common + ((lengths - common[:, None]) * ~loose).sum(axis=1)
    spans = np.where(loose.all(axis=1), np.maximum(lengths.min(axis=1) / 2, common), spans)
    area = common[0] * common[1]
    union = (lengths[0] * lengths[1]).sum(axis=0) - area
    iou = area / np.maximum(union, 1e-9)
    return np.where(loose.any(axis=(0, 1)), area / np.maximum(spans[0] * spans[1], 1e-9), iou), iou


def _mask_areas(found: Detections, patches: Sequence[Patch], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return ``(3, P)``: the pixels that both masks, the first and the second have where their views overlap."""
    areas = np.zeros((3, len(first)))
    one, other = found.windows[found.views[first]], found.windows[found.views[second]]
    low, high = np.maximum(one[:, :2], other[:, :2]), np.minimum(one[:, 2:], other[:, 2:])
    # Of tiles that only touch, compare the last line of one with the first line of the other.
    shifts = [(low >= window[:, 2:]).astype(int).tolist() for window in (one, other)]
    shared = np.hstack([low, np.maximum(high, low + 1)]).tolist()
    for pair, (a, b, shift_a, shift_b, window) in enumerate(zip_strict(first, second, *shifts, shared)):
        both = patches[a].shifted(*shift_a), patches[b].shifted(*shift_b)
        if window := hull(both, window):
            mask_a, mask_b = both[0].within(window), both[1].within(window)
            areas[:, pair] = np.count_nonzero(mask_a & mask_b), np.count_nonzero(mask_a), np.count_nonzero(mask_b)
    return areas
