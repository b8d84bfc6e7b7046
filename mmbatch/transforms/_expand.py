"""The twin of mmdet's ``Expand``."""

from __future__ import annotations

from collections.abc import Sequence

from ..plan import Projection
from ..registry import MODELS
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._twin import GEOMETRY, Twin


@MODELS.register_module()
class Expand(Transform):
    """Put the image at a random place on a larger canvas. Only the part that a later crop keeps is rendered.

    Args:
        mean: The colour of the canvas.
        to_rgb: Whether ``mean`` is in the reverse order of the image's channels.
        ratio_range: The least and the most times that the canvas is as wide and high as the image.
        seg_ignore_label: What a semantic map is padded with. By default, the preprocessor's ``seg_pad_value``, or 255.
        prob: The probability of applying it to an image.
    """

    twin = Twin(('mmdet.Expand',), GEOMETRY)

    def __init__(
        self,
        mean: Sequence[float] = (0, 0, 0),
        to_rgb: bool = True,
        ratio_range: Sequence[float] = (1, 4),
        seg_ignore_label: int | None = None,
        prob: float = 0.5,
    ) -> None:
        super().__init__()
        self.ratio_range = self.require_range('ratio_range', ratio_range)
        self.require(ratio_range[0] >= 1, f'ratio_range must start at 1 or more, but got {ratio_range}.')
        self.mean = tuple(mean[::-1] if to_rgb else mean)
        self.seg_ignore_label = seg_ignore_label
        self.prob = self.require_probability('prob', prob)

    def edit(self, scene: Scene, context: Context) -> Scene:
        if context.rng.random() >= self.prob:
            return scene
        height, width = scene.size
        ratio = context.rng.uniform(*self.ratio_range)
        left, top = (int(context.rng.uniform(0, side * ratio - side)) for side in (width, height))
        move = Projection.scaling((int(height * ratio), int(width * ratio)), left=left, top=top)
        # mmdet drops the fractions of the colour, where a renderer would round them.
        fill = self.mean if scene.dtype.is_floating_point else tuple(map(int, self.mean))
        return scene.moved(move, fill, LOSSLESS, self.seg_ignore_label)
