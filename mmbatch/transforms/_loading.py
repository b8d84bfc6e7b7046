"""The steps that load an image: no larger than the recipe needs in training, and exactly as stock in evaluation."""

from __future__ import annotations

import copy
import functools
import io
import math
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cv2
import numpy as np
import PIL
from mmengine.dataset import Compose
from PIL.JpegImagePlugin import JpegImageFile

from .._utils import InputError, qualified_name
from ..lazy.targets import MAX_SIDE
from ..registry import TRANSFORMS
from ..structures import DeferringDict, Size, Unseen, resized_code
from ._base import FITS, MaxResolution
from ._image_cache import CachedReader

REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
"""The flag to add to OpenCV's others for each divisor, largest first."""
_NAME = 'mmbatch.LoadShrunkImage'
_SMALL_IMAGES_IN_A_ROW = 50  # After so many, the next is expected to be small too.
# The stock resizes that change the image only in ``_resize_img``, and whether that sets ``keep_ratio`` in the results.
_NOTES_KEEP_RATIO = {
    'mmdet.Resize': True,
    'mmdet.FixScaleResize': True,
    'mmdet.FixShapeResize': True,
    'mmyolo.Resize': True,
    'mmyolo.YOLOv5KeepRatioResize': False,
}
_RESIZE_ARGUMENTS = ('scale', 'scale_factor', 'width', 'height', 'keep_ratio', 'interpolation', 'backend')
_RESIZED = 'mmbatch.resized'


def reducible_size(content: bytes) -> Size | None:
    """Return the size as stored, before any EXIF turn, or None unless it is a JPEG that a decoder can reduce."""
    try:
        # Image.open would refuse a photo of many pixels, which is just what a reduction is for.
        header = JpegImageFile(io.BytesIO(content))
    except (SyntaxError, OSError, ValueError):  # Pillow's words for another format, and for a damaged header.
        return None
    is_lossless = not header.quantization
    return None if is_lossless else (header.height, header.width)


def reduced(size: Size, divisor: int) -> Size:
    """Return the size at which an image of ``size`` is decoded."""
    height, width = size
    return -(-height // divisor), -(-width // divisor)


def scaled_instances(
    instances: Iterable[dict], original: Size, size: Size, with_mask: bool, path: str, with_keypoints: bool = False
) -> list[dict]:
    """Return copies of the instances of an image that was resized from ``original``. Only what is loaded follows."""
    y_scale = size[0] / original[0]
    x_scale = size[1] / original[1]

    def scaled_points(coordinates: Sequence[float]) -> list[float]:
        scaled = list(coordinates)
        scaled[0::2] = [x * x_scale for x in scaled[0::2]]
        scaled[1::2] = [y * y_scale for y in scaled[1::2]]
        return scaled

    def scaled_mask(mask: object) -> object:
        if isinstance(mask, list):
            return [scaled_points(polygon) for polygon in mask]
        if not (isinstance(mask, dict) and mask.get('size') and isinstance(mask.get('counts'), (list, str))):
            return mask  # mmdet ignores an object with any other code.
        if tuple(mask['size']) != original:
            raise InputError(
                f'{path} is {original} (height, width), but has a run-length mask of {mask["size"]}. Export the masks '
                'at the size of their image.'
            )
        return resized_code(mask, size)

    copies = [dict(instance) for instance in instances]
    for instance in copies:
        if 'bbox' in instance:
            instance['bbox'] = scaled_points(instance['bbox'])
        if with_keypoints and 'keypoints' in instance:
            points = np.reshape(instance['keypoints'], (-1, 3)) * (x_scale, y_scale, 1)
            instance['keypoints'] = points.ravel().tolist()
        if with_mask and 'mask' in instance:
            instance['mask'] = scaled_mask(instance['mask'])
    return copies


@TRANSFORMS.register_module()
class LoadShrunkImage:
    """``LoadImageFromFile``, which decodes a JPEG at a half, a quarter or an eighth if that still covers ``scale``.

    Afterwards ``img``, ``img_shape`` and the targets have the new size. ``ori_shape`` is the file's, and
    ``scale_factor`` and ``homography_matrix`` lead from there to the new size.

    A lossless JPEG, like any other format, is decoded whole. ``DetInferencer`` needs ``LoadImageFromFile`` in the test
    pipeline.

    Args:
        transforms: Steps that take the shrunk image for the original. ``LoadAnnotations`` belongs here, and then makes
            masks at the small size. So does a stock ``Resize`` in evaluation, since it overwrites ``scale_factor``.
        scale: ``(width, height)`` to which the recipe will resize the image at most. With None, it keeps its size.
        fit: How it does so. ``'edges'``: as ``Resize(keep_ratio=True)``, where ``scale`` is the long and the short
            edge. ``'box'``: inside ``scale``, as a mosaic. ``'stretch'``: as ``Resize(keep_ratio=False)``.
        exact: Resize to just that size, up or down, so that the recipe needn't. Otherwise only whole halvings are made.
        cache: True keeps the images in memory, for the run, and a folder keeps them there. One that is to be enlarged
            is kept as it was decoded.
        cache_size: The most that a folder may take, in GB.
        enlarge: With False, ``exact`` leaves a smaller image as it is. A ``Fused`` enlarges it with its other warps.
        **kwargs: The arguments of ``LoadImageFromFile``.
    """

    def __init__(
        self,
        transforms: Sequence[dict | Callable],
        scale: Sequence[int] | None = None,
        fit: str = 'edges',
        exact: bool = False,
        cache: str | bool | None = None,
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
        self.max_resolution = MaxResolution(None if scale is None else (int(scale[0]), int(scale[1])), fit, exact)
        self.enlarge = enlarge
        self._reader = CachedReader(('shrunk',), cache, cache_size, **kwargs)
        self.loader = self._reader.loader
        self._small_in_a_row = 0
        if scale is not None:
            for step in self.steps.transforms:
                _require_shrinkable(step)
        self._with_keypoints = any(getattr(step, 'with_keypoints', False) for step in self.steps.transforms)
        self._with_mask = any(getattr(step, 'with_mask', True) for step in self.steps.transforms)

    def __repr__(self) -> str:
        scale = self.max_resolution.scale
        fit = self.max_resolution.fit
        exact = self.max_resolution.exact
        cache = self._reader.store
        return f'LoadShrunkImage({self.steps.transforms}, {scale=}, {fit=}, {exact=}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        path = os.fspath(results['img_path'])
        try:
            image, original = self._reader.borrow(path, self.decode, functools.partial(_variant, self.max_resolution))
        except Exception:
            if self.loader.ignore_empty:
                return None
            raise
        if self.max_resolution.exact and self.enlarge:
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
        y_scale = size[0] / original[0]
        x_scale = size[1] / original[1]
        instances = results.get('instances', ())
        instances = scaled_instances(instances, original, size, self._with_mask, path, self._with_keypoints)
        resized = dict(instances=instances, height=size[0], width=size[1])
        if self._with_keypoints and 'keypoints' in results:  # mmpose's datasets have an array for all the people.
            resized['keypoints'] = results['keypoints'] * np.array([x_scale, y_scale], np.float32)
            resized['bbox'] = results['bbox'] * np.array([x_scale, y_scale] * 2, np.float32)
        given = {key: results[key] for key in resized if key in results}
        results.update({key: resized[key] for key in given})
        done = self.steps(results)
        if done is None:
            return None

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
        decoded = self._reader.decode(content, path) if self._small_in_a_row >= _SMALL_IMAGES_IN_A_ROW else None
        if decoded is None or _divisor(self.max_resolution, decoded[1]) > 1:
            decoded = self._decode_reduced(content, path) or decoded or self._reader.decode(content, path)
        image, original = decoded
        self._small_in_a_row = self._small_in_a_row + 1 if _divisor(self.max_resolution, original) == 1 else 0
        size = _wanted_size(self.max_resolution, original)
        if math.prod(size) < math.prod(image.shape[:2]):
            image = cv2.resize(image, size[::-1])
        return image, original

    def _decode_reduced(self, content: bytes, path: str) -> tuple[np.ndarray, Size] | None:
        """Return None if no reduction covers the scale, or if the result doesn't show what size the image has."""
        from mmcv.image.io import imread_flags

        colour = self.loader.color_type
        if self.max_resolution.scale is None or self.loader.imdecode_backend != 'cv2' or colour == 'unchanged':
            return None
        stored = reducible_size(content)
        if stored is None:
            return None
        turned = stored[1], stored[0]  # As EXIF may have it.
        divisor = _divisor_either_way(self.max_resolution, stored)
        if divisor == 1:
            return None
        originals = {reduced(size, divisor): size for size in (stored, turned)}
        if len(originals) < len({stored, turned}):  # It is so nearly square that a turn wouldn't show.
            return None
        image, size = self._reader.decode(content, path, imread_flags[colour] | REDUCTIONS[divisor])
        original = originals.get(size)
        return None if original is None else (image, original)

    def _enlarged(self, image: np.ndarray, original: Size, path: str) -> np.ndarray:
        height, width = self.max_resolution.size(original)
        if (height, width) == image.shape[:2]:
            return image
        if max(height, width) > MAX_SIDE:
            raise InputError(
                f'{path}: {_NAME} is asked for an image of {height}x{width}, but each side must be from 1 to '
                f'{MAX_SIDE} pixels. Check its scale, which is {self.max_resolution.scale}.'
            )
        return cv2.resize(image, (width, height))


def _divisor(max_resolution: MaxResolution, size: Size) -> int:
    """Return the largest reduction of an image that still covers ``max_resolution``."""
    height, width = max_resolution.size(size)
    most = min(size[0] // height, size[1] // width)
    return next((divisor for divisor in REDUCTIONS if divisor <= most), 1)


def _divisor_either_way(max_resolution: MaxResolution, size: Size) -> int:
    """Return the largest reduction that covers ``max_resolution`` whether or not EXIF turns the image."""
    return min(_divisor(max_resolution, size), _divisor(max_resolution, (size[1], size[0])))


def _wanted_size(max_resolution: MaxResolution, original: Size) -> Size:
    """Return the size to which an image is shrunk, unless it is smaller already."""
    if max_resolution.exact:
        return max_resolution.size(original)
    return reduced(original, _divisor(max_resolution, original))


@functools.lru_cache(maxsize=4096)
def _variant(max_resolution: MaxResolution, original: Size) -> bytes:
    """Return all that ``max_resolution`` decides of an image's pixels, so that the stages of a recipe share images."""
    size = _wanted_size(max_resolution, original)
    if math.prod(size) >= math.prod(original):
        size = original
    return struct.pack('<3I', _divisor_either_way(max_resolution, original), *size)


def _require_shrinkable(step: object) -> None:
    if getattr(step, 'box_type', None) not in (None, 'hbox') or getattr(step, 'with_seg', False):
        raise ValueError(f'{_NAME} can shrink upright boxes, masks and keypoints, but not all that {step!r} loads.')


def is_cacheable_resize(name: str, keep_ratio: bool) -> bool:
    """Whether ``LoadResizedImage`` takes the step that has this qualified name."""
    also_pads = name == 'mmdet.FixShapeResize' and keep_ratio
    return name in _NOTES_KEEP_RATIO and not also_pads


def _copy_of(resize: Any, name: str) -> Any:
    """Return a step that does what ``resize`` does, and whose ``_resize_img`` can be replaced."""
    from mmdet.datasets.transforms import Resize

    if name == 'mmdet.FixShapeResize':  # It calls that of its base.
        return Resize(scale=resize.scale, clip_object_border=resize.clip_object_border)
    return copy.copy(resize)


def _take_resized(notes: dict[str, Any], results: dict[str, Any]) -> None:
    """Stand in for a step's ``_resize_img``, with an image that is resized already."""
    old_height, old_width = results['img'].shape[:2]
    image = results.pop(_RESIZED)
    height, width = image.shape[:2]
    results.update(notes, img=image, img_shape=(height, width), scale_factor=(width / old_width, height / old_height))


@TRANSFORMS.register_module()
class LoadResizedImage:
    """``LoadImageFromFile`` and a stock resize, with a cache of the result. Pixels and metainfo are exactly theirs.

    An image that the resize enlarges is kept as it was decoded.

    Args:
        transforms: The steps that follow. The last is mmdet's ``Resize``, ``FixScaleResize`` or ``FixShapeResize``, or
            mmyolo's ``Resize`` or ``YOLOv5KeepRatioResize``. Before it there may be a ``LoadAnnotations``.
        cache: True keeps the images in memory, for the run, and a folder keeps them there.
        cache_size: The most that a folder may take, in GB.
        **kwargs: The arguments of ``LoadImageFromFile``.
    """

    def __init__(
        self,
        transforms: Sequence[dict | Callable],
        cache: str | bool | None = None,
        cache_size: float = 20,
        **kwargs: Any,
    ) -> None:
        import mmcv

        self.steps = Compose(transforms)
        steps: list[Any] = self.steps.transforms
        resize = steps[-1] if steps else None
        self._before = steps[:-1]
        self._resize: Any = resize
        name = qualified_name(type(resize))
        keep_ratio = getattr(resize, 'keep_ratio', False)
        only_loads = all(type(step).__name__ == 'LoadAnnotations' for step in self._before)
        if not is_cacheable_resize(name, keep_ratio) or not only_loads:
            raise ValueError(
                f'mmbatch.LoadResizedImage: transforms must end in one of {", ".join(_NOTES_KEEP_RATIO)} that does '
                f'not pad, with only LoadAnnotations before it, but got {self.steps.transforms}.'
            )
        self._resize_targets = _copy_of(resize, name)
        notes = {'keep_ratio': keep_ratio} if _NOTES_KEEP_RATIO[name] else {}
        self._resize_targets._resize_img = functools.partial(_take_resized, notes)
        arguments = [getattr(resize, key, None) for key in _RESIZE_ARGUMENTS]
        settings = name, arguments, kwargs.get('to_float32', False), mmcv.__version__, PIL.__version__
        self._reader = CachedReader(settings, cache, cache_size, **kwargs)
        self.loader = self._reader.loader

    def __repr__(self) -> str:
        cache = self._reader.store
        return f'LoadResizedImage({self.steps.transforms}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        enlarged: list[np.ndarray] = []

        def decode(content: bytes, path: str) -> tuple[np.ndarray, Size]:
            return self.decode(content, path, enlarged.append)

        try:
            image, original = self._reader.load(os.fspath(results['img_path']), decode)
        except Exception:
            if self.loader.ignore_empty:
                return None
            raise
        if enlarged:  # So that an image which had to be decoded is not resized twice.
            (image,) = enlarged
        results['img_shape'] = original
        results['ori_shape'] = original
        if image.shape[:2] == original:
            results['img'] = self._as_loaded(image)
            return self.steps(results)
        # The steps get an image of the original's shape, which takes no memory.
        results['img'] = np.broadcast_to(np.zeros((), image.dtype), (*original, *image.shape[2:]))
        for step in self._before:
            results = step(results)
        results = self._resize_targets({**results, _RESIZED: image})
        # A version of the step that resizes the blank image in its own way still gives the right metainfo.
        results['img'] = results.pop(_RESIZED, image)
        return results

    def decode(self, content: bytes, path: str, if_larger: Callable[[np.ndarray], None]) -> tuple[np.ndarray, Size]:
        """Return the resized image and the decoded one's size.

        A resize that gives a larger image passes it to ``if_larger``, and the decoded one is returned in its place.
        """
        image, original = self._reader.decode(content, path)
        resized = self._resize({'img': self._as_loaded(image)})['img']
        if resized.size < image.size:
            return resized, original
        if resized.shape != image.shape:
            if_larger(resized)
        return image, original

    def _as_loaded(self, image: np.ndarray) -> np.ndarray:
        return image.astype(np.float32) if self.loader.to_float32 else image
