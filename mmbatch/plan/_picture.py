"""A picture is a tree that says how to make an image from source images. Building one touches no pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np
import torch
from torch import Tensor

from ..structures import Size
from ._grid import Grid
from ._projection import Projection

Move: TypeAlias = Projection | Grid
Colour: TypeAlias = tuple[float, ...]


class Source:
    """A ``(C, H, W)`` image, on the device where it will be rendered."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels
        self.size: Size = (pixels.shape[1], pixels.shape[2])
        self._array: np.ndarray | None = None
        self._own = False

    @property
    def array(self) -> np.ndarray:
        """The pixels as OpenCV wants them: ``(H, W, C)``, and float32 unless they are uint8 or uint16."""
        if self._array is None:
            pixels = self.pixels if self.pixels.dtype in (torch.uint8, torch.uint16) else self.pixels.float()
            planes = pixels.numpy(force=True)
            interleaved = planes.transpose(1, 2, 0)
            if not interleaved.flags.c_contiguous:
                interleaved, self._own = cv2.merge(list(planes)).reshape(interleaved.shape), True
            self._array = interleaved
        return self._array

    def detach(self) -> None:
        """Stop referring to the batch's buffer, so that keeping this image doesn't hold up a worker's slot."""
        if self.pixels.is_cpu:
            array = self.array
            self._array, self._own = array if self._own else array.copy(), True
            self.pixels = torch.from_numpy(self._array).permute(2, 0, 1)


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
    """The mean of two pictures of one size."""

    children: tuple[Picture, Picture]
    size: Size


@dataclass(eq=False)
class Recolour:
    """A BGR picture with ``shift`` added to its hue (0 to 180), saturation and value (0 to 255)."""

    child: Picture
    shift: tuple[int, int, int]
    size: Size


@dataclass(eq=False)
class Shared:
    """A picture that several others use. A renderer may keep its pixels in ``rendered``."""

    child: Picture
    size: Size
    rendered: Source | None = None


Picture: TypeAlias = Source | Warp | Stack | Blend | Recolour | Shared


def sources(picture: Picture) -> Iterator[Source]:
    pending = [picture]
    while pending:
        node = pending.pop()
        if isinstance(node, Source):
            yield node
        else:
            pending += node.children if isinstance(node, Stack | Blend) else (node.child,)
