"""A lazy sample: one image on its way through the transforms, with its targets and its metainfo."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._utils import TargetError
from ...structures import MAX_VALUES, Size, name_sample, round_up
from ..plan import Blend, Colour, ColourTable, Computed, LazyImage, Projection, Recolour, Stack, Warp, Warped, multiply
from ._instances import LOSSLESS, Border
from ._targets import Annotations, Targets

NO_ANNOTATIONS = Annotations({}, {})
MAX_SIDE = 32_000
"""OpenCV's warps count pixels in 16 bits."""
MAX_CHANNELS = 128
"""The most channels that an image of OpenCV 5 can have."""
UNIT_RANGE = 'unit_range'
"""The key of an input's metainfo that says whether its pixels span about 1, and not 255."""
_GREY = 114  # Of 255. The fill that transforms have by default.
_CUT = Border()


class SampleInput:
    """The size, the metainfo and the annotations that an image arrived with."""

    index = 0
    """The image's place in its batch."""
    blank: Colour = (0.0,)
    """The source colour that normalises to the preprocessor's ``pad_value``."""
    seg_fill: float = 255
    """What a semantic map is padded with, unless a transform says otherwise."""

    def __init__(self, size: Size, meta: Mapping[str, Any], annotations: Annotations = NO_ANNOTATIONS) -> None:
        self.size = size
        self.meta = meta
        self._annotations = annotations
        self._targets: Targets | None = None

    @property
    def name(self) -> str:
        return name_sample(self.index, self.get('img_path') or self.get('img_id'))

    def get(self, key: str, default: Any = None) -> Any:
        return self.meta.get(key, default)

    def annotations(self) -> Annotations:
        return self._annotations

    @property
    def targets(self) -> Targets:
        """The targets, copied on first use, so that a recipe without warps pays nothing for them, and refuses none."""
        if self._targets is None:
            try:
                self._targets = Targets.of(self.annotations(), self.size)
            except TargetError as error:
                raise ValueError(f'{self.name} {error}') from None
        return self._targets


class Padding(NamedTuple):
    """What a preprocessor has to know of the padding at an image's bottom and right."""

    content: Size | None = None
    """How far down and right the image reaches, if padding follows. It becomes ``img_shape``."""
    block: Size = (1, 1)
    """The canvas is still to be padded to a multiple of this. That costs nothing unless another warp follows."""
    pads_targets: bool = False
    """Whether masks and maps are padded along with the image."""
    mask: bool = False
    """Whether the sample gets a ``padding_mask``."""


_NO_PADDING = Padding()


@dataclass(eq=False)
class LazySample:
    """A lazy image with its targets. No method changes its sample, so a cache may keep one."""

    image: LazyImage
    channels: int
    dtype: torch.dtype
    input: SampleInput
    """What the sample arrived with. A mixed image has the input of its first part."""
    meta: Mapping[str, Any]
    """What the transforms so far would have written to ``results``."""
    new_targets: Targets | None = None
    """None for as long as the input's targets are unchanged."""
    warps: tuple[Warp, ...] = ()
    padding: Padding = _NO_PADDING
    place: int = 0
    """Orders the batch ahead of the input's index, for a transform that interleaves its results."""

    def replaced(self, **changes: Any) -> LazySample:
        sample = object.__new__(LazySample)  # Several times faster than `dataclasses.replace`.
        sample.__dict__.update(self.__dict__, **changes)
        return sample

    @property
    def name(self) -> str:
        return self.input.name

    @property
    def size(self) -> Size:
        block = self.padding.block
        return self.image.size if block == (1, 1) else round_up(self.image.size, block)

    @property
    def targets(self) -> Targets:
        return self.new_targets or self.input.targets

    @property
    def has_unit_range(self) -> bool:
        """Whether the pixels span about 1. Only a plain loop says so: in a pipeline, a twin acts as its original."""
        return self.input.meta.get(UNIT_RANGE, False)

    def with_targets(self, targets: Targets) -> LazySample:
        return self.replaced(new_targets=targets)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a value of the metainfo."""
        return self.meta[key] if key in self.meta else self.input.get(key, default)

    def with_meta(self, **meta: Any) -> LazySample:
        return self.replaced(meta={**self.meta, **meta})

    def with_padding(self, **changes: Any) -> LazySample:
        return self.replaced(padding=self.padding._replace(**changes))

    def padded_out(self) -> LazySample:
        """Make the padding to a block part of the image, so that it can be warped or mixed."""
        if self.padding.block == (1, 1):
            return self
        sample = self.with_padding(block=(1, 1))
        if self.size == self.image.size:
            return sample
        padded = sample.warped(Projection.scaling(self.size), self.input.blank, LOSSLESS, self.input.seg_fill)
        return padded.with_padding(content=self.padding.content or self.image.size)

    def matrix(self) -> np.ndarray | None:
        """Return ``output_from_input``, if the image has been warped and a matrix can say how."""
        product = None
        for warp in self.warps:
            if not isinstance(warp, Projection):
                return None
            product = warp.rows if product is None else multiply(warp.rows, product)
        return None if product is None else np.array(product, np.float64)

    def warped(
        self, warp: Warp, fill: float | Sequence[float] | None = 0, border: Border = _CUT, seg_fill: float | None = None
    ) -> LazySample:
        """Warp the image and its targets. With no ``fill``, the rest of the canvas is left open."""
        self.require_canvas(warp.size)
        sample = self.padded_out()
        if seg_fill is None and fill is not None:
            seg_fill = self.input.seg_fill
        try:
            targets = sample.targets.warped(warp, border, seg_fill, self.input.get('flip_indices'))
        except TargetError as error:
            raise ValueError(f'{self.name} {error}') from None
        padding = sample.padding
        if padding.content is not None:
            padding = padding._replace(content=_reach(padding.content, warp))
        image = Warped(sample.image, warp, None if fill is None else self._colour(fill))
        return sample.replaced(image=image, new_targets=targets, warps=(*sample.warps, warp), padding=padding)

    def trimmed(self, border: Border) -> LazySample:
        """Apply a border that earlier warps have left out."""
        size = self.size
        return self.with_targets(self.targets.each(lambda group: group.trimmed(size, border)))

    def recoloured(self, table: ColourTable, transform: object) -> LazySample:
        """Look the colours up. Padding to a block is not part of the image, and keeps its value."""
        self.require_bgr(transform)
        return self.replaced(image=Recolour(self.image, table, self.image.size))

    def computed(self, function: Callable[[Tensor], Tensor]) -> LazySample:
        """Go on from what ``function`` makes of the ``(C, H, W)`` pixels so far, in the same shape and dtype."""
        return self.replaced(image=Computed((self.image,), function, self.image.size))

    @staticmethod
    def cat(parts: Sequence[LazySample], weight: float | None = None) -> LazySample:
        """Put samples of one size over each other or, given the ``weight`` of the second, blend two."""
        parts = [part.padded_out() for part in parts]
        first = parts[0]
        try:
            if len({(part.channels, part.dtype) for part in parts}) > 1:
                raise TargetError("can't be mixed: their pixels differ in dtype or channels. Load all images alike.")
            targets = Targets.cat([part.targets for part in parts], weight is not None)
        except TargetError as error:
            raise ValueError(f'{" and ".join(part.name for part in parts)} {error}') from None
        if weight is None:
            image: LazyImage = Stack(tuple([part.image for part in parts]), first.size)
        else:
            image = Blend((first.image, parts[1].image), first.size, weight)
        mixed = first.replaced(image=image, new_targets=targets)
        return mixed if mixed.padding.content is None else mixed.with_padding(content=None)

    def require_canvas(self, size: Size) -> None:
        height, width = size
        if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
            raise ValueError(
                f'{self.name}: a transform asks for a canvas of {height}x{width}, but each side must be from 1 to '
                f'{MAX_SIDE} pixels. Check its sizes and ratios.'
            )
        if self.channels > MAX_CHANNELS:
            raise ValueError(
                f"{self.name}: 'inputs' has {self.channels} channels, and transforms can move at most {MAX_CHANNELS}. "
                'Load fewer, or move the image in a step of your own in the pipeline.'
            )
        if height * width * self.channels > MAX_VALUES:
            raise ValueError(
                f'{self.name}: a transform asks for a canvas of {self.channels}x{height}x{width}, which is past the '
                f'limits: a whole batch may have {MAX_VALUES} values. Check its sizes and ratios.'
            )

    def require_bgr(self, transform: object) -> None:
        if self.channels != 3 or self.dtype != torch.uint8:
            raise ValueError(
                f"{self.name}: 'inputs' has {self.channels} channels of {self.dtype}, but {type(transform).__name__} "
                'needs 3 of uint8. Remove the transform, or load the images with to_float32=False and in colour.'
            )

    def _colour(self, fill: float | Sequence[float]) -> Colour:
        """Return a transform's fill value with one number for each channel."""
        if self.has_unit_range:
            fill = [value / 255 if value == _GREY else value for value in np.ravel(fill).tolist()]
        if isinstance(fill, (int, float)):
            return (fill,) * self.channels
        values = tuple(fill)
        if len(values) == self.channels:
            return values
        if len(set(values)) > 1:
            raise ValueError(
                f'{self.name} has {self.channels} channels, but a transform pads it with {values}. Give one number, or '
                'one for each channel.'
            )
        return values[:1] * self.channels


def _reach(content: Size, warp: Warp) -> Size:
    """Return how far down and right an image reaches after a warp, if it reached to ``content`` before."""
    height, width = content
    _, _, right, bottom = warp.boxes(np.array([[0.0, 0.0, width, height]]))[0].tolist()
    height = min(max(math.ceil(bottom - 1e-6), 1), warp.size[0])
    width = min(max(math.ceil(right - 1e-6), 1), warp.size[1])
    return height, width
