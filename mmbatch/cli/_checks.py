"""Checks before the first iteration, for faults that would otherwise show late or never."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, FUNCTIONS
from mmengine.runner import Runner
from torch import nn

from .._utils import InputError
from ..config import toolbox_of

_FLAT = ('flat_collate', 'yolov5_collate', 'yolow_collate')
_STACKED = "dict(type='flat_collate')"
_LISTED = "dict(type='flat_collate', use_ms_training=True)"
_PSEUDO = "dict(type='pseudo_collate')"
_PACKED = "dict(type='packed_collate')"

# What the hosts' preprocessors take in training. In evaluation all of them take samples.
_TAKES = {
    'DetDataPreprocessor': _PSEUDO,
    'YOLOv5DetDataPreprocessor': _STACKED,
    'YOLOWDetDataPreprocessor': _STACKED,
    'PPYOLOEDetDataPreprocessor': _LISTED,
}


def _collate_name(loader: dict, line: str) -> str:
    collate = loader.get('collate_fn', {'type': 'pseudo_collate'})
    if not isinstance(collate, dict) or 'type' not in collate:
        raise InputError(f'{line} is {collate!r}, but must be a dict with a type, such as {_PACKED}.')
    name = collate['type']
    if not isinstance(name, str):
        return getattr(name, '__name__', repr(name))
    dataset = loader['dataset'].get('type')
    if isinstance(dataset, str):
        # A project registers its collate functions when its datasets are imported.
        with DATASETS.switch_scope_and_registry(loader['dataset'].get('_scope_')) as registry:
            registry.get(dataset)
    if FUNCTIONS.get(name) is None:
        fix = "Add 'mmbatch.aliases' to custom_imports." if name in _FLAT else 'Check its spelling and custom_imports.'
        raise InputError(f'{line} names {name!r}, which is not registered. {fix}')
    return name.rpartition('.')[2]


def check_collate(cfg: Config, model: nn.Module, split: str) -> None:
    """Raise an error that names the config line to change. Collates and preprocessors of a user's own pass."""
    loader = cfg.get(f'{split}_dataloader')
    line = f'{split}_dataloader.collate_fn'
    if loader is None:
        return
    name = _collate_name(loader, line)
    if name in _FLAT:
        gives = _LISTED if loader['collate_fn'].get('use_ms_training') else _STACKED
    else:
        gives = {'pseudo_collate': _PSEUDO, 'packed_collate': _PACKED}.get(name, '')
    if split != 'train' and name in _FLAT:
        raise InputError(f'{line} is {name}, whose batches lack the metainfo that evaluation needs. Remove that line.')

    while hasattr(model, 'module'):  # distributed and test-time augmentation wrappers
        model = model.get_submodule('module')
    preprocessor = model.get_submodule('data_preprocessor')
    # Go by the class that defines forward, since a subclass with its own may take anything.
    reader = type(preprocessor).forward.__qualname__.partition('.')[0]
    if gives and reader in _TAKES:
        takes = _TAKES[reader] if split == 'train' else _PSEUDO
        if gives != takes:
            output = '' if _TAKES[reader] == _PSEUDO else " with output='flat'"
            raise InputError(
                f'{reader} cannot take the batches of {name}. Set model.data_preprocessor.type to '
                f"'mmbatch.BatchPreprocessor'{output}, or {line} to {takes}."
            )

    head = type(getattr(model, 'bbox_head', model))
    if split == 'train' and getattr(preprocessor, 'output', None) == 'flat' and head.__module__.startswith('mmdet.'):
        raise InputError(f"{head.__name__} cannot take flat targets. Set model.data_preprocessor.output to 'samples'.")


_SAMPLES = 64
CHECK_THE_CLASSES = 'The classes in its metainfo must be spelt as the categories in its ann_file, capitals included.'


@contextlib.contextmanager
def same_random_numbers() -> Iterator[None]:
    """A seeded run must not depend on what was tried before it."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


def _with_own_steps(dataset: Any) -> Any:
    """A copy that shares the annotations. Some steps keep a cache of images, which a trial must not fill."""
    trial = copy.copy(dataset)
    parts = vars(trial)
    if 'dataset' in parts:
        parts['dataset'] = _with_own_steps(parts['dataset'])
    if isinstance(parts.get('datasets'), list):
        parts['datasets'] = [_with_own_steps(part) for part in parts['datasets']]
    if 'pipeline' in parts:
        parts['pipeline'] = copy.deepcopy(parts['pipeline'], {id(dataset): trial})
    return trial


def _may_have_objects(item: Any) -> bool:
    """True also for a sample of another form than a detector's usual one."""
    sample: Any = item.get('data_samples') if isinstance(item, dict) else None
    instances = getattr(sample, 'gt_instances', None)
    if instances is None or not instances.keys() or 'gt_sem_seg' in sample:
        return True
    return len(instances) > 0


def _annotated_objects(dataset: Any) -> Iterator[dict[str, Any]] | None:
    """All of them, or None if the dataset doesn't tell."""
    while not hasattr(dataset, 'get_data_info') and hasattr(dataset, 'dataset'):
        dataset = dataset.dataset
    if not hasattr(dataset, 'get_data_info'):
        return None
    return (each for index in range(len(dataset)) for each in dataset.get_data_info(index).get('instances', ()))


def _loads_masks(step: Any) -> bool:
    """Whether a dataset, a pipeline or a step does so."""
    if isinstance(step, list):
        return any(map(_loads_masks, step))
    parts = [getattr(step, key, None) for key in ('dataset', 'datasets', 'pipeline', 'transforms', 'steps')]
    return getattr(step, 'with_mask', False) or any(_loads_masks(part) for part in parts if part is not None)


def check_objects(dataset: Any) -> str | None:
    """Return a warning if no sample of a trial has an object. Raises an ``InputError`` if none ever can.

    The trial ends at the first object, so it usually costs one sample.
    """
    try:
        trial = _with_own_steps(dataset)
    except TypeError:  # A step holds something that can't be copied, such as an open file.
        return None
    indices = np.random.default_rng(0).permutation(len(dataset))[:_SAMPLES].tolist()
    with same_random_numbers():
        if not indices or any(_may_have_objects(trial[index]) for index in indices):
            return None
    problem = f'no object reaches the model in {len(indices)} samples of the training set'
    objects = _annotated_objects(dataset)
    if objects is None:
        return f'{problem}. Check its labels, and the crops and filters of its pipeline.'
    kinds = {(bool(each.get('ignore_flag')), bool(each.get('mask'))) for each in objects}
    has_outlines = [has_outline for is_ignored, has_outline in kinds if not is_ignored]
    if not kinds:
        raise InputError(f'{problem}, as it has no labels. {CHECK_THE_CLASSES}')
    if not has_outlines:
        raise InputError(f'{problem}, as all its labels are regions to ignore. Check iscrowd in its ann_file.')
    if _loads_masks(dataset) and not any(has_outlines):
        raise InputError(
            f'{problem}. The pipeline loads masks and drops each object without one, and the labels have no '
            'outlines. Export them with a segmentation, or choose a config without masks or mask-refine.'
        )
    return (
        f'{problem}, although it has labels. Unless objects are that rare, check the crops and filters of its pipeline.'
    )


@torch.no_grad()
def _validate_one_image(runner: Runner) -> None:
    loader = runner.val_dataloader
    evaluator = runner.build_evaluator(runner.cfg.val_evaluator)
    evaluator.dataset_meta = loader.dataset.metainfo
    try:
        batch = loader.collate_fn([loader.dataset[0]])
        (output,) = runner.model.eval().val_step(batch)
        evaluator.process([output], batch)
    except Exception:
        runner.logger.error('Validation fails on its first image, so training has not begun.')
        raise
    finally:
        runner.model.train()
    wants_masks = any('segm' in getattr(metric, 'metrics', ()) for metric in evaluator.metrics)
    if wants_masks and 'masks' not in output.get('pred_instances', ()):
        raise InputError("val_evaluator measures 'segm', but the model predicts no masks. Set its metric to 'bbox'.")


def preflight(runner: Runner) -> None:
    if toolbox_of(runner.cfg):  # These faults are a detector's, and mmdet may not be installed.
        return
    from ..config import check_labels
    from ..config.data import check_limits
    from ..datasets import CocoFolderDataset

    try:
        training_set = runner.train_dataloader.dataset
    except ValueError as error:
        if 'at least one array to concatenate' not in str(error):  # mmengine's way to say that no sample is left
            raise
        raise InputError(f'filter_cfg leaves no image in the training set. {CHECK_THE_CLASSES}') from error
    validation_set = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
    with same_random_numbers():
        check_labels(runner.cfg, training_set)
        check_limits(runner.cfg, 'val', validation_set)
        if isinstance(validation_set, CocoFolderDataset):
            _validate_one_image(runner)
