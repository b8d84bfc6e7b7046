"""mmengine looks for mmcv's ops with ``pkgutil.find_loader``, which Python 3.14 has dropped.

This module can go once mmengine asks importlib.
"""

from __future__ import annotations

import pkgutil
from importlib.abc import Loader
from importlib.util import find_spec
from types import SimpleNamespace

from mmengine.utils.dl_utils import misc


def _find_loader(name: str) -> Loader | None:
    spec = find_spec(name)
    return None if spec is None else spec.loader


def install() -> None:
    """Only mmengine sees the function. The standard library stays as it is."""
    if not hasattr(pkgutil, 'find_loader'):
        misc.pkgutil = SimpleNamespace(find_loader=_find_loader)
