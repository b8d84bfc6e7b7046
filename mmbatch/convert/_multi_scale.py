"""``MultiScale`` in the place of a batch augment that resizes, where the two give the same sizes."""

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS

from ..config import origin, resolve, scope_of
from ..transforms import TWINS
from ._moved_steps import Twins

_RESIZERS = ('mmdet.BatchSyncRandomResize', 'mmyolo.YOLOXBatchSyncRandomResize')
_KEEP_SIZE = {f'mmbatch.{cls.__name__}' for cls in TWINS.values() if cls.twin and cls.twin.keeps_size}


def _square_side(twins: Twins) -> int | None:
    """The side of the square that every image leaves ``twins`` as, if it ends as YOLOX's pipeline does."""
    match [twin for twin in twins if twin['type'] not in _KEEP_SIZE][-2:]:
        case [
            {'type': 'mmbatch.Resize', 'scale': (width, height)},
            {'type': 'mmbatch.Pad', 'pad_to_square': True} as pad,
        ] if width == height and not pad.get('size_divisor'):
            return width
    return None


def multi_scale(preprocessor: dict[str, Any], scope: str | None, moved: Sequence[Twins]) -> dict[str, Any] | None:
    """The augment stretches the padded batch, and ``MultiScale`` each image, so the images must fill a square batch."""
    augments = preprocessor.get('batch_augments') or []
    if len(augments) != 1 or origin(resolve(MODELS, augments[0], scope_of(preprocessor, scope))) not in _RESIZERS:
        return None
    sides, padding = {_square_side(twins) for twins in moved}, preprocessor.get('pad_size_divisor', 1)
    divisor = augments[0].get('size_divisor', 32)
    if len(sides) > 1 or (side := sides.pop()) is None or side % padding or divisor % padding:
        return None
    return {
        'type': 'mmbatch.MultiScale',
        'size_range': tuple(round(limit / divisor) * divisor for limit in augments[0]['random_size_range']),
        'size_divisor': divisor,
        'interval': augments[0].get('interval', 10),
    }
