"""Space-to-batch and its inverse, for images with targets."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..ops import space_to_batch_shape
from ..plan import Projection, Warp
from ..registry import MODELS
from ..targets import Scene, Targets
from ._base import Transform
from ._context import Context
from ._tile import MAX_BATCH, require_plan


@dataclass(eq=False)
class _Phase(Warp):
    """The picture of one position within the blocks of ``whole``, and the targets that it was given."""

    whole: Scene
    block_shape: tuple[int, int]
    targets: Targets


class _BlockTransform(Transform):
    needs_batch = True

    def __init__(self, block_shape: int | Sequence[int]) -> None:
        super().__init__()
        self.block_shape = self.require_size('block_shape', block_shape)


@MODELS.register_module()
class SpaceToBatch(_BlockTransform):
    """Turn each image into interleaved low-resolution images, one for each pixel of a block. The targets follow.

    The batch is that of ``mmbatch.ops.space_to_batch``, in the same order. It runs in training only.

    Args:
        block_shape: One number, or ``(height, width)``. Images are padded at the bottom and right to a multiple of it.
    """

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        require_plan(self, scenes)
        count = len(scenes) * math.prod(self.block_shape)
        self.require(
            count <= MAX_BATCH,
            f'the batch would have {count:,} images, and the limit is {MAX_BATCH:,}. Lower block_shape.',
        )
        wholes = sorted(scenes, key=lambda scene: (scene.place, scene.origin.index))
        phases = itertools.product(range(self.block_shape[0]), range(self.block_shape[1]), wholes)
        return [self._phase(*phase).replaced(place=place) for place, phase in enumerate(phases)]

    def _phase(self, row: int, column: int, whole: Scene) -> Scene:
        rows, columns = self.block_shape
        size = space_to_batch_shape((1, *whole.size), self.block_shape)[1:]
        # Pixel centres land on pixel centres, so nothing is interpolated.
        move = Projection.scaling(size, 1 / columns, 1 / rows, 0.5 - (column + 0.5) / columns, 0.5 - (row + 0.5) / rows)
        part = whole.moved(move, whole.origin.blank)
        picture = _Phase(**vars(part.picture), whole=whole, block_shape=self.block_shape, targets=part.targets)
        return part.replaced(picture=picture)


@MODELS.register_module()
class BatchToSpace(_BlockTransform):
    """Put the images of a ``SpaceToBatch`` with the same ``block_shape`` together again, without its padding.

    Images that have moved apart or changed their targets since make no picture with true targets, and are refused.

    Args:
        block_shape: One number, or ``(height, width)``.
    """

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        require_plan(self, scenes)
        wholes = Counter(map(self._whole, scenes))
        for whole, count in wholes.items():
            self.require(
                count == math.prod(self.block_shape),
                f'only {count} of the {math.prod(self.block_shape)} parts of {whole.name} arrived. Put it in the same '
                'list of transforms as its SpaceToBatch.',
            )
        return list(wholes)

    def _whole(self, scene: Scene) -> Scene:
        phase = scene.picture
        untouched = isinstance(phase, _Phase) and phase.targets is scene.targets and scene.padding.block == (1, 1)
        if not (isinstance(phase, _Phase) and untouched and phase.block_shape == self.block_shape):
            raise ValueError(
                f"mmbatch.BatchToSpace: {scene.name} doesn't come straight from a SpaceToBatch with the block_shape "
                f'{self.block_shape}, so interleaving it would scramble pixels and targets. Put other transforms '
                'before or after the pair. For a tensor without targets, call mmbatch.ops.batch_to_space.'
            )
        return phase.whole
