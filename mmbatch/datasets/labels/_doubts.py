"""Warnings about YOLO's and VOC's labels: what can be read, but may not be what its owner meant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .._tally import setting, some
from ._files import within
from ._pairs import Pairs
from ._records import LabelledObject

_ROUNDING = 0.01  # of the image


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


def about_origin(objects: Sequence[LabelledObject], origin: int) -> Iterator[str]:
    from_zero = [item for item in objects if -1 in item.box[:2]]
    if origin and from_zero:
        yield (
            f'VOC counts pixels from 1, but {len(from_zero)} boxes begin at 0: {_lines(from_zero)}. If your tool '
            f'counts from 0, every box is a pixel off unless you set {setting("voc_origin", 0)}.'
        )


def _lines(objects: Sequence[LabelledObject]) -> str:
    return some([str(item) for item in objects])
