"""Convert a config in memory, for ``--fast``."""

from __future__ import annotations

from mmengine.config import Config

from .._errors import InputError
from ..config import apply_edits
from ._conversion import convert
from ._options import DEFAULTS, Options
from ._report import report


def make_fast(cfg: Config, options: Options = DEFAULTS) -> str:
    """Convert ``cfg`` in place, and return the report."""
    try:
        conversion = convert(cfg, options)
    except InputError as reason:
        raise InputError(f'cannot convert {cfg.filename}: {reason}') from reason
    apply_edits(cfg, conversion.edits)
    return report(conversion)
