"""Load and transfer validation batches faster. The model gets exactly what it got.

``test_dataloader`` stays as it is: ``DetInferencer`` needs its ``LoadImageFromFile``, and fails on a ``collate_fn``.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.registry import FUNCTIONS, TRANSFORMS

from ..._utils import configs_in, qualified_name, resolve, type_name
from ...transforms import TO_VALIDATION, find_step_access, is_cacheable_resize
from .._edits import Edit
from ._loading import packer_twin, plain_step
from ._pipelines import Pipeline, edit_steps, hooks_of, pipelines_in
from ._preprocessor import Replacement
from ._result import VALIDATION, Conversion, Options

_LOADER = 'mmbatch.LoadResizedImage'
_ANNOTATIONS = ('mmdet.LoadAnnotations', 'mmyolo.LoadAnnotations', 'mmbatch.LoadAnnotations')


def _deferring_masks(step: Any, scope: str | None, options: Options) -> Any:
    """Return a step that decodes bitmap masks only when they are read, or ``step`` itself if it decodes none."""
    plain = plain_step(step, scope, ['mmdet.LoadAnnotations'], options)
    if plain is None or not plain.get('with_mask') or not plain.get('poly2mask', True):
        return step
    return {**plain, 'type': 'mmbatch.LoadAnnotations', 'defer_masks': True}


def _cached(steps: list[Any], scope: str | None, options: Options) -> list[Any]:
    """Put ``LoadResizedImage`` in the place of the steps up to the first resize, if they allow it."""
    loader = plain_step(steps[0], scope, ['mmcv.LoadImageFromFile'], options)
    if loader is None:
        return steps
    inner = []
    for index, step in enumerate(steps[1:], start=1):
        kind = qualified_name(resolve(TRANSFORMS, step, scope))
        plain = plain_step(step, scope, [kind], options)
        if plain is None:
            break
        inner.append(plain)
        if is_cacheable_resize(kind, plain.get('keep_ratio', False)):
            loader.update(type=_LOADER, transforms=inner, **options.cache_arguments())
            return [loader, *steps[index + 1 :]]
        if kind not in _ANNOTATIONS:
            break
    return steps


def _convert_pipeline(pipeline: Pipeline, packs: bool, options: Options) -> Conversion:
    result = Conversion()
    steps = [_deferring_masks(step, pipeline.scope, options) for step in pipeline.steps]
    if any(new is not old for new, old in zip(steps, pipeline.steps)):
        result.changes.append('validation: ground-truth masks are decoded only if something reads them')
    if not options.no_cache and type_name(steps[0]) != _LOADER:
        steps = _cached(steps, pipeline.scope, options)
        if type_name(steps[0]) == _LOADER:
            resize = type_name(steps[0]['transforms'][-1])
            result.changes.append(f'validation: {_LOADER} keeps what {resize} gives in the cache')
        else:
            result.notes.append('Validation has no cache, as it does not begin by loading and resizing each image.')
    packer = packer_twin(pipeline, (), options)
    if packs and packer and type_name(steps[-1]) != type_name(packer):
        steps[-1] = packer
    result.edits += edit_steps(pipeline, steps)
    return result


def _can_pack(loader: dict[str, Any], pipelines: Sequence[Pipeline], options: Options) -> bool:
    """Whether the loader gives a detector's usual samples to the stock collate or to ours."""
    collate = loader.get('collate_fn', {'type': 'pseudo_collate'})
    name = qualified_name(resolve(FUNCTIONS, collate.get('type') if isinstance(collate, dict) else None, None))
    last = [pipeline for pipeline in pipelines if not any(configs_in(pipeline.after))]
    usual = bool(last) and all(packer_twin(pipeline, (), options) for pipeline in last)
    return usual and name in ('mmengine.pseudo_collate', 'mmbatch.packed_collate')


def convert_validation(settings: dict[str, Any], replacement: Replacement, options: Options) -> Conversion:
    loader = settings.get('val_dataloader')
    if not isinstance(loader, dict) or VALIDATION in options.keep:
        return Conversion()
    pipelines = list(pipelines_in(loader.get('dataset'), ('val_dataloader', 'dataset'), settings.get('default_scope')))
    # What keeps steps out of the preprocessor also leaves open whether it reads our batches.
    packs = replacement.collates and not replacement.stays and _can_pack(loader, pipelines, options)
    result = Conversion()
    for hook in () if options.no_cache else hooks_of(settings):
        line = None if options.trusts(hook.name) else find_step_access(hook.kind, TO_VALIDATION, switches=True)
        if line:  # The cache would hide the resize from it. No other step changes its place or its settings.
            result.notes.append(f'Validation has no cache, as the hook {hook.name} may change its steps, at {line}.')
            options = options._replace(no_cache=True)
    if packs and 'packed_collate' not in type_name(loader.get('collate_fn')):
        result.edits.append(Edit(('val_dataloader', 'collate_fn'), {'type': 'packed_collate'}))
        result.changes.append('validation: batches are transferred by packed_collate')
    for pipeline in pipelines:
        result += _convert_pipeline(pipeline, packs, options)
    result.changes = list(dict.fromkeys(result.changes))
    result.notes = list(dict.fromkeys(result.notes))
    return result
