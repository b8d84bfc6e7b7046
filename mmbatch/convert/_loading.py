"""Put ``LoadShrunkImage`` in the place of the loading steps, where the recipe loses no detail by it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.registry import TRANSFORMS

from ..config import Address, arguments_of, dicts_in, label, origin, resolve, short_label, value_at, without
from ..transforms import EVERY_PIXEL, Compose, Detail, Mixing
from ._declarations import declaration
from ._options import Options
from ._pipelines import Pipeline

LOADER = 'mmbatch.LoadShrunkImage'
POLYGON_MASKS = 'mmbatch.Polygon2Mask'
_ANNOTATIONS = ('mmdet.LoadAnnotations', 'mmyolo.LoadAnnotations')


def _built(twin: dict[str, Any]) -> Any:
    (transform,) = Compose([without(twin, ('skip_key',))]).transforms
    return transform


def _twins(step: Any, skipped: Sequence[str]) -> list[dict[str, Any]] | None:
    """Those that run in a ``Fused``. None for another step."""
    if label(step) != 'mmbatch.Fused':
        return None
    return [twin for twin in step['transforms'] if twin.get('skip_key', short_label(twin)) not in skipped]


def _detail(
    steps: Sequence[Any], scope: str | None, afterwards: Detail, skipped: Sequence[str] | None = None
) -> Detail:
    """How much ``steps`` keep of an image that enters them, be it as the first part or as a partner.

    ``skipped`` is given for the steps of a ``MultiImageMixDataset``.
    """
    own: list[Detail] = []
    partners: list[Detail] = []
    for step in steps:
        twins = _twins(step, skipped or ())
        if twins is None:
            own.append(EVERY_PIXEL)
            # Within a MultiImageMixDataset, such a step is handed images as they were loaded.
            if skipped is not None and 'get_indexes' in dir(resolve(TRANSFORMS, step, scope)):
                partners.append(EVERY_PIXEL)
        for transform in map(_built, twins or ()):
            own.append(transform.detail())
            partners += [
                mixer.partner_detail()
                for mixer in transform.modules()
                if isinstance(mixer, Mixing)
                and (not mixer.pre_transform if mixer.partners == 'dataset' else mixer.as_loaded)
            ]
    return Detail.of_any([Detail.of_chain([*own, afterwards]), *partners])


def plain_step(step: Any, scope: str | None, kinds: Sequence[str], options: Options) -> dict[str, Any] | None:
    """The config of ``step`` as data that means the same in any scope, if it is of one of ``kinds``."""
    kind = origin(resolve(TRANSFORMS, step, scope))
    if not isinstance(step, dict) or kind not in kinds or options.keeps(step, scope):
        return None
    try:
        return {'type': kind, **ast.literal_eval(repr(arguments_of(step)))}
    except (SyntaxError, ValueError):
        return None


def _can_shrink(targets: dict[str, Any]) -> bool:
    if targets.get('with_seg') or targets.get('with_keypoints'):
        return False
    return targets.get('box_type') in (None, 'hbox')


def _only_move_pixels(steps: Sequence[Any]) -> bool:
    """Whether the rest of a pipeline gives bytes the result that it gives floats, but for rounding."""
    if len(steps) != 2 or short_label(steps[1]) != 'PackDetInputs':
        return False
    twins = _twins(steps[0], ())
    return twins is not None and all(declaration(twin).only_moves for twin in twins)


def _load_bytes(steps: list[Any], scope: str | None, options: Options) -> bool:
    """Turn ``to_float32`` off, in place, if no step needs it. Return whether it was turned off."""
    image = plain_step(steps[0], scope, ['mmcv.LoadImageFromFile'], options) if steps else None
    if image is None or not image.get('to_float32'):
        return False
    if not _only_move_pixels(steps[2:]) or plain_step(steps[1], scope, _ANNOTATIONS, options) is None:
        return False
    steps[0] = {**image, 'to_float32': False}
    return True


def _loads_bitmaps(targets: dict[str, Any]) -> bool:
    return bool(targets.get('with_mask') and targets.get('poly2mask', targets['type'] == _ANNOTATIONS[0]))


def _our_annotations(targets: dict[str, Any]) -> dict[str, Any]:
    ours = {**targets, 'type': 'mmbatch.LoadAnnotations'}
    if targets['type'] != _ANNOTATIONS[0]:
        ours['loader'] = targets['type']
    return ours


def swap_polygon_masks(steps: list[Any], pipeline: Pipeline, options: Options) -> None:
    """Put mmbatch's ``Polygon2Mask`` in the place of mmyolo's among ``steps``, the new ones of ``pipeline``."""
    for index, step in enumerate(steps):
        config = plain_step(step, pipeline.scope, ['mmyolo.Polygon2Mask'], options)
        if config and not config.pop('coco_style', False) and step['type'] not in pipeline.skipped:
            steps[index] = {**config, 'type': POLYGON_MASKS}


def _swap(steps: list[Any], scope: str | None, afterwards: Detail, options: Options) -> Iterator[Detail]:
    """Edit ``steps`` and their partners' pipelines in place, and yield the detail that each new loader keeps."""
    for step in steps:
        for twin in list(_mixers_that_load(_twins(step, ()))):
            yield from _swap(twin['pre_transform'], scope, _built(twin).partner_detail(), options)
    image = plain_step(steps[0], scope, ['mmcv.LoadImageFromFile', 'mmpose.LoadImage'], options) if steps else None
    if image is None:
        return
    targets = plain_step(steps[1], scope, _ANNOTATIONS, options) if len(steps) > 1 else None
    detail = _detail(steps[2:], scope, afterwards) if targets and _can_shrink(targets) else EVERY_PIXEL
    shrinks = detail != EVERY_PIXEL
    if targets and (shrinks or _loads_bitmaps(targets)):
        targets = _our_annotations(targets)
        steps[1] = targets
    if not shrinks and not options.cache:
        return
    loader = {**image, 'type': LOADER, 'transforms': []}
    if shrinks:
        del steps[1]
        loader.update(transforms=[targets], scale=detail.scale, fit=detail.fit, exact=detail.exact, enlarge=False)
    if options.cache:
        loader.update(cache=options.cache, cache_size=options.cache_size)
    steps[0] = loader
    yield detail


def _mixers_that_load(twins: Any) -> Iterator[dict[str, Any]]:
    """Not those within their ``pre_transform``."""
    mixers = [twin for twin in dicts_in(twins) if twin.get('partners') == 'dataset' and twin.get('pre_transform')]
    inner = {id(config) for mixer in mixers for config in dicts_in(mixer['pre_transform'])}
    return (mixer for mixer in mixers if id(mixer) not in inner)


def _afterwards(
    pipeline: Pipeline, pipelines: Sequence[Pipeline], new: dict[Address, list[Any]], settings: dict[str, Any]
) -> Detail:
    """What a ``MultiImageMixDataset`` keeps of the images from ``pipeline``, at any time in the run."""
    # The wrapper's own pipeline comes first, and then those to which hooks switch it.
    outer = [
        each for each in pipelines if any(part.get('pipeline') is pipeline.steps for part in dicts_in(each.wrapped))
    ]
    if not outer or list(dicts_in(pipeline.after)) != list(dicts_in(outer[0].steps)):
        return EVERY_PIXEL
    at_first = value_at(settings, outer[0].address[:-1]).get('skip_type_keys') or ()
    later = outer[0].skipped[len(at_first) :]
    details = [
        _detail(new[each.address], each.scope, EVERY_PIXEL, skipped) for each in outer for skipped in (at_first, later)
    ]
    return Detail.of_any(details)


def shrink_loading(
    settings: dict[str, Any], pipelines: Sequence[Pipeline], new: dict[Address, list[Any]], options: Options
) -> Iterator[str]:
    """Edit the lists in ``new``, which are the steps of ``pipelines`` with ``Fused`` among them, and yield notes."""
    converts = any(label(part) == 'mmbatch.BatchPreprocessor' for part in dicts_in(settings['model']))
    changed = [_load_bytes(new[each.address], each.scope, options) for each in pipelines] if converts else []
    if any(changed):
        yield 'to_float32 is turned off, as no step needs it and the preprocessor converts. Pixels differ by rounding.'
    kept: list[Detail] = []
    for pipeline in pipelines:
        afterwards = _afterwards(pipeline, pipelines, new, settings)
        kept += _swap(new[pipeline.address], pipeline.scope, afterwards, options)
    sizes = dict.fromkeys(f'{detail.scale[0]}x{detail.scale[1]}' for detail in kept if detail.scale)
    if sizes:
        yield (
            f'The recipe keeps no detail beyond {" or ".join(sizes)}, so {LOADER} decodes a JPEG at a half, a quarter '
            'or an eighth where that still covers it, and loads the targets at that size. Such an image is averaged, '
            'where a stock resize skips pixels. --keep LoadImageFromFile decodes it whole.'
        )
    if options.cache and kept:
        whole = ' Some are kept whole, as the recipe may use all their detail.' if EVERY_PIXEL in kept else ''
        yield f'Decoded images are kept in {options.cache}, up to {options.cache_size:g} GB.{whole}'
    elif options.cache:
        yield '--cache has no effect, as no pipeline begins with a LoadImageFromFile that could be replaced.'
