"""Put the stock steps back in the place of mmbatch's."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmengine.registry import TRANSFORMS, Registry

from ..config import arguments_of, dicts_in, label, resolve, scope_of, short_label, without
from ..registry import MODELS
from ..transforms import Mixing
from ._ours import NotStock, our_name

_OF_OUR_LOADERS = ('transforms', 'scale', 'fit', 'exact', 'enlarge', 'cache', 'cache_size')
_OF_OUR_TWINS = ('skip_key', 'partners', 'max_cached_mb')
_ALBU_BOXES = dict(
    bbox_params=dict(type='BboxParams', format='pascal_voc', label_fields=['gt_bboxes_labels', 'gt_ignore_flags']),
    keymap=dict(img='image', gt_bboxes='bboxes'),
)


class StockSteps(NamedTuple):
    scope: str | None
    prefers_yolo_world: bool
    """Its mixing steps share their twins with mmyolo's."""
    in_mix_dataset: bool = False

    def within(self, value: Any) -> Any:
        """A copy of any part of a config, with stock steps in each of its pipelines."""
        if isinstance(value, dict):
            inner = self._replace(scope=scope_of(value, self.scope))
            if 'type' in value and short_label(value).endswith('Dataset'):
                inner = inner._replace(in_mix_dataset=short_label(value) == 'MultiImageMixDataset')
            return {key: inner.within(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(step for item in value for step in self._for(item))
        return value

    def original_of(self, twin: dict[str, Any]) -> dict[str, Any]:
        kind = MODELS.module_dict.get(short_label(twin))
        declared = vars(kind).get('twin') if kind else None
        if kind is None or declared is None:
            raise NotStock(f'{label(twin)} has no stock step of its kind')
        names = [name for name in declared.of if name.startswith('yolo_world.') and self.prefers_yolo_world]
        name = names[0] if names else declared.of[0]

        arguments = without(arguments_of(twin), _OF_OUR_TWINS)
        if name == 'mmcv.RandomChoice':
            branches = [each if isinstance(each, (list, tuple)) else [each] for each in arguments['transforms']]
            arguments['transforms'] = [list(map(self.original_of, branch)) for branch in branches]
        elif name in ('mmcv.RandomResize', 'mmcv.RandomChoiceResize') and self._spelt('mmdet.Resize') != 'Resize':
            arguments['resize_type'] = 'mmdet.Resize'
        elif name == 'mmdet.Albu':
            arguments.update(_ALBU_BOXES)
        elif issubclass(kind, Mixing):
            arguments = self.within(arguments)
            self._check_partners(name, kind, arguments)
        step = {'type': twin.get('skip_key') or self._spelt(name), **arguments}
        self._check_arguments(step, name)
        return step

    def _for(self, item: Any) -> Iterator[Any]:
        name = our_name(item)
        arguments = arguments_of(item) if name else {}
        if name == 'Fused':
            yield from map(self.original_of, arguments['transforms'])
        elif name in ('LoadShrunkImage', 'LoadResizedImage'):
            yield {'type': 'LoadImageFromFile', **without(arguments, _OF_OUR_LOADERS)}
            yield from self.within(arguments['transforms'])
        elif name == 'LoadAnnotations':
            loader = arguments.get('loader', 'mmdet.LoadAnnotations')
            yield {'type': self._spelt(loader), **without(arguments, ('loader', 'defer_masks'))}
        elif name == 'PackDetInputs':
            packer = arguments.get('packer', 'mmdet.PackDetInputs')
            yield {'type': self._spelt(packer), **without(arguments, ('packer',))}
        elif name == 'Polygon2Mask':
            yield {'type': self._spelt('mmyolo.Polygon2Mask'), **arguments}
        else:
            yield self.within(item)

    def _spelt(self, name: str) -> str:
        return plain_name(name, TRANSFORMS, self.scope)

    def _check_partners(self, name: str, kind: type[Mixing], arguments: dict[str, Any]) -> None:
        if name.startswith('mmdet.'):
            if kind.from_dataset and not self.in_mix_dataset:
                raise NotStock(f'{name} works only in a MultiImageMixDataset')
        elif not any(dicts_in(arguments.get('pre_transform'))) and not arguments.get('use_cached'):
            raise NotStock(f'{name} needs a pre_transform')

    def _check_arguments(self, step: dict[str, Any], name: str) -> None:
        original = resolve(TRANSFORMS, step, self.scope)
        if original is None:
            raise NotStock(f'{name} is not installed here')
        try:
            inspect.signature(original).bind(**arguments_of(step))
        except TypeError as error:
            raise NotStock(f"{name} doesn't take the arguments of its twin ({error})") from None


def plain_name(name: str, registry: Registry, scope: str | None) -> str:
    """A type without its package, where that means the same. mmdet's inferencers and mmdeploy look for such names."""
    short = name.rpartition('.')[2]
    kind = resolve(registry, {'type': short}, scope)
    return short if kind is not None and kind.__module__.startswith(f'{name.partition(".")[0]}.') else name


def loads_labels(step: Any) -> bool:
    return re.fullmatch(r'Load\w*Annotations', short_label(step)) is not None
