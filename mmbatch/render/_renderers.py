"""Pick the renderer for a batch."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from ..plan import Picture
from . import _cpu, _torch, _triton
from ._normalization import Normalization

_BACK_ENDS = {'cpu': _cpu.render, 'torch': _torch.render, 'triton': _triton.render}
RENDERERS = ('auto', *_BACK_ENDS)


def render(pictures: Sequence[Picture], normalization: Normalization, out: Tensor, renderer: str = 'auto') -> None:
    """Draw each picture into the top left of its image of ``out``, ``(B, C, H, W)``, and pad the rest."""
    if renderer == 'auto':
        renderer = 'cpu' if out.is_cpu else 'torch'
    if renderer == 'cpu' and not out.is_cpu:
        raise ValueError(f"renderer='cpu' can't draw on {out.device}. Remove it from data_preprocessor.")
    _BACK_ENDS[renderer](pictures, normalization, out)
