"""Parse the command line and hand over to a subcommand."""

from __future__ import annotations

import argparse
import pickle
import sys
from collections.abc import Sequence
from importlib import import_module
from urllib.error import URLError

from .. import __version__
from .._errors import InputError

# Each module has add_arguments(parser) and run(args), and is imported only when its command is given.
_COMMANDS = {
    'demo': ('._demo', 'Train a small detector on drawn shapes, and save a picture of its detections.'),
    'train': ('._train', 'Train a detector.'),
    'test': ('._test', 'Evaluate a checkpoint.'),
    'preview': ('.preview', 'Save a contact sheet of the training images and targets that the model gets.'),
    'draw': ('._draw', 'Draw large scenes of small shapes, to try tiling on.'),
    'convert': ('._convert', 'Write a config that inherits from yours and trains it with mmbatch.'),
    'profile': ('.profile', 'Time each stage of your training step, stock beside converted.'),
    'bench': ('._bench', 'Time mmbatch beside its peers.'),
}

_INSTALL = {
    **dict.fromkeys(['mmcv', 'mmdet'], "pip install '.[lite]' in mmbatch's checkout"),
    'torchvision': 'pip install torchvision',
    'mmyolo': 'pip install prettytable && pip install --no-deps mmyolo',
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line ``argv`` (by default the process's own) and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog='mmbatch', description='Fast batching for OpenMMLab detectors.')
    parser.add_argument('--version', action='version', version=f'mmbatch {__version__}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    name = parser.parse_args(argv[:1]).command

    try:
        command = import_module(_COMMANDS[name][0], __package__)
        command.add_arguments(commands.choices[name])
        return command.run(parser.parse_args(argv)) or 0
    except URLError as error:
        message = f'a download failed ({error.reason}). Point load_from or init_cfg at a local file, or set it to None.'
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
