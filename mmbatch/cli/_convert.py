"""``mmbatch convert``, and the options that it shares with ``--fast``."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from mmengine.config import Config

from .._utils import InputError
from ..config import Tuning, find_config
from ..config.convert import Options, make_fast, report, write_converted
from ._arguments import settings_to_write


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


def convert_if_fast(cfg: Config, args: Namespace) -> str | None:
    """Convert ``cfg`` in place if the arguments ask for it, and return the report."""
    options = conversion_options(args)
    if not args.fast and not args.to and options == Options():
        return None
    return make_fast(cfg, options)


def run(args: Namespace) -> None:
    source = find_config(args.config)
    folder = Path(args.config).parent if Path(args.config).is_file() else Path()
    output = args.output or folder / f'{source.stem}_fast.py'
    if output.suffix != '.py':
        raise InputError(f'--output must name a .py file, but is {output}.')
    options = conversion_options(args)
    data, others = settings_to_write(args)
    conversion = write_converted(args.config, output, options, data, args.force, Tuning.of(args), others)
    print(report(conversion))
    if conversion.edits:
        print(f'\nWrote {output}. Train with it as with the original.')
