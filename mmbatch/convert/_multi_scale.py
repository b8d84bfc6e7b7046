"""``MultiScale`` in the place of a batch augment that resizes, where the two give the same sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS

from ..config import Edit, find_preprocessor, label, origin, resolve, scope_of, value_at
from ..transforms import TWINS
from ._moved_steps import Twins
from ._options import Options
from ._preprocessor import Replacement
from ._result import Conversion

_RESIZERS = ('mmdet.BatchSyncRandomResize', 'mmyolo.YOLOXBatchSyncRandomResize')
_KEEP_SIZE = {f'mmbatch.{cls.__name__}' for cls in TWINS.values() if cls.twin and cls.twin.keeps_size}


def _square_side(twins: Twins) -> int | None:
    """The side of the square that every image leaves ``twins`` as, if it ends as YOLOX's pipeline does."""
    sizing = [twin for twin in twins if twin['type'] not in _KEEP_SIZE][-2:]
    if [twin['type'] for twin in sizing] != ['mmbatch.Resize', 'mmbatch.Pad']:
        return None
    resize, pad = sizing
    if pad.get('pad_to_square') is not True or pad.get('size_divisor'):
        return None
    scale = resize.get('scale')
    is_square = isinstance(scale, (list, tuple)) and len(scale) == 2 and scale[0] == scale[1]
    return resize['scale'][0] if is_square else None


def multi_scale(
    settings: dict[str, Any], endings: Sequence[Twins], replacement: Replacement, options: Options
) -> Conversion:
    """The last edit sets the transforms. ``endings`` has the twins that each of the pipelines ends in.

    The augment stretches the padded batch, and ``MultiScale`` each image, so the images must fill a square batch.
    """
    if replacement.stays:
        return Conversion()
    address, scope = find_preprocessor(settings)
    preprocessor = value_at(settings, address)
    augments, scope = preprocessor.get('batch_augments') or [], scope_of(preprocessor, scope)
    if len(augments) != 1 or origin(resolve(MODELS, augments[0], scope)) not in _RESIZERS:
        return Conversion()
    sides, padding = {_square_side(twins) for twins in endings}, preprocessor.get('pad_size_divisor', 1)
    divisor = augments[0].get('size_divisor', 32)
    fills = len(sides) == 1 and (side := sides.pop()) is not None and side % padding == divisor % padding == 0
    if not fills or preprocessor.get('transforms') or options.keeps(augments[0], scope):
        return Conversion()
    resize = {
        'type': 'mmbatch.MultiScale',
        'size_range': tuple(round(limit / divisor) * divisor for limit in augments[0]['random_size_range']),
        'size_divisor': divisor,
        'interval': augments[0].get('interval', 10),
    }
    return Conversion(
        [Edit((*address, 'batch_augments'), None), Edit((*address, 'transforms'), [resize])],
        [f'batch_augments: {label(augments[0])} -> {resize["type"]}'],
        ['MultiScale uses the same sizes equally often, but in shuffled rounds, and from the first step on.'],
    )
