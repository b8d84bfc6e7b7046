"""The errors for faults in a user's files, options and samples, and advice that messages share."""

from __future__ import annotations

import numpy as np


class InputError(ValueError):
    """A fault in a user's files or options. The ``mmbatch`` command prints its message, without a traceback."""


class MissingOptions(InputError):
    """A fault that these ``--cfg-options`` would mend. The command prints itself with them, after ``problem``."""

    def __init__(self, problem: str, options: list[str]) -> None:
        super().__init__(problem, options)
        self.problem = problem
        self.arguments = ['--cfg-options', *options]

    def __str__(self) -> str:
        return ' '.join([self.problem, *self.arguments])


def pip_install(arguments: str) -> str:
    """Return the command that installs a package and keeps this numpy, for which torch and mmcv were built."""
    return f'pip install {arguments} numpy=={np.__version__}'


class TargetError(ValueError):
    """Something is wrong with a sample's targets. ``LazySample`` adds the sample's name to the message."""
