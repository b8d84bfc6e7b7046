"""The error for faults in a user's files and options, and advice that messages share."""

from __future__ import annotations

import numpy as np


class InputError(ValueError):
    """Its message says all there is to know, so the ``mmbatch`` command prints it without a traceback."""


def pip_install(arguments: str) -> str:
    """The command that installs a package and keeps this numpy, for which torch and mmcv were built."""
    return f'pip install {arguments} numpy=={np.__version__}'
