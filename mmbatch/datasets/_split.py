"""Split the images of one annotation file, so that no photo is on both sides."""

from __future__ import annotations

import posixpath
import re
import zlib
from collections.abc import Sequence

from .._utils import InputError
from .labels import LabelledImage

# Roboflow names each augmented copy of 'p1.jpg' as 'p1_jpg.rf.HASH.jpg'.
_ROBOFLOW_COPY = re.compile(r'\.rf\.[^/]+$')


def _photo_of(file_name: str) -> str:
    return _ROBOFLOW_COPY.sub('', posixpath.normpath(file_name))


def _shuffled_place(file_name: str) -> tuple[int, str]:
    """A key that shuffles file names, and is the same on every machine and in every release."""
    return zlib.crc32(ascii(file_name).encode()), file_name


def part_of(
    images: list[LabelledImage], part: Sequence[float], ann_file: str, held_out: str | None = None
) -> list[LabelledImage]:
    """The images of the photos from ``start`` to ``stop``, which are shares between 0 and 1.

    ``held_out`` names, one on a line, the images that a run has validated on. A part that starts at 0 is then these
    photos, and any other part is the rest, however many images have come or gone since.
    """
    if held_out is not None:
        return _recorded_part(images, held_out, ann_file, is_validation=part[0] == 0)

    first_names: dict[str, str] = {}
    for name in sorted(image.file_name for image in images):
        first_names.setdefault(_photo_of(name), name)
    photos = sorted(first_names, key=lambda photo: _shuffled_place(first_names[photo]))

    start, stop = part
    chosen = set(photos[round(start * len(photos)) : round(stop * len(photos))])
    if not chosen:
        copies = ' apart from copies' if len(photos) < len(images) else ''
        raise InputError(f'{ann_file} has only {len(photos)} images{copies}, too few to split as val_share asks.')
    return [image for image in images if _photo_of(image.file_name) in chosen]


def _recorded_part(
    images: list[LabelledImage], held_out: str, ann_file: str, is_validation: bool
) -> list[LabelledImage]:
    names = held_out.split('\n')
    photos = set(map(_photo_of, names))
    if not any(_photo_of(image.file_name) in photos for image in images):
        raise InputError(
            f"{ann_file} has none of the {len(names)} images that the checkpoint's run validated on, such as "
            f'{names[0]}. If it is other data, start a new run on it, or test on all of it with --data FOLDER '
            '--cfg-options coco_folder.test=PATH.'
        )
    return [image for image in images if (_photo_of(image.file_name) in photos) == is_validation]
