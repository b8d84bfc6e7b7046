"""Our own resizes, which give all images one size. Sizes are ``(height, width)``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..plan import Projection
from ..registry import MODELS
from ..structures import Size
from ..targets import LOSSLESS, MAX_SIDE, Scene
from ._base import Transform
from ._context import Context
from ._resize import scale_factor, scaled


def _fitted(scene: Scene, size: Size, pad_val: float | Sequence[float], centre: bool, most: float = np.inf) -> Scene:
    before = scene.size
    factor = min(size[0] / before[0], size[1] / before[1], most)
    inner = scaled(before, factor, factor)
    top, left = ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2) if centre else (0, 0)
    scene = scene.moved(Projection.resize(before, inner), border=LOSSLESS)
    scene = scene.with_padding(content=scene.padding.content or inner)
    scene = scene.with_meta(scale_factor=scale_factor(scene, before, inner))
    return scene.moved(Projection.scaling(size, left=left, top=top), pad_val, LOSSLESS)


@MODELS.register_module()
class Letterbox(Transform):
    """Scale each image to fit in ``size``, ``(height, width)``, and pad the rest with ``pad_val``.

    It runs in evaluation too. There the image always lies at the top left, so that ``scale_factor`` alone maps
    predictions back. So it does in a ``Fused``, unless that also augments and the sample has annotations.

    Args:
        size: ``(height, width)``, or the side of a square.
        pad_val: The colour around the image.
        center: Put the image in the middle, in training.
        allow_scale_up: Enlarge a smaller image.
    """

    training_only = False

    def __init__(
        self,
        size: int | Sequence[int],
        pad_val: float | Sequence[float] = 114,
        center: bool = True,
        allow_scale_up: bool = True,
    ) -> None:
        super().__init__()
        self.size = self.require_size('size', size)
        self.pad_val = pad_val
        self.center = center
        self.allow_scale_up = allow_scale_up

    def edit(self, scene: Scene, context: Context) -> Scene:
        centre = self.center and not context.maps_back(scene)
        return _fitted(scene, self.size, self.pad_val, centre, np.inf if self.allow_scale_up else 1)


@MODELS.register_module()
class MultiScale(Transform):
    """Resize the whole batch to one size, and pick another every ``interval`` iterations.

    The size follows from the run's seed and the iteration, so all ranks agree on it, after a resume too.

    Args:
        sizes: The sizes to pick from, each ``(height, width)`` or the side of a square.
        size_range: Instead of ``sizes``: squares from ``low`` to ``high`` whose side is a multiple of ``size_divisor``.
        keep_ratio: Pad at the bottom and right with ``pad_val`` instead of stretching.
    """

    needs_batch = True

    def __init__(
        self,
        sizes: Sequence[int | Sequence[int]] | None = None,
        size_range: Sequence[int] | None = None,
        size_divisor: int = 32,
        interval: int = 10,
        keep_ratio: bool = False,
        pad_val: float | Sequence[float] = 114,
    ) -> None:
        super().__init__()
        self.require((sizes is None) != (size_range is None), 'give either sizes or size_range.')
        self.require(interval > 0 and size_divisor > 0, 'interval and size_divisor must be positive.')
        if sizes is None:
            low, high = self.require_range('size_range', size_range)
            self.require(high <= MAX_SIDE, f'size_range ends at {high}, past the limit of {MAX_SIDE} pixels a side.')
            sizes = range(low + -low % size_divisor, high + 1, size_divisor)
        self.sizes = [self.require_size('sizes', size) for size in sizes]
        self.require(self.sizes, 'there is no size to pick. Widen size_range, or list sizes.')
        self.interval = interval
        self.keep_ratio = keep_ratio
        self.pad_val = pad_val

    def _size(self, context: Context) -> Size:
        """Go through the sizes in shuffled rounds, in which none follows itself."""
        count = len(self.sizes)
        round_number, place = divmod(context.iteration // self.interval, count)
        if count <= 2:  # They can only take turns.
            return self.sizes[self._order(0, context)[place]]
        order = self._order(round_number + 1, context)
        previous = self._order(round_number, context)
        if order[0] == previous[-1]:
            order[[0, 1]] = order[[1, 0]]
        return self.sizes[order[place]]

    def _order(self, round_number: int, context: Context) -> np.ndarray:
        return np.random.default_rng([context.shared_seed, round_number]).permutation(len(self.sizes))

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        size = self._size(context)
        if self.keep_ratio:
            return [_fitted(scene, size, self.pad_val, centre=False) for scene in scenes]
        return [scene.moved(Projection.resize(scene.size, size), border=LOSSLESS) for scene in scenes]
