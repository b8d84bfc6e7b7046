"""Flipping and padding."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from .._utils import lcm
from ..lazy.plan import Projection
from ..lazy.targets import LOSSLESS, LazySample
from ..registry import MODELS
from ..structures import round_up
from ._base import ANY_SIZE, GEOMETRY, Context, Data, MaxResolution, Nested, Transform, Twin, refuse_single_fill

_DIRECTIONS = (None, 'horizontal', 'vertical', 'diagonal')  # Bit 0 mirrors x, and bit 1 mirrors y.


@MODELS.register_module()
class RandomFlip(Transform):
    """Flip with probability ``prob``, shared among the directions, or with one ``prob`` for each.

    Args:
        prob: One probability, or a list with one for each direction.
        direction: ``'horizontal'``, ``'vertical'`` or ``'diagonal'``, or a list of them.
        swap_seg_labels: Only None.
    """

    replaces = Twin(
        ('mmdet.RandomFlip', 'mmseg.RandomFlip'),
        GEOMETRY,
        ('flip', 'flip_direction', 'homography_matrix'),
        keeps_size=True,
        only_moves=True,
    )

    def __init__(
        self,
        prob: float | Sequence[float],
        direction: str | Sequence[str] = 'horizontal',
        swap_seg_labels: Sequence[Sequence[int]] | None = None,
    ) -> None:
        super().__init__()
        directions = [direction] if isinstance(direction, str) else list(direction)
        self.require(
            directions and set(directions) <= set(_DIRECTIONS[1:]),
            f'direction must be of {_DIRECTIONS[1:]}, but got {direction!r}.',
        )
        self.require(
            swap_seg_labels is None, "swap_seg_labels can't be honoured. Keep this step in the dataset pipeline."
        )
        shares = list(prob) if isinstance(prob, Sequence) else [prob / len(directions)] * len(directions)
        self.require(
            len(shares) == len(directions) and min(shares) >= 0 and sum(shares) <= 1 + 1e-9,
            f'prob must be from 0 to 1, or a share for each direction with a sum of 1 at most, but got {prob!r}.',
        )
        self._thresholds = list(itertools.accumulate(shares))
        self._bits = [*map(_DIRECTIONS.index, directions), 0]

    def max_resolution(self) -> MaxResolution:
        return ANY_SIZE

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        bits = self._bits[bisect.bisect(self._thresholds, context.rng.random())]
        if bits:
            flip = Projection.flip(sample.size, bool(bits & 1), bool(bits & 2))
            sample = sample.warped(flip, border=LOSSLESS)
        earlier_bits = _DIRECTIONS.index(sample.get('flip_direction'))
        direction = _DIRECTIONS[bits ^ earlier_bits]
        return sample.with_meta(flip=direction is not None, flip_direction=direction)


@MODELS.register_module()
class Pad(Transform):
    """Twin of mmdet's: pad to ``size``, ``(width, height)``, to a multiple of ``size_divisor``, or to a square.

    Args:
        size: The least ``(width, height)``.
        size_divisor: Instead of ``size``: round both sides up to a multiple of this.
        pad_to_square: Instead of ``size``: pad to the longer side.
        pad_val: The image's fill, or a dict with ``img`` and ``seg``.
        padding_mode: Only ``'constant'``.
    """

    replaces = Twin(
        ('mmdet.Pad', 'mmcv.Pad'),
        GEOMETRY & ~Data.KEYPOINTS,  # Padding at the right and the bottom moves none.
        writes=('pad_shape',),
        omits=('pad_fixed_size', 'pad_size_divisor'),
    )

    training_only = False

    def __init__(
        self,
        size: Sequence[int] | None = None,
        size_divisor: int | None = None,
        pad_to_square: bool = False,
        pad_val: float | Mapping[str, Any] = 0,
        padding_mode: str = 'constant',
    ) -> None:
        super().__init__()
        values = pad_val if isinstance(pad_val, Mapping) else {'img': pad_val}
        self.require(
            padding_mode == 'constant' and not values.get('masks'),
            "only padding_mode='constant' and masks padded with 0 can be honoured. Keep this step in the pipeline.",
        )
        self.require(
            (size is None) == bool(pad_to_square or size_divisor is not None),
            'give either size, or size_divisor or pad_to_square.',
        )
        self.size = None if size is None else self.require_size('size', size)[::-1]
        self.block = self.require_size('size_divisor', 1 if size_divisor is None else size_divisor)
        self.pad_to_square = pad_to_square
        self.size_divisor = size_divisor
        self.image_fill = values.get('img', 0)
        self.seg_fill = values.get('seg', 255)

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        values = arguments.get('pad_val')
        if isinstance(values, dict) and isinstance(values.get('img'), float):  # mmcv repeats only a whole number.
            refuse_single_fill(values['img'])
        return arguments

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        height, width = sample.size
        least = (max(height, width),) * 2 if self.pad_to_square else self.size or (0, 0)
        size = round_up((max(height, least[0]), max(width, least[1])), self.block)
        fixed_size = self.size and self.size[::-1]
        sample = sample.with_meta(
            pad_shape=(*size, sample.channels), pad_fixed_size=fixed_size, pad_size_divisor=self.size_divisor
        )
        if size == sample.image.size and sample.warps:
            return sample.with_padding(content=None)
        padded = sample.warped(Projection.scaling(size), self.image_fill, LOSSLESS, self.seg_fill)
        return padded.with_padding(content=None)  # mmdet's Pad counts its padding in `img_shape`.


@MODELS.register_module()
class PadToBlock(Transform):
    """Pad with the preprocessor's ``pad_value`` up to a multiple of ``block_size``, and masks and maps along with it.

    ``img_shape`` stays the size of the content, which is what DETR-like models build their attention mask from.

    Args:
        block_size: One number, or ``(height, width)``.
        padding_mask: Also give ``padding_mask``, a bool map of the whole canvas that is True where no image shows.
    """

    training_only = False
    needs_batch = True

    def __init__(self, block_size: int | Sequence[int], padding_mask: bool = False) -> None:
        super().__init__()
        self.block_size = self.require_size('block_size', block_size)
        self.padding_mask = padding_mask

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        block = tuple(map(lcm, sample.padding.block, self.block_size))
        return sample.with_padding(block=block, pads_targets=True, mask=sample.padding.mask or self.padding_mask)


@MODELS.register_module()
class Expand(Transform):
    """Put the image at a random place on a larger canvas. Only the part that a later crop keeps is rendered.

    Args:
        mean: The colour of the canvas.
        to_rgb: Whether ``mean`` is in the reverse order of the image's channels.
        ratio_range: The least and the most times that the canvas is as wide and high as the image.
        seg_ignore_label: What a semantic map is padded with. By default, the preprocessor's ``seg_pad_value``, or 255.
        prob: The probability of applying it to an image.
    """

    replaces = Twin(('mmdet.Expand',), GEOMETRY)

    def __init__(
        self,
        mean: Sequence[float] = (0, 0, 0),
        to_rgb: bool = True,
        ratio_range: Sequence[float] = (1, 4),
        seg_ignore_label: int | None = None,
        prob: float = 0.5,
    ) -> None:
        super().__init__()
        self.ratio_range = self.require_range('ratio_range', ratio_range)
        self.require(ratio_range[0] >= 1, f'ratio_range must start at 1 or more, but got {ratio_range}.')
        self.mean = tuple(mean[::-1] if to_rgb else mean)
        self.seg_ignore_label = seg_ignore_label
        self.prob = self.require_probability('prob', prob)

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        if context.rng.random() >= self.prob:
            return sample
        height, width = sample.size
        ratio = context.rng.uniform(*self.ratio_range)
        left, top = (int(context.rng.uniform(0, side * ratio - side)) for side in (width, height))
        warp = Projection.scaling((int(height * ratio), int(width * ratio)), left=left, top=top)
        # mmdet drops the fractions of the colour, where a renderer would round them.
        fill = self.mean if sample.dtype.is_floating_point else tuple(map(int, self.mean))
        return sample.warped(warp, fill, LOSSLESS, self.seg_ignore_label)
