"""``BitmapMasks`` whose bits are on the device already. Importing this imports mmdet."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from mmdet.structures.mask import BitmapMasks
from torch import Tensor

from ..structures import PackedMasks
from ._bits import unpack


class DeviceMasks(BitmapMasks):
    """``to_tensor`` unpacks on the device. Every other method reads ``masks``, which is unpacked on the host then."""

    _packed: PackedMasks
    _bits: Tensor

    @classmethod
    def of(cls, packed: PackedMasks, bits: Tensor) -> DeviceMasks:
        masks = object.__new__(cls)  # The constructor stays that of the base, whose `cat` calls it.
        masks.height, masks.width = packed.size
        masks._packed, masks._bits = packed, bits
        return masks

    @cached_property
    def masks(self) -> np.ndarray:
        return self._packed.restore().masks

    @property
    def _exposed(self) -> bool:
        """Whether someone has read or set ``masks``, so that the bits may be out of date."""
        return 'masks' in vars(self)

    def __len__(self) -> int:
        return len(self.masks if self._exposed else self._packed)

    def to_tensor(self, dtype: torch.dtype, device: torch.device | str) -> Tensor:
        if self._exposed:
            return super().to_tensor(dtype, device)
        own = torch.bool if self._packed.dtype == np.bool_ else torch.uint8
        return unpack(self._bits.to(device), self.width, dtype or own)
