"""Load an image and its targets at no more than the size that the recipe will use."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose

from .._errors import InputError
from ..registry import TRANSFORMS
from ..structures import DeferringDict, Size, Unseen
from ..targets import MAX_SIDE
from ..transforms import FITS, Detail
from ._image_cache import CachedReader
from ._instances import scaled_instances
from ._jpeg import REDUCTIONS, reduced, reducible_size

_NAME = 'mmbatch.LoadShrunkImage'
_MANY = 50


@TRANSFORMS.register_module()
class LoadShrunkImage:
    """``LoadImageFromFile``, which decodes a JPEG at a half, a quarter or an eighth if that still covers ``scale``.

    Afterwards ``img``, ``img_shape`` and the targets have the new size. ``ori_shape`` is the file's, and
    ``scale_factor`` and ``homography_matrix`` lead from there to the new size.

    Args:
        transforms: Steps that take the shrunk image for the original. ``LoadAnnotations`` belongs here, and then makes
            masks at the small size. So does a stock ``Resize`` in evaluation, since it overwrites ``scale_factor``.
        scale: ``(width, height)`` to which the recipe will resize the image at most. With None, it keeps its size.
        fit: How it does so. ``'edges'``: as ``Resize(keep_ratio=True)``, where ``scale`` is the long and the short
            edge. ``'box'``: inside ``scale``, as a mosaic. ``'stretch'``: as ``Resize(keep_ratio=False)``.
        exact: Resize to just that size, up or down, so that the recipe needn't. Otherwise only whole halvings are made.
        cache: A folder in which to keep the images. One that is to be enlarged is kept as it was decoded.
        cache_size: The most that it may hold, in GB.
        enlarge: With False, ``exact`` leaves a smaller image as it is. A ``Fused`` enlarges it with its other moves.
        **kwargs: Those of ``LoadImageFromFile``.
    """

    def __init__(
        self,
        transforms: Sequence[dict | Callable],
        scale: Sequence[int] | None = None,
        fit: str = 'edges',
        exact: bool = False,
        cache: str | None = None,
        cache_size: float = 20,
        *,
        enlarge: bool = True,
        **kwargs: Any,
    ) -> None:
        if scale is not None and not (np.shape(scale) == (2,) and min(scale) >= 1):
            raise ValueError(f'{_NAME}: scale must be (width, height) in pixels, but got {scale!r}.')
        if fit not in FITS:
            raise ValueError(f'{_NAME}: fit must be one of {FITS}, but got {fit!r}.')
        self.steps = Compose(transforms)
        self.detail = Detail(None if scale is None else (int(scale[0]), int(scale[1])), fit, exact)
        self.enlarge = enlarge
        self._reader = CachedReader((self.detail.scale, fit, exact), cache, cache_size, **kwargs)
        self.loader = self._reader.loader
        self.cache = self._reader.cache
        self._small_in_a_row = 0
        if scale is not None:
            for step in self.steps.transforms:
                _require_shrinkable(step)
        self._with_mask = any(getattr(step, 'with_mask', True) for step in self.steps.transforms)

    def __repr__(self) -> str:
        scale = self.detail.scale
        fit = self.detail.fit
        exact = self.detail.exact
        cache = self.cache and self.cache.folder
        return f'LoadShrunkImage({self.steps.transforms}, {scale=}, {fit=}, {exact=}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        path = os.fspath(results['img_path'])
        try:
            image, original = self._reader.load(path, self.decode)
        except Exception:
            if self.loader.ignore_empty:
                return None
            raise
        if self.detail.exact and self.enlarge:
            image = self._enlarged(image, original, path)
        size = image.shape[:2]
        if self.loader.to_float32:
            image = image.astype(np.float32)
        results['img'] = image
        results['img_shape'] = size
        results['ori_shape'] = size
        results = DeferringDict(results, img=Unseen(image))
        return self.steps(results) if size == original else self._run_resized(results, original, size)

    def _run_resized(self, results: dict, original: Size, size: Size) -> dict | None:
        """Run the steps as if the file were of ``size``, and then lead the metainfo back to ``original``."""
        path = results['img_path']
        if 'proposals' in results:
            raise InputError(f"{_NAME} can't shrink the proposals of {path}. Use LoadImageFromFile.")
        instances = scaled_instances(results.get('instances', ()), original, size, self._with_mask, path)
        resized = dict(instances=instances, height=size[0], width=size[1])
        given = {key: results[key] for key in resized if key in results}
        results.update({key: resized[key] for key in given})
        done = self.steps(results)
        if done is None:
            return None

        y_scale = size[0] / original[0]
        x_scale = size[1] / original[1]
        later = done.get('scale_factor', (1, 1))
        matrix = np.array([[x_scale, 0, 0], [0, y_scale, 0], [0, 0, 1]], np.float32)
        if done.get('homography_matrix') is not None:
            matrix = done['homography_matrix'] @ matrix
        done.update(given)
        done['ori_shape'] = original
        done['scale_factor'] = x_scale * later[0], y_scale * later[1]
        done['homography_matrix'] = matrix
        return done

    def backend(self, path: str) -> Any:
        """Return mmengine's file back end for ``path``."""
        return self._reader.backend(path)

    def decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """Return the image, shrunk but never enlarged, and the size at which ``LoadImageFromFile`` would give it."""
        # A header takes a fifteenth as long as a small image. Among small ones, only a large one's is read.
        decoded = self._reader.decode(content, path) if self._small_in_a_row >= _MANY else None
        if decoded is None or self._divisor(decoded[1]) > 1:
            decoded = self._decode_reduced(content, path) or decoded or self._reader.decode(content, path)
        image, original = decoded
        self._small_in_a_row = self._small_in_a_row + 1 if self._divisor(original) == 1 else 0
        size = self.detail.size(original) if self.detail.exact else reduced(original, self._divisor(original))
        if math.prod(size) < math.prod(image.shape[:2]):
            image = cv2.resize(image, size[::-1])
        return image, original

    def _decode_reduced(self, content: bytes, path: str) -> tuple[np.ndarray, Size] | None:
        """Return None if no reduction covers the scale, or if the result doesn't show what size the image has."""
        from mmcv.image.io import imread_flags

        colour = self.loader.color_type
        if self.detail.scale is None or self.loader.imdecode_backend != 'cv2' or colour == 'unchanged':
            return None
        stored = reducible_size(content)
        if stored is None:
            return None
        turned = stored[1], stored[0]  # As EXIF may have it.
        divisor = min(self._divisor(stored), self._divisor(turned))
        if divisor == 1:
            return None
        originals = {reduced(size, divisor): size for size in (stored, turned)}
        if len(originals) < len({stored, turned}):  # It is so nearly square that a turn wouldn't show.
            return None
        image, size = self._reader.decode(content, path, imread_flags[colour] | REDUCTIONS[divisor])
        original = originals.get(size)
        return None if original is None else (image, original)

    def _divisor(self, size: Size) -> int:
        """Return the largest reduction that still covers the scale."""
        height, width = self.detail.size(size)
        most = min(size[0] // height, size[1] // width)
        return next((divisor for divisor in REDUCTIONS if divisor <= most), 1)

    def _enlarged(self, image: np.ndarray, original: Size, path: str) -> np.ndarray:
        height, width = self.detail.size(original)
        if (height, width) == image.shape[:2]:
            return image
        if max(height, width) > MAX_SIDE:
            raise InputError(
                f'{path}: {_NAME} is asked for an image of {height}x{width}, but each side must be from 1 to '
                f'{MAX_SIDE} pixels. Check its scale, which is {self.detail.scale}.'
            )
        return cv2.resize(image, (width, height))


def _require_shrinkable(step: object) -> None:
    other_boxes = getattr(step, 'box_type', None) not in (None, 'hbox')
    if other_boxes or getattr(step, 'with_seg', False) or getattr(step, 'with_keypoints', False):
        raise ValueError(f'{_NAME} can shrink upright boxes and masks, but not all that {step!r} loads.')
