"""Parse the command line and run a subcommand, whose errors in the input become messages."""

from __future__ import annotations

import io
import os
import pickle
import shlex
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from urllib.error import URLError

import torch

from .. import __version__
from .._current_folder import importing_named_modules
from .._utils import InputError, MissingOptions
from ._arguments import read_options
from ._parser import parse

_INSTALL = {
    **dict.fromkeys(['mmcv', 'mmdet'], "pip install '.[lite]' in mmbatch's checkout"),
    'torchvision': f'pip install torchvision torch=={torch.__version__.partition("+")[0]}',
    'mmyolo': 'pip install prettytable && pip install --no-deps mmyolo',
}


def _escape_what_cannot_be_printed() -> None:
    """On Windows, piped output has a legacy encoding, which lacks the letters of many paths and class names."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')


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
        with importing_named_modules(os.getcwd()):
            return command.run(args) or 0
    except URLError as error:
        message = f'a download failed ({error.reason}). Point load_from or init_cfg at a local file, or set it to None.'
    except MissingOptions as error:
        join = subprocess.list2cmdline if os.name == 'nt' else shlex.join
        message = f'{error.problem}\n    {join(["mmbatch", *argv, *error.arguments])}'
    except (InputError, OSError, pickle.UnpicklingError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name not in _INSTALL:
            raise
        message = f'this needs {error.name}, which is not installed: {_INSTALL[error.name]}'
    except KeyboardInterrupt:
        return 130
    print(f'mmbatch {name}: error: {message}', file=sys.stderr)
    return 1
