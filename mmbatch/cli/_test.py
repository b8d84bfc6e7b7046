"""``mmbatch test``, with the flags of mmdet's test script."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .._errors import InputError
from ..config import dicts_in, label
from ._runner import add_runner_arguments, build_runner, configure


def add_arguments(parser: ArgumentParser) -> None:
    add_runner_arguments(parser)
    parser.add_argument('checkpoint', help='a file or a URL')
    parser.add_argument('--out', metavar='FILE.pkl', help='save the predictions')
    parser.add_argument('--show', action='store_true', help='show each image with its detections')
    parser.add_argument('--show-dir', help="save those pictures in this folder, under the run's log folder")
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for which --show shows an image')
    parser.add_argument('--tta', action='store_true', help="augment at test time, with the config's tta_pipeline")


def _fixed_sizes(value: Any) -> list[str]:
    """The steps within ``value`` that resize an image to a size of their own."""
    return [label(step) for step in dicts_in(value) if step.get('scale') or step.get('scales')]


def _check_tiled_tta(cfg: Config) -> None:
    steps = _fixed_sizes(cfg.tta_pipeline)
    if steps and not _fixed_sizes(cfg.test_dataloader):
        raise InputError(
            f'--tta would shrink each scene before it is tiled: tta_pipeline has a {steps[0]} to a fixed size. Give '
            'the config a tta_pipeline without Pad, that only flips or resizes by scale_factor, as tiled_shapes has.'
        )
    # The inherited limit is meant for an image of the model's own size, which is now a single tile.
    if 'tta_cfg' in cfg.tta_model:
        cfg.tta_model.tta_cfg.max_per_img = cfg.model.get('max_per_img')


def _use_tta(cfg: Config) -> None:
    if 'tta_model' not in cfg or 'tta_pipeline' not in cfg:
        raise InputError('--tta needs tta_model and tta_pipeline in the config.')
    if label(cfg.model).endswith('TiledDetector'):
        _check_tiled_tta(cfg)
    cfg.model = {**cfg.tta_model, 'module': cfg.model}
    dataset = cfg.test_dataloader.dataset
    while 'dataset' in dataset:
        dataset = dataset.dataset
    dataset.pipeline = cfg.tta_pipeline
    dataset.pop('batch_shapes_cfg', None)  # mmyolo's batch shapes would override the augmented sizes


def run(args: Namespace) -> None:
    import matplotlib
    from mmdet.engine.hooks.utils import trigger_visualization_hook
    from mmdet.evaluation import DumpDetResults

    from ..datasets import check_limits

    if args.out and not args.out.endswith(('.pkl', '.pickle')):
        raise InputError(f'--out writes a pickle, so {args.out} must end in .pkl.')
    cfg = configure(args, args.checkpoint)
    saved = Path(cfg.work_dir, Path(cfg.filename).name)
    if saved.exists():
        # The Runner saves its config under that name, and would replace the one that training saved.
        object.__setattr__(cfg, '_filename', str(saved.with_name(f'{saved.stem}_test{saved.suffix}')))
    cfg.load_from = args.checkpoint
    cfg.resume = False
    if args.tta:
        _use_tta(cfg)
    if args.show or args.show_dir:
        trigger_visualization_hook(cfg, args)
    runner = build_runner(cfg, ['test'])
    check_limits(runner.cfg, 'test', runner.test_dataloader.dataset)
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    with matplotlib.rc_context({'text.parse_math': False}):  # A class name with two $ signs is no formula.
        runner.test()
