"""Find the pairs of detections, from two views of one image, that may be one object.

A view is a tile or the whole image. Two views can only be compared on what both of them show, so a box is judged
against the other one clipped to its own view, and masks are compared within the overlap.

- A box's *reach* is its left, top, right and bottom, with the first two negated, so that all four grow with the box.
- A *seam* is an edge of a view that is not an edge of the image.
- A detection is *cut* if it ends at a seam. It may then be a mere *piece* of its object.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._utils import pairwise, zip_strict
from ._masks import ScaledCrop, hull

OUTWARD = np.array([[-1], [-1], [1], [1]], np.float32)
"""Multiplying by it turns ``(4, N)`` boxes into their reach, and back."""

# A box that a seam cuts may end short of it by so many pixels of the model's input, plus this share of its own size.
_SLACK = 2.0
_SLACK_SHARE = 0.05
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
    crops: Sequence[ScaledCrop] | None = None

    @cached_property
    def reach(self) -> np.ndarray:
        """``(4, N)``: how far each box reaches to the left, top, right and bottom."""
        return np.array(self.boxes.T, np.float32, order='C') * OUTWARD

    @cached_property
    def seams(self) -> np.ndarray:
        """``(4, N)``: the reach of each detection's view, or infinity where the image ends too."""
        sides = self.windows.T.astype(np.float32) * OUTWARD
        inside_the_image = sides < sides.max(axis=1, keepdims=True)
        return np.where(inside_the_image, sides, np.float32(np.inf)).take(self.views, axis=1)

    @cached_property
    def cut_sides(self) -> np.ndarray:
        """``(4, N)``: whether the object may go on beyond that side of its tile."""
        lengths = self.reach + self.reach[[2, 3, 0, 1]]  # Width, height, width and height.
        slack = _SLACK * self.pixel + _SLACK_SHARE * lengths
        return self.reach + slack >= self.seams

    @cached_property
    def cut(self) -> np.ndarray:
        return np.logical_or.reduce(self.cut_sides)


class Matches(NamedTuple):
    """Pairs of detections that may be one object, by their rows."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray
    """The IoU on what both views show."""
    branching: np.ndarray
    """Whether one of the two is among several separate pieces of the other, like the arms of a U."""


def find_matches(found: Detections, threshold: float) -> Matches:
    """Return the pairs that agree by ``threshold``. Their labels differ only if one is cut and the other isn't."""
    if found.crops is None:
        first, second, _, iou = _match_boxes(found, threshold)
        return Matches(first, second, iou, np.zeros(len(first), bool))
    return _match_masks(found, found.crops, threshold)


def _match_boxes(found: Detections, threshold: float) -> tuple[np.ndarray, ...]:
    """Return the first and the second of each pair whose boxes agree, their agreement and their IoU."""
    # Growing the cut sides lets pieces meet even if their tiles don't overlap.
    slack = _SLACK * found.pixel
    grown = found.reach + np.float32(slack) * found.cut_sides
    limits = np.where(found.cut_sides, found.seams + slack, np.float32(np.inf))
    kept = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))]
    for first, second in _overlapping(grown * OUTWARD):
        related = (found.labels[first] == found.labels[second]) | (found.cut[first] != found.cut[second])
        related &= found.views[first] != found.views[second]
        first = first[related]
        second = second[related]
        pairs = np.array([first, second])
        agreement, iou = _compare_boxes(grown.take(pairs, axis=1), limits.take(pairs, axis=1), slack)
        good = agreement >= threshold
        kept.append((first[good], second[good], agreement[good], iou[good]))
    return tuple(map(np.concatenate, zip_strict(*kept)))


def _match_masks(found: Detections, crops: Sequence[ScaledCrop], threshold: float) -> Matches:
    """Match by masks. The boxes pick the pairs worth comparing, and decide where no mask shows in the overlap."""
    first, second, box_agreement, box_iou = _match_boxes(found, threshold / 4)
    common, first_area, second_area = _mask_areas(found, crops, first, second)
    union = first_area + second_area - common
    first_is_smaller = first_area < second_area
    smaller = np.where(first_is_smaller, first, second)
    larger = np.where(first_is_smaller, second, first)

    # A piece need only lie within the other mask, which may have further parts in the overlap.
    is_piece = found.cut[smaller]
    to_cover = np.where(is_piece, np.minimum(first_area, second_area), union)
    agreement = np.where(union > 0, common / np.maximum(to_cover, 1), box_agreement)
    iou = np.where(union > 0, common / np.maximum(union, 1), box_iou)
    good = agreement >= threshold

    # A family is the pieces that one view has of one larger mask.
    pieces = good & is_piece & (found.labels[first] == found.labels[second])
    family_keys = larger[pieces] * len(found.windows) + found.views[smaller[pieces]]
    _, family, family_sizes = np.unique(family_keys, return_inverse=True, return_counts=True)
    # Pieces that together claim no more than that mask has are its parts, and not rivals for the same part.
    claimed = np.bincount(family, common[pieces])[family]
    available = np.maximum(first_area, second_area)[pieces]
    branching = np.zeros(len(first), bool)
    branching[pieces] = (family_sizes[family] > 1) & (claimed <= 1.1 * available)
    return Matches(first[good], second[good], iou[good], branching[good])


def _overlapping(boxes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each overlapping pair of ``(4, N)`` boxes once, a bounded number at a time.

    The image is cut into horizontal bands, which are laid end to end. A box has an entry in each band that it touches.
    Sorted by their left, the entries that may overlap one are those that follow it and begin before its right.
    """
    left, top, right, bottom = boxes.astype(np.float64) - boxes.min()
    band_height = 2 * (bottom - top).mean() + 1
    first_band = (top / band_height).astype(int)
    last_band = (bottom / band_height).astype(int)
    rows, bands = _ranges(first_band, last_band - first_band + 1)
    band_starts = bands * (right.max() + 1)
    starts = band_starts + left[rows]
    ends = band_starts + right[rows]

    order = starts.argsort()
    rows = rows[order]
    following = np.arange(1, len(rows) + 1)
    counts = np.maximum(starts[order].searchsorted(ends[order]) - following, 0)
    top = top[rows]
    bottom = bottom[rows]
    begins_here = first_band[rows] == bands[order]  # A pair counts only in the first band that both touch.

    stops = counts.cumsum().searchsorted(np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE)).tolist()
    for start, stop in pairwise([0, *stops, len(rows)]):
        one, other = _ranges(following[start:stop], counts[start:stop])
        one += start
        met = (top[one] < bottom[other]) & (top[other] < bottom[one]) & (begins_here[one] | begins_here[other])
        yield rows[one[met]], rows[other[met]]


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the range, and the value, for all the values of all the ranges."""
    numbers = np.arange(len(starts)).repeat(lengths)
    values_before = lengths.cumsum() - lengths
    return numbers, np.arange(len(numbers)) + (starts - values_before)[numbers]


def _compare_boxes(reach: np.ndarray, limits: np.ndarray, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the agreement and the IoU of pairs, ``(4, 2, P)``, with each box clipped to the other's limits."""
    clipped = np.minimum(reach, limits[:, ::-1])
    lengths = np.maximum(clipped[:2] + clipped[2:], 0)  # (axis, box, pair)
    common_reach = clipped.min(axis=1)
    common = np.maximum(common_reach[:2] + common_reach[2:], 0)  # (axis, pair)
    area = common[0] * common[1]
    union = (lengths[0] * lengths[1]).sum(axis=0) - area
    iou = area / np.maximum(union, 1e-9)

    # Clipping a box from the side leaves its height as it was, but a round or slanted object may be far lower there.
    # So that height only bounds the other box's, and if both are such bounds they need merely overlap well.
    was_clipped = reach > clipped + slack
    only_bounds = (was_clipped[:2] | was_clipped[2:])[::-1]  # (axis, box, pair). Clipping loosens the other axis.
    spans = common + ((lengths - common[:, None]) * ~only_bounds).sum(axis=1)
    spans = np.where(only_bounds.all(axis=1), np.maximum(lengths.min(axis=1) / 2, common), spans)
    lenient = area / np.maximum(spans[0] * spans[1], 1e-9)
    return np.where(only_bounds.any(axis=(0, 1)), lenient, iou), iou


def _mask_areas(found: Detections, crops: Sequence[ScaledCrop], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return ``(3, P)``: the pixels that both masks, the first and the second have where their views overlap."""
    first_views = found.windows[found.views[first]]
    second_views = found.windows[found.views[second]]
    low = np.maximum(first_views[:, :2], second_views[:, :2])
    high = np.minimum(first_views[:, 2:], second_views[:, 2:])
    # Of tiles that only touch, compare the last row or column of one with the first of the other.
    first_shifts = (low >= first_views[:, 2:]).astype(int).tolist()
    second_shifts = (low >= second_views[:, 2:]).astype(int).tolist()
    overlaps = np.hstack([low, np.maximum(high, low + 1)]).tolist()

    areas = np.zeros((3, len(first)))
    for pair, overlap in enumerate(overlaps):
        first_crop = crops[first[pair]].shifted(*first_shifts[pair])
        second_crop = crops[second[pair]].shifted(*second_shifts[pair])
        window = hull([first_crop, second_crop], overlap)
        if window is not None:
            first_mask = first_crop.within(window)
            second_mask = second_crop.within(window)
            areas[:, pair] = [np.count_nonzero(mask) for mask in (first_mask & second_mask, first_mask, second_mask)]
    return areas
