"""Padding at the bottom and right. Both transforms run in evaluation too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._versions import lcm
from ..plan import Projection
from ..registry import MODELS
from ..structures import round_up
from ..targets import LOSSLESS, Scene
from ._base import Transform
from ._context import Context
from ._twin import GEOMETRY, Nested, Twin, refuse_single_fill


@MODELS.register_module()
class Pad(Transform):
    """Twin of mmdet's: pad to ``size``, ``(width, height)``, to a multiple of ``size_divisor``, or to a square.

    Args:
        size: The least ``(width, height)``.
        size_divisor: Instead of ``size``: round both sides up to a multiple of this.
        pad_to_square: Instead of ``size``: pad to the longer side.
        pad_val: The image's fill, or a dict with ``img`` and ``seg``.
        padding_mode: Only ``'constant'``.
    """

    twin = Twin(
        ('mmdet.Pad', 'mmcv.Pad'), GEOMETRY, writes=('pad_shape',), omits=('pad_fixed_size', 'pad_size_divisor')
    )

    training_only = False

    def __init__(
        self,
        size: Sequence[int] | None = None,
        size_divisor: int | None = None,
        pad_to_square: bool = False,
        pad_val: float | Mapping[str, Any] = 0,
        padding_mode: str = 'constant',
    ) -> None:
        super().__init__()
        values = pad_val if isinstance(pad_val, Mapping) else {'img': pad_val}
        self.require(
            padding_mode == 'constant' and not values.get('masks'),
            "only padding_mode='constant' and masks padded with 0 can be honoured. Keep this step in the pipeline.",
        )
        self.require(
            (size is None) == bool(pad_to_square or size_divisor is not None),
            'give either size, or size_divisor or pad_to_square.',
        )
        self.size = None if size is None else self.require_size('size', size)[::-1]
        self.block = self.require_size('size_divisor', 1 if size_divisor is None else size_divisor)
        self.pad_to_square = pad_to_square
        self.size_divisor = size_divisor
        self.image_fill = values.get('img', 0)
        self.seg_fill = values.get('seg', 255)

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        values = arguments.get('pad_val')
        if isinstance(values, dict) and isinstance(values.get('img'), float):  # mmcv repeats only a whole number.
            refuse_single_fill(values['img'])
        return arguments

    def edit(self, scene: Scene, context: Context) -> Scene:
        height, width = scene.size
        least = (max(height, width),) * 2 if self.pad_to_square else self.size or (0, 0)
        size = round_up((max(height, least[0]), max(width, least[1])), self.block)
        fixed_size = self.size and self.size[::-1]
        scene = scene.with_meta(
            pad_shape=(*size, scene.channels), pad_fixed_size=fixed_size, pad_size_divisor=self.size_divisor
        )
        if size == scene.picture.size and scene.moves:
            return scene.with_padding(content=None)
        padded = scene.moved(Projection.scaling(size), self.image_fill, LOSSLESS, self.seg_fill)
        return padded.with_padding(content=None)  # mmdet's Pad counts its padding in `img_shape`.


@MODELS.register_module()
class PadToBlock(Transform):
    """Pad with the preprocessor's ``pad_value`` up to a multiple of ``block_size``, and masks and maps along with it.

    ``img_shape`` stays the size of the content, which is what DETR-like models build their attention mask from.

    Args:
        block_size: One number, or ``(height, width)``.
        padding_mask: Also give ``padding_mask``, a bool map of the whole canvas that is True where no image shows.
    """

    training_only = False
    needs_batch = True

    def __init__(self, block_size: int | Sequence[int], padding_mask: bool = False) -> None:
        super().__init__()
        self.block_size = self.require_size('block_size', block_size)
        self.padding_mask = padding_mask

    def edit(self, scene: Scene, context: Context) -> Scene:
        block = tuple(map(lcm, scene.padding.block, self.block_size))
        return scene.with_padding(block=block, pads_targets=True, mask=scene.padding.mask or self.padding_mask)
