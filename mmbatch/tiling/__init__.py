"""Detection on large images, tile by tile. The public name is ``mmbatch.TiledDetector``."""

from __future__ import annotations

from ._detector import TiledDetector
from ._tiler import Tiler

__all__: list[str] = []
