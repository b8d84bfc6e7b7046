"""Size a model for the classes of a data folder, and give an open-vocabulary one their texts."""

from __future__ import annotations

import json
from collections.abc import Sequence

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..._utils import InputError, absolute_path, innermost_datasets, short_type_name, without
from ...datasets import class_texts
from ...engine import read_record
from .._heads import follow_class_count, has_text_encoder, require_text_encoder

_CLASSES_TO_SHOW = 20


def follow_classes(cfg: Config, classes: Sequence[str], file: str | None, checkpoint: str | None) -> list[str]:
    """Fit a config whose datasets have their paths to ``classes``. Return the lines to report.

    Args:
        file: The phrases of ``--texts``.
        checkpoint: The checkpoint to be tested. Its phrases count, unless there is a ``file``.
    """
    if file:
        require_text_encoder(cfg, '--texts')
    lines = follow_class_count(cfg, len(classes))
    loaders = [cfg.get(f'{split}_dataloader') for split in (['test'] if checkpoint else ['train', 'val', 'test'])]
    parts = [part for loader in loaders if loader for part in innermost_datasets(loader['dataset'])]
    datasets = [part for part in parts if short_type_name(part) == 'CocoFolderDataset']
    if not datasets or not has_text_encoder(cfg):
        return lines

    trained = {}
    if checkpoint:
        record = read_record(checkpoint)
        trained = record.texts or {}
        own = _own_classes(datasets[0]) if 'classes_checkpoint' in datasets[0] else None
        # The classes of a published checkpoint are those of its pretraining, and say nothing of this data.
        if own and set(own) != set(classes) and (record.is_inferred or not set(own) <= set(classes)):
            classes = own
            for dataset in datasets:
                del dataset['classes_checkpoint']
            if 'num_test_classes' in cfg.model:
                cfg.model.num_test_classes = len(own)
            lines.append(f'The model reads texts, so it looks for the {len(own)} classes of the test split instead')

    prompted = [dataset for dataset in datasets if dataset.get('with_texts') or dataset.get('return_classes')]
    if file and not prompted:
        raise InputError(f'--texts would change nothing, since the datasets of {cfg.filename} give the model no texts.')
    for dataset in prompted:
        dataset['with_texts'] = True
        if file:
            dataset['texts_file'] = absolute_path(file)
        if file and checkpoint:
            dataset['trained_texts'] = None
    if not prompted:
        return lines
    texts = class_texts(classes, prompted[0].get('texts_file')) if file or not trained else trained
    return lines + _describe({name: texts.get(name, (name,)) for name in classes})


def _own_classes(dataset: dict) -> tuple[str, ...]:
    alone = {**without(dataset, ['classes_checkpoint']), 'pipeline': [], 'lazy_init': True}
    return tuple(DATASETS.build(alone).metainfo.get('classes', ()))


def _describe(texts: dict[str, tuple[str, ...]]) -> list[str]:
    others = [(name, phrases) for name, phrases in texts.items() if tuple(phrases) != (name,)]
    if not others:
        return ['texts: the names of the classes. --texts FILE gives other phrases']
    lines = [f'texts of {name}: {json.dumps(phrases, ensure_ascii=False)}' for name, phrases in others]
    if len(lines) > _CLASSES_TO_SHOW:
        lines[_CLASSES_TO_SHOW:] = [f'texts of {len(lines) - _CLASSES_TO_SHOW} more classes']
    return lines
