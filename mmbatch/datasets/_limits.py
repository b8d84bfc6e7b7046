"""Warn of images that have more objects than the model may return or the metric counts."""

from __future__ import annotations

import logging
import math
from collections import Counter
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from ._config_parts import addressed_dicts, type_name

_MODEL_LIMITS = ('max_per_img', 'max_per_image', 'num_queries')
_COCO_LIMIT = 100
_IMAGES_TO_COUNT = 2000
_WORRYING_SHARE = 0.01


def check_limits(cfg: Config, split: str, dataset: Any) -> None:
    """``dataset`` is that of ``split``, which is 'val' or 'test'."""
    if not hasattr(dataset, 'get_data_info'):
        return
    totals = []
    of_one_class = []
    for index in range(0, len(dataset), len(dataset) // _IMAGES_TO_COUNT + 1):
        instances = dataset.get_data_info(index).get('instances', ())
        by_class = Counter(each.get('bbox_label') for each in instances if not each.get('ignore_flag'))
        totals.append(sum(by_class.values()))
        of_one_class.append(max(by_class.values(), default=0))

    model_limits = _model_limits(cfg.get('model'))
    metric_limits = _metric_limits(cfg.get(f'{split}_evaluator'), f'{split}_evaluator')
    model_limit = min(model_limits.values(), default=math.inf)
    metric_limit = min(metric_limits.values(), default=math.inf)
    crowded = sum(total > model_limit or most > metric_limit for total, most in zip(totals, of_one_class))
    if not crowded or crowded < _WORRYING_SHARE * len(totals):
        return

    needed = math.ceil(max(totals) / 100) * 100
    limits = []
    if model_limits:
        limits.append(f'the model returns at most {model_limit} for an image')
    if metric_limits:
        limits.append(f"COCO's mAP counts at most {metric_limit} of a class in an image")
    options = [f'{address}={needed}' for address, limit in model_limits.items() if limit < needed]
    for address, limit in metric_limits.items():
        if limit < needed:
            options += _options_for_metric(cfg, address, needed)
    message = (
        f'{crowded / len(totals):.0%} of the {split} images have more objects than can be found and counted, up to '
        f'{max(totals)}: {", and ".join(limits)}. Even perfect predictions would score low. To raise the limits, add '
        f'--cfg-options {" ".join(options)}'
    )
    print_log(message, logger='current', level=logging.WARNING)


def _dotted(address: tuple) -> str:
    return '.'.join(map(str, address))


def _model_limits(model: Any) -> dict[str, int]:
    """By the name that ``--cfg-options`` takes."""
    limits = {}
    for address, part in addressed_dicts(model, ('model',)):
        if 'train_cfg' in address:
            continue
        keys = (*_MODEL_LIMITS, 'topk') if 'test_cfg' in address else _MODEL_LIMITS
        for key in keys:
            if isinstance(part.get(key), int) and part[key] > 0:
                limits[_dotted((*address, key))] = part[key]
        if type_name(part) == 'TiledDetector':
            break  # The limits of the detector within hold for each tile.
    return limits


def _metric_limits(evaluator: Any, key: str) -> dict[tuple, int]:
    """By the address of each of COCO's metrics."""
    return {
        address: metric.get('max_detections') or _COCO_LIMIT
        for address, metric in addressed_dicts(evaluator, (key,))
        if type_name(metric) in ('CocoMetric', 'CocoFolderMetric')
    }


def _options_for_metric(cfg: Config, address: tuple, limit: int) -> list[str]:
    metric = cfg
    for key in address:
        metric = metric[key]
    options = [f'{_dotted(address)}.max_detections={limit}']
    if not str(metric['type']).startswith('mmbatch.'):  # Whatever its proposal_nums, mmdet's takes mAP at 100.
        options.insert(0, f'{_dotted(address)}.type=mmbatch.CocoMetric')
    return options
