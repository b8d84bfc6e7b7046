"""Make one detection of each object from what several views found."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ._tile_matching import OUTWARD, Detections, Matches, find_matches

_TRUSTED = 0.5  # A detection with less than this share of another's score doesn't overrule it.


class Merged(NamedTuple):
    """Objects, by falling score."""

    boxes: np.ndarray
    scores: np.ndarray
    leaders: np.ndarray
    """The detection from which each takes its other fields."""
    objects: np.ndarray
    """For each detection, the object whose box and mask it is a part of, or -1."""


def merge(found: Detections, threshold: float) -> Merged:
    """Join duplicates and pieces. An object's box is that of its best uncut detection, or else of all its pieces."""
    count = len(found.scores)
    if not count:
        return Merged(found.boxes, found.scores, np.empty(0, int), np.empty(0, int))
    matches = find_matches(found, threshold)
    groups = _group(found, matches)
    scores = _largest(found.scores, groups)
    trusted = found.scores >= _TRUSTED * scores[groups]

    # The whole image is seen coarsely, so it gives the box only where the tiles don't make up the object.
    coarse = (found.seams == np.inf).all(axis=0)
    reach = np.stack([_largest(side, groups, ~coarse) for side in found.reach])
    sides = found.cut_sides & (found.reach == reach.take(groups, axis=1))
    incomplete = _any(sides.any(axis=0), groups) | ~_any(trusted & ~coarse, groups)
    uncut = trusted & ~found.cut & (~coarse | (incomplete & ~_any(trusted & ~found.cut & ~coarse, groups))[groups])
    has_uncut = _any(uncut, groups)
    used = np.where(has_uncut[groups], uncut, ~coarse)
    best = np.flatnonzero(used & (found.scores == _largest(found.scores, groups, used)[groups]))
    leaders = np.full(count, -1)
    leaders[groups[best]] = best
    reach = np.where(has_uncut, found.reach.take(leaders, axis=1), reach)
    used &= ~has_uncut[groups] | (leaders[groups] == np.arange(count))

    # A piece that found no sequel, and that another view shows as part of some object, was misread for lack of context.
    explained = np.zeros(count, bool)
    for piece, whole in (matches[:2], matches[1::-1]):
        explained[
            piece[found.cut[piece] & ~found.cut[whole] & (found.scores[whole] >= found.scores[piece] * _TRUSTED)]
        ] = 1
    stray = incomplete & ~_any(~explained, groups)

    kept = np.flatnonzero((leaders >= 0) & ~stray)
    kept = kept[np.argsort(-scores[kept])]
    numbers = np.full(count, -1)
    numbers[kept] = np.arange(len(kept))
    boxes = (reach.take(kept, axis=1) * OUTWARD).T
    return Merged(boxes, scores[kept], leaders[kept], np.where(used, numbers[groups], -1))


def _group(found: Detections, matches: Matches) -> np.ndarray:
    """Return a group for each detection, joining the best matches first.

    What one view tells apart stays apart, and so do two uncut detections that only a piece would connect.
    """
    same = found.labels[matches.first] == found.labels[matches.second]
    first, second, iou, branching = (column[same] for column in matches)
    parents = np.arange(len(found.scores))
    # Most pairs have no rival.
    partners = np.bincount(np.concatenate([first, second]))
    alone = (partners[first] == 1) & (partners[second] == 1)
    parents[second[alone]] = first[alone]

    rest = np.flatnonzero(~alone)
    rest = rest[np.lexsort((-(iou * np.sqrt(found.scores[first] * found.scores[second]))[rest], branching[rest]))]
    rows, pairs = np.unique(np.concatenate([first[rest], second[rest]]), return_inverse=True)
    roots, cut = list(range(len(rows))), found.cut[rows].tolist()
    only_cut, views = cut.copy(), [{view} for view in found.views[rows].tolist()]
    for a, b, is_branch in zip(*pairs.reshape(2, -1).tolist(), branching[rest].tolist(), strict=True):
        by_piece = cut[a] or cut[b]
        while a != roots[a]:
            a = roots[a]
        while b != roots[b]:
            b = roots[b]
        if a != b and (is_branch or views[a].isdisjoint(views[b])) and (only_cut[a] or only_cut[b] or not by_piece):
            if len(views[a]) < len(views[b]):
                a, b = b, a
            roots[b], only_cut[a] = a, only_cut[a] and only_cut[b]
            views[a] |= views[b]
    parents[rows] = rows[roots]
    while (parents != (grandparents := parents[parents])).any():
        parents = grandparents
    return parents


def _largest(values: np.ndarray, groups: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    largest = np.full(len(groups), -np.inf, values.dtype)
    np.maximum.at(largest, groups, np.where(among, values, largest))
    return largest


def _any(flags: np.ndarray, groups: np.ndarray) -> np.ndarray:
    result = np.zeros(len(groups), bool)
    result[groups[flags]] = True
    return result
