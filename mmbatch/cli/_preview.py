"""``mmbatch preview``: a contact sheet of what the model gets."""

from __future__ import annotations

import copy
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import HOOKS, DefaultScope
from mmengine.runner import set_random_seed
from torch import nn
from torch.utils.data import DataLoader

from .._utils import PICTURE_MARK, InputError, check_output, configs_in, save_picture, short_type_name, without
from ..config import build_loader, build_preprocessor, loader_settings, settings_of, toolbox_of
from ..config.convert import hooks_of, turn_off_image_cache
from ..models import check_run
from ._arguments import read_config, work_dir_of
from ._checks import check_objects
from ._convert import convert_if_fast
from ._preview_sheet import Cell, read_cells, render_sheet

_MOST_IMAGES = 100


def _pack_transformed_keypoints(cfg: Config) -> None:
    """Ask mmpose to pack the keypoints in the frame of a person's crop. It packs those of the file otherwise."""
    for step in configs_in([cfg.train_dataloader, cfg.get('custom_hooks')]):
        if short_type_name(step) == 'PackPoseInputs':
            step['pack_transformed'] = True


def _loader_in_epoch(cfg: Config, loader: DataLoader, preprocessor: nn.Module, epoch: int) -> DataLoader:
    """Return the loader that a run has in ``epoch``. Raises what that run would raise before its first iteration."""
    hooks = []
    for hook in hooks_of(settings_of(cfg)):
        if hook.switch:
            hooks.append(HOOKS.build(without(hook.config, ('priority',))))
        elif hook.kind is None or hook.line_that_changes_pipeline():
            print(f'{hook.name} may change the pipeline during a run, but is left out here.')
    loop = cfg.get('train_cfg') or {}
    by_epoch = 'max_iters' not in loop
    runner: Any = SimpleNamespace(
        cfg=copy.deepcopy(cfg),
        hooks=hooks,
        logger=MMLogger.get_current_instance(),
        max_epochs=loop.get('max_epochs', epoch + 1) if by_epoch else 1,
        model=nn.ModuleDict({'data_preprocessor': preprocessor, 'bbox_head': nn.Module()}),
        train_dataloader=loader,
        train_loop=SimpleNamespace(dataloader=loader),
    )
    runner.cfg.train_dataloader = loader_settings(cfg)  # mmyolo's hook builds a new loader from these.
    check_run(runner, by_epoch)
    for current in range(epoch + 1 if by_epoch else 1):
        runner.epoch = current
        for hook in hooks:
            hook.before_train_epoch(runner)
            runner.train_dataloader = runner.train_loop.dataloader
    return runner.train_dataloader


def _cells(cfg: Config, epoch: int, seed: int, count: int) -> tuple[list[Cell], Sequence[str]]:
    """Return the first images of an epoch, made in this process, and the names of the classes."""
    toolbox = toolbox_of(cfg)
    _pack_transformed_keypoints(cfg)
    loader = build_loader(cfg, seed)
    preprocessor = build_preprocessor(cfg)
    if toolbox is None:
        from ..config import check_labels  # It needs mmdet.

        check_labels(cfg, loader.dataset)
    set_random_seed(seed)
    loader = _loader_in_epoch(cfg, loader, preprocessor, epoch)
    warning = check_objects(loader.dataset)
    if warning:
        print(f'Warning: {warning}')
    classes = getattr(loader.dataset, 'metainfo', {}).get('classes') or ()
    skeleton = getattr(loader.dataset, 'metainfo', {}).get('skeleton_links') or ()  # mmpose's datasets have it.
    hub = MessageHub.get_current_instance()
    cells: list[Cell] = []
    for iteration, indices in enumerate(loader.batch_sampler or (), epoch * len(loader)):
        hub.update_info_dict({'seed': seed, 'epoch': epoch, 'iter': iteration})
        batch = loader.collate_fn([loader.dataset[index] for index in indices])
        cells += read_cells(preprocessor(batch, True), preprocessor, classes, toolbox, skeleton)
        if len(cells) >= count:
            break
    return cells[:count], list(map(str, classes))


def run(args: Namespace) -> None:
    if not 0 < args.images <= _MOST_IMAGES or min(args.epoch, args.seed) < 0:
        raise InputError(f'--images must be from 1 to {_MOST_IMAGES}, and --epoch and --seed 0 or more.')
    cfg = read_config(args, training_only=True)
    for key in ('model', 'train_dataloader'):
        if not cfg.get(key):
            raise InputError(f'{args.config} sets no {key}, so there is nothing to show.')
    output = args.output or Path(work_dir_of(args, cfg), 'preview.png')
    if output.suffix.lower() not in ('.png', '.jpg', '.jpeg'):
        raise InputError(f'{output} must end in .png or .jpg.')
    check_output(output, mark=PICTURE_MARK)
    convert_if_fast(cfg, args)
    turn_off_image_cache(cfg)
    MMLogger.get_current_instance().setLevel('WARNING')
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        cells, classes = _cells(cfg, args.epoch, args.seed, args.images)
    if not cells:
        raise InputError(f'the train_dataloader of {args.config} gives no batch, so there is nothing to show.')
    save_picture(render_sheet(cells, classes, with_names=not args.no_names), output)
    print(f'{len(cells)} images: {output}')
