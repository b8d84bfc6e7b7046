"""Speed up the rest of a run: the metric, building the datasets, and resuming."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, Registry

from ..._utils import (
    KeyPath,
    ancestry,
    pip_install,
    qualified_name,
    resolve,
    type_name,
    walk_datasets,
    walk_dicts,
    wrapped_datasets,
)
from .._edits import Edit, apply_edits, scope_at, settings_of, value_at
from ._pipelines import hooks_of
from ._result import RESUMING, Conversion, Options

_STOCK_METRIC = 'mmdet.CocoMetric'
_OUR_METRICS = ('mmbatch.CocoMetric', 'mmbatch.CocoFolderMetric')
_DATASETS = {
    'mmdet.CocoDataset': 'mmbatch.CocoDataset',
    'mmyolo.YOLOv5CocoDataset': 'mmbatch.YOLOv5CocoDataset',
}
_OUR_DATASETS = (*_DATASETS.values(), 'mmbatch.CocoFolderDataset')
_RESUME_HOOK = 'mmbatch.FastResumeHook'


class _Part(NamedTuple):
    """The config of a metric or a dataset, and where it stands."""

    key_path: KeyPath
    config: dict[str, Any]
    scope: str | None
    kind: Any
    """The class, or None if that can't be told here."""


def _part(settings: dict[str, Any], key_path: KeyPath, registry: Registry) -> _Part:
    config = value_at(settings, key_path)
    scope = scope_at(settings, key_path)
    return _Part(key_path, config, scope, resolve(registry, config, scope))


def use_our_metric(cfg: Config) -> None:
    """Replace mmdet's own ``CocoMetric`` in ``cfg``, since some of its results are wrong. Its subclasses stay."""
    stock = [metric for metric in _coco_metrics(settings_of(cfg)) if qualified_name(metric.kind) == _STOCK_METRIC]
    apply_edits(cfg, [_replacement(metric) for metric in stock])


def _coco_metrics(settings: dict[str, Any]) -> Iterator[_Part]:
    """Yield each ``CocoMetric``, and each subclass of it, that an evaluator is or lists."""
    for key in ('val_evaluator', 'test_evaluator'):
        for key_path, _ in walk_dicts(settings.get(key), (key,)):
            if all(isinstance(each, int) or each == 'metrics' for each in key_path[1:]):
                metric = _part(settings, key_path, METRICS)
                if _STOCK_METRIC in ancestry(metric.kind):
                    yield metric


def _replacement(metric: _Part) -> Edit:
    return Edit((*metric.key_path, 'type'), 'mmbatch.CocoMetric')


def convert_metrics(settings: dict[str, Any], options: Options) -> Conversion:
    conversion = Conversion()
    for metric in _coco_metrics(settings):
        conversion += _convert_metric(metric, options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    return conversion


def _convert_metric(metric: _Part, options: Options) -> Conversion:
    name = type_name(metric.config)
    is_ours = qualified_name(metric.kind) in _OUR_METRICS
    if not is_ours and qualified_name(metric.kind) != _STOCK_METRIC:
        return Conversion(notes=[f'{name} stays, as a subclass of CocoMetric may compute its results otherwise.'])
    if options.keeps(metric.config, metric.scope):
        if is_ours and metric.config.get('fast', True):
            edit = Edit((*metric.key_path, 'fast'), False)
            return Conversion([edit], [f'{name}: matches with pycocotools, as you asked'])
        return Conversion(changes=[f'{name}: stays, as you asked'])
    conversion = Conversion()
    if not is_ours:
        conversion = Conversion([_replacement(metric)], [f'{name} -> mmbatch.CocoMetric, which is faster'])
    if find_spec('ultrafast_pycocotools') is None:
        advice = pip_install('ultrafast-pycocotools')
        conversion += Conversion(
            notes=[f'The metric uses pycocotools. For the same results much sooner, run: {advice}']
        )
    return conversion


def convert_datasets(settings: dict[str, Any], options: Options) -> Conversion:
    """Replace the COCO datasets of training and validation. The test loader's stays, as inferencers build it."""
    conversion = Conversion()
    for key in ('train_dataloader', 'val_dataloader'):
        for key_path, dataset in walk_datasets((settings.get(key) or {}).get('dataset'), (key, 'dataset')):
            if isinstance(dataset, dict) and not wrapped_datasets(dataset):
                conversion += _convert_dataset(_part(settings, key_path, DATASETS), options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    if any(edit.key_path[-1] == 'cache' for edit in conversion.edits):
        conversion.changes.append(f'annotations: kept as parsed in {options.cache}, for all ranks and for later runs')
    return conversion


def _convert_dataset(dataset: _Part, options: Options) -> Conversion:
    name = type_name(dataset.config)
    kind = qualified_name(dataset.kind)
    if kind not in _DATASETS and kind not in _OUR_DATASETS:
        if 'mmdet.CocoDataset' in ancestry(dataset.kind):
            return Conversion(notes=[f'{name} stays, as a subclass of CocoDataset may read its file otherwise.'])
        return Conversion()
    if options.keeps(dataset.config, dataset.scope):
        return Conversion(changes=[f'{name}: stays, as you asked'])

    conversion = Conversion()
    if kind in _DATASETS:
        ours = _DATASETS[kind]
        conversion.edits.append(Edit((*dataset.key_path, 'type'), ours))
        conversion.changes.append(f'{name} -> {ours}, which has the same samples, starts sooner and takes less memory')
    if options.cache and dataset.config.get('cache') != options.cache:
        conversion.edits.append(Edit((*dataset.key_path, 'cache'), options.cache))
    return conversion


def convert_resuming(settings: dict[str, Any], options: Options) -> Conversion:
    """Add the hook that resumes quickly. As a default hook, it leaves ``custom_hooks`` free to be changed."""
    by_iteration = 'max_iters' in (settings.get('train_cfg') or {})
    has_hook = any(type_name(hook.config) == _RESUME_HOOK for hook in hooks_of(settings))
    if not by_iteration or has_hook or RESUMING in options.keep:
        return Conversion()
    if settings.get('default_hooks') is None:
        edit = Edit(('default_hooks',), {'fast_resume': {'type': _RESUME_HOOK}})
    else:
        edit = Edit(('default_hooks', 'fast_resume'), {'type': _RESUME_HOOK})
    return Conversion([edit], [f'resuming: {_RESUME_HOOK} skips the past batches without loading them'])
