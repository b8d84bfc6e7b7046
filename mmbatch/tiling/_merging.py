"""Make one detection of each object from what several views found."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._versions import zip_strict
from ._matching import OUTWARD, Detections, Matches, find_matches

# Shares of another detection's score.
_CREDIBLE = 0.25  # Less is noise beside it. Detectors give hundreds of faint boxes, and some of them fit any piece.
_TRUSTED = 0.5  # Less doesn't overrule it.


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
    credible, trusted = (found.scores >= share * scores[groups] for share in (_CREDIBLE, _TRUSTED))

    coarse = (found.seams == np.inf).all(axis=0)  # From the pass over the whole image.
    pieces = credible & ~coarse
    reach = np.stack([_largest(side, groups, pieces) for side in found.reach])
    loose_ends = pieces & (found.cut_sides & (found.reach == reach.take(groups, axis=1))).any(axis=0)
    uncut = trusted & ~found.cut & ~coarse
    complete = _any(uncut, groups) | (_any(trusted & ~coarse, groups) & ~_any(loose_ends, groups))
    uncut |= trusted & coarse & ~complete[groups]

    has_uncut = _any(uncut, groups)
    candidates = np.where(has_uncut[groups], uncut, pieces)
    best = np.flatnonzero(candidates & (found.scores == _largest(found.scores, groups, candidates)[groups]))
    leaders = np.full(count, -1)
    leaders[groups[best]] = best
    reach = np.where(has_uncut, found.reach.take(leaders, axis=1), reach)
    used = np.where(has_uncut[groups], leaders[groups] == np.arange(count), pieces)

    kept = np.flatnonzero((leaders >= 0) & _any(~_explained(found, matches, ~complete[groups]), groups))
    kept = kept[np.argsort(-scores[kept])]
    numbers = np.full(count, -1)
    numbers[kept] = np.arange(len(kept))
    boxes = (reach.take(kept, axis=1) * OUTWARD).T
    return Merged(boxes, scores[kept], leaders[kept], np.where(used, numbers[groups], -1))


def _explained(found: Detections, matches: Matches, incomplete: np.ndarray) -> np.ndarray:
    """Tell which detections add nothing to one from another view."""
    one, other = np.concatenate(matches[:2]), np.concatenate(matches[1::-1])
    cut, other_cut, score, other_score = found.cut[one], found.cut[other], found.scores[one], found.scores[other]
    echo = (found.labels[one] == found.labels[other]) & (score < _CREDIBLE * other_score) & (cut | ~other_cut)
    # A sliver with no sequel, which another view shows as part of a whole object, was misread for lack of context.
    sliver = cut & incomplete[one] & ~other_cut & (other_score >= _TRUSTED * score)
    explained = np.zeros(len(found.scores), bool)
    explained[one[echo | sliver]] = True
    return explained


def _group(found: Detections, matches: Matches) -> np.ndarray:
    """Return a group for each detection, joining the best matches first.

    What one view tells apart stays apart, and so do two uncut detections that only a piece would connect.
    """
    one, other = found.scores[matches.first], found.scores[matches.second]
    peers = (found.labels[matches.first] == found.labels[matches.second]) & (
        np.minimum(one, other) >= _CREDIBLE * np.maximum(one, other)
    )
    first, second, iou, branching = (column[peers] for column in matches)
    parents = np.arange(len(found.scores))
    # Most pairs have no rival.
    partners = np.bincount(np.concatenate([first, second]))
    alone = (partners[first] == 1) & (partners[second] == 1)
    parents[second[alone]] = first[alone]

    rest = np.flatnonzero(~alone)
    rest = rest[np.lexsort((-(iou * np.sqrt(one * other)[peers])[rest], branching[rest]))]
    rows, pairs = np.unique(np.concatenate([first[rest], second[rest]]), return_inverse=True)
    roots, cut = list(range(len(rows))), found.cut[rows].tolist()
    only_cut, views = cut.copy(), [{view} for view in found.views[rows].tolist()]
    for a, b, is_branch in zip_strict(*pairs.reshape(2, -1).tolist(), branching[rest].tolist()):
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
