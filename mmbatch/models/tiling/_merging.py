"""Make one detection of each object from what several views found. ``_matching.py`` defines the words.

A *group* is the detections of one object, and has the number of one of them. So an array with a value for each group is
as long as one for each detection, and ``values[groups]`` gives each detection that of its group.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._utils import zip_strict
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
    credible = found.scores >= _CREDIBLE * scores[groups]
    trusted = found.scores >= _TRUSTED * scores[groups]
    coarse = (found.seams == np.inf).all(axis=0)  # From the pass over the whole image.

    pieces = credible & ~coarse
    reach_of_pieces = np.stack([_largest(side, groups, pieces) for side in found.reach])
    outermost = found.reach == reach_of_pieces.take(groups, axis=1)
    loose_ends = pieces & (found.cut_sides & outermost).any(axis=0)  # The object may go on beyond all its pieces.
    uncut = trusted & ~found.cut & ~coarse
    complete = _any(uncut, groups) | (_any(trusted & ~coarse, groups) & ~_any(loose_ends, groups))
    uncut |= trusted & coarse & ~complete[groups]  # The whole image counts only where the tiles fall short.

    has_uncut = _any(uncut, groups)
    candidates = np.where(has_uncut[groups], uncut, pieces)
    best_scores = _largest(found.scores, groups, candidates)
    best = np.flatnonzero(candidates & (found.scores == best_scores[groups]))
    leaders = np.full(count, -1)
    leaders[groups[best]] = best
    reach = np.where(has_uncut, found.reach.take(leaders, axis=1), reach_of_pieces)
    used = np.where(has_uncut[groups], leaders[groups] == np.arange(count), pieces)

    adds_something = ~_explained(found, matches, incomplete=~complete[groups])
    kept = np.flatnonzero((leaders >= 0) & _any(adds_something, groups))
    kept = kept[np.argsort(-scores[kept])]
    numbers = np.full(count, -1)
    numbers[kept] = np.arange(len(kept))
    boxes = (reach.take(kept, axis=1) * OUTWARD).T
    return Merged(boxes, scores[kept], leaders[kept], np.where(used, numbers[groups], -1))


def _explained(found: Detections, matches: Matches, incomplete: np.ndarray) -> np.ndarray:
    """Tell which detections add nothing to one from another view."""
    # Each match, from both of its sides.
    one = np.concatenate([matches.first, matches.second])
    other = np.concatenate([matches.second, matches.first])
    cut = found.cut[one]
    other_cut = found.cut[other]
    score = found.scores[one]
    other_score = found.scores[other]
    # A far fainter detection of the same object.
    echo = (found.labels[one] == found.labels[other]) & (score < _CREDIBLE * other_score) & (cut | ~other_cut)
    # A piece that no other continues, and that another view shows within an uncut object, was misread for lack of
    # context.
    sliver = cut & incomplete[one] & ~other_cut & (other_score >= _TRUSTED * score)
    explained = np.zeros(len(found.scores), bool)
    explained[one[echo | sliver]] = True
    return explained


def _group(found: Detections, matches: Matches) -> np.ndarray:
    """Return a group for each detection, joining the best matches first."""
    first_scores = found.scores[matches.first]
    second_scores = found.scores[matches.second]
    same_label = found.labels[matches.first] == found.labels[matches.second]
    both_credible = np.minimum(first_scores, second_scores) >= _CREDIBLE * np.maximum(first_scores, second_scores)
    peers = same_label & both_credible
    first, second, iou, branching = (column[peers] for column in matches)
    quality = iou * np.sqrt(first_scores * second_scores)[peers]

    # Most pairs have no rival, and are joined at once.
    match_counts = np.bincount(np.concatenate([first, second]))
    unrivalled = (match_counts[first] == 1) & (match_counts[second] == 1)
    parents = np.arange(len(found.scores))
    parents[second[unrivalled]] = first[unrivalled]

    rivals = np.flatnonzero(~unrivalled)
    rivals = rivals[np.lexsort((-quality[rivals], branching[rivals]))]  # The best first, and the branches last.
    rows, pairs = np.unique(np.concatenate([first[rivals], second[rivals]]), return_inverse=True)
    links = zip_strict(*pairs.reshape(2, -1).tolist(), branching[rivals].tolist())
    parents[rows] = rows[_join(links, found.cut[rows].tolist(), found.views[rows].tolist())]

    while True:
        grandparents = parents[parents]
        if (grandparents == parents).all():
            return parents
        parents = grandparents


def _join(links: Iterable[tuple[Any, ...]], cut: list[bool], views: list[int]) -> list[int]:
    """Join detections along ``(one, other, is_branch)`` links, in their order. Return the parent of each.

    What one view tells apart stays apart, and so do two uncut detections that only a piece would connect.
    """
    parents = list(range(len(cut)))
    # These two are of a group, and are kept at its root.
    all_cut = cut.copy()
    seen_in = [{view} for view in views]
    for one, other, is_branch in links:
        by_piece = cut[one] or cut[other]
        while one != parents[one]:
            one = parents[one]
        while other != parents[other]:
            other = parents[other]
        if one == other:
            continue
        if not is_branch and not seen_in[one].isdisjoint(seen_in[other]):
            continue
        if by_piece and not all_cut[one] and not all_cut[other]:
            continue
        if len(seen_in[one]) < len(seen_in[other]):
            one, other = other, one
        parents[other] = one
        all_cut[one] = all_cut[one] and all_cut[other]
        seen_in[one] |= seen_in[other]
    return parents


def _largest(values: np.ndarray, groups: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """Return the largest value of each group, of the detections that ``among`` picks."""
    largest = np.full(len(groups), -np.inf, values.dtype)
    np.maximum.at(largest, groups, np.where(among, values, largest))
    return largest


def _any(flags: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Tell for each group whether any of its detections is flagged."""
    result = np.zeros(len(groups), bool)
    result[groups[flags]] = True
    return result
