"""Set the number of classes in a model's config, and check it against the labels."""

from __future__ import annotations

import os.path
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

from .._utils import InputError, walk_dicts
from ._edits import differences, dotted, flat_settings, set_setting
from ._variables import evaluate_again

_COUNT_KEYS = ('num_classes', 'num_things_classes')
_PARTS_WITH_OTHER_CLASSES = frozenset({'rpn_head', 'backbone', 'semantic_head', 'language_model'})
_SAMPLES_TO_TRY = 20


def _parts(model: Any) -> Iterator[tuple[str, dict]]:
    """Yield every dict that may concern the dataset's classes, with the key under which it stands."""
    for key_path, part in walk_dicts(model):
        if _PARTS_WITH_OTHER_CLASSES.isdisjoint(key_path):
            keys = [key for key in key_path if isinstance(key, str)]
            yield keys[-1] if keys else '', part


def _class_counts(model: Any) -> list[int]:
    return [part[key] for _, part in _parts(model) for key in _COUNT_KEYS if isinstance(part.get(key), int)]


def set_class_count(model: dict, count: int) -> None:
    """Set the number of classes in every head, assigner and loss of ``model``."""
    old_counts = set(_class_counts(model))
    for name, part in _parts(model):
        for key in _COUNT_KEYS:
            if key in part:
                part[key] = count
        # Mask2Former has one weight for every class, and then one for the background.
        weights = part.get('class_weight')
        if isinstance(weights, list) and len(weights) - 1 in old_counts and len(set(weights[:-1])) == 1:
            part['class_weight'] = [weights[0]] * count + [weights[-1]]
        if name == 'bbox_head' and not old_counts:  # It relies on its class's default.
            part['num_classes'] = count


def follow_class_count(cfg: Config, count: int) -> list[str]:
    """Size the model for ``count`` classes, with all that the config computes from its variable ``num_classes``.

    Returns a line for each setting that followed in this way, such as the weight of YOLOv5's class loss.
    """
    lines = []
    if cfg.get('num_classes', count) != count and os.path.isfile(cfg.filename or ''):
        current = flat_settings(cfg)
        before = flat_settings(evaluate_again(cfg))
        try:
            after = flat_settings(evaluate_again(cfg, num_classes=count))
        except Exception as error:  # A config is a program, and may raise anything.
            raise InputError(
                f'the data has {count} classes, and {cfg.filename} cannot be read with num_classes = {count}: '
                f'{type(error).__name__}: {error}'
            ) from error
        edited = differences(before, current)
        for key_path in differences(before, after):
            if key_path[0] == 'model' and key_path in current and key_path in after and key_path not in edited:
                set_setting(cfg, key_path, after[key_path])
                if isinstance(after[key_path], float):
                    lines.append(f"{dotted(key_path)}: {after[key_path]:g}, by the config's formula")
        cfg.num_classes = count
    set_class_count(cfg.get('model'), count)
    return lines


def check_labels(cfg: Config, dataset: Any) -> None:
    """Refuse a training set that gives the model a label for which its head has no output."""
    model = cfg.get('model')
    counts = _class_counts(model)
    labels_index_a_prompt = any('language_model' in part for _, part in _parts(model))
    if labels_index_a_prompt or not counts or not hasattr(dataset, 'get_data_info'):
        return
    outputs = max(counts)
    classes = getattr(dataset, 'metainfo', {}).get('classes') or ()
    if 0 < len(classes) <= outputs:
        return

    tried = 0
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        used = [each for each in info.get('instances', ()) if not each.get('ignore_flag')]
        label = max((each.get('bbox_label', 0) for each in used), default=0)
        if label < outputs:
            continue
        # The pipeline may renumber the labels, as YOLO-World's does.
        if any(each >= outputs for each in _labels_of(dataset[index])):
            name = f' ({classes[label]!r})' if label < len(classes) else ''
            raise InputError(
                f'{info.get("img_path")} has an object with the label {label}{name}, but the head has only {outputs} '
                f'classes. Set num_classes to {max(len(classes), label + 1)} throughout the model, as --data does.'
            )
        tried += 1
        if tried == _SAMPLES_TO_TRY:
            return


def _labels_of(item: dict) -> Any:
    instances = getattr(item.get('data_samples'), 'gt_instances', None)
    return getattr(instances, 'labels', ())
