"""Detection on large images, tile by tile. The public name is ``mmbatch.TiledDetector``."""

from ._detector import TiledDetector
from ._tiler import Tiler

__all__: list[str] = []
