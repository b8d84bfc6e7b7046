"""A lazy image: a tree that says how to make an image from source images. Building one touches no pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Tuple, Union

import cv2
import numpy as np
import torch
from torch import Tensor

from ..._utils import UINT16, fit_for_torch
from ...structures import Size
from ._colour_table import ColourTable
from ._warps import Grid, Projection

Warp = Union[Projection, Grid]
Colour = Tuple[float, ...]

_EXACT_DTYPES: dict[object, np.dtype] = {torch.uint8: np.dtype(np.uint8), UINT16: np.dtype(np.uint16)}
_FLOAT = np.dtype(np.float32)


class SourceImage:
    """An image, on the device where it will be rendered. It makes each of its three forms when that is first asked for.

    Args:
        image: A ``(C, H, W)`` tensor, or an ``(H, W, C)`` array.
        own: Whether nothing else refers to its memory.
    """

    planes: np.ndarray | None = None
    """The pixels as a ``(C, H, W)`` array, for as long as they are stored only so."""

    def __init__(self, image: Tensor | np.ndarray, own: bool = False) -> None:
        self._own = own
        if isinstance(image, np.ndarray):
            image = fit_for_torch(image)
            height, width, self.channels = image.shape
            self.dtype: np.dtype = image.dtype if image.dtype in _EXACT_DTYPES.values() else _FLOAT
            """The dtype of :attr:`array`."""
            self.array = np.ascontiguousarray(image, self.dtype)
        else:
            self.channels, height, width = image.shape
            self.dtype = _EXACT_DTYPES.get(image.dtype, _FLOAT)
            self.pixels = image
        self.size: Size = height, width

    @classmethod
    def of_planes(cls, planes: np.ndarray) -> SourceImage:
        """Take over a ``(C, H, W)`` array that was just rendered."""
        source = cls(torch.from_numpy(planes), own=True)
        source.planes = planes
        return source

    @cached_property
    def pixels(self) -> Tensor:
        """The pixels as torch wants them: ``(C, H, W)``."""
        return torch.from_numpy(np.require(self.array, requirements='W')).permute(2, 0, 1)

    @cached_property
    def array(self) -> np.ndarray:
        """The pixels as OpenCV wants them: ``(H, W, C)``, and float32 unless they are uint8 or uint16."""
        planes = (self.pixels.float() if self.dtype == _FLOAT else self.pixels).numpy(force=True)
        interleaved = planes.transpose(1, 2, 0)
        if interleaved.flags.c_contiguous:
            return interleaved
        array = cv2.merge(list(planes)).reshape(interleaved.shape) if len(planes) <= 4 else interleaved.copy()
        self._keep_only(array)
        return array

    def detach(self) -> None:
        """Stop referring to memory that is the caller's, or a worker's slot, so that a cache may keep the image."""
        if self._own or ('pixels' in vars(self) and not self.pixels.is_cpu):
            return
        array = self.array
        self._keep_only(array if self._own else array.copy())

    def _keep_only(self, array: np.ndarray) -> None:
        self.array = array
        self.pixels = torch.from_numpy(array).permute(2, 0, 1)
        self.planes = None
        self._own = True


@dataclass(eq=False)
class Warped:
    """``child`` after a warp, on ``fill``. Without a fill, what lies beneath shows around it."""

    child: LazyImage
    warp: Warp
    fill: Colour | None

    @property
    def size(self) -> Size:
        return self.warp.size


@dataclass(eq=False)
class Stack:
    """Images of one size, each over the last."""

    children: tuple[LazyImage, ...]
    size: Size


@dataclass(eq=False)
class Blend:
    """The weighted mean of two images of one size. ``weight`` is the second one's."""

    children: tuple[LazyImage, LazyImage]
    size: Size
    weight: float = 0.5


@dataclass(eq=False)
class Recolour:
    """A uint8 BGR image with its colours looked up in a table."""

    child: LazyImage
    table: ColourTable
    size: Size


@dataclass(eq=False)
class Computed:
    """What ``function`` makes of its children, each rendered as a ``(C, H, W)`` tensor in the dtype of its sources.

    The function must not edit them. Its result shows the first child's content, stretched to ``size``. A renderer keeps
    it in ``result``, and goes on from there.
    """

    children: tuple[LazyImage, ...]
    function: Callable[..., Tensor]
    size: Size
    result: SourceImage | None = None


@dataclass(eq=False)
class Shared:
    """An image that several others use. A renderer may keep its pixels in ``rendered``."""

    child: LazyImage
    size: Size
    rendered: SourceImage | None = None


LazyImage = Union[SourceImage, Warped, Stack, Blend, Recolour, Computed, Shared]


def _nodes(image: LazyImage) -> Iterator[LazyImage]:
    """Yield each node before its children. A result stands for all that it was computed from."""
    pending = [image]
    while pending:
        node = pending.pop()
        if isinstance(node, Computed) and node.result is not None:
            node = node.result
        yield node
        if not isinstance(node, SourceImage):
            pending += node.children[::-1] if isinstance(node, (Stack, Blend, Computed)) else (node.child,)


def sources(image: LazyImage) -> Iterator[SourceImage]:
    return (node for node in _nodes(image) if isinstance(node, SourceImage))


def is_resampled(image: LazyImage) -> bool:
    """Whether rendering ``image`` interpolates between the pixels of a source, or of a computed node's result."""
    if isinstance(image, (SourceImage, Computed)):
        return False
    if isinstance(image, (Stack, Blend)):
        return any(map(is_resampled, image.children))
    return (isinstance(image, Warped) and image.warp.resamples) or is_resampled(image.child)


def uncomputed(image: LazyImage) -> list[Computed]:
    """Return the :class:`Computed` nodes that have no result yet, each after those that it is made of."""
    return [node for node in _nodes(image) if isinstance(node, Computed)][::-1]


def compute(image: LazyImage, render: Callable[[LazyImage], Tensor]) -> None:
    """Give each :class:`Computed` node its result, with ``render`` for the pixels of its children."""
    for node in uncomputed(image):
        if node.result is None:  # It may occur twice.
            node.result = SourceImage(node.function(*map(render, node.children)))
