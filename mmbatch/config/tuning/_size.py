"""``--imgsz``: scale every length in a config's pipelines and batch augments."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import Any

from mmengine.config import Config

from ..._utils import InputError, KeyPath, dicts_in, short_type_name, walk
from .._edits import RUNNER_KEYS, FlatSettings, differences, run_settings
from .._variables import evaluate_again
from ._parts import TRAINING, Changes, Part, is_in_a_pipeline, largest_number

# The arguments that are lengths in pixels, by the names of the stock classes and of their twins.
_LENGTHS = {
    r'(Random|FixScale|Letter|YOLOv5KeepRatio|Batch)?Resize|Shrink|LoadShrunkImage': ('scale',),
    r'RandomChoiceResize': ('scales',),
    r'ResizeShortestEdge': ('scale', 'max_size'),
    r'FixShapeResize': ('width', 'height'),
    r'(Cached|MultiModal)?(Mosaic9?|MixUp)|YOLOX(MultiModal)?MixUp': ('img_scale',),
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
_SIZE_IN_A_MODEL = re.compile(r'(img|image|input|tile)_(size|scale|shape)|centers')
_SIZE_ELSEWHERE = re.compile(r'((img|image|input|crop|target)_)?(size|scale|shape)s?|imgsz')
SIZE_VARIABLES = ('img_scale', 'image_size')
_EVALUATION = ('val_dataloader', 'test_dataloader')


def set_size(changes: Changes, size: int, training: bool, cfg: Config) -> None:
    """Make ``size`` the longer side in evaluation. Without ``training``, only what a test reads is changed.

    ``cfg`` has the settings as they were before.
    """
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
    formulas = _formulas(cfg, ratio, stride) if ratio != 1 else {}

    for key, (key_path, length) in found.items():
        if length != size:
            changes.require(key_path, None)
            _scale(changes, key, Fraction(size, length), stride, formulas)
    if ratio == 1:
        return
    for key in TRAINING if training else ('model', 'data_preprocessor'):
        _scale(changes, key, ratio, stride, formulas)
    _scale_model(changes, ratio, formulas)

    # Only --tta reads one of these. Other tools do too: mmdeploy takes test_pipeline.
    unreported = Changes(changes.flag, settings, changes.given)
    for key in settings:
        if key in SIZE_VARIABLES:
            settings[key] = _scaled(settings[key], ratio, stride)
        elif key not in RUNNER_KEYS or key == 'tta_pipeline':
            _scale(unreported, key, ratio, stride, formulas)


def _formulas(cfg: Config, ratio: Fraction, stride: int) -> FlatSettings:
    """Return the settings that the config's files compute from a variable such as ``img_scale``, for the new size."""
    old = {name: cfg[name] for name in SIZE_VARIABLES if name in cfg}
    if not old:
        return {}
    try:
        before = run_settings(evaluate_again(cfg, **old))
        after = run_settings(
            evaluate_again(cfg, **{name: _scaled(value, ratio, stride) for name, value in old.items()})
        )
    except Exception:  # A config is a program, and may raise anything. A converted one refuses another size.
        return {}
    edited = differences(before, run_settings(cfg))
    return {
        key: after[key] for key in differences(before, after) if key in before and key in after and key not in edited
    }


def _lengths(step: Part) -> list[str]:
    """Return the arguments of a step that are lengths. A class of the user's own can name them in ``lengths``."""
    names = [name for pattern, names in _LENGTHS.items() if step.is_a(pattern) for name in names]
    names += getattr(step.kind, 'lengths', ())
    if str(step.arguments.get('crop_type')).startswith('relative'):
        return []
    return [name for name in dict.fromkeys(names) if largest_number(step.arguments.get(name))]


def _evaluation_size(changes: Changes, loader: str) -> tuple[KeyPath, int]:
    """Return the longer side to which a loader's last resize brings its images, after the setting that says so."""
    for step in reversed(changes.steps(loader)):
        if _lengths(step) and (step.is_a(_SETS_THE_SIZE) or hasattr(step.kind, 'lengths')):
            name = max(_lengths(step), key=lambda name: largest_number(step.arguments[name]))
            return (*step.key_path, name), int(largest_number(step.arguments[name]))
    steps = ', '.join(step.name for step in changes.steps(loader))
    raise InputError(
        f'{changes.flag} is the size in evaluation, but no known step of {loader} resizes to one: {steps}. Leave out '
        "the flag, and set the sizes in the config. A step of your own can name its sizes: lengths = ('scale',)."
    )


def _stride(settings: dict[str, Any]) -> int:
    """Return the number that the sides of the model's input must be multiples of."""
    stride = 32
    model = settings.get('model') or {}
    # The levels that such a neck adds take a map of any size.
    has_extra_levels = any('num_outs' in part or 'level_strides' in part for part in dicts_in(model))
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
    return math.ceil(value * ratio / unit) * unit if value % unit == 0 else max(round(value * ratio), 1)


def _scale(changes: Changes, key: str, ratio: Fraction, stride: int, formulas: FlatSettings) -> None:
    """Scale the lengths under a top-level key."""
    unknown = {}
    for step in changes.steps(key):
        lengths = _lengths(step)
        for name, value in step.arguments.items():
            if name in lengths:
                changes.set_argument(step, name, _scaled(value, ratio, _unit(step, name, stride)))
            elif _may_be_a_length(step, name):
                unknown[(*step.key_path, name)] = value
    for key_path, value in walk(changes.settings.get(key), (key,)):
        names = _SIZE_IN_A_MODEL if key == 'model' else _SIZE_ELSEWHERE
        is_a_size = names.fullmatch(str(key_path[-1])) and largest_number(value) >= _LEAST_LENGTH
        if is_a_size and not is_in_a_pipeline(key_path) and 'roi_head' not in key_path:
            unknown[key_path] = value
    for key_path, value in unknown.items():
        if key_path in formulas:
            changes.set(key_path, formulas[key_path])
        else:
            changes.note_unknown(key_path, value)


def _unit(step: Part, name: str, stride: int) -> int:
    """Return the number that an argument's lengths must stay multiples of."""
    if name == 'border':  # It is cut from both sides of a mosaic.
        return stride // 2
    # A long and a short edge only bound the size, and padding follows. A square's side may become that of the batch.
    resizes = step.is_a('(Random|RandomChoice|FixScale)?Resize') and not step.is_a('LetterResize')
    keeps_ratio = (resizes and step.arguments.get('keep_ratio')) or step.arguments.get('fit') == 'edges'
    lengths = {each for _, each in walk(step.arguments[name]) if isinstance(each, int)}
    is_free = name == 'max_shift_px' or any(each % stride for each in lengths) or (keeps_ratio and len(lengths) > 1)
    return 1 if is_free else stride


def _may_be_a_length(step: Part, name: str) -> bool:
    if hasattr(step.kind, 'lengths') or _NO_LENGTH.fullmatch(name):
        return False
    largest = largest_number(step.arguments[name])
    if _MAY_BE_A_LENGTH.fullmatch(name):
        return largest > 1 and (isinstance(largest, int) or largest >= _LEAST_LENGTH)
    return not step.is_stock and largest >= _LEAST_LENGTH and not step.inherits(name)


def _scale_model(changes: Changes, ratio: Fraction, formulas: FlatSettings) -> None:
    """Set what else in the model follows from the size."""
    followers = {key: value for key, value in formulas.items() if key[0] == 'model' and not is_in_a_pipeline(key)}
    # YOLOv5's and YOLOv7's objectness loss is a mean over the cells, so their recipes weigh it by the image's area. A
    # saved or a converted config has lost that formula.
    for key_path, head in changes.in_model('bbox_head'):
        if re.fullmatch(r'YOLOv(5|5Ins|7)Head', short_type_name(head)) and 'loss_weight' in head.get('loss_obj', ()):
            weight = head['loss_obj']['loss_weight'] * float(ratio**2)
            followers.setdefault((*key_path, 'loss_obj', 'loss_weight'), weight)
    # SSD's last strides are the image's size over that of a map.
    for key_path, anchors in changes.in_model('anchor_generator'):
        if short_type_name(anchors).endswith('SSDAnchorGenerator') and (*key_path, 'strides') not in followers:
            changes.note_unknown((*key_path, 'strides'), anchors.get('strides'))
    for key_path, value in followers.items():
        changes.set(key_path, value)
