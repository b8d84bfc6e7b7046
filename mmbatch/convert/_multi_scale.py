"""``MultiScale`` in the place of a batch augment that resizes, where the two give the same sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS

from ..config import Edit, find_preprocessor, label, origin, resolve, scope_of, value_at
from ._declarations import declaration
from ._moved_steps import Twins
from ._options import Options
from ._preprocessor import Replacement
from ._result import Conversion

_RESIZERS = ('mmdet.BatchSyncRandomResize', 'mmyolo.YOLOXBatchSyncRandomResize')


def _square_side(twins: Twins) -> int | None:
    """The side of the square that every image leaves ``twins`` as, if it ends as YOLOX's pipeline does."""
    sizing = [twin for twin in twins if not declaration(twin).keeps_size][-2:]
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
    augments = preprocessor.get('batch_augments') or []
    scope = scope_of(preprocessor, scope)
    if len(augments) != 1 or origin(resolve(MODELS, augments[0], scope)) not in _RESIZERS:
        return Conversion()
    (augment,) = augments
    if preprocessor.get('transforms') or options.keeps(augment, scope):
        return Conversion()
    sides = {_square_side(twins) for twins in endings}
    side = sides.pop() if len(sides) == 1 else None
    padding = preprocessor.get('pad_size_divisor', 1)
    divisor = augment.get('size_divisor', 32)
    if side is None or side % padding or divisor % padding:
        return Conversion()
    resize = {
        'type': 'mmbatch.MultiScale',
        'size_range': tuple(round(limit / divisor) * divisor for limit in augment['random_size_range']),
        'size_divisor': divisor,
        'interval': augment.get('interval', 10),
    }
    return Conversion(
        [Edit((*address, 'batch_augments'), None), Edit((*address, 'transforms'), [resize])],
        [f'batch_augments: {label(augment)} -> {resize["type"]}'],
        ['MultiScale uses the same sizes equally often, but in shuffled rounds, and from the first iteration on.'],
    )
