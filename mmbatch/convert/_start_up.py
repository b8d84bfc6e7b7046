"""Put datasets that start sooner, and hold less memory, in the place of the stock ones."""

from __future__ import annotations

from typing import Any

from mmengine.registry import DATASETS

from ..config import Edit, ancestry, label, origin
from ._built_parts import Part, parts_at
from ._options import Options
from ._result import Conversion

_REPLACEMENTS = {
    'mmdet.CocoDataset': 'mmbatch.CocoDataset',
    'mmyolo.YOLOv5CocoDataset': 'mmbatch.YOLOv5CocoDataset',
}
_OURS = (*_REPLACEMENTS.values(), 'mmbatch.CocoFolderDataset')


def convert_datasets(settings: dict[str, Any], options: Options) -> Conversion:
    """The test loader stays as it is, since inferencers build its dataset."""
    conversion = Conversion()
    for key in ('train_dataloader', 'val_dataloader'):
        scope = settings.get('default_scope')
        for dataset in parts_at((key,), settings.get(key), scope, DATASETS, ['dataset', 'datasets']):
            conversion += _convert_dataset(dataset, options)
    conversion.changes = list(dict.fromkeys(conversion.changes))
    conversion.notes = list(dict.fromkeys(conversion.notes))
    if any(edit.address[-1] == 'cache' for edit in conversion.edits):
        conversion.changes.append(f'annotations: kept as parsed in {options.cache}, for all ranks and for later runs')
    return conversion


def _convert_dataset(dataset: Part, options: Options) -> Conversion:
    name = label(dataset.config)
    kind = origin(dataset.kind)
    if kind not in _REPLACEMENTS and kind not in _OURS:
        if 'mmdet.CocoDataset' in ancestry(dataset.kind):
            return Conversion(notes=[f'{name} stays, as a subclass of CocoDataset may read its file otherwise.'])
        return Conversion()
    if options.keeps(dataset.config, dataset.scope):
        return Conversion(changes=[f'{name}: stays, as you asked'])

    conversion = Conversion()
    if kind in _REPLACEMENTS:
        ours = _REPLACEMENTS[kind]
        conversion.edits.append(Edit((*dataset.address, 'type'), ours))
        conversion.changes.append(f'{name} -> {ours}, which has the same samples, starts sooner and holds less memory')
    if options.cache and dataset.config.get('cache') != options.cache:
        conversion.edits.append(Edit((*dataset.address, 'cache'), options.cache))
    return conversion
