"""``mmbatch preview``: a contact sheet of what the model gets."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed

from ..._errors import InputError
from ..._outputs import PICTURE_MARK, check_output, save_picture
from ...config import build_loader, build_preprocessor, toolbox_of
from .._arguments import add_config_arguments, read_config
from .._convert import add_fast_arguments, convert_if_fast
from .._objects_check import check_objects
from ._cells import Cell, read_cells
from ._sheet import render_sheet
from ._switches import advance
from ._toolboxes import pack_moved_keypoints

__all__: list[str] = []

_MOST_IMAGES = 100


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('-o', '--output', type=Path, help="a .png or .jpg file (default: in the config's work folder)")
    parser.add_argument('--images', type=int, default=12, help='how many to show (default: %(default)s)')
    parser.add_argument('--epoch', type=int, default=0, help='from 0. Stages and switch hooks follow it')
    parser.add_argument('--seed', type=int, default=0, help='default: %(default)s')
    parser.add_argument('--no-names', action='store_true', help='leave out the class names, which hide dense images')
    add_fast_arguments(parser)


def _cells(cfg: Config, epoch: int, seed: int, count: int) -> tuple[list[Cell], Sequence[str]]:
    """The first images of an epoch, made in this process, and the names of the classes."""
    toolbox = toolbox_of(cfg)
    pack_moved_keypoints(cfg)
    loader = build_loader(cfg, seed)
    preprocessor = build_preprocessor(cfg)
    if toolbox is None:
        from ...datasets import check_labels  # It needs mmdet.

        check_labels(cfg, loader.dataset)
    set_random_seed(seed)
    loader = advance(cfg, loader, preprocessor, epoch)
    warning = check_objects(loader.dataset)
    if warning:
        print(f'Warning: {warning}')
    classes = getattr(loader.dataset, 'metainfo', {}).get('classes') or ()
    hub = MessageHub.get_current_instance()
    cells: list[Cell] = []
    for iteration, indices in enumerate(loader.batch_sampler or (), epoch * len(loader)):
        hub.update_info_dict({'seed': seed, 'epoch': epoch, 'iter': iteration})
        batch = loader.collate_fn([loader.dataset[index] for index in indices])
        cells += read_cells(preprocessor(batch, True), preprocessor, classes, toolbox)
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
    output = args.output or Path(cfg.get('work_dir') or Path('work_dirs', Path(cfg.filename).stem), 'preview.png')
    if output.suffix.lower() not in ('.png', '.jpg', '.jpeg'):
        raise InputError(f'{output} must end in .png or .jpg.')
    check_output(output, mark=PICTURE_MARK)
    convert_if_fast(cfg, args)
    MMLogger.get_current_instance().setLevel('WARNING')
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        cells, classes = _cells(cfg, args.epoch, args.seed, args.images)
    if not cells:
        raise InputError(f'the train_dataloader of {args.config} gives no batch, so there is nothing to show.')
    save_picture(render_sheet(cells, classes, with_names=not args.no_names), output)
    print(f'{len(cells)} images: {output}')
