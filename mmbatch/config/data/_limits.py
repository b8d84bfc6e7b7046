"""The limits on how many objects a model returns for an image, against how many the labels have."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.logging import print_log

from ..._utils import InputError, KeyPath, short_type_name, walk_dicts
from ...datasets import CocoFolderDataset
from ...datasets.metrics import limit_for
from .._edits import dotted

_QUERIES = ('num_queries', 'num_proposals')
"""The limits that are sizes of weights."""
_DETECTIONS = ('max_per_img', 'max_per_image', 'topk', 'top_k', 'corner_topk')
_CANDIDATES = ('nms_pre', 'num_dets')
"""The limits that count before duplicates are removed."""
_CANDIDATES_PER_OBJECT = 10  # As in mmdet's configs.

_IMAGES_TO_COUNT = 2000
_WORRYING_SHARE = 0.01


class _Limit(NamedTuple):
    """A setting that limits the detections, and the dict that it is in."""

    key_path: KeyPath
    parent: dict

    @property
    def key(self) -> str:
        return self.key_path[-1]

    @property
    def value(self) -> int:
        return self.parent[self.key]

    @property
    def counts_candidates(self) -> bool:
        return self.key in _CANDIDATES or 'rpn' in self.key_path

    def option(self, value: int) -> str:
        """Return the option for ``--cfg-options`` that gives the limit this value."""
        return f'{dotted(self.key_path)}={value}'


def _limits(cfg: Config) -> Iterator[_Limit]:
    for name in ('model', 'tta_model'):
        for key_path, part in walk_dicts(cfg.get(name), (name,)):
            is_tiled = short_type_name(part) == 'TiledDetector'
            is_for_testing = is_tiled or 'test_cfg' in key_path or 'tta_cfg' in key_path
            for key in _DETECTIONS + _CANDIDATES if is_for_testing else _QUERIES:
                if isinstance(part.get(key), int) and part[key] > 0:
                    yield _Limit((*key_path, key), part)
            if is_tiled:
                break  # The limits of the detector within apply to each tile.


def _raised(limits: list[_Limit], objects: int) -> Iterator[tuple[_Limit, int]]:
    """Yield each limit that has to rise for so many objects in an image, and its new value."""
    if all(limit.value >= objects for limit in limits):
        return
    for limit in limits:
        needed = limit_for(objects) * (_CANDIDATES_PER_OBJECT if limit.counts_candidates else 1)
        if limit.value < needed:
            yield limit, needed


def raise_limits(cfg: Config, most_objects: int) -> list[str]:
    """Let the model return ``most_objects`` for an image, as far as its queries allow. Return the lines to report.

    The number of queries stays, so that the checkpoints of a config fit it whatever the data.
    """
    limits = list(_limits(cfg))
    queries = [limit.value for limit in limits if limit.key in _QUERIES]
    options = []
    for limit, needed in list(_raised(limits, most_objects)):
        value = min([needed, *queries])
        if value > limit.value and limit.key not in _QUERIES:
            limit.parent[limit.key] = value
            options.append(limit.option(value))
    return [f'An image has {most_objects} objects, so {" ".join(options)}'] if options else []


def check_limits(cfg: Config, split: str, dataset: Any) -> None:
    """Warn if the model can't return all the objects of ``dataset``, which is that of ``split``: 'val' or 'test'.

    Raises:
        InputError: If a new run on a user's folder has too few queries, which can't be mended after training.
    """
    limits = [limit for limit in _limits(cfg) if limit.key_path[0] == 'model']
    if not limits or not hasattr(dataset, 'get_data_info'):
        return
    counts = []
    for index in range(0, len(dataset), len(dataset) // _IMAGES_TO_COUNT + 1):
        instances = dataset.get_data_info(index).get('instances', ())
        counts.append(sum(not each.get('ignore_flag') for each in instances))

    def share_beyond(limit: _Limit) -> float:
        return sum(max(count - limit.value, 0) for count in counts) / max(sum(counts), 1)

    too_low = [limit for limit in limits if share_beyond(limit) >= _WORRYING_SHARE]
    if not too_low:
        return
    lowest = min(too_low, key=lambda limit: limit.value)
    problem = (
        f'the model returns at most {lowest.value} objects for an image, and the {split} images have up to '
        f"{max(counts)}, so {share_beyond(lowest):.0%} of their objects can't be found"
    )
    options = ' '.join(limit.option(value) for limit, value in _raised(limits, max(counts)))
    has_too_few_queries = any(limit.key in _QUERIES for limit in too_low)
    is_new_run = split == 'val' and not cfg.get('resume')
    if has_too_few_queries and is_new_run and isinstance(dataset, CocoFolderDataset):
        without_weights = ' load_from=None, as those weights have fewer queries' if cfg.get('load_from') else ''
        raise InputError(f'{problem}. Add --cfg-options {options}{without_weights}.')
    fix = 'Train a new model with' if has_too_few_queries else 'To raise the limit, add'
    print_log(f'{problem}. {fix} --cfg-options {options}', logger='current', level=logging.WARNING)
