"""The list of commands.

The ``mmbatch`` script runs this file outside the package, to answer ``--help`` at once. So it imports only the standard
library.
"""

from __future__ import annotations

from argparse import ArgumentParser

# Each module has add_arguments(parser) and run(args), and is imported only when its command is given.
COMMANDS = {
    'demo': ('._demo', 'Train a small detector on generated shapes, and save a picture of its detections.'),
    'train': ('._train', 'Train a detector.'),
    'test': ('._test', 'Evaluate a checkpoint.'),
    'predict': ('._predict', 'Find objects in images and folders, and write pictures and JSON.'),
    'export': ('._export', 'Write a stock config and the weights alone, which load without mmbatch.'),
    'preview': ('._preview', 'Save a contact sheet of the training images and targets that the model gets.'),
    'draw': ('._draw', 'Write labelled scenes of small shapes, to try things on.'),
    'convert': ('._convert', 'Write a config that inherits from yours and trains it with mmbatch.'),
    'profile': ('._profile', 'Time each stage of your run, stock beside converted.'),
    'bench': ('._bench', 'Time mmbatch beside its peers.'),
}


def build_parser(version: str) -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """Return the parser, and that of each command, which has no arguments yet."""
    parser = ArgumentParser(prog='mmbatch', description='Fast batching for OpenMMLab detectors.')
    parser.add_argument('--version', action='version', version=f'mmbatch {version}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    return parser, commands.choices
