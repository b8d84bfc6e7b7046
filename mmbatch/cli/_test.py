"""``mmbatch test``, with the flags of mmdet's test script."""

from __future__ import annotations

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from .._utils import InputError, check_output, configs_in, innermost_datasets, type_name, walk
from ..config import toolbox_of
from ..engine import quick_start, read_record
from ._console import progress_bar, without_dumps
from ._runner import build_runner, configure

_SPLITS = ('train', 'val', 'test')
_READERS = ('dataloader', 'evaluator')
_RESULT_FILES = ('bbox', 'segm', 'gt', 'panoptic')
_MARK_OF_A_LOG = 'vis_data'  # A folder that has it is never listed as data.


def _fixed_sizes(value: Any) -> list[str]:
    """Return the names of the steps within ``value`` that resize an image to a size of their own."""
    return [type_name(step) for step in configs_in(value) if step.get('scale') or step.get('scales')]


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
    if type_name(cfg.model).endswith('TiledDetector'):
        _check_tiled_tta(cfg)
    cfg.model = {**cfg.tta_model, 'module': cfg.model}
    for dataset in innermost_datasets(cfg.test_dataloader.dataset):
        dataset.pipeline = cfg.tta_pipeline
        dataset.pop('batch_shapes_cfg', None)  # mmyolo's batch shapes would override the augmented sizes


def _size_heads(cfg: Config, checkpoint: str) -> None:
    """Size the model's heads for the checkpoint's classes, as ``predict`` does."""
    from ..config import load_detector

    counts = [value for key_path, value in walk(cfg.get('model')) if key_path[-1:] == ('num_classes',)]
    if counts and not toolbox_of(cfg):
        classes = read_record(checkpoint).classes
        if classes and len(classes) not in counts:
            load_detector(cfg, checkpoint)


def _check_outputs(runner: Runner, args: Namespace) -> None:
    inputs = [args.config, args.checkpoint]
    for part in configs_in([runner.cfg.get(f'{split}_{kind}') for split in _SPLITS for kind in _READERS]):
        files = [part[key] for key in ('ann_file', 'proposal_file') if isinstance(part.get(key), str)]
        inputs += [Path(part.get('data_root') or '', file) for file in files]
    if args.out:
        check_output(args.out, inputs, force=True, option='--out')
    for metric in runner.test_evaluator.metrics:
        if prefix := getattr(metric, 'outfile_prefix', None):
            for kind in _RESULT_FILES:
                check_output(f'{prefix}.{kind}.json', inputs, force=True, option='outfile_prefix')

    if args.show_dir and is_main_process():
        _claim_folder(Path(runner.log_dir).resolve(), Path(runner.log_dir, args.show_dir).resolve())


def _claim_folder(log_dir: Path, pictures: Path) -> None:
    """Refuse a folder for ``--show-dir`` that has other files, and mark an empty one as a run's output.

    The pictures take the names of the images, and an absolute ``--show-dir`` leaves the run's log folder.
    """
    if log_dir in (pictures, *pictures.parents) or (pictures / _MARK_OF_A_LOG).is_dir():
        return
    if any(pictures.glob('*')):
        raise InputError(f'{pictures} is not empty, and its images could be written over. Choose another --show-dir.')
    (pictures / _MARK_OF_A_LOG).mkdir(parents=True)


def _prepare(args: Namespace) -> Runner:
    from mmdet.engine.hooks.utils import trigger_visualization_hook
    from mmdet.evaluation import DumpDetResults

    from ..config.data import check_limits

    if args.out and not args.out.endswith(('.pkl', '.pickle')):
        raise InputError(f'--out writes a pickle, so {args.out} must end in .pkl.')
    cfg = configure(args, args.checkpoint)
    _size_heads(cfg, args.checkpoint)
    cfg.load_from = args.checkpoint
    cfg.resume = False
    if args.tta:
        _use_tta(cfg)
    if args.show or args.show_dir:
        trigger_visualization_hook(cfg, args)
    runner = build_runner(cfg, ['test'])
    _check_outputs(runner, args)
    check_limits(runner.cfg, 'test', runner.test_dataloader.dataset)
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    return runner


def run(args: Namespace) -> None:
    with quick_start() as hook, without_dumps():
        from ._drawing import legible_names

        runner = _prepare(args)
        runner.register_hook(hook)
        draws = any(getattr(each, 'draw', False) for each in runner.hooks)
        with legible_names(runner.visualizer) if draws else nullcontext(), progress_bar(runner):
            runner.test()
