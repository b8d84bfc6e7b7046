"""The twin of mmdet's ``YOLOXHSVRandomAug``."""

from __future__ import annotations

import torch

from ..plan import ColourTable, Recolour
from ..registry import MODELS
from ..targets import Scene
from ._base import Transform
from ._context import Context
from ._twin import Data, Twin


@MODELS.register_module()
class YOLOXHSVRandomAug(Transform):
    """Shift each of hue, saturation and value, half of the time, by up to its delta. Images are uint8 BGR."""

    twin = Twin(('mmdet.YOLOXHSVRandomAug',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, hue_delta: int = 5, saturation_delta: int = 30, value_delta: int = 30) -> None:
        super().__init__()
        self.deltas = hue_delta, saturation_delta, value_delta

    def edit(self, scene: Scene, context: Context) -> Scene:
        if (scene.channels, scene.dtype) != (3, torch.uint8):
            raise ValueError(
                f"{scene.name}: 'inputs' has {scene.channels} channels of {scene.dtype}, but YOLOXHSVRandomAug needs "
                '3 of uint8. Remove the transform, or load the images with to_float32=False and in colour.'
            )
        draws = context.rng.uniform(-1, 1, 6).tolist()
        hue, saturation, value = (int(draws[i] * delta) * (draws[3 + i] > 0) for i, delta in enumerate(self.deltas))
        if not (hue or saturation or value):
            return scene
        # Padding to a block is not part of the image, and keeps its value.
        return scene.replaced(
            picture=Recolour(scene.picture, ColourTable.hsv_shift((hue, saturation, value)), scene.picture.size)
        )
