"""The ``coco_folder`` setting, which ``--data`` fills in: point a config's loaders, metrics and heads at an export."""

from __future__ import annotations

import os.path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from .._errors import InputError
from ..registry import RUNNERS
from ._config_parts import dicts_in, type_name
from ._empty_images import relies_on_filter, step_that_fails_on_empty_images
from ._export import Export, NoSplit
from ._heads import set_class_count
from ._limits import check_limits
from ._override import holder_of_dataset, refuse_other_tasks, use_folder_datasets
from ._overview import forget_files
from ._settings import Settings
from .labels import source_of


def expand_coco_folder(
    cfg: Config, checkpoint: str | None = None, cache: str | None = None, training_only: bool = False
) -> str:
    """Replace ``cfg.coco_folder``, in place, by the settings that follow from it, and return what was found.

    A config file cannot do this itself, since it is evaluated before the configs that inherit from it and before
    ``--cfg-options``. The class names stay out of the result: mmengine treats the text of a saved config as a template.

    Args:
        checkpoint: The one to be tested. Its classes then count, and the other splits needn't be there.
        cache: The folder of ``--cache``. By default, that of the config's datasets.
        training_only: Where the export has no other split, remove that loader.
    """
    settings = Settings.of(cfg.pop('coco_folder'))
    if cfg.get('runner_type') == 'mmbatch.CocoFolderRunner':
        cfg.pop('runner_type')
    loaders = {split: cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')}
    holders = {split: holder_of_dataset(loader) for split, loader in loaders.items() if loader}
    # Beside a dataset of ours, one of another kind is there on purpose.
    if not any(_is_ours(holder['dataset']) for holder in holders.values()):
        settings.override = True
    export = Export(settings, cache or _cache_of(holders))
    classes, classes_argument, classes_source = export.classes(checkpoint)

    lines = [f'Data in {settings.root}, with the {len(classes)} classes of {classes_source}']
    files_to_read = set()
    for split, holder in holders.items():
        if checkpoint and split != 'test':
            continue
        # Asked now, since our dataset has no filter_cfg.
        skips_empty = split == 'train' and _must_skip_empty(cfg, settings)
        if settings.override:
            refuse_other_tasks(loaders[split], cfg)
            use_folder_datasets(cfg, [split])
        dataset = holder['dataset']
        if not _is_ours(dataset):
            continue

        if 'ann_file' in dataset:
            images = '' if dataset.get('labels') is not None else settings.images or 'images'
            paths = dict(data_root=settings.root, data_prefix=dict(img=images))
        else:
            try:
                paths, description = export.split(split)
            except NoSplit as error:
                if not training_only:
                    raise
                cfg[f'{split}_dataloader'] = None
                if split == 'val':
                    lines.append(f'val: none. To train, split the images with {" ".join(error.arguments)}')
                continue
            lines.append(description)
        names_its_classes = 'classes_file' in dataset
        for key, value in {**paths, **classes_argument}.items():
            if key != 'classes_labels' or not names_its_classes:
                dataset.setdefault(key, value)
        if skips_empty:
            dataset['skip_empty'] = True
        dataset.update(settings.dataset_options())
        if split != 'train':
            dataset['test_mode'] = True
        if any('segm' in (metric.get('metric') or ()) for metric in dicts_in(cfg.get(f'{split}_evaluator'))):
            dataset['with_masks'] = True
        if checkpoint or split != 'test':
            file = os.path.join(settings.root, dataset['ann_file'])
            files_to_read.add(source_of(settings.root, file, dataset.get('labels')).key)

    forget_files(export.sources_read - files_to_read)
    set_class_count(cfg.get('model'), len(classes))
    return '\n    '.join(lines)


def _is_ours(dataset: dict) -> bool:
    return type_name(dataset) == 'CocoFolderDataset'


def _cache_of(holders: dict[str, dict]) -> str | None:
    for holder in holders.values():
        if holder['dataset'].get('cache'):
            return holder['dataset']['cache']
    return None


def _must_skip_empty(cfg: Config, settings: Settings) -> bool:
    step = step_that_fails_on_empty_images(cfg.train_dataloader, cfg.get('custom_hooks'))
    if step and settings.skip_empty is False:
        raise InputError(
            f'coco_folder.skip_empty is False, but the {step} in a MultiImageMixDataset ends the run at an image '
            'without objects. Leave skip_empty out, or let that step accept such images.'
        )
    return step is not None or relies_on_filter(cfg.train_dataloader)


@RUNNERS.register_module()
class CocoFolderRunner(Runner):
    """As a config's ``runner_type``, it makes ``coco_folder`` work with mmdet's own scripts too."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> Runner:
        found = expand_coco_folder(cfg)
        runner = super().from_cfg(cfg)
        runner.logger.info(found)
        return runner

    def build_val_loop(self, loop: Any) -> Any:
        built = super().build_val_loop(loop)
        if built is not loop:
            check_limits(self.cfg, 'val', built.dataloader.dataset)
        return built

    def build_test_loop(self, loop: Any) -> Any:
        built = super().build_test_loop(loop)
        if built is not loop:
            check_limits(self.cfg, 'test', built.dataloader.dataset)
        return built
