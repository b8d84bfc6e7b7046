"""The ``coco_folder`` setting, which ``--data`` fills in: point a config's loaders, metrics and heads at a folder."""

from __future__ import annotations

from typing import Any

from mmengine.config import Config
from mmengine.runner import BaseLoop, Runner

from ..._utils import InputError, dicts_in, short_type_name
from ...datasets import DataFolder, NoSplit, Settings, Split
from ...engine import FOLDER_RUNNER, prepare_test, prepare_training, read_record, without_saving_config
from ...registry import RUNNERS
from ._limits import check_limits, raise_limits
from ._override import (
    parent_of_dataset,
    refuse_other_tasks,
    relies_on_filter,
    step_that_fails_on_empty_images,
    use_folder_datasets,
)
from ._texts import follow_classes


def expand_coco_folder(
    cfg: Config, checkpoint: str | None = None, cache: str | None = None, training_only: bool = False
) -> str:
    """Replace ``cfg.coco_folder``, in place, by the settings that follow from it, and return what was found.

    A config file cannot do this itself, since it is evaluated before the configs that inherit from it and before
    ``--cfg-options``. The class names stay out of the result: mmengine treats the text of a saved config as a template.

    Args:
        checkpoint: The checkpoint to be tested. Its classes then count, and the other splits needn't be there.
        cache: The folder of ``--cache``. By default, that of the config's datasets.
        training_only: Where the folder has no other split, remove that loader.
    """
    settings = Settings.of(cfg.pop('coco_folder'))
    if cfg.get('runner_type') == FOLDER_RUNNER:
        cfg.pop('runner_type')
    loaders = {split: cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')}
    parents = {split: parent_of_dataset(loader) for split, loader in loaders.items() if loader}
    # Beside a dataset of ours, one of another kind is there on purpose.
    if not any(_is_ours(parent['dataset']) for parent in parents.values()):
        settings.override = True
    folder = DataFolder(settings, cache or _cache_of(parents))
    classes, classes_argument, classes_source = folder.classes(checkpoint)

    lines = [f'Data in {settings.root}, with the {len(classes)} classes of {classes_source}']
    for split, parent in parents.items():
        if checkpoint and split != 'test':
            continue
        # Asked now, since our dataset has no filter_cfg.
        skips_empty = split == 'train' and _must_skip_empty(cfg, settings)
        if settings.override:
            refuse_other_tasks(loaders[split], cfg)
            use_folder_datasets(cfg, [split])
        dataset = parent['dataset']
        if not _is_ours(dataset):
            continue

        if 'ann_file' in dataset:
            images = '' if dataset.get('labels') is not None else settings.images or 'images'
            paths = dict(data_root=settings.root, data_prefix=dict(img=images))
        else:
            try:
                paths, description = _tested_split(folder, checkpoint) if checkpoint else folder.split(split)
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

    lines += follow_classes(cfg, classes, settings.texts, checkpoint)
    lines += raise_limits(cfg, folder.most_objects())
    return '\n    '.join(lines)


def _tested_split(folder: DataFolder, checkpoint: str) -> Split:
    """Return the split to test. A share that the checkpoint's run set aside wins over that of the settings."""
    share = read_record(checkpoint).val_share
    if not folder.settings.val_share:
        try:
            return folder.split('test')
        except NoSplit:
            if not share:
                raise
    folder.settings.val_share = share or folder.settings.val_share
    return folder.split('test')


def _is_ours(dataset: dict) -> bool:
    return short_type_name(dataset) == 'CocoFolderDataset'


def _cache_of(parents: dict[str, dict]) -> str | None:
    for parent in parents.values():
        if parent['dataset'].get('cache'):
            return parent['dataset']['cache']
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
    """As a config's ``runner_type``, it gives mmdet's own scripts ``coco_folder`` and the rules of a run."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> Runner:
        found = expand_coco_folder(cfg) if 'coco_folder' in cfg else None
        with without_saving_config():
            runner = super().from_cfg(cfg)
        if found:
            runner.logger.info(found)
        return runner

    def build_train_loop(self, loop: Any) -> Any:
        if not isinstance(loop, BaseLoop):
            prepare_training(self)
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        built = super().build_val_loop(loop)
        if built is not loop:
            check_limits(self.cfg, 'val', built.dataloader.dataset)
        return built

    def build_test_loop(self, loop: Any) -> Any:
        has_trained = isinstance(self._train_loop, BaseLoop)  # Then load_from is not what is tested.
        if not isinstance(loop, BaseLoop) and not has_trained:
            prepare_test(self)
        built = super().build_test_loop(loop)
        if built is not loop:
            check_limits(self.cfg, 'test', built.dataloader.dataset)
        return built
