"""Parse the command line and run a subcommand, whose errors in the input become messages."""

from __future__ import annotations

import io
import os
import pickle
import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from urllib.error import URLError

import torch

from .. import __version__
from .._current_folder import importing_named_modules
from .._utils import InputError, MissingOptions
from ..config import shipped_configs
from ..engine import find_run
from ._arguments import read_options
from ._parser import parse
from ._unregistered import explain_unregistered

_INSTALL = {
    **dict.fromkeys(['mmcv', 'mmdet'], "pip install '.[lite]' in mmbatch's checkout"),
    'torchvision': f'pip install torchvision torch=={torch.__version__.partition("+")[0]}',
    'mmyolo': 'pip install prettytable && pip install --no-deps mmyolo',
}


def _escape_what_cannot_be_printed() -> None:
    """On Windows, piped output has a legacy encoding, which lacks the letters of many paths and class names."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')


def _find_trained_model(args: Namespace) -> None:
    """If the arguments name a work folder, put its config and its checkpoint in its place."""
    names_checkpoint = args.checkpoint is not None and args.checkpoint.endswith('.pth')
    # Before a checkpoint, the name of a shipped config means that config, even if a folder has it too.
    is_run = os.path.isdir(args.config) and not (names_checkpoint and args.config in shipped_configs())
    if not is_run and args.checkpoint is None:
        raise InputError(f'{args.config} is no folder. Give the work folder of a run, or a config and a checkpoint.')
    if not is_run:
        return
    if 'images' in args and args.checkpoint and not names_checkpoint:
        args.images.insert(0, args.checkpoint)
        args.checkpoint = None
    if 'work_dir' in args and 'work_dir' not in (args.cfg_options or ()):  # The folder may have moved since.
        args.work_dir = args.work_dir or args.config
    args.config, args.checkpoint = find_run(Path(args.config), args.checkpoint)
    print(f'Using {args.config} and {args.checkpoint}')


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line ``argv`` (by default the process's own) and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    args = parse(argv, __version__)
    name = args.command
    _escape_what_cannot_be_printed()

    try:
        command = import_module(f'._{name}', __package__)
        if getattr(args, 'cfg_options', None):
            args.cfg_options = read_options(args.cfg_options)
        if 'checkpoint' in args:
            _find_trained_model(args)
        with importing_named_modules(os.getcwd()):
            return command.run(args) or 0
    except URLError as error:
        message = (
            f'a download failed ({error.reason}). Give --weights a local file, or start from scratch with '
            '--cfg-options load_from=None model.backbone.init_cfg=None'
        )
    except KeyError as error:
        if (explanation := explain_unregistered(error)) is None:
            raise
        message = explanation
    except MissingOptions as error:
        join = subprocess.list2cmdline if os.name == 'nt' else shlex.join
        message = f'{error.problem}\n    {join(["mmbatch", *argv, *error.arguments])}'
    except (InputError, OSError, pickle.UnpicklingError) as error:
        message = str(error)
        if getattr(args, 'data', True) is None and str(getattr(error, 'filename', '')).startswith('data/'):
            message += '. To use labels of your own, give --data FOLDER.'
    except ModuleNotFoundError as error:
        if error.name not in _INSTALL:
            raise
        message = f'this needs {error.name}, which is not installed: {_INSTALL[error.name]}'
    except KeyboardInterrupt:
        return 130
    print(f'mmbatch {name}: error: {message}', file=sys.stderr)
    return 1
