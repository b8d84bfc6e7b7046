"""Replace the datasets and metrics of a stock config by ours, as ``--data`` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..._utils import InputError, ancestry, datasets_in, dicts_in, resolve, short_type_name, wrapped_datasets
from ...datasets import DATASET_OPTIONS
from .._heads import TEXT_STEPS

# What a dataset's config says that doesn't depend on which data it reads.
_KEPT_ARGUMENTS = (
    'pipeline',
    'indices',
    'serialize_data',
    'max_refetch',
    'return_classes',
    'with_texts',
    'texts_file',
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
    'texts for its own classes': lambda name, step: step.get('class_text_path') and not _gives_texts(step),
    'unlabelled images': lambda name, step: name == 'MultiBranch',
}


def refuse_other_tasks(loader: dict, cfg: Config) -> None:
    """Stop if a loader needs more than the boxes and masks of a data folder."""
    for step in dicts_in(loader):
        name = short_type_name(step)
        for what, is_loaded_by in _NOT_IN_DATA_FOLDERS.items():
            if is_loaded_by(name, step):
                raise InputError(
                    f'{cfg.filename} needs {what} ({name}), and only boxes and masks are read from a data folder. '
                    'Choose a config for detection or instance segmentation.'
                )


def parent_of_dataset(loader: dict) -> dict:
    """Return the loader or the wrapper whose 'dataset' reads files, gives texts to such a one, or joins several."""
    parent = loader
    while ('dataset',) in wrapped_datasets(parent['dataset']) and not _gives_texts(parent['dataset']):
        parent = parent['dataset']
    return parent


def _gives_texts(dataset: dict) -> bool:
    """Tell whether this is YOLO-World's wrapper, whose work ours then does. Around ours, it is there on purpose."""
    is_wrapper = short_type_name(dataset) in ('MultiModalDataset', 'MultiModalMixedDataset')
    return is_wrapper and short_type_name(dataset.get('dataset')) != 'CocoFolderDataset'


def use_folder_datasets(cfg: Config, splits: Sequence[str] = ('train', 'val', 'test')) -> None:
    """Give these splits a ``CocoFolderDataset`` without paths, and its metric."""
    trains_masks = any(step.get('with_mask') for step in dicts_in(cfg.get('train_dataloader')))
    for split in splits:
        if not cfg.get(f'{split}_dataloader'):
            continue
        parent = parent_of_dataset(cfg[f'{split}_dataloader'])
        parent['dataset'] = _our_dataset(parent['dataset'], cfg.get('default_scope'))
        _sample_one_dataset(cfg[f'{split}_dataloader'])
        for step in dicts_in([parent['dataset'], cfg.get('custom_hooks') if split == 'train' else None]):
            if short_type_name(step) in TEXT_STEPS:
                step.pop('text_path', None)  # It has the texts of other classes.
                parent['dataset']['with_texts'] = True
        if cfg.get(f'{split}_evaluator'):
            cfg[f'{split}_evaluator'] = _our_metric(cfg[f'{split}_evaluator'], trains_masks)
            if split == 'val':
                _save_best_by_our_metric(cfg)


def _our_dataset(outermost: dict, default_scope: str | None) -> dict[str, Any]:
    """Return a ``CocoFolderDataset`` without paths, with the pipeline of the first dataset that reads files."""
    ours: dict[str, Any] = dict(type='mmbatch.CocoFolderDataset')
    wrapper = None
    for dataset in datasets_in(outermost):  # The first dataset that reads files comes right after its wrappers.
        if '_scope_' in dataset:
            ours['_scope_'] = dataset['_scope_']
        if _gives_texts(dataset):
            wrapper = dataset
        if not wrapped_datasets(dataset):
            break
    ours.update({key: dataset[key] for key in dataset if key in _KEPT_ARGUMENTS})
    if wrapper:  # It runs its own pipeline in the place of its dataset's.
        return dict(ours, pipeline=wrapper.get('pipeline', []), with_texts=True, pass_dataset=True)
    kind = resolve(DATASETS, dataset, ours.get('_scope_', default_scope))
    if any(name.startswith('mmyolo.') for name in ancestry(kind)):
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


def _our_metric(evaluator: Any, with_masks: bool) -> dict[str, Any]:
    """Return the config of COCO's metric, with the settings of ``evaluator`` if that was one."""
    for metric in dicts_in(evaluator):
        if short_type_name(metric) in ('CocoMetric', 'CocoFolderMetric'):
            return {**metric, 'type': 'mmbatch.CocoFolderMetric', 'ann_file': None}
        if short_type_name(metric) == 'LVISMetric':
            with_masks = 'segm' in metric.get('metric', ())
    return dict(type='mmbatch.CocoFolderMetric', metric=['bbox', 'segm'] if with_masks else 'bbox')


def _save_best_by_our_metric(cfg: Config) -> None:
    """Choose the best checkpoint by COCO's mAP where it went by a metric that is gone, such as VOC's."""
    for hook in dicts_in(cfg.get('default_hooks')):
        metric = hook.get('save_best')
        if isinstance(metric, str) and metric != 'auto' and not metric.startswith('coco/'):
            hook.update(save_best='coco/bbox_mAP', rule='greater')


def _mixing_wrappers(loader: dict) -> list[dict]:
    return [each for each in dicts_in(loader) if short_type_name(each) == 'MultiImageMixDataset']


def step_that_fails_on_empty_images(loader: dict, hooks: Any) -> str | None:
    """Return the name of a step that would end the run at an image without objects, if there is one.

    When a step rejects an image, a plain dataset takes another. ``MultiImageMixDataset`` tries the same one again, and
    then ends the run. ``hooks`` may have later pipelines for that wrapper.
    """
    for wrapper in _mixing_wrappers(loader):
        for step in dicts_in([wrapper.get('pipeline'), hooks]):
            name = short_type_name(step)
            if name == 'RandomCrop' and not step.get('allow_negative_crop'):
                return name
            if name == 'Albu' and step.get('skip_img_without_anno'):
                return name
    return None


def relies_on_filter(loader: dict) -> bool:
    """Tell whether a mixing wrapper is spared images without objects, so that any of its steps might fail on them."""
    return any(each.get('filter_empty_gt') for wrapper in _mixing_wrappers(loader) for each in dicts_in(wrapper))
