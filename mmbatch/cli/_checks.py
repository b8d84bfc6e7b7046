"""Checks before the first iteration, for faults that would otherwise show late or never.

The collate must suit the model, objects must reach it, and validation must run.
"""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, FUNCTIONS, MODELS
from mmengine.runner import Runner
from torch import nn

from .._utils import (
    InputError,
    datasets_in,
    innermost_datasets,
    remove_prefix,
    resolve,
    short_type_name,
    type_name,
    wrapped_datasets,
)
from ..config import toolbox_of
from ..transforms import Transform

_TRIAL_SAMPLES = 64
_CHECK_THE_CLASSES = 'The classes in its metainfo must be spelt as the categories in its ann_file, capitals included.'

_FLAT = ('flat_collate', 'yolov5_collate', 'yolow_collate')
_STACKED = "dict(type='flat_collate')"
_LISTED = "dict(type='flat_collate', use_ms_training=True)"
_PSEUDO = "dict(type='pseudo_collate')"
_PACKED = "dict(type='packed_collate')"

# What the toolboxes' preprocessors take in training. In evaluation all of them take samples.
_TAKES = {
    'DetDataPreprocessor': _PSEUDO,
    'YOLOv5DetDataPreprocessor': _STACKED,
    'YOLOWDetDataPreprocessor': _STACKED,
    'PPYOLOEDetDataPreprocessor': _LISTED,
}


def _collate_name(loader: dict, key: str) -> str:
    collate = loader.get('collate_fn', {'type': 'pseudo_collate'})
    if not isinstance(collate, dict) or 'type' not in collate:
        raise InputError(f'{key} is {collate!r}, but must be a dict with a type, such as {_PACKED}.')
    name = collate['type']
    if not isinstance(name, str):
        return type_name(collate)
    dataset = loader['dataset'].get('type')
    if isinstance(dataset, str):
        # A project registers its collate functions when its datasets are imported.
        with DATASETS.switch_scope_and_registry(loader['dataset'].get('_scope_')) as registry:
            registry.get(dataset)
    if FUNCTIONS.get(name) is None:
        fix = "Add 'mmbatch.aliases' to custom_imports." if name in _FLAT else 'Check its spelling and custom_imports.'
        if FUNCTIONS.get(bare := remove_prefix(name, 'mmbatch.')):
            fix = f'Write type={bare!r}.'
        raise InputError(f'{key} names {name!r}, which is not registered. {fix}')
    return name.rpartition('.')[2]


def check_preprocessor(cfg: Config) -> None:
    """Raise if mmbatch's transforms stand where a data preprocessor can't run them."""
    preprocessor = (cfg.get('model') or {}).get('data_preprocessor') or {}
    if preprocessor.get('transforms') and short_type_name(preprocessor) in _TAKES:
        raise InputError(
            f'{short_type_name(preprocessor)} takes no transforms. Set model.data_preprocessor.type to '
            "'mmbatch.BatchPreprocessor'."
        )
    for step in preprocessor.get('batch_augments') or ():
        kind = resolve(MODELS, step, cfg.get('default_scope'))
        if isinstance(kind, type) and issubclass(kind, Transform):
            raise InputError(
                f'{type_name(step)} cannot run in batch_augments. List it in the transforms of '
                'mmbatch.BatchPreprocessor.'
            )


def check_collate(cfg: Config, model: nn.Module, split: str) -> None:
    """Raise an error that names the setting to change, if the model cannot take the batches of a split's collate.

    A collate or a preprocessor of the user's own passes.
    """
    loader = cfg.get(f'{split}_dataloader')
    key = f'{split}_dataloader.collate_fn'
    if loader is None:
        return
    name = _collate_name(loader, key)
    if name in _FLAT:
        gives = _LISTED if loader['collate_fn'].get('use_ms_training') else _STACKED
    else:
        gives = {'pseudo_collate': _PSEUDO, 'packed_collate': _PACKED}.get(name, '')
    if split != 'train' and name in _FLAT:
        raise InputError(f'{key} is {name}, whose batches lack the metainfo that evaluation needs. Remove that line.')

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
                f"'mmbatch.BatchPreprocessor'{output}, or {key} to {takes}."
            )

    head = type(getattr(model, 'bbox_head', model))
    if split == 'train' and getattr(preprocessor, 'output', None) == 'flat' and head.__module__.startswith('mmdet.'):
        raise InputError(f"{head.__name__} cannot take flat targets. Set model.data_preprocessor.output to 'samples'.")


@contextlib.contextmanager
def _same_random_numbers() -> Iterator[None]:
    """Restore the random generators afterwards, since a seeded run must not depend on what was tried before it."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


def _with_own_steps(dataset: Any) -> Any:
    """Return a copy of a dataset that shares its annotations. Some steps keep images, and a trial must leave none."""
    trial = copy.copy(dataset)
    parts = vars(trial)
    inner = {key_path: _with_own_steps(part) for key_path, part in wrapped_datasets(dataset).items()}
    if ('dataset',) in inner:
        parts['dataset'] = inner.pop(('dataset',))
    if inner:
        parts['datasets'] = list(inner.values())
    if 'pipeline' in parts:
        parts['pipeline'] = copy.deepcopy(parts['pipeline'], {id(dataset): trial})
    return trial


def _may_have_objects(item: Any) -> bool:
    """Whether a packed sample has objects. One of another form than a detector's usual one may."""
    sample: Any = item.get('data_samples') if isinstance(item, dict) else None
    instances = getattr(sample, 'gt_instances', None)
    if instances is None or not instances.keys() or 'gt_sem_seg' in sample:
        return True
    return len(instances) > 0


def _annotated_objects(dataset: Any) -> Iterator[dict[str, Any]] | None:
    """Return all the objects in a dataset's labels, or None if it doesn't tell them."""
    parts = innermost_datasets(dataset)
    if not all(hasattr(part, 'get_data_info') for part in parts):
        return None
    infos = (part.get_data_info(index) for part in parts for index in range(len(part)))
    return (each for info in infos for each in info.get('instances', ()))


def _loads_masks(step: Any) -> bool:
    """Whether a built step, a pipeline or a list of them loads masks."""
    if isinstance(step, list):
        return any(map(_loads_masks, step))
    inner = [getattr(step, key) for key in ('transforms', 'steps') if hasattr(step, key)]
    return getattr(step, 'with_mask', False) or _loads_masks(inner)


def check_objects(dataset: Any) -> str | None:
    """Return a warning if no sample of a trial has an object. Raises an ``InputError`` if none ever can.

    The trial ends at the first object, so it usually costs one sample.
    """
    try:
        trial = _with_own_steps(dataset)
    except TypeError:  # A step has something that can't be copied, such as an open file.
        return None
    indices = np.random.default_rng(0).permutation(len(dataset))[:_TRIAL_SAMPLES].tolist()
    with _same_random_numbers():
        if not indices or any(_may_have_objects(trial[index]) for index in indices):
            return None
    problem = f'no object reaches the model in {len(indices)} samples of the training set'
    objects = _annotated_objects(dataset)
    if objects is None:
        return f'{problem}. Check its labels, and the crops and filters of its pipeline.'
    kinds = {(bool(each.get('ignore_flag')), bool(each.get('mask'))) for each in objects}
    has_outlines = [has_outline for is_ignored, has_outline in kinds if not is_ignored]
    if not kinds:
        raise InputError(f'{problem}, as it has no labels. {_CHECK_THE_CLASSES}')
    if not has_outlines:
        raise InputError(f'{problem}, as all its labels are regions to ignore. Check iscrowd in its ann_file.')
    pipelines = [getattr(part, 'pipeline', None) for part in datasets_in(dataset)]
    if _loads_masks(pipelines) and not any(has_outlines):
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
    """Check a detector's training labels and its limits on detections, and validate one image of a data folder."""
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
        raise InputError(f'filter_cfg leaves no image in the training set. {_CHECK_THE_CLASSES}') from error
    validation_set = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
    with _same_random_numbers():
        check_labels(runner.cfg, training_set)
        check_limits(runner.cfg, 'val', validation_set)
        if isinstance(validation_set, CocoFolderDataset):
            _validate_one_image(runner)
