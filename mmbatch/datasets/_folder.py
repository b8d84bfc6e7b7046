"""The ``coco_folder`` setting, which ``--data`` fills in: point a config's loaders, metrics and heads at an export."""

from __future__ import annotations

import os.path
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from .._errors import InputError
from ..registry import RUNNERS
from ._coco_file import overview
from ._dataset import checkpoint_classes
from ._heads import set_class_count
from ._layout import find_annotations, find_images, no_annotations

_DATASET, _METRIC = 'mmbatch.CocoFolderDataset', 'mmbatch.CocoFolderMetric'
_SWITCHES = ('skip_missing', 'use_crowds', 'box_masks', 'check_images')
# What a dataset's config says that doesn't depend on which data it reads.
_KEPT = {'_scope_', 'pipeline', 'indices', 'serialize_data', 'max_refetch', 'return_classes', 'batch_shapes_cfg'}
_KEPT |= {'pass_dataset', *_SWITCHES}
_NOT_IN_EXPORTS = {
    'semantic maps': lambda name, step: step.get('with_seg', name == 'LoadPanopticAnnotations'),
    'keypoints': lambda name, step: step.get('with_keypoints'),
    'rotated boxes': lambda name, step: step.get('box_type') not in (None, 'hbox'),
    'proposals': lambda name, step: name == 'LoadProposals',
    'tracks': lambda name, step: name == 'LoadTrackAnnotations',
    'texts for its own classes': lambda name, step: step.get('class_text_path'),
    'unlabelled images': lambda name, step: name == 'MultiBranch',
}


@dataclass
class _Folder:
    """The settings of ``coco_folder``. Paths that are left at None are found."""

    root: Any = None
    train: Any = None
    val: Any = None
    test: Any = None
    images: Any = None
    val_images: Any = None
    test_images: Any = None
    val_share: float | None = None
    skip_missing: bool | None = None
    use_crowds: bool | None = None
    box_masks: bool | None = None
    check_images: bool | None = None
    override: bool = False
    """Replace every dataset and metric, as ``--data`` does, and not only fill in a ``CocoFolderDataset``."""

    @classmethod
    def of(cls, settings: dict) -> _Folder:
        keys = [each.name for each in fields(cls)]
        if unknown := sorted(settings.keys() - set(keys)):
            raise InputError(f'coco_folder has no setting {unknown[0]!r}. Its settings are {", ".join(keys)}.')
        folder = cls(**settings)
        for key in keys[: keys.index('val_share')]:
            # The --cfg-options of mmdet's own scripts reads 2024 as a whole number, and 2024.10 as 2024.1.
            if not isinstance(path := getattr(folder, key), (str, int, os.PathLike, type(None))):
                raise InputError(f'coco_folder.{key} was read as {path!r}, not as a path. Begin it with ./')
            setattr(folder, key, None if path is None else os.path.expanduser(str(path)))
        if not folder.root or not os.path.isdir(folder.root):
            problem = f'the data folder {folder.root} does not exist' if folder.root else 'coco_folder has no root'
            raise InputError(f'{problem}. Name yours with --data PATH, or with --cfg-options coco_folder.root=PATH.')
        if (share := folder.val_share) is not None and not (isinstance(share, float) and 0 < share < 1):
            raise InputError(f'coco_folder.val_share must be between 0 and 1, but is {share!r}.')
        return folder

    def find(self, split: str) -> tuple[str, str] | None:
        """The annotation file of ``split``, and how it was found."""
        if (named := getattr(self, split)) is not None:
            return named, 'as named'
        found = find_annotations(self.root, split) if self.override or split != 'test' else None
        if found and split == 'test' and not overview(os.path.join(self.root, found[0])).has_objects:
            return None  # There is nothing to measure on it.
        return found and (found[0], f'{found[1]} layout')

    def classes(self, checkpoint: str | None) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The classes, and the argument from which a dataset has them."""
        learnt = checkpoint_classes(checkpoint) if checkpoint else ()
        if not (learnt and self.override):
            file = self.paths('train')[0]['ann_file']
            listed = overview(os.path.join(self.root, file)).classes
            if listed == learnt or set(listed) != set(learnt):
                return listed, dict(classes_file=file)
        return learnt, dict(classes_checkpoint=checkpoint)

    def paths(self, split: str) -> tuple[dict[str, Any], str]:
        """The dataset's arguments for ``split``, and a line that tells of them."""
        source = 'val' if split == 'test' and not self.find('test') else split
        shared = bool(self.val_share) and source != 'test'
        source = 'train' if shared else source
        if (found := self.find(source)) is None:
            raise no_annotations(self.root, 'train' if shared else split)
        images = getattr(self, f'{source}_images', None)
        images = self.images if images is None else images
        images = find_images(self.root, found[0]) if images is None else images
        paths: dict[str, Any] = dict(data_root=self.root, ann_file=found[0], data_prefix=dict(img=images))
        line = f'{split}: {found[0]} ({found[1]}), images in {images}'
        if self.val_share and shared:
            start, stop = paths['part'] = (self.val_share, 1) if split == 'train' else (0, self.val_share)
            line += f', {stop - start:.0%} of them'
        return paths, line + '; no labelled test split' * (self.override and split == 'test' != source)


def _name(config: Any) -> str:
    kind = config.get('type', '')
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def _configs(value: Any) -> Iterator[dict]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _configs(item)


def _innermost(loader: dict) -> dict:
    """The dict whose 'dataset' reads files or joins several datasets."""
    while 'dataset' in loader['dataset']:
        loader = loader['dataset']
    return loader


def _passes_itself(dataset: dict, scope: str | None) -> bool:
    """Whether the dataset is one of mmyolo's, which put themselves in their results."""
    kind = dataset.get('type')
    if isinstance(kind, str):
        with DATASETS.switch_scope_and_registry(dataset.get('_scope_', scope)) as registry:
            kind = registry.get(kind)
    return any(base.__module__.startswith('mmyolo.') for base in getattr(kind, '__mro__', ()))


def _refuse_other_tasks(loader: dict, cfg: Config) -> None:
    for step in _configs(loader):
        for what, loads in _NOT_IN_EXPORTS.items():
            if loads(_name(step), step):
                raise InputError(
                    f'{cfg.filename} needs {what} ({_name(step)}), and only boxes and masks are read from an export. '
                    'Choose a config for detection or instance segmentation.'
                )


def _emptied(dataset: dict, cfg: Config) -> dict[str, Any]:
    """A ``CocoFolderDataset`` with the pipeline of ``dataset``, and no paths yet."""
    scope: dict[str, Any] = {}
    while 'datasets' in dataset or 'dataset' in dataset:
        scope.update({key: dataset[key] for key in ('_scope_',) if key in dataset})
        dataset = dataset['datasets'][0] if 'datasets' in dataset else dataset['dataset']
    kept = {**scope, **{key: dataset[key] for key in dataset if key in _KEPT}}
    if _passes_itself({**scope, **dataset}, cfg.get('default_scope')):
        kept['pass_dataset'] = True
    return dict(type=_DATASET, **kept)


def _metric(evaluator: Any, with_masks: bool) -> dict[str, Any]:
    """COCO's metric, with the settings of ``evaluator`` if that was one."""
    for metric in _configs(evaluator):
        if _name(metric) in ('CocoMetric', 'CocoFolderMetric'):
            return {**metric, 'type': _METRIC, 'ann_file': None}
    return dict(type=_METRIC, metric=['bbox', 'segm'] if with_masks else 'bbox')


def expand_coco_folder(cfg: Config, checkpoint: str | None = None) -> str:
    """Replace ``cfg.coco_folder``, in place, by the settings that follow from it, and return what was found.

    A config file cannot do this itself, since it is evaluated before the configs that inherit from it and before
    ``--cfg-options``. The class names stay out of the result: mmengine treats the text of a saved config as a template.

    Args:
        checkpoint: The one to be tested. Its classes then count, and the other splits needn't be there.
    """
    folder = _Folder.of(cfg.pop('coco_folder'))
    if cfg.get('runner_type') == 'mmbatch.CocoFolderRunner':
        cfg.pop('runner_type')
    loaders = {split: cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')}
    holders = {split: _innermost(loader) for split, loader in loaders.items() if loader}
    # Beside a dataset of ours, one of another kind is there on purpose.
    folder.override |= not any(_name(each['dataset']) == 'CocoFolderDataset' for each in holders.values())
    override, (classes, source) = folder.override, folder.classes(checkpoint)
    switches = {key: value for key in _SWITCHES if (value := getattr(folder, key)) is not None}
    trains_masks = any(step.get('with_mask') for step in _configs(loaders['train']))

    found = []
    for split, holder in holders.items():
        if checkpoint and split != 'test':
            continue
        if override:
            _refuse_other_tasks(loaders[split], cfg)
            holder['dataset'] = _emptied(holder['dataset'], cfg)
        if _name(dataset := holder['dataset']) != 'CocoFolderDataset':
            continue
        if override and cfg.get(f'{split}_evaluator'):
            cfg[f'{split}_evaluator'] = _metric(cfg[f'{split}_evaluator'], trains_masks)
        if any('segm' in (metric.get('metric') or ()) for metric in _configs(cfg.get(f'{split}_evaluator'))):
            dataset['with_masks'] = True
        paths: dict[str, Any] = dict(data_root=folder.root, data_prefix=dict(img=folder.images or 'images'))
        if 'ann_file' not in dataset:
            paths, line = folder.paths(split)
            found.append(line)
        dataset.update(
            {**{key: value for key, value in ({**paths, **source}).items() if key not in dataset}, **switches}
        )
        if split != 'train':
            dataset['test_mode'] = True
    if override and 'CocoFolderMetric' in map(_name, _configs(cfg.get('val_evaluator'))):
        _keep_best(cfg)
    set_class_count(cfg.get('model'), len(classes))
    whose = source.get('classes_checkpoint') or source['classes_file']
    return '\n    '.join([f'Data in {folder.root}, with the {len(classes)} classes of {whose}', *found])


def _keep_best(cfg: Config) -> None:
    """A figure of the old metric, such as VOC's, no longer exists."""
    for hook in _configs(cfg.get('default_hooks')):
        if isinstance(key := hook.get('save_best'), str) and key != 'auto' and not key.startswith('coco/'):
            hook.update(save_best='coco/bbox_mAP', rule='greater')


@RUNNERS.register_module()
class CocoFolderRunner(Runner):
    """As a config's ``runner_type``, it makes ``coco_folder`` work with mmdet's own scripts too."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> Runner:
        found = expand_coco_folder(cfg)
        runner = super().from_cfg(cfg)
        runner.logger.info(found)
        return runner
