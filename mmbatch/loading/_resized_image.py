"""Keep what a stock resize makes of each image, for evaluation, where the model must get the very same pixels."""

from __future__ import annotations

import copy
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL
from mmengine.dataset import Compose

from ..registry import TRANSFORMS
from ..structures import Size
from ._image_cache import CachedReader

# Each changes the image in ``_resize_img`` alone, and notes the ratio of the sides. Some note ``keep_ratio`` too.
_NOTES_KEEP_RATIO = {
    'mmdet.Resize': True,
    'mmdet.FixScaleResize': True,
    'mmdet.FixShapeResize': True,
    'mmyolo.Resize': True,
    'mmyolo.YOLOv5KeepRatioResize': False,
}
_ARGUMENTS = ('scale', 'scale_factor', 'width', 'height', 'keep_ratio', 'interpolation', 'backend')
_RESIZED = 'mmbatch.resized'


def is_cacheable_resize(name: str, keep_ratio: bool) -> bool:
    """Whether ``LoadResizedImage`` takes this step, given as package and class."""
    also_pads = name == 'mmdet.FixShapeResize' and keep_ratio
    return name in _NOTES_KEEP_RATIO and not also_pads


def _copy_of(resize: Any, name: str) -> Any:
    """A step that does the same, and that calls the ``_resize_img`` which it is given."""
    from mmdet.datasets.transforms import Resize

    if name == 'mmdet.FixShapeResize':  # It calls that of its base.
        return Resize(scale=resize.scale, clip_object_border=resize.clip_object_border)
    return copy.copy(resize)


def _take_resized(notes: dict[str, Any], results: dict[str, Any]) -> None:
    """Stands in for a step's ``_resize_img``."""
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
        cache: A folder in which to keep the images.
        cache_size: The most that it may hold, in GB.
        **kwargs: Those of ``LoadImageFromFile``.
    """

    def __init__(
        self, transforms: Sequence[dict | Callable], cache: str, cache_size: float = 20, **kwargs: Any
    ) -> None:
        import mmcv

        self.steps = Compose(transforms)
        steps: list[Any] = self.steps.transforms
        resize = steps[-1] if steps else None
        self._before = steps[:-1]
        self._resize: Any = resize
        name = f'{type(resize).__module__.partition(".")[0]}.{type(resize).__name__}'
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
        arguments = [getattr(resize, key, None) for key in _ARGUMENTS]
        settings = name, arguments, kwargs.get('to_float32', False), mmcv.__version__, PIL.__version__
        self._reader = CachedReader(settings, cache, cache_size, **kwargs)
        self.loader = self._reader.loader
        self.cache = self._reader.cache

    def __repr__(self) -> str:
        cache = self.cache and self.cache.folder
        return f'LoadResizedImage({self.steps.transforms}, {cache=}, loader={self.loader})'

    def __call__(self, results: dict) -> dict | None:
        try:
            image, original = self._reader.load(os.fspath(results['img_path']), self.decode)
        except Exception:
            if self.loader.ignore_empty:
                return None
            raise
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

    def decode(self, content: bytes, path: str) -> tuple[np.ndarray, Size]:
        """Return the resized image if that is smaller, or else the decoded one, and the decoded one's size."""
        image, original = self._reader.decode(content, path)
        resized = self._resize({'img': self._as_loaded(image)})['img']
        is_smaller = math.prod(resized.shape) < math.prod(image.shape)
        return resized if is_smaller else image, original

    def _as_loaded(self, image: np.ndarray) -> np.ndarray:
        return image.astype(np.float32) if self.loader.to_float32 else image
