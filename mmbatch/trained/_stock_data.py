"""Stock datasets and metrics in the place of mmbatch's."""

from __future__ import annotations

import os.path
from collections.abc import Sequence
from typing import Any

from ..config import dicts_in, short_label
from ._ours import our_name
from ._private import PLACEHOLDER_ROOT

_SAME_NAME = {'CocoDataset': 'mmdet', 'MultiImageMixDataset': 'mmdet', 'YOLOv5CocoDataset': 'mmyolo'}
_KEPT = ('_scope_', 'pipeline', 'indices', 'serialize_data', 'max_refetch', 'return_classes', 'batch_shapes_cfg')
_COLOURS_OF_COCO = 80


def to_stock_datasets(loader: dict[str, Any], split: str, classes: Sequence[str]) -> None:
    """Change ``loader`` in place."""
    for dataset in list(dicts_in(loader)):
        name = our_name(dataset)
        if name in _SAME_NAME:
            dataset['type'] = f'{_SAME_NAME[name]}.{name}'
            dataset.pop('cache', None)
        elif name == 'CocoFolderDataset':
            stock = _coco_dataset(dataset, split, classes)
            dataset.clear()
            dataset.update(stock)
        metainfo = dataset.get('metainfo')
        if isinstance(metainfo, dict) and isinstance(metainfo.get('classes'), str):  # The path of a list of names.
            metainfo['classes'] = tuple(classes)


def to_stock_metrics(evaluator: Any, loader: dict[str, Any]) -> None:
    """Change ``evaluator`` in place. ``loader`` has stock datasets already."""
    for metric in dicts_in(evaluator):
        name = our_name(metric)
        if name not in ('CocoMetric', 'CocoFolderMetric'):
            continue
        metric['type'] = 'mmdet.CocoMetric'
        metric.pop('fast', None)
        metric.pop('max_detections', None)
        datasets = [each for each in dicts_in(loader) if short_label(each).endswith('CocoDataset')]
        if name == 'CocoFolderMetric' and not metric.get('ann_file') and len(datasets) == 1:
            metric['ann_file'] = os.path.join(datasets[0].get('data_root') or '', datasets[0]['ann_file'])


def _coco_dataset(ours: dict[str, Any], split: str, classes: Sequence[str]) -> dict[str, Any]:
    paths = _placeholders(split)
    is_mmyolos = ours.get('pass_dataset') or ours.get('batch_shapes_cfg')
    metainfo: dict[str, Any] = dict(classes=tuple(classes))
    if len(classes) > _COLOURS_OF_COCO:
        metainfo['palette'] = None
    stock = dict(type='mmyolo.YOLOv5CocoDataset' if is_mmyolos else 'mmdet.CocoDataset', metainfo=metainfo, **paths)
    if split == 'train':
        stock['filter_cfg'] = dict(filter_empty_gt=bool(ours.get('skip_empty')))
    else:
        stock['test_mode'] = True
    return {**stock, **{key: ours[key] for key in _KEPT if key in ours}}


def _placeholders(split: str) -> dict[str, Any]:
    """Not even a COCO file is named, as mmdet would read it without our corrections, and say nothing."""
    name = 'train' if split == 'train' else 'val'
    return dict(data_root=PLACEHOLDER_ROOT, ann_file=f'{name}.json', data_prefix=dict(img='images/'))
