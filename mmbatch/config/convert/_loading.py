"""Replace the steps that load and pack, where mmbatch's give the same results, and set their cache."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.config import Config
from mmengine.registry import TRANSFORMS

from ..._utils import (
    KeyPath,
    arguments_of,
    configs_in,
    qualified_name,
    resolve,
    short_type_name,
    type_name,
    walk_dicts,
    without,
)
from ...transforms import EVERY_PIXEL, Compose, MaxResolution, Mixing
from .._edits import Edit, apply_edits, settings_of, value_at
from ._pipelines import Pipeline
from ._result import VALIDATION, Conversion, Options
from ._twins import DECLARED, declaration, twins_in

LOADER = 'mmbatch.LoadShrunkImage'
POLYGON_MASKS = 'mmbatch.Polygon2Mask'
_ANNOTATIONS = ('mmdet.LoadAnnotations', 'mmyolo.LoadAnnotations')
_CACHING_STEPS = ('LoadShrunkImage', 'LoadResizedImage', 'LoadSegAnnotations')
_PHOTO = 3000, 4000
_COCO_IMAGE = 480, 640
_MMDET_PACKER = 'mmdet.PackDetInputs'
_MMYOLO_PACKER = 'mmyolo.PackDetInputs'
_OUR_PACKER = 'mmbatch.PackDetInputs'


def _built(twin: dict[str, Any]) -> Any:
    (transform,) = Compose([without(twin, ('skip_key',))]).transforms
    return transform


def _twins(step: Any, skipped: Sequence[str]) -> list[dict[str, Any]] | None:
    """Return the twins that run in ``step``, or None if it isn't a ``Fused``."""
    if type_name(step) != 'mmbatch.Fused':
        return None
    return [twin for twin in step['transforms'] if twin.get('skip_key', short_type_name(twin)) not in skipped]


def _resolution_needed(
    steps: Sequence[Any], scope: str | None, afterwards: MaxResolution, skipped: Sequence[str] | None = None
) -> MaxResolution:
    """Return the resolution that ``steps`` need of an image, be it the sample's own or a partner.

    ``skipped`` is given for the steps of a ``MultiImageMixDataset``.
    """
    own: list[MaxResolution] = []
    partners: list[MaxResolution] = []
    for step in steps:
        twins = _twins(step, skipped or ())
        if twins is None:
            own.append(EVERY_PIXEL)
            # Within a MultiImageMixDataset, such a step is handed images as they were loaded.
            if skipped is not None and 'get_indexes' in dir(resolve(TRANSFORMS, step, scope)):
                partners.append(EVERY_PIXEL)
        for transform in map(_built, twins or ()):
            own.append(transform.max_resolution())
            partners += [
                mixer.partner_resolution()
                for mixer in transform.modules()
                if isinstance(mixer, Mixing)
                and (not mixer.pre_transform if mixer.partners == 'dataset' else mixer.as_loaded)
            ]
    return MaxResolution.of_any([MaxResolution.of_chain([*own, afterwards]), *partners])


def plain_step(step: Any, scope: str | None, kinds: Sequence[str], options: Options) -> dict[str, Any] | None:
    """Return the config of ``step`` as data that means the same in any scope, if it is of one of ``kinds``."""
    kind = qualified_name(resolve(TRANSFORMS, step, scope))
    if not isinstance(step, dict) or kind not in kinds or options.keeps(step, scope):
        return None
    try:
        return {'type': kind, **ast.literal_eval(repr(arguments_of(step)))}
    except (SyntaxError, ValueError):
        return None


def _can_shrink(targets: dict[str, Any]) -> bool:
    return not targets.get('with_seg') and targets.get('box_type') in (None, 'hbox')


def _only_warp_pixels(steps: Sequence[Any]) -> bool:
    """Whether the rest of a pipeline gives bytes the result that it gives floats, but for rounding."""
    if len(steps) != 2 or short_type_name(steps[1]) != 'PackDetInputs':
        return False
    twins = _twins(steps[0], ())
    return twins is not None and all(declaration(twin).only_moves for twin in twins)


def _load_bytes(steps: list[Any], scope: str | None, options: Options) -> bool:
    """Turn ``to_float32`` off, in place, if no step needs it. Return whether it was turned off."""
    image = plain_step(steps[0], scope, ['mmcv.LoadImageFromFile'], options) if steps else None
    if image is None or not image.get('to_float32'):
        return False
    if not _only_warp_pixels(steps[2:]) or plain_step(steps[1], scope, _ANNOTATIONS, options) is None:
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


def _swap(steps: list[Any], scope: str | None, afterwards: MaxResolution, options: Options) -> Iterator[MaxResolution]:
    """Edit ``steps`` and their partners' pipelines in place, and yield the resolution of each new loader."""
    for step in steps:
        for twin in list(_mixers_that_load(_twins(step, ()))):
            yield from _swap(twin['pre_transform'], scope, _built(twin).partner_resolution(), options)
    image = plain_step(steps[0], scope, ['mmcv.LoadImageFromFile', 'mmpose.LoadImage'], options) if steps else None
    if image is None:
        return
    targets = plain_step(steps[1], scope, _ANNOTATIONS, options) if len(steps) > 1 else None
    max_resolution = (
        _resolution_needed(steps[2:], scope, afterwards) if targets and _can_shrink(targets) else EVERY_PIXEL
    )
    shrinks = max_resolution != EVERY_PIXEL
    if targets and (shrinks or _loads_bitmaps(targets)):
        targets = _our_annotations(targets)
        steps[1] = targets
    if not shrinks and options.no_cache:
        return
    loader = {**image, 'type': LOADER, 'transforms': []}
    if shrinks:
        del steps[1]
        loader.update(
            transforms=[targets],
            scale=max_resolution.scale,
            fit=max_resolution.fit,
            exact=max_resolution.exact,
            enlarge=False,
        )
    steps[0] = {**loader, **options.cache_arguments()}
    yield max_resolution


def _mixers_that_load(twins: Any) -> Iterator[dict[str, Any]]:
    """Return the mixing twins that load their partners by a ``pre_transform``, but none within another's."""
    mixers = [twin for twin in configs_in(twins) if twin.get('partners') == 'dataset' and twin.get('pre_transform')]
    inner = {id(config) for mixer in mixers for config in configs_in(mixer['pre_transform'])}
    return (mixer for mixer in mixers if id(mixer) not in inner)


def _resolution_of_wrapper(
    pipeline: Pipeline, pipelines: Sequence[Pipeline], new: dict[KeyPath, list[Any]], settings: dict[str, Any]
) -> MaxResolution:
    """Return the resolution that a ``MultiImageMixDataset`` needs of the images from ``pipeline``, in any epoch."""
    # The wrapper's own pipeline comes first, and then those to which hooks switch it.
    outer = [
        each for each in pipelines if any(part.get('pipeline') is pipeline.steps for part in configs_in(each.wrapped))
    ]
    if not outer or list(configs_in(pipeline.after)) != list(configs_in(outer[0].steps)):
        return EVERY_PIXEL
    at_first = value_at(settings, outer[0].key_path[:-1]).get('skip_type_keys') or ()
    later = outer[0].skipped[len(at_first) :]
    resolutions = [
        _resolution_needed(new[each.key_path], each.scope, EVERY_PIXEL, skipped)
        for each in outer
        for skipped in (at_first, later)
    ]
    return MaxResolution.of_any(resolutions)


def shrink_loading(
    settings: dict[str, Any], pipelines: Sequence[Pipeline], new: dict[KeyPath, list[Any]], options: Options
) -> Iterator[str]:
    """Edit the lists in ``new``, which are the steps of ``pipelines`` with ``Fused`` among them, and yield notes."""
    converts = any(type_name(part) == 'mmbatch.BatchPreprocessor' for part in configs_in(settings['model']))
    changed = [_load_bytes(new[each.key_path], each.scope, options) for each in pipelines] if converts else []
    if any(changed):
        yield 'to_float32 is turned off, as no step needs it and the preprocessor converts. Pixels differ by rounding.'
    kept: list[MaxResolution] = []
    for pipeline in pipelines:
        afterwards = _resolution_of_wrapper(pipeline, pipelines, new, settings)
        kept += _swap(new[pipeline.key_path], pipeline.scope, afterwards, options)
    sizes = dict.fromkeys(f'{each.scale[0]}x{each.scale[1]}' for each in kept if each.scale)
    if sizes:
        yield (
            f'The recipe keeps no detail beyond {" or ".join(sizes)}, so {LOADER} decodes a JPEG at a half, a quarter '
            'or an eighth where that still covers it, and loads the targets at that size. Such an image is averaged, '
            'where a stock resize skips pixels. --keep LoadImageFromFile decodes it whole.'
        )
    if kept and not options.no_cache:
        whole = ' Some are kept whole, as the recipe may use all their detail.' if EVERY_PIXEL in kept else ''
        yield f'{_where_images_are_kept(options, kept[0])}{whole}'
    elif options.cache and not any(type_name(step) == LOADER for step in configs_in(list(new.values()))):
        yield '--cache has no effect, as no pipeline begins with a LoadImageFromFile that could be replaced.'


def _where_images_are_kept(options: Options, resolution: MaxResolution) -> str:
    if options.cache:
        return f'Decoded images are kept in {options.cache}, up to {options.cache_size:g} GB.'
    height, width = resolution.size(_PHOTO) if resolution.scale else _COCO_IMAGE
    count = float(f'{1e9 / (height * width * 3):.2g}')
    return (
        "On Linux, decoded images are kept in memory until the run ends, in one copy for a node's workers and ranks. "
        f'They take at most a quarter of what is available, and a GB holds about {count:,.0f} images of '
        f'{width}x{height}. Those that do not fit are decoded each time. --no-cache keeps none, and --cache FOLDER '
        'keeps them between runs.'
    )


def _caching_steps(settings: Any) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Yield the loading steps of ours that training and validation run, each with its key path."""
    for key in ('train_dataloader', 'val_dataloader', 'custom_hooks'):
        for key_path, step in walk_dicts(settings.get(key), (key,)):
            if 'type' in step and short_type_name(step) in _CACHING_STEPS:
                yield key_path, step


def convert_image_cache(settings: dict[str, Any], options: Options) -> Conversion:
    """Give the cache of ``options`` to the loading steps of ours that a config has already.

    Unless a flag says otherwise, a step that names a folder or has ``cache=False`` stays as it is.
    """
    is_asked = options.cache or options.no_cache
    edits = []
    for key_path, step in _caching_steps(settings):
        is_kept = options.keeps(step, None) or (key_path[0] == 'val_dataloader' and VALIDATION in options.keep)
        if options.no_cache:
            edits += [Edit((*key_path, 'cache'), False)] if step.get('cache') else []
        elif not is_kept and (is_asked or step.get('cache') is None):
            arguments = options.cache_arguments().items()
            edits += [Edit((*key_path, key), value) for key, value in arguments if step.get(key) != value]
    if not edits:
        return Conversion()
    place = 'nowhere' if options.no_cache else f'in {options.cache or "memory, for the run"}'
    return Conversion(edits, [f"decoded images: the config's loading steps keep them {place}"])


def turn_off_image_cache(cfg: Config) -> None:
    """Change ``cfg`` in place, for a command that sees each image once."""
    apply_edits(cfg, convert_image_cache(settings_of(cfg), Options(no_cache=True)).edits)


def packer_twin(pipeline: Pipeline, moved: Any, options: Options) -> dict[str, Any] | None:
    """Return the step that ends ``pipeline`` once the twins in ``moved`` have left it, or None if its own stays."""
    packer = pipeline.steps[-1] if pipeline.steps else None
    name = qualified_name(resolve(TRANSFORMS, packer, pipeline.scope))
    if (
        not isinstance(packer, dict)
        or name not in (_MMDET_PACKER, _MMYOLO_PACKER, _OUR_PACKER)
        or options.keeps(packer, pipeline.scope)
    ):
        return None
    twin = {'type': _OUR_PACKER, **arguments_of(packer)}
    if name == _MMYOLO_PACKER:
        twin['packer'] = name
    if twin.get('packer', _MMDET_PACKER) == _MMDET_PACKER:
        return twin
    # mmyolo's insists on every key, and the twins write these only after it.
    written_later = {key for cls in twins_in(moved) for key in DECLARED[cls].writes}
    parameters = inspect.signature(resolve(TRANSFORMS, twin['packer'], None)).parameters
    keys = twin.get('meta_keys', parameters['meta_keys'].default)
    if written_later.intersection(keys):
        twin['meta_keys'] = tuple(key for key in keys if key not in written_later)
    has_keypoints = any(step.get('with_keypoints') for step in configs_in(pipeline.steps))
    if moved and has_keypoints and 'flip_indices' not in keys:  # A mirror swaps left and right by them.
        twin['meta_keys'] = (*twin.get('meta_keys', keys), 'flip_indices')
    return twin
