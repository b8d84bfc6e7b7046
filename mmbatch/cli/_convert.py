"""``mmbatch convert``, and the flags that it shares with ``--fast``."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmengine.config import Config

from .._utils import InputError
from ..config import find_config
from ..config.convert import Options, make_fast, report, write_converted
from ._arguments import add_data_arguments, folder_settings


def add_conversion_arguments(parser: ArgumentParser, default: str = 'workers') -> None:
    """Add the flags that :func:`conversion_options` reads. ``default`` tells what happens without ``--to``."""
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
        default=Options().cache_size,
        metavar='GB',
        help="the folder's limit (default: %(default)s)",
    )


def conversion_options(args: Namespace) -> Options:
    if args.cache and (args.keep_pipeline or args.to == 'device'):
        raise InputError('--cache replaces the loading step, so it needs --to workers, without --keep-pipeline.')
    if not args.cache_size > 0:
        raise InputError(f'--cache-size must be more than 0 GB, but is {args.cache_size:g}.')
    if args.cache_size != Options().cache_size and not args.cache:
        raise InputError(
            '--cache-size is the limit of a folder, so it needs --cache FOLDER. In memory, images take at most a '
            'quarter of what is available, or nothing with --no-cache.'
        )
    return Options(
        to=args.to or 'workers',
        keep=tuple(args.keep),
        keep_pipeline=args.keep_pipeline,
        partners=args.partners,
        cache=str(Path(args.cache).expanduser().absolute()) if args.cache else None,
        cache_size=args.cache_size,
        no_cache=args.no_cache,
        trust_hook=tuple(args.trust_hook),
    )


def add_fast_arguments(parser: ArgumentParser) -> None:
    """Add ``--fast`` and the flags that go with it, for :func:`convert_if_fast`."""
    parser.add_argument(
        '--fast', action='store_true', help='convert the config in memory. Each conversion flag implies it'
    )
    add_conversion_arguments(parser)


def convert_if_fast(cfg: Config, args: Namespace) -> str | None:
    """Convert ``cfg`` in place if the arguments ask for it, and return the report."""
    options = conversion_options(args)
    if not args.fast and not args.to and options == Options():
        return None
    return make_fast(cfg, options)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='a file, or mmdet::PATH')
    parser.add_argument(
        '-o',
        '--output',
        type=Path,
        help="the file to write (default: NAME_fast.py, beside a file of yours, or here for a package's config)",
    )
    parser.add_argument('--force', action='store_true', help='overwrite that file if it exists')
    parser.add_argument('--fast', action='store_true', help='the default, and the same as --to workers')
    add_data_arguments(parser)
    add_conversion_arguments(parser)


def run(args: Namespace) -> None:
    source = find_config(args.config)
    folder = Path(args.config).parent if Path(args.config).is_file() else Path()
    output = args.output or folder / f'{source.stem}_fast.py'
    if output.suffix != '.py':
        raise InputError(f'--output must name a .py file, but is {output}.')
    conversion = write_converted(args.config, output, conversion_options(args), folder_settings(args), args.force)
    print(report(conversion))
    if conversion.edits:
        print(f'\nWrote {output}. Train with it as with the original.')
