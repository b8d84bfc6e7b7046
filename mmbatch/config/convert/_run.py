"""Speed up the rest of a run: the metric, building the datasets, and resuming."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, Registry

from ..._utils import KeyPath, ancestry, pip_install, qualified_name, resolve, scope_of, type_name
from .._edits import Edit, apply_edits, settings_of
from ._pipelines import hooks_of
from ._result import RESUMING, Conversion, Options


class Part(NamedTuple):
    key_path: KeyPath
    config: dict[str, Any]
    scope: str | None
    kind: Any
    """Its class, or None if that can't be told here."""


def parts_at(
    key_path: KeyPath, value: Any, scope: str | None, registry: Registry, keys: Sequence[str]
) -> Iterator[Part]:
    """``value``, which is a config or a list of them, and all that those wrap under one of ``keys``."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from parts_at((*key_path, index), item, scope, registry, keys)
    elif isinstance(value, dict):
        scope = scope_of(value, scope)
        wrapped = [key for key in keys if key in value]
        if 'type' in value and not wrapped:
            yield Part(key_path, value, scope, resolve(registry, value, scope))
        for key in wrapped:
            yield from parts_at((*key_path, key), value[key], scope, registry, keys)


_STOCK = 'mmdet.CocoMetric'
_OURS = ('mmbatch.CocoMetric', 'mmbatch.CocoFolderMetric')


def use_our_metric(cfg: Config) -> None:
    """Replace mmdet's own ``CocoMetric`` in ``cfg``, since some of its figures are wrong. Its subclasses stay."""
    stock = [metric for metric in _coco_metrics(settings_of(cfg)) if qualified_name(metric.kind) == _STOCK]
    apply_edits(cfg, [_replacement(metric) for metric in stock])


def _coco_metrics(settings: dict[str, Any]) -> Iterator[Part]:
    for key in ('val_evaluator', 'test_evaluator'):
        for metric in parts_at((key,), settings.get(key), settings.get('default_scope'), METRICS, ['metrics']):
            if _STOCK in ancestry(metric.kind):
                yield metric


def _replacement(metric: Part) -> Edit:
    return Edit((*metric.key_path, 'type'), 'mmbatch.CocoMetric')


def convert_metrics(settings: dict[str, Any], options: Options) -> Conversion:
    conversion = Conversion()
    for metric in _coco_metrics(settings):
        conversion += _convert_metric(metric, options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    return conversion


def _convert_metric(metric: Part, options: Options) -> Conversion:
    name = type_name(metric.config)
    is_ours = qualified_name(metric.kind) in _OURS
    if not is_ours and qualified_name(metric.kind) != _STOCK:
        return Conversion(notes=[f'{name} stays, as a subclass of CocoMetric may compute its figures otherwise.'])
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
            notes=[f'The metric uses pycocotools. For the same figures much sooner, run: {advice}']
        )
    return conversion


_REPLACEMENTS = {
    'mmdet.CocoDataset': 'mmbatch.CocoDataset',
    'mmyolo.YOLOv5CocoDataset': 'mmbatch.YOLOv5CocoDataset',
}
_OUR_DATASETS = (*_REPLACEMENTS.values(), 'mmbatch.CocoFolderDataset')


def convert_datasets(settings: dict[str, Any], options: Options) -> Conversion:
    """The test loader stays as it is, since inferencers build its dataset."""
    conversion = Conversion()
    for key in ('train_dataloader', 'val_dataloader'):
        scope = settings.get('default_scope')
        for dataset in parts_at((key,), settings.get(key), scope, DATASETS, ['dataset', 'datasets']):
            conversion += _convert_dataset(dataset, options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    if any(edit.key_path[-1] == 'cache' for edit in conversion.edits):
        conversion.changes.append(f'annotations: kept as parsed in {options.cache}, for all ranks and for later runs')
    return conversion


def _convert_dataset(dataset: Part, options: Options) -> Conversion:
    name = type_name(dataset.config)
    kind = qualified_name(dataset.kind)
    if kind not in _REPLACEMENTS and kind not in _OUR_DATASETS:
        if 'mmdet.CocoDataset' in ancestry(dataset.kind):
            return Conversion(notes=[f'{name} stays, as a subclass of CocoDataset may read its file otherwise.'])
        return Conversion()
    if options.keeps(dataset.config, dataset.scope):
        return Conversion(changes=[f'{name}: stays, as you asked'])

    conversion = Conversion()
    if kind in _REPLACEMENTS:
        ours = _REPLACEMENTS[kind]
        conversion.edits.append(Edit((*dataset.key_path, 'type'), ours))
        conversion.changes.append(f'{name} -> {ours}, which has the same samples, starts sooner and holds less memory')
    if options.cache and dataset.config.get('cache') != options.cache:
        conversion.edits.append(Edit((*dataset.key_path, 'cache'), options.cache))
    return conversion


_HOOK = 'mmbatch.FastResumeHook'


def convert_resuming(settings: dict[str, Any], options: Options) -> Conversion:
    """The hook goes among the default ones, so that ``train_cfg`` and ``custom_hooks`` can still be changed."""
    by_iteration = 'max_iters' in (settings.get('train_cfg') or {})
    has_hook = any(type_name(hook.config) == _HOOK for hook in hooks_of(settings))
    if not by_iteration or has_hook or RESUMING in options.keep:
        return Conversion()
    if settings.get('default_hooks') is None:
        edit = Edit(('default_hooks',), {'fast_resume': {'type': _HOOK}})
    else:
        edit = Edit(('default_hooks', 'fast_resume'), {'type': _HOOK})
    return Conversion([edit], [f'resuming: {_HOOK} skips the past batches without loading them'])
