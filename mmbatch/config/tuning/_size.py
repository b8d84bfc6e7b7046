"""``--imgsz``: scale every length in a config's pipelines and batch augments."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import Any

from mmengine.registry import MODELS, TASK_UTILS, TRANSFORMS

from ..._utils import InputError, KeyPath, dicts_in, short_type_name, walk, walk_dicts
from .._edits import RUNNER_KEYS
from ._parts import Changes, Part, largest_number

# The arguments that are lengths in pixels, by the names of the stock classes and of their twins.
_LENGTHS = {
    r'(Random|FixScale|Letter|YOLOv5KeepRatio|Batch)?Resize|Shrink|LoadShrunkImage': ('scale',),
    r'RandomChoiceResize': ('scales',),
    r'ResizeShortestEdge': ('scale', 'max_size'),
    r'FixShapeResize': ('width', 'height'),
    r'(Cached)?(Mosaic9?|MixUp)|YOLOXMixUp': ('img_scale',),
    r'(Seg)?RandomCrop': ('crop_size',),
    r'RandomCenterCropPad': ('crop_size', 'border'),
    r'(YOLOv5)?RandomAffine': ('border',),
    r'Pad|BatchFixedSizePad|Letterbox': ('size',),
    r'BatchSyncRandomResize|PPYOLOEBatchRandomResize': ('random_size_range',),
    r'MultiScale': ('sizes', 'size_range'),
    r'BatchShapePolicy': ('img_size',),
    r'RandomShift': ('max_shift_px',),
    r'ElasticDistortion': ('magnitude', 'spacing'),
}
_SETS_THE_SIZE = r'.*Resize|ResizeShortestEdge|Letterbox'
_MAY_BE_A_LENGTH = re.compile(r'(.*_)?(sizes?|scales?|shape|width|height|side|edge|length|border|px)(_range)?|imgsz')
_NO_LENGTH = re.compile(
    r'(batch|block|cache|kernel|min_bbox|pairwise)_size|.*(divisor|_val|_value)|mean|std|max_refetch'
)
_LEAST_LENGTH = 16  # In a step of the user's own, any argument from here up may be a length, whatever its name.
_SIZE_VARIABLES = ('img_scale', 'image_size', 'img_scales')
_EVALUATION = ('val_dataloader', 'test_dataloader')


def set_size(changes: Changes, size: int, training: bool) -> None:
    """Make ``size`` the longer side in evaluation. Without ``training``, only what a test reads is changed."""
    settings = changes.settings
    loaders = _EVALUATION if training else _EVALUATION[1:]
    found = {key: _evaluation_size(changes, key) for key in loaders if settings.get(key)}
    if not found:
        raise InputError(f'{changes.flag} is the size in evaluation, and the config has no {loaders[0]}.')
    _, old = next(iter(found.values()))
    stride = _stride(settings)
    if old % stride == 0 and size % stride:
        size = math.ceil(size / stride) * stride
        changes.say(f"the size is {size}, the next multiple of the model's stride, {stride}")
    ratio = Fraction(size, old)

    for key, (key_path, length) in found.items():
        if length != size:
            changes.require(key_path, None)
            _scale_steps(changes, key, Fraction(size, length), stride)
    if ratio == 1:
        return
    for key in ('train_dataloader', 'custom_hooks', 'default_hooks', 'model', 'data_preprocessor') if training else ():
        _scale_steps(changes, key, ratio, stride)
    if not training:
        _scale_steps(changes, 'model', ratio, stride)
    _scale_model(changes, ratio, training)

    # No run reads these, but for --tta. Other tools do: mmdeploy takes test_pipeline.
    silent = Changes(changes.flag, settings, ())
    for key in settings:
        if key in _SIZE_VARIABLES:
            settings[key] = _scaled(settings[key], ratio, stride)
        elif key not in RUNNER_KEYS or key == 'tta_pipeline':
            _scale_steps(silent, key, ratio, stride)


def _steps(changes: Changes, key: str) -> list[Part]:
    """Return the steps, batch augments and batch shapes under a top-level key."""
    places = re.compile(r'.*(pipeline|transform|batch_augments|batch_shapes_cfg).*')
    return [
        Part(changes.settings, key_path, TRANSFORMS, MODELS, TASK_UTILS)
        for key_path, config in walk_dicts(changes.settings.get(key), (key,))
        if 'type' in config and any(places.fullmatch(str(each)) for each in key_path)
    ]


def _lengths(step: Part) -> list[str]:
    """Return the arguments of a step that are lengths. A class of the user's own can name them in ``lengths``."""
    names = [name for pattern, names in _LENGTHS.items() if step.is_a(pattern) for name in names]
    names += getattr(step.kind, 'lengths', ())
    if str(step.arguments.get('crop_type')).startswith('relative'):
        return []
    return [name for name in dict.fromkeys(names) if largest_number(step.arguments.get(name))]


def _evaluation_size(changes: Changes, loader: str) -> tuple[KeyPath, int]:
    """Return the longer side to which a loader's last resize brings its images, after the setting that says so."""
    for step in reversed(_steps(changes, loader)):
        if _lengths(step) and (step.is_a(_SETS_THE_SIZE) or hasattr(step.kind, 'lengths')):
            name = max(_lengths(step), key=lambda name: largest_number(step.arguments[name]))
            return (*step.key_path, name), int(largest_number(step.arguments[name]))
    steps = ', '.join(step.name for step in _steps(changes, loader))
    raise InputError(
        f'{changes.flag} is the size in evaluation, but no known step of {loader} resizes to one: {steps}. Leave out '
        "the flag, and set the sizes in the config. A step of your own can name its sizes: lengths = ('scale',)."
    )


def _stride(settings: dict[str, Any]) -> int:
    """Return the number that the sides of the model's input must be multiples of."""
    stride = 32
    model = settings.get('model') or {}
    has_extra_levels = any('num_outs' in part for part in dicts_in(model))  # These take a map of any size.
    for key_path, value in walk([model, settings.get('data_preprocessor')]):
        key = key_path[-1] if key_path else None
        if key == 'pad_size_divisor' or (key in ('strides', 'featmap_strides') and not has_extra_levels):
            stride = max(stride, int(largest_number(value)))
    return stride


def _scaled(value: Any, ratio: Fraction, unit: int) -> Any:
    """Scale a length, or nested lists of them. A multiple of ``unit`` is rounded up to one."""
    if isinstance(value, (list, tuple)):
        return type(value)(_scaled(each, ratio, unit) for each in value)
    if type(value) is not int:
        return value * ratio if isinstance(value, float) else value
    if value <= 0:
        return value and -_scaled(-value, ratio, unit)
    return math.ceil(value * ratio / unit) * unit if value % unit == 0 else math.ceil(value * ratio)


def _scale_steps(changes: Changes, key: str, ratio: Fraction, stride: int) -> None:
    for step in _steps(changes, key):
        lengths = _lengths(step)
        for name, value in step.arguments.items():
            if name in lengths:
                changes.set_argument(step, name, _scaled(value, ratio, _unit(step, name, stride)))
            elif _may_be_a_length(step, name):
                changes.doubt((*step.key_path, name), value)


def _unit(step: Part, name: str, stride: int) -> int:
    if name == 'border':  # It is cut from both sides of a mosaic.
        return stride // 2
    # What keeps an image's proportions gives it any size, and is followed by padding.
    is_padded_later = step.arguments.get('keep_ratio') and step.is_a('(Random|RandomChoice|FixScale)?Resize')
    return 1 if name == 'max_shift_px' or (is_padded_later and not step.is_a('LetterResize')) else stride


def _may_be_a_length(step: Part, name: str) -> bool:
    if hasattr(step.kind, 'lengths') or _NO_LENGTH.fullmatch(name):
        return False
    largest = largest_number(step.arguments[name])
    if _MAY_BE_A_LENGTH.fullmatch(name):
        return largest > 1 and (isinstance(largest, int) or largest >= _LEAST_LENGTH)
    return not step.is_stock and largest >= _LEAST_LENGTH and not step.inherits(name)


def _scale_model(changes: Changes, ratio: Fraction, training: bool) -> None:
    # YOLOv5's and YOLOv7's objectness loss is a mean over the cells, so their recipes weigh it by the image's area.
    for key_path, head in changes.in_model('bbox_head') if training else ():
        if re.fullmatch(r'YOLOv(5|5Ins|7)Head', short_type_name(head)) and 'loss_weight' in head.get('loss_obj', ()):
            changes.set((*key_path, 'loss_obj', 'loss_weight'), head['loss_obj']['loss_weight'] * float(ratio**2))
    for key_path, value in changes.in_model(r'(img|image|input|tile)_(size|scale|shape)|centers'):
        if largest_number(value) and not {'roi_head', 'train_cfg'} & set(key_path):
            changes.doubt(key_path, value)
