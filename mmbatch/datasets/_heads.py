"""The number of classes in a model's config."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

from .._errors import InputError

_COUNTS = ('num_classes', 'num_things_classes')
_OTHER_CLASSES = ('rpn_head', 'backbone', 'semantic_head', 'language_model')
_TRIES = 20


def _dicts(value: Any, name: str = '') -> Iterator[tuple[str, dict]]:
    """Every dict that may concern the data set's classes, with the key under which it stands."""
    if isinstance(value, dict) and name not in _OTHER_CLASSES:
        yield name, value
        for key in list(value):
            yield from _dicts(value[key], key)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _dicts(item, name)


def _counts(model: Any) -> list[int]:
    return [part[key] for _, part in _dicts(model) for key in _COUNTS if isinstance(part.get(key), int)]


def set_class_count(model: dict, count: int) -> None:
    """In every head, assigner and loss of ``model``."""
    before = set(_counts(model))
    for name, part in _dicts(model):
        part.update({key: count for key in _COUNTS if key in part})
        weights = part.get('class_weight')
        if isinstance(weights, list) and len(weights) - 1 in before and len(set(weights[:-1])) == 1:
            part['class_weight'] = weights[:1] * count + weights[-1:]  # Mask2Former weighs the background last.
        if name == 'bbox_head' and not before:  # It relies on its class's default.
            part['num_classes'] = count


def check_labels(cfg: Config, dataset: Any) -> None:
    """Refuse a training set that gives the model a label for which its head has no output."""
    counts, classes = _counts(cfg.get('model')), getattr(dataset, 'metainfo', {}).get('classes') or ()
    prompted = any('language_model' in part for _, part in _dicts(cfg.get('model')))  # Its labels index the prompt.
    if prompted or not counts or 0 < len(classes) <= max(counts) or not hasattr(dataset, 'get_data_info'):
        return
    limit, tries = max(counts), 0
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        used = [each for each in info.get('instances', ()) if not each.get('ignore_flag')]
        if (label := max((each.get('bbox_label', 0) for each in used), default=0)) < limit:
            continue
        # The pipeline may renumber the labels, as YOLO-World's does.
        given = getattr(getattr(dataset[index].get('data_samples'), 'gt_instances', None), 'labels', ())
        if any(each >= limit for each in given):
            name = f' ({classes[label]!r})' if label < len(classes) else ''
            raise InputError(
                f'{info.get("img_path")} has an object with the label {label}{name}, but the head has only {limit} '
                f'classes. Set num_classes to {max(len(classes), label + 1)} throughout the model, as --data does.'
            )
        if (tries := tries + 1) == _TRIES:
            return
