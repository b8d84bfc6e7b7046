"""Random crops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._utils import zip_strict
from ..lazy.plan import Projection, narrowed
from ..lazy.targets import Border, Instances, LazySample, box_ious, box_sizes
from ..registry import MODELS
from ..structures import Size
from ._base import GEOMETRY, Context, Transform, Twin
from ._resize import scaled

_CROP_TYPES = ('absolute', 'absolute_range', 'relative', 'relative_range')
_TRIES = 50
_ROUNDS = 100


@MODELS.register_module()
class RandomCrop(Transform):
    """Crop at a random place.

    Args:
        crop_size: ``(width, height)``, or a range, as ``crop_type`` says.
        crop_type: ``'absolute'``, ``'absolute_range'``, ``'relative'`` or ``'relative_range'``.
        allow_negative_crop: Accept a crop that shows no object.
        recompute_bbox: Fit the boxes to what is left of their masks.
        bbox_clip_border: Clip boxes to the crop.
    """

    replaces = Twin(
        ('mmdet.RandomCrop',),
        GEOMETRY,
        writes=('homography_matrix',),
        only_moves=True,
        rejects=lambda arguments: not arguments.get('allow_negative_crop'),
    )

    def __init__(
        self,
        crop_size: Sequence[Any],
        crop_type: str = 'absolute',
        allow_negative_crop: bool = False,
        recompute_bbox: bool = False,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__()
        self.require(crop_type in _CROP_TYPES, f'crop_type must be one of {_CROP_TYPES}, but got {crop_type!r}.')
        if crop_type.startswith('relative'):
            self.require(
                len(crop_size) == 2 and 0 < min(crop_size) <= max(crop_size) <= 1,
                f'crop_size must be two shares in (0, 1], but got {crop_size}.',
            )
        else:
            crop_size = self.require_size('crop_size', crop_size)
        if crop_type == 'absolute_range':
            self.require_range('crop_size', crop_size)
        self.crop_size = tuple(crop_size)
        self.crop_type = crop_type
        self.allow_negative_crop = allow_negative_crop
        self._border = Border(clip=bbox_clip_border, refit=recompute_bbox)

    def _size(self, size: Size, rng: np.random.Generator) -> Size:
        first, second = self.crop_size
        if self.crop_type == 'absolute':
            return min(second, size[0]), min(first, size[1])
        if self.crop_type == 'absolute_range':
            height, width = rng.integers(np.minimum(size, first), np.minimum(size, second), endpoint=True).tolist()
            return height, width
        if self.crop_type == 'relative':
            return scaled(size, second, first)
        return scaled(size, rng.uniform(first, 1), rng.uniform(second, 1))  # Here mmdet reads the height first.

    def edit(self, sample: LazySample, context: Context) -> LazySample | None:
        size = self._size(sample.size, context.rng)
        top, left = (int(context.rng.integers(full - part + 1)) for full, part in zip_strict(sample.size, size))
        cropped = sample.warped(Projection.scaling(size, left=-left, top=-top), border=self._border)
        if self.allow_negative_crop or not cropped.targets.is_background:
            return cropped
        has_fields = any(group.columns for group in cropped.targets.annotated)  # Not if no objects are loaded at all.
        return context.reject(cropped) if has_fields else cropped


class _BoxCrop(Transform):
    """A crop that looks at the boxes, and keeps those whose centres it shows.

    The originals try one window after another. Their twins draw all the tries at once, and take the first that passes.
    """

    def edit(self, sample: LazySample, context: Context) -> LazySample | None:
        sample = sample.padded_out()
        sample = sample.with_targets(sample.targets.each(Instances.tightened))
        return self._crop(sample, sample.targets.boxes(), context)

    def _crop(self, sample: LazySample, boxes: np.ndarray, context: Context) -> LazySample | None:
        raise NotImplementedError


def _cropped(sample: LazySample, window: np.ndarray, kept: np.ndarray, clip: bool) -> LazySample:
    left, top, right, bottom = window.astype(int).tolist()
    image = narrowed(sample.image, (left, top, right, bottom))
    sample = sample.replaced(image=image, new_targets=sample.targets.select(kept))
    return sample.warped(Projection.scaling((bottom - top, right - left), left=-left, top=-top), border=Border(clip))


def _centred_in(windows: np.ndarray, boxes: np.ndarray, from_edge: bool = False) -> np.ndarray:
    """Tell for each window which boxes have their centre inside it or, with ``from_edge``, on its top or left too."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    starts = windows[:, None, :2]
    past_start = starts <= centres if from_edge else starts < centres
    inside = past_start & (centres < windows[:, None, 2:])
    return inside[..., 0] & inside[..., 1]


def _have_usual_shapes(sides: np.ndarray) -> np.ndarray:
    return (sides[:, 0] <= 2 * sides[:, 1]) & (sides[:, 1] <= 2 * sides[:, 0])


@MODELS.register_module()
class MinIoURandomCrop(_BoxCrop):
    """SSD's crop: a window whose IoU with every box reaches a threshold, or no crop at all.

    Args:
        min_ious: The thresholds. Each is as likely as 0, and as no crop.
        min_crop_size: The least share of the width and of the height.
        bbox_clip_border: Clip boxes to the crop.
    """

    replaces = Twin(('mmdet.MinIoURandomCrop',), GEOMETRY)

    def __init__(
        self,
        min_ious: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9),
        min_crop_size: float = 0.3,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__()
        self.thresholds = 1, *min_ious, 0
        self.bbox_clip_border = bbox_clip_border
        self.min_crop_size = self.require_probability('min_crop_size', min_crop_size)

    def _crop(self, sample: LazySample, boxes: np.ndarray, context: Context) -> LazySample:
        rng = context.rng
        size = np.array(sample.size[::-1])
        # No window has a higher IoU with the smallest box, so most thresholds fail without a try.
        smallest_box = box_sizes(boxes).prod(axis=1).min(initial=np.inf)
        smallest_window = max((self.min_crop_size * size - 1).prod(), 1)
        reachable = smallest_box / smallest_window
        while (threshold := self.thresholds[rng.integers(len(self.thresholds))]) != 1:
            if threshold > max(reachable, 0):
                continue
            sides = size * (self.min_crop_size + (1 - self.min_crop_size) * rng.random((_TRIES, 2)))
            corners = size - sides + (1 - size + sides) * rng.random((_TRIES, 2))  # As in mmdet, from 1 and not 0.
            windows = np.floor(np.hstack([corners, corners + sides]))
            kept = _centred_in(windows, boxes)
            good = _have_usual_shapes(sides) & box_sizes(windows).all(axis=1)
            if len(boxes):
                good &= kept.any(axis=1) & (box_ious(windows, boxes).min(axis=1) >= threshold)
            first = good.argmax()
            if good[first]:
                return _cropped(sample, windows[first], kept[first], self.bbox_clip_border)
        return sample


@MODELS.register_module()
class PPYOLOERandomCrop(_BoxCrop):
    """A window whose IoU with some box reaches a threshold. An image without boxes stays whole.

    Args:
        aspect_ratio: How many times as wide as the image's shape the window's may be. With None, each side has its own
            ``scaling``, and neither is more than twice the other.
        thresholds: They are tried in a random order.
        scaling: The least and the most share of the image's sides.
        num_attempts: How many windows to try for each threshold.
        allow_no_crop: Let no crop at all take its turn among the thresholds.
        cover_all_box: Every box must reach the threshold.
    """

    replaces = Twin(('mmyolo.PPYOLOERandomCrop',), GEOMETRY)

    def __init__(
        self,
        aspect_ratio: Sequence[float] | None = (0.5, 2.0),
        thresholds: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9),
        scaling: Sequence[float] = (0.3, 1.0),
        num_attempts: int = 50,
        allow_no_crop: bool = True,
        cover_all_box: bool = False,
    ) -> None:
        super().__init__()
        self.aspect_ratio = aspect_ratio and self.require_range('aspect_ratio', aspect_ratio)
        self.scaling = self.require_range('scaling', scaling)
        self.require(scaling[1] <= 1, f'scaling must end at 1 or less, but got {scaling}.')
        self.require(num_attempts > 0, f'num_attempts must be positive, but got {num_attempts}.')
        self.thresholds = [*thresholds, *[None] * allow_no_crop]
        self.num_attempts = num_attempts
        self.cover_all_box = cover_all_box

    def _windows(self, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shares = rng.uniform(*self.scaling, (self.num_attempts, 1 if self.aspect_ratio else 2))
        if self.aspect_ratio:
            low = np.maximum(self.aspect_ratio[0], shares**2)
            high = np.minimum(self.aspect_ratio[1], shares**-2)
            shares = shares * (low + (high - low) * rng.random(shares.shape)) ** (0.5, -0.5)
        sides = np.minimum(np.floor(size * shares), size)
        corners = np.floor((size - sides + 1) * rng.random(sides.shape))
        return np.hstack([corners, corners + sides])

    def _crop(self, sample: LazySample, boxes: np.ndarray, context: Context) -> LazySample:
        if not len(boxes):
            return sample
        for turn in context.rng.permutation(len(self.thresholds)):
            threshold = self.thresholds[turn]
            if threshold is None:
                break
            windows = self._windows(np.array(sample.size[::-1]), context.rng)
            ious = box_ious(windows, boxes)
            kept = _centred_in(windows, boxes, from_edge=True) & (ious > 0)
            reached = ious.min(axis=1) if self.cover_all_box else ious.max(axis=1)
            good = kept.any(axis=1) & (reached >= threshold)
            if not self.aspect_ratio:
                good &= _have_usual_shapes(box_sizes(windows))
            first = good.argmax()
            if good[first]:
                return _cropped(sample, windows[first], kept[first], clip=True)
        return sample


@MODELS.register_module()
class RandomCenterCropPad(_BoxCrop):
    """CenterNet's crop: a window around a random point, which is padded where it leaves the image.

    Args:
        crop_size: ``(width, height)``.
        ratios: The window is one of these times ``crop_size``.
        border: How far the point stays from the image's edges. It is halved until it leaves room.
        mean: The colour of the padding.
        std: Has no effect, as in mmdet.
        to_rgb: Whether ``mean`` is in the reverse order of the image's channels.
        test_mode: Only False.
        test_pad_mode: Has no effect.
        test_pad_add_pix: Has no effect.
        bbox_clip_border: Clip boxes to the window.
    """

    replaces = Twin(('mmdet.RandomCenterCropPad',), GEOMETRY)

    def __init__(
        self,
        crop_size: Sequence[int] | None = None,
        ratios: Sequence[float] = (0.9, 1.0, 1.1),
        border: int = 128,
        mean: Sequence[float] = (0, 0, 0),
        std: Any = None,
        to_rgb: bool = False,
        test_mode: bool = False,
        test_pad_mode: Any = None,
        test_pad_add_pix: int = 0,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__()
        self.require(not test_mode, "test_mode can't be honoured. Keep this step in the dataset pipeline.")
        self.crop_size = self.require_size('crop_size', crop_size)
        self.require(
            ratios and min(ratios) * min(self.crop_size) >= 2, f'ratios must leave 2 pixels or more, but got {ratios}.'
        )
        self.require(border >= 0, f'border must not be negative, but got {border}.')
        self.ratios = list(ratios)
        self.border = border
        self.bbox_clip_border = bbox_clip_border
        self.mean = tuple(mean[::-1] if to_rgb else mean)

    def _margin(self, side: int) -> int:
        times = 2 * self.border / side
        halvings = (math.ceil(times) - 1).bit_length()
        if times.is_integer():  # mmdet halves it once more then.
            halvings += 1
        return int(self.border // 2**halvings)

    def _crop(self, sample: LazySample, boxes: np.ndarray, context: Context) -> LazySample | None:
        size = np.array(sample.size[::-1])
        margins = np.array([self._margin(side) for side in sample.size[::-1]])
        for _ in range(_ROUNDS):  # mmdet goes on for ever where no window can reach a box.
            ratio = self.ratios[context.rng.integers(len(self.ratios))]
            width, height = (int(side * ratio) for side in self.crop_size)
            half = width // 2, height // 2
            centres = context.rng.integers(margins, size - margins, (_TRIES, 2))
            windows = np.hstack([np.maximum(centres - half, 0), np.minimum(centres + half, size)])
            kept = _centred_in(windows, boxes)
            first = kept.any(axis=1).argmax()
            found = kept[first].any() or not len(boxes)
            if found:
                break
        left, top = (windows[first, :2] - centres[first] + half).tolist()
        sample = _cropped(sample, windows[first], kept[first], clip=False)
        sample = sample.warped(
            Projection.scaling((height, width), left=left, top=top), self.mean, Border(self.bbox_clip_border)
        )
        return sample if found else context.reject(sample)
