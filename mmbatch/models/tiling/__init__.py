"""Detection on large images, tile by tile."""

from __future__ import annotations

from ._detector import TiledDetector
from ._tiler import Tiler

__all__ = ['TiledDetector']
