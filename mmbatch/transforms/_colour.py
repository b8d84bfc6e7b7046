"""Twins of the transforms that change hue, saturation and value."""

from __future__ import annotations

from .._versions import zip_strict
from ..plan import ColourTable
from ..registry import MODELS
from ..targets import Scene
from ._base import Transform
from ._context import Context
from ._detail import ANY_SIZE, Detail
from ._twin import Data, Twin


@MODELS.register_module()
class YOLOXHSVRandomAug(Transform):
    """Shift each of hue, saturation and value, half of the time, by up to its delta. Images are uint8 BGR.

    Args:
        hue_delta: Of 180 steps around the circle.
        saturation_delta: Of 255.
        value_delta: Of 255.
    """

    twin = Twin(('mmdet.YOLOXHSVRandomAug',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, hue_delta: int = 5, saturation_delta: int = 30, value_delta: int = 30) -> None:
        super().__init__()
        self.deltas = hue_delta, saturation_delta, value_delta

    def detail(self) -> Detail:
        return ANY_SIZE

    def edit(self, scene: Scene, context: Context) -> Scene:
        scene.require_bgr(self)
        shares, coins = context.rng.uniform(-1, 1, 6).reshape(2, 3).tolist()
        shift = [int(share * delta) if coin > 0 else 0 for share, coin, delta in zip_strict(shares, coins, self.deltas)]
        return scene.recoloured(ColourTable.hsv_shift(shift), self) if any(shift) else scene


@MODELS.register_module()
class YOLOv5HSVRandomAug(Transform):
    """Twin of mmyolo's: multiply hue, saturation and value, each by a factor around 1. Images are uint8 BGR.

    Args:
        hue_delta: How far that factor may be from 1.
        saturation_delta: The same for the saturation.
        value_delta: The same for the value.
    """

    twin = Twin(('mmyolo.YOLOv5HSVRandomAug',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, hue_delta: float = 0.015, saturation_delta: float = 0.7, value_delta: float = 0.4) -> None:
        super().__init__()
        self.deltas = hue_delta, saturation_delta, value_delta

    def detail(self) -> Detail:
        return ANY_SIZE

    def edit(self, scene: Scene, context: Context) -> Scene:
        factors = 1 + context.rng.uniform(-1, 1, 3) * self.deltas
        return scene.recoloured(ColourTable.hsv_line(factors.tolist()), self)
