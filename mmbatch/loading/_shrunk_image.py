"""Load an image and its targets at no more than the size that the recipe will use."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose
from mmengine.fileio import FileClient, HardDiskBackend, LocalBackend, get_file_backend
from PIL.JpegImagePlugin import JpegImageFile

from .._errors import InputError
from ..registry import TRANSFORMS
from ..structures import Size
from ..transforms import FITS, Detail
from ._image_cache import ImageCache
from ._run_lengths import resized_code

_NAME = 'mmbatch.LoadShrunkImage'
_FORMAT = 1  # Part of a cache entry's key. Raise it whenever the same settings come to give other pixels.
_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}


def _divided(size: Size, divisor: int) -> Size:
    return -(-size[0] // divisor), -(-size[1] // divisor)


def _jpeg_size(content: bytes) -> Size | None:
    try:
        return JpegImageFile(io.BytesIO(content)).size[::-1]
    except (SyntaxError, OSError, ValueError):  # Pillow's ways to say that it is no JPEG that it knows.
        return None


def _scaled_instance(instance: dict, original: Size, size: Size, with_mask: bool, path: str) -> dict:
    scale = size[1] / original[1], size[0] / original[0]

    def scaled(coordinates: Sequence[float]) -> list[float]:
        return [value * scale[index % 2] for index, value in enumerate(coordinates)]

    instance = dict(instance)
    if 'bbox' in instance:
        instance['bbox'] = scaled(instance['bbox'])
    mask = instance.get('mask') if with_mask else None
    if isinstance(mask, list):
        instance['mask'] = [scaled(polygon) for polygon in mask]
    elif isinstance(mask, dict) and mask.get('size') and isinstance(mask.get('counts'), (list, str)):
        if tuple(mask['size']) != original:
            raise InputError(
                f'{path} is {original} (height, width), but has a run-length mask of {mask["size"]}. Export the masks '
                'at the size of their image.'
            )
        instance['mask'] = resized_code(mask, size)  # mmdet ignores an object with any other code.
    return instance


@TRANSFORMS.register_module()
class LoadShrunkImage:
    """``LoadImageFromFile``, which decodes a JPEG at a half, a quarter or an eighth if that still covers ``scale``.

    Afterwards ``img``, ``img_shape`` and the targets have the new size. ``ori_shape`` is the file's, and
    ``scale_factor`` and ``homography_matrix`` lead from there to the new size.

    Args:
        transforms: Steps that take the shrunk image for the original. ``LoadAnnotations`` belongs here, and then draws
            masks at the small size. So does a stock ``Resize`` in evaluation, since it overwrites ``scale_factor``.
        scale: ``(width, height)`` to which the recipe will resize the image at most. With None, it keeps its size.
        fit: How it does so. ``'edges'``: as ``Resize(keep_ratio=True)``, where ``scale`` is the long and the short
            edge. ``'box'``: inside ``scale``, as a mosaic. ``'stretch'``: as ``Resize(keep_ratio=False)``.
        exact: Resize to just that size, up or down, so that the recipe needn't. Otherwise only whole halvings are made.
        cache: A folder in which to keep the resulting images.
        cache_size: The most that it may hold, in GB.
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
        self.cache = None if cache is None else ImageCache(cache, cache_size)
        for step in self.steps.transforms if self.detail.scale else ():
            other_boxes = getattr(step, 'box_type', None) not in (None, 'hbox')
            if other_boxes or getattr(step, 'with_seg', False) or getattr(step, 'with_keypoints', False):
                raise ValueError(f'{_NAME} can shrink upright boxes and masks, but not all that {step!r} loads.')
        self._with_mask = any(getattr(step, 'with_mask', True) for step in self.steps.transforms)
        self._settings = repr(
            (_FORMAT, cv2.__version__, self.detail, self.loader.color_type, self.loader.imdecode_backend)
        )

    def __repr__(self) -> str:
        scale, fit, exact, _ = self.detail
        cache = self.cache and self.cache.folder
        return f'LoadShrunkImage({self.steps.transforms}, {scale=}, {fit=}, {exact=}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        try:
            image, original = self._load(os.fspath(results['img_path']))
        except Exception:
            if self.loader.ignore_empty:
                return None
            raise
        size = image.shape[0], image.shape[1]
        results.update(
            img=image.astype(np.float32) if self.loader.to_float32 else image, img_shape=size, ori_shape=size
        )
        if size == original:
            return self.steps(results)
        if 'proposals' in results:
            raise InputError(f"{_NAME} can't shrink the proposals of {results['img_path']}. Use LoadImageFromFile.")

        x, y = size[1] / original[1], size[0] / original[0]
        restored = {key: results[key] for key in ('instances', 'height', 'width') if key in results}
        instances = [
            _scaled_instance(each, original, size, self._with_mask, results['img_path'])
            for each in results.get('instances', ())
        ]
        shrunk = dict(instances=instances, height=size[0], width=size[1])
        if (done := self.steps({**results, **{key: shrunk[key] for key in restored}})) is None:
            return None
        later, matrix = done.get('scale_factor', (1, 1)), np.diag(np.array([x, y, 1], np.float32))
        if done.get('homography_matrix') is not None:
            matrix = done['homography_matrix'] @ matrix
        done.update(restored, ori_shape=original, scale_factor=(x * later[0], y * later[1]), homography_matrix=matrix)
        return done

    def backend(self, path: str) -> Any:
        """Return mmengine's file back end for ``path``."""
        if self.loader.file_client_args is not None:
            return FileClient.infer_client(self.loader.file_client_args, path).client
        return get_file_backend(path, backend_args=self.loader.backend_args, enable_singleton=True)

    def _load(self, path: str) -> tuple[np.ndarray, Size]:
        backend = self.backend(path)
        if self.cache is None:
            return self.decode(bytes(backend.get(path)), path)
        content = None
        if type(backend) in (LocalBackend, HardDiskBackend):
            # Taken before the read, so that an edit in between outdates the entry. No tool can set ctime back.
            path, stat = os.path.abspath(path), os.stat(path)
            version = f'{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}'
        else:
            content = bytes(backend.get(path))
            version = hashlib.sha256(content).hexdigest()
        key = self._settings + path
        if (found := self.cache.get(key, version)) is None:
            found = self.decode(content or backend.get(path), path)
            self.cache.put(key, version, *found)
        return found

    def decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """Return the image at its new size, and the size at which ``LoadImageFromFile`` would give it."""
        from mmcv.image.io import imfrombytes, imread_flags

        flag, backend = self.loader.color_type, self.loader.imdecode_backend
        reducible = self.detail.scale and backend == 'cv2' and flag != 'unchanged'
        stored = _jpeg_size(content) if reducible else None
        divisor = min(self._divisor(stored), self._divisor(stored[::-1])) if stored else 1
        # Whether the decoder turned the image shows in the shape, unless the sides come out alike.
        if stored and len(set(_divided(stored, divisor))) < len(set(stored)):
            divisor = 1
        flag = imread_flags[flag] | _REDUCED[divisor] if divisor > 1 else flag
        image = imfrombytes(content, flag, backend=backend) if content else None
        if image is None:
            raise InputError(f'{path} is damaged, or is no image that {backend} reads.')
        original = image.shape[0], image.shape[1]
        if stored and divisor > 1:
            original = stored if original == _divided(stored, divisor) else stored[::-1]
        size = self.detail.size(original) if self.detail.exact else _divided(original, self._divisor(original))
        return image if size == image.shape[:2] else cv2.resize(image, size[::-1]), original

    def _divisor(self, size: Size) -> int:
        height, width = self.detail.size(size)
        return next((each for each in _REDUCED if size[0] >= each * height and size[1] >= each * width), 1)
