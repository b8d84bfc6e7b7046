"""Training on tiles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._versions import zip_strict
from ..plan import Projection, TileGrid
from ..registry import MODELS
from ..targets import Border, Instances, Scene
from ._base import Transform
from ._context import Context

MAX_BATCH = 65_536
"""The most images that a transform may make of one batch."""


def require_plan(transform: Transform, scenes: object) -> None:
    transform.require(
        isinstance(scenes, list),
        'it belongs in the transforms of mmbatch.BatchPreprocessor, not in batch_augments. To rearrange a plain '
        'tensor, use mmbatch.ops.',
    )


@MODELS.register_module()
class Tile(Transform):
    """Cut each image into overlapping tiles of equal size, and make those the batch.

    It runs in training only. ``mmbatch.TiledDetector`` tiles for evaluation.

    Args:
        tile_size: One number, or ``(height, width)``.
        overlap: Of neighbouring tiles: a share of the tile below 1, or whole pixels. One value, or ``(height, width)``.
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

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        require_plan(self, scenes)
        grids = []
        count = 0
        for scene in scenes:
            grids.append(self._grid.windows(scene.size, scene.name))
            count += len(grids[-1][: self.max_tiles])
            self.require(
                count <= MAX_BATCH,
                f'with {scene.name} the batch would have {count:,} tiles, and the limit is {MAX_BATCH:,}. Set '
                'max_tiles, or raise tile_size.',
            )
        return [tile for scene, grid in zip_strict(scenes, grids) for tile in self._pick(scene, grid, context.rng)]

    def _pick(self, scene: Scene, windows: np.ndarray, rng: np.random.Generator) -> list[Scene]:
        scene = scene.padded_out()
        scene = scene.with_padding(content=scene.padding.content or scene.size)
        picked = {}
        for number in rng.permutation(len(windows)).tolist():
            tile = self._cut(scene, *windows[number, :2].tolist())
            if not tile.targets.is_background or rng.random() < self.keep_empty:
                picked[number] = tile
                if len(picked) == self.max_tiles:
                    break
        # A rank whose batch came out empty would leave the others waiting.
        return [picked[number] for number in sorted(picked)] or [tile]

    def _cut(self, scene: Scene, left: int, top: int) -> Scene:
        fill = scene.origin.blank if self.pad_val is None else self.pad_val
        tile = scene.moved(Projection.scaling(self._grid.size, left=-left, top=-top), fill, self._border)
        return tile.with_targets(tile.targets.each(self._refit))

    def _refit(self, group: Instances) -> Instances:
        """Take the boxes at the edge from their masks: what is left of an object may not fill its clipped box."""
        boxes = group.columns.get('bboxes')
        if boxes is None or boxes.shape[1] != 4 or 'masks' not in group.columns:
            return group
        at_edge = ((boxes[:, :2] <= 0) | (boxes[:, 2:] >= self._grid.size[::-1])).any(axis=1)
        return group.loosened(at_edge).tightened()
