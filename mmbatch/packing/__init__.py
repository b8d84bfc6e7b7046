"""The last steps of a pipeline: from ``results`` to what a collate takes."""

from __future__ import annotations

from ._pack import PackDetInputs
from ._pack_seg import PackSegInputs
from ._polygon_masks import Polygon2Mask

__all__: list[str] = []
