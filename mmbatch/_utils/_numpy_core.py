"""Let numpy 1 read the checkpoints that were saved under numpy 2, whose arrays name the module ``numpy._core``.

This module can go with the support for Python 3.8, whose last numpy is 1.24. numpy 1.26.1 knows that name.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import numpy as np
from mmengine.runner import CheckpointLoader

_NEW_NAME = 'numpy._core.multiarray'


def install() -> None:
    """The name exists only while a checkpoint loads, since libraries tell numpy 2 by it."""
    if np.lib.NumpyVersion(np.__version__) >= '1.26.1':
        return
    stock_load = CheckpointLoader.load_checkpoint

    def load_checkpoint(*args: Any, **kwargs: Any) -> Any:
        sys.modules[_NEW_NAME] = import_module('numpy.core.multiarray')
        try:
            return stock_load(*args, **kwargs)
        finally:
            sys.modules.pop(_NEW_NAME, None)

    CheckpointLoader.load_checkpoint = staticmethod(load_checkpoint)
