"""The twin of mmdet's ``RandomFlip``."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence

from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._detail import ANY_SIZE, Detail
from ._twin import GEOMETRY, Twin

_DIRECTIONS = (None, 'horizontal', 'vertical', 'diagonal')  # Bit 0 mirrors x, and bit 1 mirrors y.


@MODELS.register_module()
class RandomFlip(Transform):
    """Flip with probability ``prob``, shared among the directions, or with one ``prob`` for each.

    Args:
        prob: One probability, or a list with one for each direction.
        direction: ``'horizontal'``, ``'vertical'`` or ``'diagonal'``, or a list of them.
        swap_seg_labels: Only None.
    """

    twin = Twin(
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

    def detail(self) -> Detail:
        return ANY_SIZE

    def edit(self, scene: Scene, context: Context) -> Scene:
        bits = self._bits[bisect.bisect(self._thresholds, context.rng.random())]
        if bits:
            flip = Projection.flip(scene.size, bool(bits & 1), bool(bits & 2))
            scene = scene.moved(flip, border=LOSSLESS)
        earlier_bits = _DIRECTIONS.index(scene.get('flip_direction'))
        direction = _DIRECTIONS[bits ^ earlier_bits]
        return scene.with_meta(flip=direction is not None, flip_direction=direction)
