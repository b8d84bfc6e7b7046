"""Warnings about YOLO's and VOC's labels: what can be read, but may not be what its owner meant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from .._tally import setting, some
from ._files import within
from ._pairs import Pairs
from ._records import LabelledObject

_ROUNDING = 0.01  # of the image
_ROWS_SAMPLED = 100
_KEYPOINT_NUMBERS = (2, 3)  # x and y, with or without a flag
_KEYPOINT_REACH = 0.6  # of a box's sides, from its centre


def about_pairs(pairs: Pairs, root: str) -> Iterator[str]:
    images_of = defaultdict(list)
    for image, label in pairs.labels.items():
        images_of[label].append(image)
    unlabelled = [within(root, image) for image in images_of.pop(None, [])]
    if unlabelled:
        yield (
            f'{len(unlabelled)} of the {len(pairs.labels)} images have no label file, and count as background: '
            f'{some(unlabelled)}.'
        )
    if pairs.orphans:
        files = some([within(root, label) for label in pairs.orphans])
        yield f'{len(pairs.orphans)} label files have no image of their name, and are not read: {files}.'
    shared = [images for images in images_of.values() if len(images) > 1]
    if shared:
        groups = some([' and '.join(within(root, image) for image in images) for images in shared])
        yield f'images that differ only in their suffix share one label file: {groups}. Rename those that differ.'


def about_repeats(repeats: Sequence[LabelledObject]) -> Iterator[str]:
    if repeats:
        yield f'left out {len(repeats)} lines that repeat an earlier one: {_lines(repeats)}.'


def about_fractions(objects: Sequence[LabelledObject]) -> Iterator[str]:
    beyond = [item for item in objects if min(item.box) < -_ROUNDING or max(item.box) > 1 + _ROUNDING]
    if beyond:
        yield (
            f'{len(beyond)} of the {len(objects)} objects reach out of their image: {_lines(beyond)}. A box is read as '
            'its centre and its size, not as corners. Look at them with mmbatch preview.'
        )


def about_keypoints(objects: Sequence[LabelledObject]) -> Iterator[str]:
    """Rows of keypoints are all of one length, which polygons seldom are."""
    outlined = [item for item in objects if item.packed_segmentation]
    sample = outlined[:: len(outlined) // _ROWS_SAMPLED + 1]
    rows = [item.segmentation()[0] for item in sample]
    if len(set(map(len, rows))) != 1:
        return
    alike = [item for item, row in zip(sample, rows) if _reads_as_keypoints(row)]
    if len(alike) > len(sample) / 2:
        yield (
            f'{len(outlined)} rows are read as polygons, but look like a box followed by keypoints: {_lines(alike)}. '
            'If they are, every box is wrong until data.yaml has kpt_shape beside the names, as in kpt_shape: [17, 2].'
        )


def _reads_as_keypoints(row: list[float]) -> bool:
    """Whether the later points lie in the box, and either fill it or are far from its size taken for a corner."""
    centre = np.array(row[:2])
    size = np.array(row[2:4])
    following = row[4:]
    for numbers in _KEYPOINT_NUMBERS:
        if len(following) % numbers:
            continue
        points = np.reshape(following, (-1, numbers))[:, :2]
        points = np.vstack([centre, points[points.any(axis=1)]])
        extent = np.ptp(points, axis=0)
        is_inside = (abs(points - centre) <= size * _KEYPOINT_REACH).all()
        fills_box = (extent >= size * _KEYPOINT_REACH).any()
        is_size_apart = np.linalg.norm(size - centre) > np.linalg.norm(extent)
        if is_inside and (fills_box or is_size_apart):
            return True
    return False


def about_origin(objects: Sequence[LabelledObject], origin: int) -> Iterator[str]:
    from_zero = [item for item in objects if -1 in item.box[:2]]
    if origin and from_zero:
        yield (
            f'VOC counts pixels from 1, but {len(from_zero)} boxes begin at 0: {_lines(from_zero)}. If your tool '
            f'counts from 0, every box is a pixel off unless you set {setting("voc_origin", 0)}.'
        )


def _lines(objects: Sequence[LabelledObject]) -> str:
    return some([str(item) for item in objects])
