"""Set the number of classes, or of texts, in a model's config, and check it against the labels."""

from __future__ import annotations

import os.path
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

from .._utils import InputError, configs_in, dicts_in, short_type_name, type_name, walk_dicts
from ._edits import differences, dotted, flat_settings, set_setting
from ._variables import evaluate_again

_COUNT_KEYS = ('num_classes', 'num_things_classes')
_PARTS_WITH_OTHER_CLASSES = frozenset({'rpn_head', 'backbone', 'semantic_head', 'language_model'})
_SAMPLES_TO_TRY = 20
_TEXT_ENCODERS = ('language_model', 'text_model')
_MOST_TEXTS = 80  # What YOLO-World's published weights have seen with one image.
TEXT_STEPS = ('RandomLoadText', 'LoadText')


def has_text_encoder(cfg: Config) -> bool:
    """Tell whether the model is an open-vocabulary one, whose labels index its prompt."""
    return any(part.get(key) for part in dicts_in(cfg.get('model')) for key in _TEXT_ENCODERS)


def require_text_encoder(cfg: Config, option: str) -> None:
    """Refuse ``option`` for a closed-set model."""
    if not has_text_encoder(cfg):
        raise InputError(
            f'{option} needs an open-vocabulary model, such as YOLO-World, Grounding DINO or GLIP. The '
            f'{type_name(cfg.get("model"))} of {cfg.filename} has no text encoder, so it finds only the classes that '
            f'it was trained on. Leave out {option}.'
        )


def _parts(model: Any) -> Iterator[tuple[str, dict]]:
    """Yield every dict that may concern the dataset's classes, with the key under which it stands."""
    for key_path, part in walk_dicts(model):
        if _PARTS_WITH_OTHER_CLASSES.isdisjoint(key_path):
            keys = [key for key in key_path if isinstance(key, str)]
            yield keys[-1] if keys else '', part


def _class_counts(model: Any) -> list[int]:
    return [part[key] for _, part in _parts(model) for key in _COUNT_KEYS if isinstance(part.get(key), int)]


def set_class_count(cfg: Config, count: int) -> None:
    """Set the number of classes in every head, assigner and loss of the model."""
    if _is_yolo_world(cfg):
        _set_text_counts(cfg, count)
    else:
        _size_heads(cfg.get('model'), count)


def _is_yolo_world(cfg: Config) -> bool:
    model = cfg.get('model') or {}
    return 'num_train_classes' in model or 'YOLOWorld' in short_type_name(model)


def _set_text_counts(cfg: Config, count: int) -> None:
    """Size YOLO-World for ``count`` classes. In training, its head has an output for each text of an image."""
    model = cfg.model
    old_count = model.get('num_test_classes', _MOST_TEXTS)
    old_per_image = model.get('num_train_classes', _MOST_TEXTS)
    if has_text_encoder(cfg):
        is_sampled = old_per_image < old_count
        per_image = min(count, old_per_image if is_sampled else max(old_per_image, _MOST_TEXTS))
    elif count != old_count and (model.get('embedding_path') or model.get('reparameterized')):
        raise InputError(
            f'{cfg.filename} has no text encoder, but the stored embeddings of {old_count} texts, and the data has '
            f'{count} classes. Choose a config with a text_model, or store the embeddings of your classes and set '
            'num_classes.'
        )
    else:
        per_image = count
        if 'num_prompts' in model:
            model.num_prompts = count

    model.update(num_train_classes=per_image, num_test_classes=count)
    _size_heads(model, per_image)
    for step in configs_in([cfg.get('train_dataloader'), cfg.get('custom_hooks'), model]):
        if short_type_name(step) == 'RandomLoadText':
            step['max_num_samples'] = per_image
            if min(step.get('num_neg_samples', [_MOST_TEXTS])) >= min(old_count, old_per_image):  # As many as fit.
                step['num_neg_samples'] = (count, count)
        elif short_type_name(step) == 'PadTexts':
            step['count'] = per_image
    for name, value in dict(num_classes=count, num_training_classes=per_image).items():
        if name in cfg:
            cfg[name] = value


def _size_heads(model: Any, count: int) -> None:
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
    if _is_yolo_world(cfg):
        set_class_count(cfg, count)
        per_image = cfg.model.num_train_classes
        return [f'Each training image is shown {per_image} of the {count} texts'] if per_image < count else []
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
    set_class_count(cfg, count)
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
