"""Set up a Runner for a run, whether the command or ``CocoFolderRunner`` builds it."""

from __future__ import annotations

import copy
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import DATASETS, MODEL_WRAPPERS
from mmengine.runner import Runner, find_latest_checkpoint
from torch import distributed, nn

from .._utils import (
    add_run_listener,
    datasets_in,
    escape_unencodable_text,
    follow_loaders,
    follow_runs,
    short_type_name,
)
from ..models import check_heads, check_hooks, set_clocks
from ..transforms import mark_even_datasets
from ._record import Record, RecordHook, read_record, reads_prompts
from ._weights import WeightsHook
from ._work_folder import WorkFolderHook, first_weights, save_test_config

FOLDER_RUNNER = 'mmbatch.CocoFolderRunner'

# These reach any Runner whose config has a preprocessor or a Fused of ours, under mmdet's own scripts too.
add_run_listener('before_run', lambda runner: check_heads(runner.model, runner.cfg))
add_run_listener('before_train', lambda runner: set_clocks(runner.model, runner))
add_run_listener('before_train', check_hooks)
add_run_listener('after_train', lambda runner: set_clocks(runner.model, None))


@MODEL_WRAPPERS.register_module('MMBatchCpuDataParallel')
class _CpuDataParallel(MMDistributedDataParallel):
    def __init__(self, module: nn.Module, device_ids: Any, **options: Any) -> None:
        # torch has no SyncBatchNorm for the CPU.
        super().__init__(module=revert_sync_batchnorm(module), broadcast_buffers=False, **options)


def prepare_cpu_ranks(cfg: Config) -> None:
    """Without a GPU, join the other ranks over gloo, so that the Runner doesn't try to.

    mmengine's ``pytorch`` launcher assumes a GPU for each rank. This can go when its ``init_dist`` and
    ``Runner.wrap_model`` handle the CPU.
    """
    if cfg.get('launcher') == 'pytorch' and get_device() == 'cpu':
        distributed.init_process_group('gloo')
        unused = cfg.get('find_unused_parameters', False)
        cfg.setdefault('model_wrapper_cfg', {'type': 'MMBatchCpuDataParallel', 'find_unused_parameters': unused})


def without_saving_config() -> AbstractContextManager:
    """Return the context in which to build a Runner of ours, with the patches that it needs.

    A stock Runner saves its config as it is built, over whatever has that name. Ours leaves that to ``WorkFolderHook``.
    """
    escape_unencodable_text()
    follow_runs()
    follow_loaders(mark_even_datasets)  # The first Fused may be in a pipeline that a hook switches to.
    return patch.object(Runner, 'dump_config', lambda runner: None)


def prepare_training(runner: Runner) -> None:
    """Add the hooks of a training run, and follow a resumed run's record. The loaders must not be built yet."""
    cfg = runner.cfg
    checkpoint = cfg.get('load_from')
    if cfg.get('resume') and not checkpoint:
        checkpoint = find_latest_checkpoint(runner.work_dir)
    resumed = checkpoint if cfg.get('resume') else None

    saved = _config_to_save(cfg)
    if resumed:
        saved.load_from = first_weights(runner.work_dir, resumed)
    work_folder = WorkFolderHook(runner, saved, resumed)
    for hook in (work_folder, *work_folder.hooks_for_results()):
        runner.register_hook(hook)
    runner.register_hook(RecordHook('resume' if resumed else 'train', checkpoint))
    if checkpoint:
        runner.register_hook(WeightsHook(checkpoint, fine_tuning=not resumed))
    training_sets = _folder_datasets(cfg.get('train_dataloader'))
    if resumed and training_sets:
        record = read_record(resumed)
        classes = DATASETS.build({**training_sets[0], 'pipeline': [], 'lazy_init': True}).metainfo.get('classes', ())
        record.check_resumes_on(classes, resumed)
        if set(classes) != set(record.classes):
            record = record._replace(classes=())
        for split in ('train', 'val'):
            _follow_record(runner, split, record)


def prepare_test(runner: Runner) -> None:
    """Save a test's config, add its hooks, and follow the checkpoint's record. The loader must not be built yet."""
    cfg = runner.cfg
    save_test_config(runner, _config_to_save(cfg))
    checkpoint = cfg.get('load_from')
    if not checkpoint:
        return
    runner.register_hook(WeightsHook(checkpoint, fine_tuning=False))
    runner.register_hook(RecordHook('test', checkpoint))
    if _folder_datasets(cfg.get('test_dataloader')):
        record = read_record(checkpoint)
        _follow_record(runner, 'test', record._replace(classes=()) if reads_prompts(runner) else record)


def _config_to_save(cfg: Config) -> Config:
    """Copy the config before a record is written into it.

    mmengine would treat class names in a saved file as a template, and a new run from that file starts afresh.
    """
    saved = copy.deepcopy(cfg)
    saved.setdefault('launcher', 'none')
    if saved.get('resume'):  # Whoever used the file would be taken back to that checkpoint.
        saved.resume = False
        saved.load_from = None
    if _folder_datasets(cfg.get('train_dataloader'), cfg.get('test_dataloader')):
        saved.setdefault('runner_type', FOLDER_RUNNER)  # With it, mmdet's own scripts go by the record too.
    return saved


def _folder_datasets(*loaders: Any) -> list[dict]:
    """Return the config of each ``CocoFolderDataset`` in the configs of these loaders."""
    datasets = [loader.get('dataset') for loader in loaders if isinstance(loader, dict)]
    return [part for each in datasets for part in datasets_in(each) if short_type_name(part) == 'CocoFolderDataset']


def _follow_record(runner: Runner, split: str, record: Record) -> None:
    """Give the split's datasets the classes and the images of ``record``."""
    # The Runner builds its loader from one copy of the config, and mmyolo's hook rebuilds it from the other.
    loaders = [getattr(runner, f'_{split}_dataloader'), runner.cfg.get(f'{split}_dataloader')]
    for dataset in _folder_datasets(*loaders):
        if record.classes:
            dataset['metainfo'] = {**(dataset.get('metainfo') or {}), 'classes': record.classes}
        if record.texts and dataset.get('with_texts'):
            dataset.setdefault('trained_texts', record.texts)
        start, stop = dataset.get('part') or (None, None)
        is_by_share = stop == 1 and start != 0 if split == 'train' else start == 0
        if record.val_share and is_by_share:
            dataset['part'] = (record.val_share, 1) if split == 'train' else (0, record.val_share)
            if record.val_images:
                dataset['held_out'] = '\n'.join(record.val_images)  # Formatting a long list would slow every save.
