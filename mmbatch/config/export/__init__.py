"""``mmbatch export``: write a trained detector as a stock config and its weights. This needs mmdet."""

from __future__ import annotations

from ._export import CONFIG_FILE, WEIGHTS_FILE, export
from ._private import TEXTS_FILE

__all__: list[str] = []
