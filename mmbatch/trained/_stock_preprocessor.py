"""The stock data preprocessor for a ``BatchPreprocessor``."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._versions import lcm
from ..config import arguments_of, label, short_label, without
from ..transforms import Compose
from ._ours import NotStock
from ._stock_steps import StockSteps

_OURS_ALONE = ('transforms', 'output', 'channels_last', 'dtype', 'renderer', 'flip_indices', 'fixed_fields')


class StockPreprocessor(NamedTuple):
    config: dict[str, Any]
    collate: dict[str, Any] | None
    """For training, unless that is the default one."""
    test_steps: list[dict[str, Any]]
    """The stock steps for the transforms that run in evaluation."""
    why_not_for_training: str | None


def stock_preprocessor(ours: dict[str, Any], steps: StockSteps) -> StockPreprocessor:
    """It gives the model the same input in evaluation. Where it can't, this raises ``NotStock``."""
    config = without(arguments_of(ours), _OURS_ALONE)
    is_flat = ours.get('output') == 'flat'
    kind = 'mmdet.DetDataPreprocessor'
    collate: dict[str, Any] | None = None
    if is_flat:
        kind = 'YOLOWDetDataPreprocessor' if steps.prefers_yolo_world else 'mmyolo.YOLOv5DetDataPreprocessor'
        collate = {'type': 'yolow_collate' if steps.prefers_yolo_world else 'yolov5_collate'}

    test_steps = []
    augments = []
    lacking = []
    for transform in ours.get('transforms') or ():
        name = short_label(transform)
        arguments = arguments_of(transform)
        (built,) = Compose([transform]).transforms
        if name == 'PadToBlock':
            config['pad_size_divisor'] = lcm(config.get('pad_size_divisor', 1), _square_block(built))
        elif name in ('Resize', 'Pad'):
            test_steps.append(steps.original_of(transform))
            lacking.append(name)
        elif not built.training_only:
            raise NotStock(f'{label(transform)} runs in evaluation too, and mmdet has nothing like it')
        elif name == 'MultiScale' and 'size_range' in arguments and not arguments.get('keep_ratio'):
            augments.append(_sync_resize(arguments, is_flat))
        elif name == 'PPYOLOEBatchRandomResize' and is_flat:
            kind = 'mmyolo.PPYOLOEDetDataPreprocessor'
            collate = {'type': 'yolov5_collate', 'use_ms_training': True}
            augments.append({'type': f'mmyolo.{name}', **arguments})
        else:
            lacking.append(name)

    if augments:
        config['batch_augments'] = [*augments, *(config.get('batch_augments') or ())]
    reason = f'a stock preprocessor has no {", ".join(dict.fromkeys(lacking))}' if lacking else None
    return StockPreprocessor({'type': kind, **config}, collate, test_steps, reason)


def _square_block(pad: Any) -> int:
    height, width = pad.block_size
    if pad.padding_mask:
        raise NotStock("PadToBlock gives the model a padding_mask, which mmdet's preprocessor does not")
    if height != width:
        raise NotStock("PadToBlock pads to blocks that are not square, which mmdet's preprocessor does not")
    return height


def _sync_resize(multi_scale: dict[str, Any], is_flat: bool) -> dict[str, Any]:
    return dict(
        type='mmyolo.YOLOXBatchSyncRandomResize' if is_flat else 'mmdet.BatchSyncRandomResize',
        random_size_range=tuple(multi_scale['size_range']),
        size_divisor=multi_scale.get('size_divisor', 32),
        interval=multi_scale.get('interval', 10),
    )
