"""Put a Runner under the rules of a run, whether the command or ``CocoFolderRunner`` has built it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from mmengine.config import Config
from mmengine.registry import DATASETS
from mmengine.runner import Runner, find_latest_checkpoint

from ._record import Record, RecordHook, read_record, reads_prompts
from ._weights import WeightsHook
from ._work_folder import WorkFolderHook, save_test_config

FOLDER_RUNNER = 'mmbatch.CocoFolderRunner'


def without_saving_config() -> AbstractContextManager:
    """A Runner saves its config as it is built, over whatever has that name. One that is built within this doesn't."""
    return patch.object(Runner, 'dump_config', lambda runner: None)


def prepare_training(runner: Runner) -> None:
    """Call this before the runner builds its loaders."""
    cfg = runner.cfg
    checkpoint = cfg.get('load_from')
    if cfg.get('resume') and not checkpoint:
        checkpoint = find_latest_checkpoint(runner.work_dir)
    resumed = checkpoint if cfg.get('resume') else None

    runner.register_hook(WorkFolderHook(runner, _config_to_save(cfg), resumed))
    runner.register_hook(RecordHook('resume' if resumed else 'train', checkpoint))
    if checkpoint:
        runner.register_hook(WeightsHook(checkpoint, fine_tuning=not resumed))
    training_set = next(_folder_datasets(cfg.get('train_dataloader')), None)
    if resumed and training_set is not None:
        record = read_record(resumed)
        classes = DATASETS.build({**training_set, 'pipeline': [], 'lazy_init': True}).metainfo.get('classes', ())
        record.check_resumes_on(classes, resumed)
        if set(classes) != set(record.classes):
            record = record._replace(classes=())
        for split in ('train', 'val'):
            _follow_record(runner, split, record)


def prepare_test(runner: Runner) -> None:
    """Call this before the runner builds its test loader."""
    cfg = runner.cfg
    save_test_config(runner, _config_to_save(cfg))
    checkpoint = cfg.get('load_from')
    if not checkpoint:
        return
    runner.register_hook(WeightsHook(checkpoint, fine_tuning=False))
    runner.register_hook(RecordHook('test', checkpoint))
    if any(_folder_datasets(cfg.get('test_dataloader'))):
        record = read_record(checkpoint)
        _follow_record(runner, 'test', record._replace(classes=()) if reads_prompts(runner) else record)


def _config_to_save(cfg: Config) -> Config:
    """A copy without the record: mmengine would treat class names as a template, and a new run starts afresh."""
    saved = copy.deepcopy(cfg)
    saved.setdefault('launcher', 'none')
    if saved.get('resume'):  # Whoever used the file would be taken back to that checkpoint.
        saved.resume = False
        saved.load_from = None
    if any(_folder_datasets([cfg.get('train_dataloader'), cfg.get('test_dataloader')])):
        saved.setdefault('runner_type', FOLDER_RUNNER)  # With it, mmdet's own scripts go by the record too.
    return saved


def _folder_datasets(value: Any) -> Iterator[dict]:
    """The config of each ``CocoFolderDataset`` in that of a loader, or in a list of them."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _folder_datasets(item)
    elif isinstance(value, dict):
        kind = value.get('type', '')
        if str(getattr(kind, '__name__', kind)).rpartition('.')[2] == 'CocoFolderDataset':
            yield value
        yield from _folder_datasets([value.get('dataset'), value.get('datasets')])


def _follow_record(runner: Runner, split: str, record: Record) -> None:
    """Give the split's datasets the classes and the images of ``record``."""
    # The Runner builds its loader from one copy of the config, and mmyolo's hook rebuilds it from the other.
    loaders = [getattr(runner, f'_{split}_dataloader'), runner.cfg.get(f'{split}_dataloader')]
    for dataset in _folder_datasets(loaders):
        if record.classes:
            dataset['metainfo'] = {**(dataset.get('metainfo') or {}), 'classes': record.classes}
        start, stop = dataset.get('part') or (None, None)
        is_by_share = stop == 1 and start != 0 if split == 'train' else start == 0
        if record.val_share and is_by_share:
            dataset['part'] = (record.val_share, 1) if split == 'train' else (0, record.val_share)
            if record.val_images:
                dataset['held_out'] = '\n'.join(record.val_images)  # Formatting a long list would slow every save.
