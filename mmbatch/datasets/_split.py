"""Split the images of one annotation file, so that no photo is on both sides."""

from __future__ import annotations

import posixpath
import re
import zlib
from collections.abc import Sequence

from .._errors import InputError
from .labels import LabelledImage

# Roboflow names each augmented copy of 'p1.jpg' as 'p1_jpg.rf.HASH.jpg'.
_ROBOFLOW_COPY = re.compile(r'\.rf\.[^/]+$')


def _photo_of(file_name: str) -> str:
    return _ROBOFLOW_COPY.sub('', posixpath.normpath(file_name))


def _shuffled_place(file_name: str) -> tuple[int, str]:
    """The same on every machine and in every release."""
    return zlib.crc32(ascii(file_name).encode()), file_name


def part_of(images: list[LabelledImage], part: Sequence[float], ann_file: str) -> list[LabelledImage]:
    """The images of the photos from ``start`` to ``stop``, which are shares between 0 and 1."""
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
