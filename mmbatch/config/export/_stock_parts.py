"""Put the stock steps, preprocessor, datasets and metrics back in the place of mmbatch's."""

from __future__ import annotations

import inspect
import os.path
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mmengine.registry import TRANSFORMS, Registry

from ..._utils import arguments_of, configs_in, lcm, resolve, scope_of, short_type_name, type_name, without
from ...registry import MODELS
from ...transforms import Compose, Mixing
from ._ours import NotStock, our_name
from ._private import PLACEHOLDER_ROOT, TEXTS_PATH

_OF_OUR_LOADERS = ('transforms', 'scale', 'fit', 'exact', 'enlarge', 'cache', 'cache_size')
_OF_OUR_TWINS = ('skip_key', 'partners', 'max_cached_mb')
_ALBU_BOXES = dict(
    bbox_params=dict(type='BboxParams', format='pascal_voc', label_fields=['gt_bboxes_labels', 'gt_ignore_flags']),
    keymap=dict(img='image', gt_bboxes='bboxes'),
)

_OURS_ALONE = ('transforms', 'output', 'channels_last', 'dtype', 'renderer', 'flip_indices', 'fixed_fields')
_SAME_NAME = {'CocoDataset': 'mmdet', 'MultiImageMixDataset': 'mmdet', 'YOLOv5CocoDataset': 'mmyolo'}
_KEPT = ('_scope_', 'pipeline', 'indices', 'serialize_data', 'max_refetch', 'return_classes', 'batch_shapes_cfg')
_COLOURS_OF_COCO = 80


class StockSteps(NamedTuple):
    """Turns the steps of mmbatch back into the stock steps that they replace."""

    scope: str | None
    prefers_yolo_world: bool
    """YOLO-World's mixing steps share their twins with mmyolo's, so a twin alone doesn't tell which it replaces."""
    in_mix_dataset: bool = False

    def within(self, value: Any) -> Any:
        """Return a copy of any part of a config, with stock steps in each of its pipelines."""
        if isinstance(value, dict):
            inner = self._replace(scope=scope_of(value, self.scope))
            if 'type' in value and short_type_name(value).endswith('Dataset'):
                inner = inner._replace(in_mix_dataset=short_type_name(value) == 'MultiImageMixDataset')
            return {key: inner.within(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(step for item in value for step in self._for(item))
        return value

    def original_of(self, twin: dict[str, Any]) -> dict[str, Any]:
        kind = MODELS.module_dict.get(short_type_name(twin))
        declared = vars(kind).get('replaces') if kind else None
        if kind is None or declared is None:
            raise NotStock(f'{type_name(twin)} has no stock step of its kind')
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
        elif not any(configs_in(arguments.get('pre_transform'))) and not arguments.get('use_cached'):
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
    """Return a type without its package where that means the same, as mmdet's inferencers and mmdeploy expect."""
    short = name.rpartition('.')[2]
    kind = resolve(registry, {'type': short}, scope)
    return short if kind is not None and kind.__module__.startswith(f'{name.partition(".")[0]}.') else name


class StockPreprocessor(NamedTuple):
    """The stock parts that do the work of a ``BatchPreprocessor``."""

    config: dict[str, Any]
    collate: dict[str, Any] | None
    """The collate for training, unless that is the default one."""
    test_steps: list[dict[str, Any]]
    """The stock steps for the transforms that run in evaluation."""
    why_not_for_training: str | None


def stock_preprocessor(ours: dict[str, Any], steps: StockSteps) -> StockPreprocessor:
    """Return stock parts that give the model the same input in evaluation, or raise ``NotStock``."""
    config = without(arguments_of(ours), _OURS_ALONE)
    is_flat = ours.get('output') == 'flat'
    kind = 'mmdet.DetDataPreprocessor'
    collate: dict[str, Any] | None = None
    if is_flat:
        kind = 'YOLOWDetDataPreprocessor' if steps.prefers_yolo_world else 'mmyolo.YOLOv5DetDataPreprocessor'
        collate = {'type': 'yolow_collate' if steps.prefers_yolo_world else 'yolov5_collate'}

    test_steps = []
    augments = []
    lacking = []
    for transform in ours.get('transforms') or ():
        name = short_type_name(transform)
        arguments = arguments_of(transform)
        (built,) = Compose([transform]).transforms
        if name == 'PadToBlock':
            config['pad_size_divisor'] = lcm(config.get('pad_size_divisor', 1), _square_block(built))
        elif name in ('Resize', 'Pad'):
            test_steps.append(steps.original_of(transform))
            lacking.append(name)
        elif not built.training_only:
            raise NotStock(f'{type_name(transform)} runs in evaluation too, and mmdet has nothing like it')
        elif name == 'MultiScale' and 'size_range' in arguments and not arguments.get('keep_ratio'):
            augments.append(_sync_resize(arguments, is_flat))
        elif name == 'PPYOLOEBatchRandomResize' and is_flat:
            kind = 'mmyolo.PPYOLOEDetDataPreprocessor'
            collate = {'type': 'yolov5_collate', 'use_ms_training': True}
            augments.append({'type': f'mmyolo.{name}', **arguments})
        else:
            lacking.append(name)

    if augments:
        config['batch_augments'] = [*augments, *(config.get('batch_augments') or ())]
    reason = f'a stock preprocessor has no {", ".join(dict.fromkeys(lacking))}' if lacking else None
    return StockPreprocessor({'type': kind, **config}, collate, test_steps, reason)


def _square_block(pad: Any) -> int:
    height, width = pad.block_size
    if pad.padding_mask:
        raise NotStock("PadToBlock gives the model a padding_mask, which mmdet's preprocessor does not")
    if height != width:
        raise NotStock("PadToBlock pads to blocks that are not square, which mmdet's preprocessor does not")
    return height


def _sync_resize(multi_scale: dict[str, Any], is_flat: bool) -> dict[str, Any]:
    return dict(
        type='mmyolo.YOLOXBatchSyncRandomResize' if is_flat else 'mmdet.BatchSyncRandomResize',
        random_size_range=tuple(multi_scale['size_range']),
        size_divisor=multi_scale.get('size_divisor', 32),
        interval=multi_scale.get('interval', 10),
    )


def to_stock_datasets(loader: dict[str, Any], split: str, classes: Sequence[str]) -> None:
    """Give ``loader`` stock datasets, in place."""
    for dataset in list(configs_in(loader)):
        name = our_name(dataset)
        if name in _SAME_NAME:
            dataset['type'] = f'{_SAME_NAME[name]}.{name}'
            dataset.pop('cache', None)
        elif name == 'CocoFolderDataset':
            stock = _coco_dataset(dataset, split, classes)
            dataset.clear()
            dataset.update(stock)
        metainfo = dataset.get('metainfo')
        if isinstance(metainfo, dict) and isinstance(metainfo.get('classes'), str):  # The path of a list of names.
            metainfo['classes'] = tuple(classes)


def to_stock_metrics(evaluator: Any, loader: dict[str, Any]) -> None:
    """Give ``evaluator`` stock metrics, in place. ``loader`` has stock datasets already."""
    for metric in configs_in(evaluator):
        name = our_name(metric)
        if name not in ('CocoMetric', 'CocoFolderMetric'):
            continue
        metric['type'] = 'mmdet.CocoMetric'
        metric.pop('fast', None)
        metric.pop('max_detections', None)
        datasets = [each for each in configs_in(loader) if short_type_name(each).endswith('CocoDataset')]
        if name == 'CocoFolderMetric' and not metric.get('ann_file') and len(datasets) == 1:
            metric['ann_file'] = os.path.join(datasets[0].get('data_root') or '', datasets[0]['ann_file'])


def _coco_dataset(ours: dict[str, Any], split: str, classes: Sequence[str]) -> dict[str, Any]:
    paths = _placeholders(split)
    is_mmyolos = ours.get('pass_dataset') or ours.get('batch_shapes_cfg')
    metainfo: dict[str, Any] = dict(classes=tuple(classes))
    if len(classes) > _COLOURS_OF_COCO:
        metainfo['palette'] = None
    stock = dict(type='mmyolo.YOLOv5CocoDataset' if is_mmyolos else 'mmdet.CocoDataset', metainfo=metainfo, **paths)
    if split == 'train':
        stock['filter_cfg'] = dict(filter_empty_gt=bool(ours.get('skip_empty')))
    else:
        stock['test_mode'] = True
    stock.update({key: ours[key] for key in _KEPT if key in ours})
    if not ours.get('with_texts') or ours.get('return_classes'):
        return stock
    pipeline = stock.pop('pipeline', [])
    is_flagged = any('is_detection' in step.get('meta_keys', ()) for step in configs_in(pipeline))
    wrapper = 'MultiModalMixedDataset' if is_flagged else 'MultiModalDataset'
    # mmdet's init_detector builds the wrapper lazily, which doesn't pass that on.
    return dict(type=wrapper, dataset=dict(stock, lazy_init=True), class_text_path=TEXTS_PATH, pipeline=pipeline)


def _placeholders(split: str) -> dict[str, Any]:
    """Return paths for the user to fill in. mmdet would silently read a folder's COCO file without our corrections."""
    name = 'train' if split == 'train' else 'val'
    return dict(data_root=PLACEHOLDER_ROOT, ann_file=f'{name}.json', data_prefix=dict(img='images/'))
