"""The renderers, one file for each back end. Private."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from torch import Tensor

from ..plan._picture import Picture
from ._finish import Finish

__all__: list[str] = []

RENDERERS = ('auto', 'cpu', 'torch', 'triton')


def render(pictures: Sequence[Picture], finish: Finish, out: Tensor, renderer: str = 'auto') -> None:
    """Draw each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    if renderer == 'auto':
        renderer = 'cpu' if out.is_cpu else 'torch'
    if renderer == 'cpu' and not out.is_cpu:
        raise ValueError(f"renderer='cpu' can't draw on {out.device}. Remove it from data_preprocessor.")
    importlib.import_module(f'._{renderer}', __name__).render(pictures, finish, out)
