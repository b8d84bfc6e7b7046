"""Replace the datasets and metrics of a stock config by ours, as ``--data`` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..._utils import InputError, dicts_in, short_type_name
from ...datasets import DATASET_OPTIONS

# What a dataset's config says that doesn't depend on which data it reads.
_KEPT_ARGUMENTS = (
    'pipeline',
    'indices',
    'serialize_data',
    'max_refetch',
    'return_classes',
    'batch_shapes_cfg',
    'pass_dataset',
    'cache',
    *DATASET_OPTIONS,
)
# By the argument with which mmdet's samplers weigh their datasets. MultiSourceSampler never ends.
_PLAIN_SAMPLERS = {
    'source_ratio': 'InfiniteSampler',
    'dataset_ratio': 'DefaultSampler',
    'dataset_size': 'DefaultSampler',
}
_NOT_IN_DATA_FOLDERS = {
    'semantic maps': lambda name, step: step.get('with_seg', name == 'LoadPanopticAnnotations'),
    'keypoints': lambda name, step: step.get('with_keypoints'),
    'rotated boxes': lambda name, step: step.get('box_type') not in (None, 'hbox'),
    'proposals': lambda name, step: name == 'LoadProposals',
    'tracks': lambda name, step: name == 'LoadTrackAnnotations',
    'texts for its own classes': lambda name, step: step.get('class_text_path'),
    'unlabelled images': lambda name, step: name == 'MultiBranch',
}


def refuse_other_tasks(loader: dict, cfg: Config) -> None:
    for step in dicts_in(loader):
        name = short_type_name(step)
        for what, is_loaded_by in _NOT_IN_DATA_FOLDERS.items():
            if is_loaded_by(name, step):
                raise InputError(
                    f'{cfg.filename} needs {what} ({name}), and only boxes and masks are read from an export. '
                    'Choose a config for detection or instance segmentation.'
                )


def holder_of_dataset(loader: dict) -> dict:
    """The loader or the wrapper whose 'dataset' reads files, or joins several datasets."""
    holder = loader
    while 'dataset' in holder['dataset']:
        holder = holder['dataset']
    return holder


def use_folder_datasets(cfg: Config, splits: Sequence[str] = ('train', 'val', 'test')) -> None:
    """Give these splits a ``CocoFolderDataset`` without paths, and its metric."""
    trains_masks = any(step.get('with_mask') for step in dicts_in(cfg.get('train_dataloader')))
    for split in splits:
        if not cfg.get(f'{split}_dataloader'):
            continue
        holder = holder_of_dataset(cfg[f'{split}_dataloader'])
        holder['dataset'] = _our_dataset(holder['dataset'], cfg.get('default_scope'))
        _sample_one_dataset(cfg[f'{split}_dataloader'])
        if cfg.get(f'{split}_evaluator'):
            cfg[f'{split}_evaluator'] = _our_metric(cfg[f'{split}_evaluator'], trains_masks)
            if split == 'val':
                _save_best_by_our_metric(cfg)


def _our_dataset(dataset: dict, default_scope: str | None) -> dict[str, Any]:
    """A ``CocoFolderDataset`` with the pipeline of ``dataset``, or of the first that it joins, and no paths yet."""
    ours: dict[str, Any] = dict(type='mmbatch.CocoFolderDataset')
    while True:
        if '_scope_' in dataset:
            ours['_scope_'] = dataset['_scope_']
        if 'datasets' in dataset:
            dataset = dataset['datasets'][0]
        elif 'dataset' in dataset:
            dataset = dataset['dataset']
        else:
            break
    ours.update({key: dataset[key] for key in dataset if key in _KEPT_ARGUMENTS})
    if _is_mmyolos(dataset.get('type'), ours.get('_scope_', default_scope)):
        ours['pass_dataset'] = True  # Its datasets put themselves in their results.
    return ours


def _sample_one_dataset(loader: dict) -> None:
    """Replace the samplers that share a batch or an epoch among several datasets."""
    sampler = loader.get('sampler') or {}
    for argument, kind in _PLAIN_SAMPLERS.items():
        if argument in sampler:
            loader['sampler'] = dict(type=kind, **{key: sampler[key] for key in ('shuffle', 'seed') if key in sampler})
    if short_type_name(loader.get('batch_sampler') or {}) == 'MultiDataAspectRatioBatchSampler':
        loader['batch_sampler'] = dict(type='mmdet.AspectRatioBatchSampler')


def _is_mmyolos(kind: Any, scope: str | None) -> bool:
    if isinstance(kind, str):
        with DATASETS.switch_scope_and_registry(scope) as registry:
            kind = registry.get(kind)
    return any(base.__module__.startswith('mmyolo.') for base in getattr(kind, '__mro__', ()))


def _our_metric(evaluator: Any, with_masks: bool) -> dict[str, Any]:
    """COCO's metric, with the settings of ``evaluator`` if that was one."""
    for metric in dicts_in(evaluator):
        if short_type_name(metric) in ('CocoMetric', 'CocoFolderMetric'):
            return {**metric, 'type': 'mmbatch.CocoFolderMetric', 'ann_file': None}
    return dict(type='mmbatch.CocoFolderMetric', metric=['bbox', 'segm'] if with_masks else 'bbox')


def _save_best_by_our_metric(cfg: Config) -> None:
    """A figure of the old metric, such as VOC's, no longer exists."""
    for hook in dicts_in(cfg.get('default_hooks')):
        figure = hook.get('save_best')
        if isinstance(figure, str) and figure != 'auto' and not figure.startswith('coco/'):
            hook.update(save_best='coco/bbox_mAP', rule='greater')


# Tell whether a config can train on images without objects.
#
# When a step rejects an image, a plain dataset takes another. ``MultiImageMixDataset`` tries the same one again, and
# then ends the run.


def _mixing_wrappers(loader: dict) -> list[dict]:
    return [each for each in dicts_in(loader) if short_type_name(each) == 'MultiImageMixDataset']


def step_that_fails_on_empty_images(loader: dict, hooks: Any) -> str | None:
    """Its name. ``hooks`` may hold later pipelines for the wrapper."""
    for wrapper in _mixing_wrappers(loader):
        for step in dicts_in([wrapper.get('pipeline'), hooks]):
            name = short_type_name(step)
            if name == 'RandomCrop' and not step.get('allow_negative_crop'):
                return name
            if name == 'Albu' and step.get('skip_img_without_anno'):
                return name
    return None


def relies_on_filter(loader: dict) -> bool:
    """Whether the wrapper is spared such images by its dataset, so that any of its steps might fail on them."""
    return any(each.get('filter_empty_gt') for wrapper in _mixing_wrappers(loader) for each in dicts_in(wrapper))
