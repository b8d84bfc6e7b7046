"""Put ``mmbatch.CocoMetric`` in the place of mmdet's."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config
from mmengine.registry import METRICS

from .._errors import pip_install
from ..config import Edit, ancestry, apply_edits, label, origin, settings_of
from ._built_parts import Part, parts_at
from ._options import Options
from ._result import Conversion

_STOCK = 'mmdet.CocoMetric'
_OURS = ('mmbatch.CocoMetric', 'mmbatch.CocoFolderMetric')


def use_our_metric(cfg: Config) -> None:
    """Replace mmdet's own ``CocoMetric`` in ``cfg``, since some of its figures are wrong. Its subclasses stay."""
    stock = [metric for metric in _coco_metrics(settings_of(cfg)) if origin(metric.kind) == _STOCK]
    apply_edits(cfg, [_replacement(metric) for metric in stock])


def _coco_metrics(settings: dict[str, Any]) -> Iterator[Part]:
    for key in ('val_evaluator', 'test_evaluator'):
        for metric in parts_at((key,), settings.get(key), settings.get('default_scope'), METRICS, ['metrics']):
            if _STOCK in ancestry(metric.kind):
                yield metric


def _replacement(metric: Part) -> Edit:
    return Edit((*metric.address, 'type'), 'mmbatch.CocoMetric')


def convert_metrics(settings: dict[str, Any], options: Options) -> Conversion:
    conversion = Conversion()
    for metric in _coco_metrics(settings):
        conversion += _convert_metric(metric, options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    return conversion


def _convert_metric(metric: Part, options: Options) -> Conversion:
    name = label(metric.config)
    is_ours = origin(metric.kind) in _OURS
    if not is_ours and origin(metric.kind) != _STOCK:
        return Conversion(notes=[f'{name} stays, as a subclass of CocoMetric may compute its figures otherwise.'])
    if options.keeps(metric.config, metric.scope):
        if is_ours and metric.config.get('fast', True):
            edit = Edit((*metric.address, 'fast'), False)
            return Conversion([edit], [f'{name}: matches with pycocotools, as you asked'])
        return Conversion(changes=[f'{name}: stays, as you asked'])
    conversion = Conversion()
    if not is_ours:
        conversion = Conversion([_replacement(metric)], [f'{name} -> mmbatch.CocoMetric, which is faster'])
    if find_spec('ultrafast_pycocotools') is None:
        advice = pip_install('ultrafast-pycocotools')
        conversion += Conversion(
            notes=[f'The metric uses pycocotools. For the same figures much sooner, run: {advice}']
        )
    return conversion
