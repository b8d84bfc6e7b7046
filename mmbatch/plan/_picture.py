"""A picture is a tree that says how to make an image from source images. Building one touches no pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Tuple, Union

import cv2
import numpy as np
import torch
from torch import Tensor

from .._versions import UINT16, fit_for_torch
from ..structures import Size
from ._colour_table import ColourTable
from ._grid import Grid
from ._projection import Projection

Move = Union[Projection, Grid]
Colour = Tuple[float, ...]


class Source:
    """An image, on the device where it will be rendered: a ``(C, H, W)`` tensor, or an ``(H, W, C)`` array."""

    def __init__(self, image: Tensor | np.ndarray) -> None:
        self._own = False
        if isinstance(image, Tensor):
            self.pixels = image
            self.size: Size = image.shape[1], image.shape[2]
        else:
            self.size = image.shape[0], image.shape[1]
            image = fit_for_torch(image)
            self.array = np.ascontiguousarray(image, None if image.dtype in (np.uint8, np.uint16) else np.float32)

    @cached_property
    def pixels(self) -> Tensor:
        return torch.from_numpy(np.require(self.array, requirements='W')).permute(2, 0, 1)

    @cached_property
    def array(self) -> np.ndarray:
        """The pixels as OpenCV wants them: ``(H, W, C)``, and float32 unless they are uint8 or uint16."""
        pixels = self.pixels if self.pixels.dtype in (torch.uint8, UINT16) else self.pixels.float()
        planes = pixels.numpy(force=True)
        interleaved = planes.transpose(1, 2, 0)
        if interleaved.flags.c_contiguous:
            return interleaved
        self._own = True
        return cv2.merge(list(planes)).reshape(interleaved.shape) if len(planes) <= 4 else interleaved.copy()

    def detach(self) -> None:
        """Stop referring to the batch's buffer, so that keeping this image doesn't hold up a worker's slot."""
        if self.pixels.is_cpu:
            array = self.array
            self.array, self._own = array if self._own else array.copy(), True
            self.pixels = torch.from_numpy(self.array).permute(2, 0, 1)


@dataclass(eq=False)
class Warp:
    """``child`` after a move, on ``fill``. Without a fill, what lies beneath shows around it."""

    child: Picture
    move: Move
    fill: Colour | None

    @property
    def size(self) -> Size:
        return self.move.size


@dataclass(eq=False)
class Stack:
    """Pictures of one size, each drawn over the last."""

    children: tuple[Picture, ...]
    size: Size


@dataclass(eq=False)
class Blend:
    """The weighted mean of two pictures of one size. ``weight`` is the second one's."""

    children: tuple[Picture, Picture]
    size: Size
    weight: float = 0.5


@dataclass(eq=False)
class Recolour:
    """A uint8 BGR picture with its colours looked up in a table."""

    child: Picture
    table: ColourTable
    size: Size


@dataclass(eq=False)
class Computed:
    """What ``function`` makes of its children, each drawn as a ``(C, H, W)`` tensor in the dtype of its sources.

    The function must not edit them. Its result shows the first child's content, stretched to ``size``. A renderer keeps
    it in ``result``, and draws whatever comes afterwards from there.
    """

    children: tuple[Picture, ...]
    function: Callable[..., Tensor]
    size: Size
    result: Source | None = None


@dataclass(eq=False)
class Shared:
    """A picture that several others use. A renderer may keep its pixels in ``rendered``."""

    child: Picture
    size: Size
    rendered: Source | None = None


Picture = Union[Source, Warp, Stack, Blend, Recolour, Computed, Shared]


def nodes(picture: Picture) -> Iterator[Picture]:
    """Yield each node before those that it is made of. A result stands for all that it was computed from."""
    pending = [picture]
    while pending:
        node = pending.pop()
        if isinstance(node, Computed) and node.result is not None:
            node = node.result
        yield node
        if not isinstance(node, Source):
            pending += node.children[::-1] if isinstance(node, (Stack, Blend, Computed)) else (node.child,)


def sources(picture: Picture) -> Iterator[Source]:
    return (node for node in nodes(picture) if isinstance(node, Source))


def compute(picture: Picture, draw: Callable[[Picture], Tensor]) -> None:
    """Give each :class:`Computed` node its result, with ``draw`` for the pixels of its children."""
    for node in [node for node in nodes(picture) if isinstance(node, Computed)][::-1]:
        if node.result is None:
            node.result = Source(node.function(*map(draw, node.children)))
