"""Images of unequal size in one tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._utils import zip_strict
from ._masks import nonzero_span


@dataclass(eq=False)
class PaddedImages:
    """``(B, C, H, W)`` images, and a bool ``(B, H, W)`` mask that is True on padding, or None if there is none.

    ``no_padding`` says that the sizes alone rule padding out, so that a model such as RF-DETR needn't read the mask.
    """

    tensors: Tensor
    mask: Tensor | None = None
    no_padding: bool = False

    def __post_init__(self) -> None:
        shape = tuple(self.tensors.shape)
        mask = self.mask
        if len(shape) != 4:
            raise ValueError(f'tensors must be (B, C, H, W), but is {shape}.')
        if mask is not None and (mask.dtype != torch.bool or tuple(mask.shape) != (shape[0], *shape[2:])):
            raise ValueError(f'mask must be bool {(shape[0], *shape[2:])}, but is {mask.dtype} {tuple(mask.shape)}.')
        self.no_padding = self.no_padding or mask is None

    def __len__(self) -> int:
        return len(self.tensors)

    def decompose(self) -> tuple[Tensor, Tensor | None]:
        """Return ``(tensors, mask)``."""
        return self.tensors, self.mask

    def to_samples(self) -> list[Tensor]:
        """Return a view of each image, cut to the rectangle around what isn't padding. Reads the mask on the host."""
        if self.mask is None:
            return list(self.tensors)
        rows = ~self.mask.all(dim=2).cpu().numpy()  # Whether each row shows any of its image.
        columns = ~self.mask.all(dim=1).cpu().numpy()
        return [image[:, nonzero_span(y), nonzero_span(x)] for image, y, x in zip_strict(self.tensors, rows, columns)]

    def to(self, *args: Any, **kwargs: Any) -> PaddedImages:
        """Like ``Tensor.to``. The mask follows the device, and stays bool."""
        tensors = self.tensors.to(*args, **kwargs)
        non_blocking = kwargs.get('non_blocking', False)
        mask = None if self.mask is None else self.mask.to(tensors.device, non_blocking=non_blocking)
        return PaddedImages(tensors, mask, self.no_padding)

    def pin_memory(self) -> PaddedImages:
        """Return a copy in page-locked memory. ``DataLoader(pin_memory=True)`` calls this."""
        mask = None if self.mask is None else self.mask.pin_memory()
        return PaddedImages(self.tensors.pin_memory(), mask, self.no_padding)
