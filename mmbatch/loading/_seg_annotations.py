"""mmseg's ``LoadAnnotations``, with a cache."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from .._errors import InputError
from ..registry import TRANSFORMS
from ..structures import Size
from ._image_cache import CachedReader

_IGNORED = 255
_PNG = b'\x89PNG\r\n\x1a\n'
_GREY_BYTES = b'\x08\x00'  # The bit depth and the colour type in its header.


@TRANSFORMS.register_module()
class LoadSegAnnotations:
    """mmseg's ``LoadAnnotations``, which renumbers the classes in one pass, and can keep the decoded maps.

    Args:
        reduce_zero_label: If it is given, the dataset's must be the same. Class 0 is then ignored, and 1 becomes 0.
        backend_args: Those of mmengine's file back end.
        imdecode_backend: Only Pillow reads the indices of a PNG with a palette.
        cache: A folder in which to keep the maps as their files have them.
        cache_size: The most that it may hold, in GB, with the images in it.
    """

    def __init__(
        self,
        reduce_zero_label: bool | None = None,
        backend_args: dict[str, Any] | None = None,
        imdecode_backend: str = 'pillow',
        *,
        cache: str | None = None,
        cache_size: float = 20,
    ) -> None:
        self.reduce_zero_label = reduce_zero_label
        self._reader = CachedReader(
            ('map',),
            cache,
            cache_size,
            color_type='unchanged',
            imdecode_backend=imdecode_backend,
            backend_args=backend_args,
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results['seg_map_path']
        reduces = results['reduce_zero_label']
        if self.reduce_zero_label not in (None, reduces):
            raise InputError(
                f'{path}: the dataset has reduce_zero_label={reduces}, but its LoadAnnotations has '
                f'{self.reduce_zero_label}. Set it in the dataset alone.'
            )
        stored, _ = self._reader.load(os.fspath(path), self._decode)
        classes: np.ndarray = stored.squeeze().astype(np.uint8, copy=False)
        renumbered = results.get('label_map')
        if reduces or renumbered:
            classes = cv2.LUT(classes, _table(reduces, renumbered or {}))
        results['gt_seg_map'] = classes
        results['seg_fields'].append('gt_seg_map')
        return results

    def _decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """OpenCV gives the same values as Pillow for a PNG of grey bytes, and sooner."""
        if content.startswith(_PNG) and content[24:26] == _GREY_BYTES:
            classes = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
            if classes is not None and classes.ndim == 2:
                return classes, (classes.shape[0], classes.shape[1])
        return self._reader.decode(content, path)

    def __repr__(self) -> str:
        return f'LoadSegAnnotations(reduce_zero_label={self.reduce_zero_label}, loader={self._reader.loader})'


def _table(reduces: bool, renumbered: Mapping[int, int]) -> np.ndarray:
    """Return the class that each value in a file stands for."""
    reduced = np.arange(256)
    if reduces:
        reduced -= 1
        reduced[[0, _IGNORED]] = _IGNORED
    table = reduced.copy()
    for old, new in renumbered.items():
        table[reduced == old] = new
    return table.astype(np.uint8)
