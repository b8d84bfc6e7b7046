"""Masks that stay polygons or run-length codes until something reads them. In evaluation, hardly anything does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Sequence

import numpy as np

from ..structures import CroppedMasks, Patch


class Codes(Sequence[Patch]):
    """Each patch is decoded as it is asked for. ``decode`` must pickle."""

    def __init__(self, codes: Sequence[Any], decode: Callable[[Any], Patch]) -> None:
        self.codes = codes
        self.decode = decode

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: Any) -> Any:
        return self.decode(self.codes[row])


class CodedMasks(CroppedMasks):
    """Picking rows and crossing to another process decode nothing, for as long as ``patches`` are ``Codes``."""

    def select(self, rows: np.ndarray) -> CroppedMasks:
        if not isinstance(self.patches, Codes):
            return super().select(rows)
        codes = [self.patches.codes[row] for row in rows.tolist()]
        return replace(self, patches=Codes(codes, self.patches.decode))

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedMasks, (self.patches, self.size, self.dtype, self.container, self.lazy)
