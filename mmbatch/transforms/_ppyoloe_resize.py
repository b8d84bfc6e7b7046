"""The twin of mmyolo's batch augment ``PPYOLOEBatchRandomResize``."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._versions import zip_strict
from ..plan import Computed, Projection, Source
from ..registry import MODELS
from ..structures import Size
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._twin import Twin

_MODES = ('nearest', 'bilinear', 'bicubic', 'area')
_OPENCV = {'nearest': cv2.INTER_NEAREST, 'bilinear': cv2.INTER_LINEAR, 'bicubic': cv2.INTER_CUBIC}


@MODELS.register_module()
class PPYOLOEBatchRandomResize(Transform):
    """Stretch each image of the batch to one square, with one interpolation. Both change every ``interval`` iterations.

    They follow from the run's seed and the iteration, so all ranks agree on them.

    Args:
        random_size_range: The least and the most side, each rounded to a multiple of ``size_divisor``.
        interval: How many iterations a draw lasts.
        size_divisor: What the side is a multiple of.
        random_interp: Pick one of ``interp_mode``.
        interp_mode: A list of ``'nearest'``, ``'bilinear'``, ``'bicubic'`` and ``'area'``, as ``F.interpolate`` means
            them, or without ``random_interp`` one of them.
        keep_ratio: Only False, as in mmyolo.
    """

    twin = Twin(('mmyolo.PPYOLOEBatchRandomResize',))
    needs_batch = True

    def __init__(
        self,
        random_size_range: Sequence[int],
        interval: int = 1,
        size_divisor: int = 32,
        random_interp: bool = True,
        interp_mode: str | Sequence[str] = _MODES,
        keep_ratio: bool = False,
    ) -> None:
        super().__init__()
        self.require(not keep_ratio, 'keep_ratio must be False. To keep the ratio, use mmbatch.MultiScale.')
        self.require(interval > 0 and size_divisor > 0, 'interval and size_divisor must be positive.')
        self.modes = [interp_mode] if isinstance(interp_mode, str) else list(interp_mode)
        self.require(
            self.modes and set(self.modes) <= set(_MODES) and (random_interp or len(self.modes) == 1),
            f'interp_mode must list some of {_MODES}, or be one of them without random_interp, not {interp_mode!r}.',
        )
        limits = self.require_range('random_size_range', random_size_range, lowest=size_divisor / 2)
        low, high = (round(side / size_divisor) * size_divisor for side in limits)
        self.sides = range(low, high + 1, size_divisor)
        self.interval = interval

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        rng = np.random.default_rng([context.shared_seed, context.iteration // self.interval])
        side = self.sides[rng.integers(len(self.sides))]
        mode = self.modes[rng.integers(len(self.modes))]
        return [_stretched(scene.padded_out(), (side, side), mode) for scene in scenes]


def _stretched(scene: Scene, size: Size, mode: str) -> Scene:
    stretched = scene.moved(Projection.resize(scene.size, size), border=LOSSLESS)
    if mode == 'bilinear' and not isinstance(scene.picture, Source):  # It joins the moves before it.
        return stretched
    picture = Computed((scene.picture,), functools.partial(_interpolated, size, mode), size)
    return stretched.replaced(picture=picture, dtype=torch.float32)


def _interpolated(size: Size, mode: str, image: Tensor) -> Tensor:
    if not image.is_cpu:
        return F.interpolate(image[None].float(), size, mode=mode)[0]
    # These give the same numbers, several times sooner. Planes go into the batch without being split again.
    out = np.empty((len(image), *size), np.float32)
    for plane, result in zip_strict(image.float().contiguous().numpy(), out):
        if mode == 'area':
            cv2.transpose(_pooled_rows(cv2.transpose(_pooled_rows(plane, size[0])), size[1]), result)
        else:
            cv2.resize(plane, size[::-1], result, interpolation=_OPENCV[mode])
    return torch.from_numpy(out)


def _pooled_rows(plane: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` rows, each the mean of all that it touches. OpenCV's area mode weighs them by their share."""
    edges = torch.arange(count + 1) * len(plane)
    starts = edges[:-1, None] // count
    stops = -(-edges[1:, None] // count)
    rows = starts + torch.arange(int((stops - starts).max()))
    weights = (rows < stops) / (stops - starts)
    return F.embedding_bag(
        rows.minimum(stops - 1), torch.from_numpy(plane), mode='sum', per_sample_weights=weights
    ).numpy()
