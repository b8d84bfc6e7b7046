"""The commands and all their arguments.

The ``mmbatch`` script runs this file outside the package, to answer ``--help`` and a mistyped flag at once. So it
imports only the standard library.
"""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
SUITES = (
    'hand-over',
    'recipes',
    'runner',
    'photos',
    'validation',
    'whole-run',
    'first-iteration',
    'metric',
    'start-up',
    'any-loop',
    'toolboxes',
    'affine',
    'soak',
    'host',
    'device-work',
    'gpu',
    'collates',
    'tiles',
)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f'{text!r} is not a whole number of 1 or more')
    return int(text)


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition('=')
    if not equals:
        raise ArgumentTypeError(f'it takes KEY=VALUE, but got {text!r}. Quote a value that has a space.')
    return key, value


def _add_config(parser: ArgumentParser) -> None:
    folder = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'
    shipped = ', '.join(sorted(path.stem for path in folder.glob('*.py')))
    parser.add_argument(
        'config',
        help=f"a file, a name in mmdet's or mmyolo's model index, mmdet::PATH, or a config of mmbatch: {shipped}",
    )


def _add_trained_model(parser: ArgumentParser) -> None:
    parser.add_argument('config', metavar='RUN|CONFIG', help='the work folder of a run, or a config')
    parser.add_argument(
        'checkpoint',
        nargs='?',
        metavar='CHECKPOINT',
        help="a file or a URL (default: the work folder's best checkpoint, or else its last)",
    )


def _add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        type=_key_and_value,
        metavar='KEY=VALUE',
        help='override settings, as in optim_wrapper.optimizer.lr=0.001 or "model.neck.in_channels=[32,64,128]"',
    )


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--data',
        metavar='PATH',
        help='a folder of COCO, YOLO, VOC or LabelMe labels, or a data.yaml. The heads are sized for its classes',
    )
    parser.add_argument('--texts', metavar='FILE', help="with --data: phrases for the classes, in YOLO-World's JSON")
    _add_options(parser)


def _add_without(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--without', action='append', default=[], metavar='STEP', help='remove this step, such as Albu, from training'
    )


def _add_fine_tuning(parser: ArgumentParser, *flags: str) -> None:
    """Add some of ``--epochs``, ``--imgsz``, ``--batch`` and ``--weights``. The others are None in the result."""
    known = {
        'epochs': (_positive, 'N', 'fit the whole schedule into N epochs'),
        'imgsz': (_positive, 'S', "an image's longer side in evaluation. Every other length follows in proportion"),
        'batch': (_positive, 'N', 'images in a batch, on each rank'),
        'weights': (str, 'FILE', "start from this checkpoint, or with 'pretrained' from the model's published one"),
    }
    parser.set_defaults(**dict.fromkeys(known))
    for flag in flags:
        kind, metavar, text = known[flag]
        parser.add_argument(f'--{flag}', type=kind, metavar=metavar, help=text)  # type: ignore[arg-type]


def _add_conversion(parser: ArgumentParser, default: str = 'workers') -> None:
    """Add the flags of a conversion. ``default`` tells what happens without ``--to``."""
    group = parser.add_argument_group('conversion')
    group.add_argument(
        '--to',
        choices=['workers', 'device'],
        help=f"run the recipe fused in the loader's workers, or on the model's device (default: {default})",
    )
    group.add_argument(
        '--keep',
        action='append',
        default=[],
        metavar='STEP',
        help='leave this step, such as RandomFlip, as it is. Also: validation, resuming',
    )
    group.add_argument(
        '--trust-hook',
        action='append',
        default=[],
        metavar='HOOK',
        help='take the code of this hook, or dataset, to leave the converted steps alone',
    )
    group.add_argument('--keep-pipeline', action='store_true', help='replace only the collate and the preprocessor')
    group.add_argument(
        '--partners',
        choices=['cache', 'dataset'],
        default='cache',
        help='mosaic and mixup in the workers reuse recent images where those are a fair sample (the default), or '
        'always load them from the dataset, which is slower',
    )
    cache = group.add_mutually_exclusive_group()
    cache.add_argument('--no-cache', action='store_true', help='keep no decoded image, not even in memory')
    cache.add_argument(
        '--cache',
        metavar='FOLDER',
        help='keep decoded images in this folder, between runs (default: in memory, for the run)',
    )
    group.add_argument(
        '--cache-size',
        type=float,
        default=20,
        metavar='GB',
        help="the folder's limit (default: %(default)s)",
    )


def _add_fast(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--fast', action='store_true', help='convert the config in memory. Each conversion flag implies it'
    )
    _add_conversion(parser)


def _add_runner(parser: ArgumentParser) -> None:
    _add_without(parser)
    parser.add_argument(
        '--work-dir', help="folder for logs and checkpoints (default: work_dirs/ and the config's name)"
    )
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none', help='job launcher')
    parser.add_argument('--local-rank', '--local_rank', type=int, default=0, help='set by torch.distributed.launch')


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'), help='default: %(default)s')
    parser.add_argument('--epochs', type=_positive, default=12, help='default: %(default)s')
    parser.add_argument('--images', type=_positive, default=400, help='training images to make (default: %(default)s)')
    _add_options(parser)


def _train(parser: ArgumentParser) -> None:
    _add_config(parser)
    _add_data(parser)
    _add_fine_tuning(parser, 'epochs', 'imgsz', 'batch', 'weights')
    _add_runner(parser)
    _add_fast(parser)
    parser.add_argument('--amp', action='store_true', help='train in mixed precision')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate with the total batch size'
    )
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help='continue from CHECKPOINT, or from the newest whole one in the work folder',
    )


def _test(parser: ArgumentParser) -> None:
    _add_trained_model(parser)
    _add_data(parser)
    _add_fine_tuning(parser, 'imgsz')
    _add_runner(parser)
    parser.add_argument('--out', metavar='FILE.pkl', help='save the predictions')
    parser.add_argument('--show', action='store_true', help='show each image with its detections')
    parser.add_argument('--show-dir', help="save those pictures in this folder, under the run's log folder")
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for which --show shows an image')
    parser.add_argument('--tta', action='store_true', help="augment at test time, with the config's tta_pipeline")


def _predict(parser: ArgumentParser) -> None:
    _add_trained_model(parser)
    parser.add_argument('images', nargs='+', help='files, and folders, which are read with their subfolders')
    parser.add_argument(
        '-o',
        '--output',
        type=Path,
        default=Path('predictions'),
        metavar='FOLDER',
        help='gets detections.json and pictures/ (default: %(default)s)',
    )
    parser.add_argument('--score-thr', type=float, default=0.3, help='the least score to keep (default: %(default)s)')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    parser.add_argument('--no-pictures', action='store_true', help='write the JSON alone')
    parser.add_argument('--no-names', action='store_true', help='leave names and scores out of the pictures')
    parser.add_argument(
        '--prompt', metavar='TEXT', help='what an open-vocabulary model looks for, as in "red cell, platelet"'
    )
    _add_fine_tuning(parser, 'imgsz')
    _add_options(parser)


def _export(parser: ArgumentParser) -> None:
    _add_trained_model(parser)
    parser.add_argument(
        '-o', '--output', type=Path, required=True, metavar='FOLDER', help='gets config.py and weights.pth'
    )
    parser.add_argument('--force', action='store_true', help='overwrite those files if they exist')
    _add_options(parser)


def _preview(parser: ArgumentParser) -> None:
    _add_config(parser)
    _add_data(parser)
    _add_fine_tuning(parser, 'epochs', 'imgsz', 'batch')
    _add_without(parser)
    parser.add_argument('-o', '--output', type=Path, help="a .png or .jpg file (default: in the config's work folder)")
    parser.add_argument('--images', type=int, default=12, help='how many to show (default: %(default)s)')
    parser.add_argument('--epoch', type=int, default=0, help='from 0. Stages and switch hooks follow it')
    parser.add_argument('--seed', type=int, default=0, help='default: %(default)s')
    parser.add_argument('--no-names', action='store_true', help='leave out the class names, which hide dense images')
    _add_fast(parser)


def _draw(parser: ArgumentParser) -> None:
    parser.add_argument('folder', type=Path, help='gets the images and the labels of two splits')
    parser.add_argument(
        '--format', choices=['coco', 'yolo'], default='coco', help='of the labels (default: %(default)s)'
    )
    parser.add_argument('--size', type=int, default=2048, help='the side of each image (default: %(default)s)')
    parser.add_argument('--images', type=int, default=4, help='images in each split (default: %(default)s)')


def _convert(parser: ArgumentParser) -> None:
    parser.add_argument('config', help="a file, a name in mmdet's or mmyolo's model index, or mmdet::PATH")
    parser.add_argument(
        '-o',
        '--output',
        type=Path,
        help="the file to write (default: NAME_fast.py, beside a file of yours, or here for a package's config)",
    )
    parser.add_argument('--force', action='store_true', help='overwrite that file if it exists')
    parser.add_argument('--fast', action='store_true', help='the default, and the same as --to workers')
    _add_data(parser)
    _add_fine_tuning(parser, 'epochs', 'imgsz', 'batch', 'weights')
    _add_conversion(parser)


def _profile(parser: ArgumentParser) -> None:
    _add_config(parser)
    _add_data(parser)
    _add_fine_tuning(parser, 'imgsz', 'batch')
    _add_without(parser)
    parser.add_argument(
        '--seconds', type=float, default=45, help='how long to measure, besides loading the annotations (default: 45)'
    )
    _add_conversion(parser, 'compare both')


def _bench(parser: ArgumentParser) -> None:
    parser.add_argument(
        'suites', nargs='*', metavar='SUITE', help=f'any of {", ".join(SUITES)} (default: all but soak)'
    )
    parser.add_argument('--seconds', type=float, default=3.0, help='how long to time a case (default: 3)')
    parser.add_argument('--data', type=Path, help='a folder with images/ and instances.json (default: generated)')
    parser.add_argument('--recipes', nargs='+', metavar='NAME', help='time only these, such as YOLOv8-s or RTMDet')
    parser.add_argument(
        '--scale', type=float, default=1.0, help="the share of COCO's size for metric and start-up (default: 1)"
    )
    parser.add_argument('--json', type=Path, help='also write the results to this file')


# The command NAME is carried out by run(args) in the module _NAME, which is imported only then.
COMMANDS = {
    'demo': (_demo, 'Train a small detector on generated shapes, and save a picture of its detections.'),
    'train': (_train, 'Train a detector.'),
    'test': (_test, 'Evaluate a checkpoint.'),
    'predict': (_predict, 'Find objects in images and folders, and write pictures and JSON.'),
    'export': (_export, 'Write a stock config and the weights alone, which load without mmbatch.'),
    'preview': (_preview, 'Save a contact sheet of the training images and targets that the model gets.'),
    'draw': (_draw, 'Write labelled images of small shapes, to try things on.'),
    'convert': (_convert, 'Write a config that inherits from yours and trains it with mmbatch.'),
    'profile': (_profile, 'Time each stage of your run, stock beside converted.'),
    'bench': (_bench, 'Time mmbatch beside its peers.'),
}


def parse(argv: Sequence[str], version: str) -> Namespace:
    """Return the arguments, with the name of their ``command``. Exits at ``--help``, ``--version`` and a mistake."""
    parser = ArgumentParser(prog='mmbatch', description='Fast batching for OpenMMLab detectors.')
    parser.add_argument('--version', action='version', version=f'mmbatch {version}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    args = parser.parse_args(argv[:1])
    add_arguments, _ = COMMANDS[args.command]
    command = commands.choices[args.command]
    add_arguments(command)
    # Intermixed, since a flag may stand before an optional CHECKPOINT.
    return command.parse_intermixed_args(argv[1:], args)
