"""``mmbatch test``, with the flags of mmdet's test script."""

from argparse import ArgumentParser, Namespace

from mmengine.config import Config

from .._errors import InputError
from ._runner import add_runner_arguments, build_runner, configure


def add_arguments(parser: ArgumentParser) -> None:
    add_runner_arguments(parser)
    parser.add_argument('checkpoint', help='a file or a URL')
    parser.add_argument('--out', metavar='FILE.pkl', help='save the predictions')
    parser.add_argument('--show', action='store_true', help='show each image with its detections')
    parser.add_argument('--show-dir', help="save those pictures in this folder, under the run's log folder")
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for which --show shows an image')
    parser.add_argument('--tta', action='store_true', help="augment at test time, with the config's tta_pipeline")


def _use_tta(cfg: Config) -> None:
    if 'tta_model' not in cfg or 'tta_pipeline' not in cfg:
        raise InputError('--tta needs tta_model and tta_pipeline in the config.')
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

    if args.out and not args.out.endswith(('.pkl', '.pickle')):
        raise InputError(f'--out writes a pickle, so {args.out} must end in .pkl.')
    cfg = configure(args)
    cfg.load_from, cfg.resume = args.checkpoint, False
    if args.tta:
        _use_tta(cfg)
    if args.show or args.show_dir:
        trigger_visualization_hook(cfg, args)
    runner = build_runner(cfg, ['test'])
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=args.out))
    with matplotlib.rc_context({'text.parse_math': False}):  # A class name with two $ signs is no formula.
        runner.test()
