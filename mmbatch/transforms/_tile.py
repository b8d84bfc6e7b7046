"""Tiles for training, and space-to-batch with its inverse, for images with targets."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._utils import zip_strict
from ..lazy.plan import Projection, TileGrid, Warped
from ..lazy.targets import Border, Instances, LazySample, Targets
from ..ops import space_to_batch_shape
from ..registry import MODELS
from ._base import Context, Transform

_MAX_BATCH = 65_536
"""The most images that a transform may make of one batch."""


def _refuse_batch_augments(transform: Transform, samples: object) -> None:
    """Raise an error if ``transform`` was called with a tensor, as it is in a preprocessor's ``batch_augments``."""
    transform.require(
        isinstance(samples, list),
        'it belongs in the transforms of mmbatch.BatchPreprocessor, not in batch_augments. To rearrange a plain '
        'tensor, use mmbatch.ops.',
    )


@MODELS.register_module()
class Tile(Transform):
    """Cut each image into overlapping tiles of equal size, and make those the batch.

    It runs in training only. ``mmbatch.TiledDetector`` tiles for evaluation. Boxes are clipped, and fitted to what is
    left of their masks. ``ignored_instances`` always stay.

    Args:
        tile_size: One number, or ``(height, width)``.
        overlap: How far neighbouring tiles overlap: a share of the tile below 1, or whole pixels. It is one value, or
            ``(height, width)``.
        min_visible: A tile keeps an instance if it shows at least this share of its box.
        keep_empty: The chance that a tile without instances is kept. Each image gives one tile at least.
        max_tiles: Keep at most so many tiles of each image, picked at random.
        pad_val: Fills the tile around a smaller image. By default, the colour of the preprocessor's ``pad_value``.
    """

    needs_batch = True

    def __init__(
        self,
        tile_size: int | Sequence[int],
        overlap: float | Sequence[float] = 0.2,
        min_visible: float = 0.25,
        keep_empty: float = 1.0,
        max_tiles: int | None = None,
        pad_val: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.require(
            max_tiles is None or (isinstance(max_tiles, int) and max_tiles > 0),
            f'max_tiles must be a positive whole number or None, but got {max_tiles!r}.',
        )
        self._grid = TileGrid('mmbatch.Tile', tile_size, overlap)
        self._border = Border(min_visible=self.require_probability('min_visible', min_visible))
        self.keep_empty = self.require_probability('keep_empty', keep_empty)
        self.max_tiles = max_tiles
        self.pad_val = pad_val

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        _refuse_batch_augments(self, samples)
        grids = []
        count = 0
        for sample in samples:
            grids.append(self._grid.windows(sample.size, sample.name))
            count += len(grids[-1][: self.max_tiles])
            self.require(
                count <= _MAX_BATCH,
                f'with {sample.name} the batch would have {count:,} tiles, and the limit is {_MAX_BATCH:,}. Set '
                'max_tiles, or raise tile_size.',
            )
        return [tile for sample, grid in zip_strict(samples, grids) for tile in self._pick(sample, grid, context.rng)]

    def _pick(self, sample: LazySample, windows: np.ndarray, rng: np.random.Generator) -> list[LazySample]:
        sample = sample.padded_out()
        sample = sample.with_padding(content=sample.padding.content or sample.size)
        picked = {}
        for number in rng.permutation(len(windows)).tolist():
            tile = self._cut(sample, *windows[number, :2].tolist())
            if not tile.targets.is_background or rng.random() < self.keep_empty:
                picked[number] = tile
                if len(picked) == self.max_tiles:
                    break
        # A rank whose batch came out empty would leave the others waiting.
        return [picked[number] for number in sorted(picked)] or [tile]

    def _cut(self, sample: LazySample, left: int, top: int) -> LazySample:
        fill = sample.input.blank if self.pad_val is None else self.pad_val
        tile = sample.warped(Projection.scaling(self._grid.size, left=-left, top=-top), fill, self._border)
        return tile.with_targets(tile.targets.each(self._refit))

    def _refit(self, group: Instances) -> Instances:
        """Take the boxes at the edge from their masks: what is left of an object may not fill its clipped box."""
        boxes = group.columns.get('bboxes')
        if boxes is None or boxes.shape[1] != 4 or 'masks' not in group.columns:
            return group
        at_edge = ((boxes[:, :2] <= 0) | (boxes[:, 2:] >= self._grid.size[::-1])).any(axis=1)
        return group.loosened(at_edge).tightened()


@dataclass(eq=False)
class _Phase(Warped):
    """The pixels at one position within each block of ``whole``. ``BatchToSpace`` checks that nothing has changed."""

    whole: LazySample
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

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        _refuse_batch_augments(self, samples)
        count = len(samples) * math.prod(self.block_shape)
        self.require(
            count <= _MAX_BATCH,
            f'the batch would have {count:,} images, and the limit is {_MAX_BATCH:,}. Lower block_shape.',
        )
        wholes = sorted(samples, key=lambda sample: (sample.place, sample.input.index))
        phases = itertools.product(range(self.block_shape[0]), range(self.block_shape[1]), wholes)
        return [self._phase(*phase).replaced(place=place) for place, phase in enumerate(phases)]

    def _phase(self, row: int, column: int, whole: LazySample) -> LazySample:
        rows, columns = self.block_shape
        size = space_to_batch_shape((1, *whole.size), self.block_shape)[1:]
        # Pixel centres land on pixel centres, so nothing is interpolated.
        warp = Projection.scaling(size, 1 / columns, 1 / rows, 0.5 - (column + 0.5) / columns, 0.5 - (row + 0.5) / rows)
        part = whole.warped(warp, whole.input.blank)
        image = _Phase(**vars(part.image), whole=whole, block_shape=self.block_shape, targets=part.targets)
        return part.replaced(image=image)


@MODELS.register_module()
class BatchToSpace(_BlockTransform):
    """Put the images of a ``SpaceToBatch`` with the same ``block_shape`` together again, without its padding.

    It refuses parts that another transform has changed since, because their pixels and targets no longer fit together.

    Args:
        block_shape: One number, or ``(height, width)``.
    """

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        _refuse_batch_augments(self, samples)
        wholes = Counter(map(self._whole, samples))
        for whole, count in wholes.items():
            self.require(
                count == math.prod(self.block_shape),
                f'only {count} of the {math.prod(self.block_shape)} parts of {whole.name} arrived. Put it in the same '
                'list of transforms as its SpaceToBatch.',
            )
        return list(wholes)

    def _whole(self, sample: LazySample) -> LazySample:
        phase = sample.image
        untouched = isinstance(phase, _Phase) and phase.targets is sample.targets and sample.padding.block == (1, 1)
        if not (isinstance(phase, _Phase) and untouched and phase.block_shape == self.block_shape):
            raise ValueError(
                f"mmbatch.BatchToSpace: {sample.name} doesn't come straight from a SpaceToBatch with the block_shape "
                f'{self.block_shape}, so interleaving it would scramble pixels and targets. Put other transforms '
                'before or after the pair. For a tensor without targets, call mmbatch.ops.batch_to_space.'
            )
        return phase.whole
