"""Notice a training pipeline that lets no object through. Such a run goes on for hours, and learns nothing."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .._errors import InputError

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
