"""One image on its way through the transforms: the plan for its pixels, its targets and its metainfo."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..plan import Blend, Colour, ColourTable, Computed, Move, Picture, Projection, Recolour, Stack, Warp
from ..structures import MAX_VALUES, Size, round_up
from ._errors import TargetError
from ._instances import LOSSLESS, Border
from ._origin import Origin
from ._targets import Targets

MAX_SIDE = 32_000
"""OpenCV's warps count pixels in 16 bits."""

MAX_CHANNELS = 128
"""The most that OpenCV 5 holds in one image."""

UNIT_RANGE = 'unit_range'
"""The key of an origin's metainfo that says whether its pixels span about 1, and not 255."""

_GREY = 114  # Of 255. The fill that transforms have by default.
_CUT = Border()


class Padding(NamedTuple):
    """What a preprocessor has to know of the padding at an image's bottom and right."""

    content: Size | None = None
    """How far down and right the image reaches, if padding follows. It becomes ``img_shape``."""
    block: Size = (1, 1)
    """The canvas is still to be padded to a multiple of this. That costs nothing unless another move follows."""
    pads_targets: bool = False
    """Whether masks and maps are padded along with the image."""
    mask: bool = False
    """Whether the sample gets a ``padding_mask``."""


_NO_PADDING = Padding()


@dataclass(eq=False)
class Scene:
    """No method changes its scene, so a cache may keep one. Adapters in ``recipes/`` make them and take them apart."""

    picture: Picture
    channels: int
    dtype: torch.dtype
    origin: Origin
    """For a mixed image, that of its first part."""
    meta: Mapping[str, Any]
    """What the transforms so far would have written to ``results``."""
    new_targets: Targets | None = None
    """None for as long as the origin's hold."""
    moves: tuple[Move, ...] = ()
    padding: Padding = _NO_PADDING
    place: int = 0
    """Orders the batch ahead of the origin's index, for a transform that interleaves its results."""

    def replaced(self, **changes: Any) -> Scene:
        scene = object.__new__(Scene)  # Several times faster than `dataclasses.replace`.
        scene.__dict__.update(self.__dict__, **changes)
        return scene

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def size(self) -> Size:
        block = self.padding.block
        return self.picture.size if block == (1, 1) else round_up(self.picture.size, block)

    @property
    def targets(self) -> Targets:
        return self.new_targets or self.origin.targets

    @property
    def has_unit_range(self) -> bool:
        """Only a plain loop says so. In mmdet's pipelines, a twin does with any pixels what its original does."""
        return self.origin.meta.get(UNIT_RANGE, False)

    def with_targets(self, targets: Targets) -> Scene:
        return self.replaced(new_targets=targets)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a value of the metainfo."""
        return self.meta[key] if key in self.meta else self.origin.get(key, default)

    def with_meta(self, **meta: Any) -> Scene:
        return self.replaced(meta={**self.meta, **meta})

    def with_padding(self, **changes: Any) -> Scene:
        return self.replaced(padding=self.padding._replace(**changes))

    def padded_out(self) -> Scene:
        """Make the padding to a block part of the picture, so that it can be moved or mixed."""
        if self.padding.block == (1, 1):
            return self
        scene = self.with_padding(block=(1, 1))
        if self.size == self.picture.size:
            return scene
        padded = scene.moved(Projection.scaling(self.size), self.origin.blank, LOSSLESS, self.origin.seg_fill)
        return padded.with_padding(content=self.padding.content or self.picture.size)

    def matrix(self) -> np.ndarray | None:
        """Return ``output_from_origin``, if the image has moved and a matrix can say how."""
        product = None
        for move in self.moves:
            if not isinstance(move, Projection):
                return None
            product = move.matrix if product is None else move.matrix.dot(product)
        return product

    def moved(
        self, move: Move, fill: float | Sequence[float] | None = 0, border: Border = _CUT, seg_fill: float | None = None
    ) -> Scene:
        """Move the image and its targets. With no ``fill``, the rest of the canvas is left open."""
        self.require_canvas(move.size)
        scene = self.padded_out()
        if seg_fill is None and fill is not None:
            seg_fill = self.origin.seg_fill
        try:
            targets = scene.targets.moved(move, border, seg_fill, self.origin.get('flip_indices'))
        except TargetError as error:
            raise ValueError(f'{self.name} {error}') from None
        padding = scene.padding
        if padding.content is not None:
            padding = padding._replace(content=_reach(padding.content, move))
        picture = Warp(scene.picture, move, None if fill is None else self._colour(fill))
        return scene.replaced(picture=picture, new_targets=targets, moves=(*scene.moves, move), padding=padding)

    def trimmed(self, border: Border) -> Scene:
        """Apply a border that earlier moves have left out."""
        size = self.size
        return self.with_targets(self.targets.each(lambda group: group.trimmed(size, border)))

    def recoloured(self, table: ColourTable, transform: object) -> Scene:
        """Look the colours up. Padding to a block is not part of the image, and keeps its value."""
        self.require_bgr(transform)
        return self.replaced(picture=Recolour(self.picture, table, self.picture.size))

    def computed(self, function: Callable[[Tensor], Tensor]) -> Scene:
        """Go on from what ``function`` makes of the ``(C, H, W)`` pixels so far, in the same shape and dtype."""
        return self.replaced(picture=Computed((self.picture,), function, self.picture.size))

    @staticmethod
    def cat(parts: Sequence[Scene], weight: float | None = None) -> Scene:
        """Put scenes of one size over each other or, given the ``weight`` of the second, blend two."""
        parts = [part.padded_out() for part in parts]
        first = parts[0]
        try:
            if len({(part.channels, part.dtype) for part in parts}) > 1:
                raise TargetError("can't be mixed: their pixels differ in dtype or channels. Load all images alike.")
            targets = Targets.cat([part.targets for part in parts], weight is not None)
        except TargetError as error:
            raise ValueError(f'{" and ".join(part.name for part in parts)} {error}') from None
        if weight is None:
            picture: Picture = Stack(tuple([part.picture for part in parts]), first.size)
        else:
            picture = Blend((first.picture, parts[1].picture), first.size, weight)
        mixed = first.replaced(picture=picture, new_targets=targets)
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


def _reach(content: Size, move: Move) -> Size:
    """Return how far down and right an image reaches after a move, if it reached to ``content`` before."""
    height, width = content
    _, _, right, bottom = move.boxes(np.array([[0.0, 0.0, width, height]]))[0].tolist()
    height = min(max(math.ceil(bottom - 1e-6), 1), move.size[0])
    width = min(max(math.ceil(right - 1e-6), 1), move.size[1])
    return height, width
