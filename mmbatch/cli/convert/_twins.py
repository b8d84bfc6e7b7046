"""Which steps of a pipeline a batch transform can stand in for, and why the others stay."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.registry import TRANSFORMS

from mmbatch.transforms._base import Compose

from ._names import label, origin, resolve, scope_of
from ._schedule import Pipeline

FROM_DATASET = ('Mosaic', 'MixUp')
MIXING = (*FROM_DATASET, 'CachedMosaic', 'CachedMixUp')
_RESIZES = ('Resize', 'RandomResize', 'RandomChoiceResize')
_GEOMETRIC = (*MIXING, *_RESIZES, 'RandomCrop', 'RandomFlip', 'Pad', 'RandomAffine')
_COLOUR = ('YOLOXHSVRandomAug',)
# mmdet uses these three of mmcv's as they are. mmcv's Resize, Pad and RandomFlip don't move masks, and have no twins.
_OF_MMCV = ('RandomResize', 'RandomChoiceResize', 'RandomChoice')
TWINS = {
    f'{"mmcv" if name in _OF_MMCV else "mmdet"}.{name}': name
    for name in (*_GEOMETRIC, *_COLOUR, 'FilterAnnotations', 'RandomChoice')
}

# Metainfo that the steps write. The twins write the keys of the first table too, and not those of the second.
_WRITTEN = {
    'flip': ('RandomFlip',),
    'flip_direction': ('RandomFlip',),
    'scale_factor': _RESIZES,
    'homography_matrix': (*_RESIZES, 'RandomCrop', 'RandomFlip'),
    'pad_shape': ('Pad',),
}
_LOST = {
    'scale': _RESIZES,
    'keep_ratio': _RESIZES,
    'scale_idx': ('RandomChoiceResize',),
    'pad_fixed_size': ('Pad',),
    'pad_size_divisor': ('Pad',),
}


class Verdict(NamedTuple):
    """The config of a step's twin, or else the reason why it stays."""

    twin: dict[str, Any] | None
    reason: str = ''


class _Stays(Exception):
    pass


def dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every config with a type in ``value``, at any depth."""
    if isinstance(value, dict) and 'type' in value:
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from dicts_in(item)


def names_in(value: Any) -> set[str]:
    """The types in ``value``, without their scopes."""
    return {label(config).rpartition('.')[2] for config in dicts_in(value)}


def _meta_keys(packer: dict[str, Any], kind: Any) -> Sequence[str]:
    return packer.get('meta_keys', inspect.signature(kind).parameters['meta_keys'].default)


def packer_twin(pipeline: Pipeline, moved: Any) -> dict[str, Any] | None:
    """The step that ends ``pipeline`` once the twins in ``moved`` have left it, or None if its own is unknown."""
    packer = pipeline.steps[-1] if pipeline.steps else None
    kind = resolve(TRANSFORMS, packer, pipeline.scope)
    name = origin(kind)
    if not isinstance(packer, dict) or name not in (
        'mmdet.PackDetInputs',
        'mmyolo.PackDetInputs',
        'mmbatch.PackDetInputs',
    ):
        return None
    twin = {'type': 'mmbatch.PackDetInputs'} | {k: v for k, v in packer.items() if k not in ('type', '_scope_')}
    if name == 'mmyolo.PackDetInputs':
        twin['packer'] = name
    if twin.get('packer', 'mmdet.PackDetInputs') != 'mmdet.PackDetInputs':
        # mmyolo's insists on every key, and the twins write these only after it.
        keys = _meta_keys(twin, resolve(TRANSFORMS, twin['packer'], None))
        if late := [key for key in keys if names_in(moved) & set(_WRITTEN.get(key, ()))]:
            twin['meta_keys'] = tuple(key for key in keys if key not in late)
    return twin


def _obstacles(pipeline: Pipeline) -> Iterator[tuple[Sequence[str], str]]:
    """What the pipeline loads or packs that some twins treat otherwise than the steps do: those twins, and why."""
    for step in dicts_in([pipeline.wrapped, pipeline.steps]):
        name = label(step).rpartition('.')[2]
        if step.get('with_seg', name == 'LoadPanopticAnnotations'):
            yield (*MIXING, 'RandomAffine'), 'it leaves the semantic map as it is, and its twin would not'
        if step.get('with_keypoints') or name == 'LoadProposals':
            yield (*_GEOMETRIC, 'FilterAnnotations'), 'its twin treats keypoints and proposals otherwise'
        if step.get('box_type') not in (None, 'hbox') or name in ('ConvertBoxType', 'Polygon2Mask'):
            yield (*_GEOMETRIC, 'FilterAnnotations'), f'{label(step)} gives targets that its twin treats otherwise'
        floats = step.get('to_float32') or name in ('PhotoMetricDistortion', 'Normalize')
        if floats or not str(step.get('color_type', 'color')).startswith('color'):
            yield _COLOUR, f'its twin needs colour images of uint8, which {label(step)} does not give'
    for key in pipeline.steps[-1].get('meta_keys', ()):
        if key in ('text', 'texts', 'tokens_positive'):
            yield MIXING, f"images may differ in '{key}', which it ignores, and its twin would merge or refuse"
        elif key == 'img' or key.startswith('gt_'):
            yield tuple(TWINS.values()), f"meta_keys has '{key}', which its twin would not update"
        else:
            yield _LOST.get(key, ()), f"meta_keys has '{key}', which its twin does not write"


def _literal(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_literal, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _Stays(f'its argument {value!r} is not plain data')


def _twin(step: Any, scope: str | None, barred: dict[str, str]) -> dict[str, Any]:
    kind = resolve(TRANSFORMS, step, scope)
    if kind is None:
        raise _Stays('it is not registered here')
    name = TWINS.get(origin(kind)) if isinstance(step, dict) else None
    if name is None:
        namesake = getattr(kind, '__name__', '') in TWINS.values()
        raise _Stays(f"it is {origin(kind)}, and only mmdet's has a twin" if namesake else 'it has no twin')
    if name in barred:
        raise _Stays(barred[name])
    scope = scope_of(step, scope)
    arguments = {key: value for key, value in step.items() if key not in ('type', '_scope_')}
    if name in ('RandomResize', 'RandomChoiceResize'):
        resize = {'type': arguments.pop('resize_type', 'Resize')}
        if (found := origin(resolve(TRANSFORMS, resize, scope))) != 'mmdet.Resize':
            raise _Stays(f"it resizes with {found or label(resize)}, and only mmdet's Resize has a twin")
    elif name == 'RandomChoice':
        barred = barred | dict.fromkeys(FROM_DATASET, 'a dataset gives it no partners there')
        arguments['transforms'] = [_choice(choice, scope, barred) for choice in arguments.get('transforms', ())]
    fill = arguments.get('border_val') if name == 'RandomAffine' else None
    if name == 'Pad' and isinstance(values := arguments.get('pad_val'), dict) and isinstance(values.get('img'), float):
        fill = values['img']
    if isinstance(fill, int | float) and fill:
        raise _Stays(f'given the one number {fill}, OpenCV fills only the first channel, and its twin would fill all')
    twin = {'type': f'mmbatch.{name}', **_literal(arguments)}
    try:
        Compose([twin])
    except (TypeError, ValueError) as error:
        raise _Stays(f'its twin refuses the arguments ({error})') from None
    return twin


def _choice(choice: Any, scope: str | None, barred: dict[str, str]) -> list[dict[str, Any]]:
    twins = []
    for step in choice if isinstance(choice, list | tuple) else [choice]:
        try:
            twins.append(_twin(step, scope, barred))
        except _Stays as stays:
            raise _Stays(f'{label(step)} inside it stays: {stays}') from None
    return twins


def judge(pipeline: Pipeline, barred: dict[str, str]) -> list[Verdict]:
    """Judge each step before the packing one, on its own. ``barred`` maps twins that are ruled out to the reason."""
    if packer_twin(pipeline, ()) is None:
        return [Verdict(None, 'the pipeline does not end in PackDetInputs')] * (len(pipeline.steps) - 1)
    barred = {name: reason for names, reason in _obstacles(pipeline) for name in names} | barred
    if pipeline.wrapped is None:
        barred |= dict.fromkeys(FROM_DATASET, 'it is not in the pipeline of a MultiImageMixDataset')
    verdicts = []
    for step in pipeline.steps[:-1]:
        try:
            verdicts.append(Verdict(_twin(step, pipeline.scope, barred)))
        except _Stays as stays:
            verdicts.append(Verdict(None, str(stays)))
    return verdicts
