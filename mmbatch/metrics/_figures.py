"""COCO's figures under the names, and with the rounding and the log, of mmdet's ``CocoMetric``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mmengine.logging import print_log
from terminaltables import AsciiTable

from ._evaluation import Curves

_PRECISIONS = ('mAP', 'mAP_50', 'mAP_75', 'mAP_s', 'mAP_m', 'mAP_l')
_RECALLS = ('AR@100', 'AR@300', 'AR@1000', 'AR_s@1000', 'AR_m@1000', 'AR_l@1000')
NAMES = _PRECISIONS + _RECALLS
"""Of ``Curves.stats``."""


def proposal_figures(curves: Curves, names: Sequence[str] | None) -> dict[str, float]:
    stats = dict(zip(NAMES, curves.stats))
    return {name: float(f'{stats[name]:.3f}') for name in (_RECALLS if names is None else names)}


def overall_figures(curves: Curves, names: Sequence[str] | None, metric: str) -> dict[str, float]:
    stats = dict(zip(NAMES, curves.stats))
    to_copy = ' '.join(f'{stats[name]:.3f}' for name in _PRECISIONS)
    print_log(f'{metric}_mAP_copypaste: {to_copy}', 'current')
    return {f'{metric}_{name}': float(round(stats[name], 3)) for name in (_PRECISIONS if names is None else names)}


def class_figures(curves: Curves, classes: Sequence[str]) -> dict[str, float]:
    figures = {}
    table = [['category', *_PRECISIONS]]
    every = slice(None)
    at_50 = curves.iou_thresholds == 0.5
    at_75 = curves.iou_thresholds == 0.75
    # The IoU thresholds and the area of each of _PRECISIONS.
    selections = ((every, 0), (at_50, 0), (at_75, 0), (every, 1), (every, 2), (every, 3))
    for label, name in enumerate(classes):
        precision = curves.precision[:, :, label, :, -1]
        row = [_mean(precision[thresholds][:, :, area]) for thresholds, area in selections]
        figures[f'{name}_precision'] = row[0]
        table.append([f'{name}', *(f'{value}' for value in row)])
    print_log('\n' + AsciiTable(table).table, 'current')
    return figures


def _mean(precision: np.ndarray) -> float:
    measured = precision[precision > -1]
    return round(np.mean(measured), 3) if measured.size else float('nan')
