"""Load an image and its targets at no more than the size that the recipe will use."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose
from mmengine.fileio import FileClient, HardDiskBackend, LocalBackend, get_file_backend

from .._errors import InputError
from ..registry import TRANSFORMS
from ..structures import DeferringDict, Size, Unseen
from ..targets import MAX_SIDE
from ..transforms import FITS, Detail
from ._image_cache import ImageCache
from ._instances import scaled_instances
from ._jpeg import REDUCTIONS, reduced, reducible_size

_NAME = 'mmbatch.LoadShrunkImage'
_FORMAT = 2  # Part of a cache entry's key. Raise it whenever the same settings come to give other pixels.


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
        from mmcv.transforms import LoadImageFromFile

        if scale is not None and not (np.shape(scale) == (2,) and min(scale) >= 1):
            raise ValueError(f'{_NAME}: scale must be (width, height) in pixels, but got {scale!r}.')
        if fit not in FITS or not cache_size > 0:
            raise ValueError(f'{_NAME}: fit must be one of {FITS} and cache_size positive, got {fit!r}, {cache_size}.')
        self.loader = LoadImageFromFile(**kwargs)
        self.steps = Compose(transforms)
        self.detail = Detail(None if scale is None else (int(scale[0]), int(scale[1])), fit, exact)
        self.enlarge = enlarge
        self.cache = None if cache is None else ImageCache(cache, cache_size)
        if scale is not None:
            for step in self.steps.transforms:
                _require_shrinkable(step)
        self._with_mask = any(getattr(step, 'with_mask', True) for step in self.steps.transforms)
        decoder = cv2.__version__, self.loader.color_type, self.loader.imdecode_backend
        self._settings = repr((_FORMAT, decoder, self.detail.scale, fit, exact))

    def __repr__(self) -> str:
        scale = self.detail.scale
        fit = self.detail.fit
        exact = self.detail.exact
        cache = self.cache and self.cache.folder
        return f'LoadShrunkImage({self.steps.transforms}, {scale=}, {fit=}, {exact=}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        path = os.fspath(results['img_path'])
        try:
            image, original = self._load(path)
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
        if self.loader.file_client_args is not None:
            return FileClient.infer_client(self.loader.file_client_args, path).client
        return get_file_backend(path, backend_args=self.loader.backend_args, enable_singleton=True)

    @cached_property
    def _plain_paths_are_local(self) -> bool:
        """mmengine picks a back end by the settings and the prefix alone, and is slow at it."""
        return type(self.backend('.')) in (LocalBackend, HardDiskBackend)

    def _is_local(self, path: str) -> bool:
        return '://' not in path and self._plain_paths_are_local

    def _read(self, path: str) -> bytes:
        if not self._is_local(path):
            return bytes(self.backend(path).get(path))
        with open(path, 'rb', buffering=0) as file:
            return file.read()

    def _load(self, path: str) -> tuple[np.ndarray, Size]:
        """Return what ``decode`` does, from the cache if it is there."""
        if self.cache is None:
            return self.decode(self._read(path), path)
        content = None
        if self._is_local(path):
            path = os.path.abspath(path)
            # Taken before the read, so that an edit in between outdates the entry. No tool can set ctime back.
            stat = os.stat(path)
            version = f'{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}'
        else:
            content = self._read(path)
            version = hashlib.sha256(content).hexdigest()
        key = self._settings + path
        found = self.cache.get(key, version)
        if found is None:
            found = self.decode(self._read(path) if content is None else content, path)
            self.cache.put(key, version, *found)
        return found

    def decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """Return the image, shrunk but never enlarged, and the size at which ``LoadImageFromFile`` would give it."""
        image, original = self._decode_reduced(content, path) or self._decode_whole(content, path)
        size = self.detail.size(original) if self.detail.exact else reduced(original, self._divisor(original))
        if math.prod(size) < math.prod(image.shape[:2]):
            image = cv2.resize(image, size[::-1])
        return image, original

    def _decode_whole(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        image = self._imdecode(content, self.loader.color_type, path)
        return image, (image.shape[0], image.shape[1])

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
        image = self._imdecode(content, imread_flags[colour] | REDUCTIONS[divisor], path)
        original = originals.get((image.shape[0], image.shape[1]))
        return None if original is None else (image, original)

    def _imdecode(self, content: bytes, flag: str | int, path: str) -> np.ndarray:
        from mmcv.image.io import imfrombytes

        backend = self.loader.imdecode_backend
        image = imfrombytes(content, flag, backend=backend) if content else None
        if image is None:
            raise InputError(f'{path} is damaged, or is no image that {backend} reads.')
        return image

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
