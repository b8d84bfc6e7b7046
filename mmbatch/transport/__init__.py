"""How memory gets from a worker to the training process, and on to a device: pools, slots, pickling and uploads."""

from __future__ import annotations

from ._outbound import Spec, allocate, part_of, small
from ._parcel import SMALL_BYTES, list_parcel, parcel
from ._pickling import TensorPickler, is_plain_data
from ._pool import Pool, as_tensor
from ._staging import send, send_all

__all__: list[str] = []
