"""Twins of mmseg's own steps. Its resizes, its flip and its padding share theirs with mmdet's."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..lazy.plan import ColourTable, Projection
from ..lazy.targets import LazySample
from ..registry import MODELS
from ..structures import as_array
from ._base import ANY_SIZE, GEOMETRY, Context, Data, MaxResolution, Transform, Twin

_TRIES = 10
_LEVELS = np.arange(256, dtype=np.float32)


@MODELS.register_module()
class SegRandomCrop(Transform):
    """Crop at a random place where no single class fills too much, as mmseg's ``RandomCrop`` does.

    Args:
        crop_size: ``(height, width)``, as in mmseg, or one number for both. A smaller image keeps its side.
        cat_max_ratio: Below 1, a crop must show two classes or more, each with a smaller share than this. After ten
            tries, any crop is taken.
        ignore_index: The value in the map that is no class.
    """

    replaces = Twin(('mmseg.RandomCrop',), GEOMETRY, only_moves=True)

    def __init__(self, crop_size: int | Sequence[int], cat_max_ratio: float = 1.0, ignore_index: int = 255) -> None:
        super().__init__()
        self.crop_size = self.require_size('crop_size', crop_size)
        self.cat_max_ratio = cat_max_ratio
        self.ignore_index = ignore_index

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        for _ in range(_TRIES if self.cat_max_ratio < 1 else 0):
            cropped = self._cropped(sample, context.rng)
            targets = cropped.targets.detached()  # So that the map is resized once, for the count and for the sample.
            if targets.semantic is None:
                raise ValueError(f'{sample.name} has no semantic map, which cat_max_ratio needs. Load one before it.')
            if self._is_varied(as_array(targets.semantic.restore())[0]):
                return cropped.with_targets(targets)
        return self._cropped(sample, context.rng)

    def _cropped(self, sample: LazySample, rng: np.random.Generator) -> LazySample:
        height = min(self.crop_size[0], sample.size[0])
        width = min(self.crop_size[1], sample.size[1])
        top = int(rng.integers(sample.size[0] - height + 1))
        left = int(rng.integers(sample.size[1] - width + 1))
        return sample.warped(Projection.scaling((height, width), left=-left, top=-top))

    def _is_varied(self, classes: np.ndarray) -> bool:
        found, counts = _count_classes(classes)
        counts = counts[found != self.ignore_index]
        return len(counts) > 1 and counts.max() / counts.sum() < self.cat_max_ratio


def _count_classes(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes that occur in a map, and the number of pixels of each."""
    if classes.dtype != np.uint8:
        return np.unique(classes, return_counts=True)
    counts = cv2.calcHist([classes], [0], None, [256], [0, 256]).ravel().astype(np.int64)
    (found,) = counts.nonzero()
    return found, counts[found]


@MODELS.register_module()
class SegPhotoMetricDistortion(Transform):
    """Change brightness, contrast, saturation and hue, each half of the time, on uint8 BGR images.

    It is the twin of mmseg's ``PhotoMetricDistortion``.

    Args:
        brightness_delta: The most that is added or taken away.
        contrast_range: The lowest and highest factor on all channels.
        saturation_range: The lowest and highest factor on the saturation.
        hue_delta: The furthest that the hue turns, of 180 steps around the circle.
    """

    replaces = Twin(('mmseg.PhotoMetricDistortion',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(
        self,
        brightness_delta: float = 32,
        contrast_range: Sequence[float] = (0.5, 1.5),
        saturation_range: Sequence[float] = (0.5, 1.5),
        hue_delta: int = 18,
    ) -> None:
        super().__init__()
        self.require(hue_delta >= 1, f'hue_delta must be 1 or more, but got {hue_delta}.')
        self.brightness_delta = brightness_delta
        self.contrast_range = contrast_range[0], contrast_range[1]
        self.saturation_range = saturation_range[0], saturation_range[1]
        self.hue_delta = hue_delta

    def max_resolution(self) -> MaxResolution:
        return ANY_SIZE

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        sample.require_bgr(self)
        rng = context.rng
        has_brightness, has_contrast, has_saturation, has_hue, contrast_is_first = rng.integers(2, size=5).tolist()

        in_hsv = []
        if has_saturation:
            in_hsv.append(ColourTable.hsv_gains((1, rng.uniform(*self.saturation_range), 1)))
        if has_hue:
            in_hsv.append(ColourTable.hsv_shift((int(rng.integers(-self.hue_delta, self.hue_delta)), 0, 0)))

        before = _LEVELS
        after = _LEVELS
        if has_brightness:
            before = _whole_levels(before + np.float32(rng.uniform(-self.brightness_delta, self.brightness_delta)))
        if has_contrast:
            contrast = np.float32(rng.uniform(*self.contrast_range))
            if contrast_is_first or not in_hsv:
                before = _whole_levels(before * contrast)
            else:
                after = _whole_levels(after * contrast)

        for table in [*_tables(before), *in_hsv, *_tables(after)]:
            sample = sample.recoloured(table, self)
        return sample


def _whole_levels(levels: np.ndarray) -> np.ndarray:
    return np.floor(levels.clip(0, 255))


def _tables(levels: np.ndarray) -> list[ColourTable]:
    """Return a list of the table that maps every channel to ``levels``. It is empty if they change nothing."""
    return [] if levels is _LEVELS else [ColourTable([levels] * 3)]
