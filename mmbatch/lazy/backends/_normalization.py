"""What every renderer does to a pixel last."""

from __future__ import annotations

from typing import NamedTuple

from ..._utils import zip_strict


class Normalization(NamedTuple):
    """Output channel ``c`` is ``(source[order[c]] - mean[c]) / std[c]``, and ``pad_value`` beyond the image."""

    order: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pad_value: float = 0.0

    def blank(self) -> tuple[float, ...]:
        """Return the source colour that becomes ``pad_value``."""
        colour = dict(zip_strict(self.order, zip_strict(self.mean, self.std)))
        return tuple(self.pad_value * std + mean for _, (mean, std) in sorted(colour.items()))
