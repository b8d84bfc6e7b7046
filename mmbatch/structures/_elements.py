"""Helpers for mmengine's data elements, and for mmdet's box and mask types without importing mmdet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Tuple, TypeVar

import numpy as np
from mmengine.structures import BaseDataElement
from torch import Tensor

from .._utils import zip_strict

Element = TypeVar('Element', bound=BaseDataElement)
Size = Tuple[int, int]
"""``(height, width)``"""


def new_element(kind: type[Element], data: dict[str, Any], meta: dict[str, Any]) -> Element:
    """Like ``kind(metainfo=meta, **data)``, without its checks and its deep copy."""
    element = object.__new__(kind)
    element.__dict__.update(meta, _data_fields=set(data), _metainfo_fields=set(meta), **data)
    return element


def updated(element: Element, data: Mapping[str, Any] | None = None, meta: Mapping[str, Any] | None = None) -> Element:
    """Return a shallow copy with some fields replaced. mmengine's own copies deep-copy the metainfo."""
    copy = object.__new__(type(element))
    names = element._data_fields
    state = copy.__dict__
    state.update(element.__dict__)
    state['_data_fields'] = names.copy()
    state['_metainfo_fields'] = element._metainfo_fields.copy()
    for name, value in data.items() if data else ():
        stored = name if name in state else f'_{name}'  # A property such as `gt_instances` checks the type, no more.
        if stored in names and (stored is name or type(value) is type(state[stored])):
            state[stored] = value
        else:
            copy.set_field(value, name)
    if meta:
        set_meta(copy, meta)
    return copy


def set_meta(element: BaseDataElement, meta: Mapping[str, Any]) -> None:
    """Like ``element.set_metainfo``, without its deep copy. A name that the element has as data stays data."""
    for name, value in meta.items():
        element.set_field(value, name, None, 'data' if name in element._data_fields else 'metainfo')


def fields(element: BaseDataElement) -> dict[str, Any]:
    """Return the data fields. Several times faster than ``element.items()``."""
    names = element._data_fields
    # A property such as `gt_instances` is listed twice: by its own name, and by that of its storage.
    return {name: getattr(element, name) for name in names if not (name[0] == '_' and name[1:] in names)}


def map_fields(element: Element, function: Callable[[Any], Any]) -> Element:
    """Return a copy with ``function`` applied to every data field, in nested elements too."""
    return updated(
        element,
        {
            name: map_fields(value, function) if isinstance(value, BaseDataElement) else function(value)
            for name, value in fields(element).items()
        },
    )


def describe(index: int, sample: Any) -> str:
    """Name a sample in an error message."""
    return name_sample(index, getattr(sample, 'img_path', None) or getattr(sample, 'img_id', None))


def name_sample(index: int, name: object) -> str:
    return f'sample {index}' if name is None else f'sample {index} ({name})'


def of_all(samples: Sequence[Any], values: Sequence[Any], field: str, fix: str) -> bool:
    """Whether the samples have a field. It is an error if only some do."""
    present = [value is not None for value in values]
    if any(present) and not all(present):
        lacks = present.index(False)
        has = present.index(True)
        raise ValueError(
            f'{describe(lacks, samples[lacks])} has no {field}, but {describe(has, samples[has])} has. {fix}'
        )
    return all(present)


def is_box_type(value: Any) -> bool:
    return hasattr(value, 'box_dim')


def boxes_of(box_type: Any, tensor: Tensor) -> Any:
    """Like ``box_type(tensor, clone=False)``. mmdet's own constructor only checks the shape, and slowly."""
    if box_type.__name__ != 'HorizontalBoxes':
        return box_type(tensor, clone=False)
    boxes = object.__new__(box_type)
    boxes.tensor = tensor
    return boxes


def is_polygons(value: Any) -> bool:
    return isinstance(getattr(value, '__dict__', {}).get('masks'), list)  # Reading lazy bitmaps would render them.


def is_bitmaps(value: Any) -> bool:
    return getattr(value, 'unread', None) is not None or isinstance(getattr(value, 'masks', None), np.ndarray)


def as_array(value: Any) -> np.ndarray:
    """Return the numbers of a tensor, an array, a box type or ``BitmapMasks``, without a copy where possible."""
    if type(value) is np.ndarray:
        return value
    if is_box_type(value):
        value = value.tensor
    if isinstance(value, Tensor):
        try:  # Forcing takes three times as long.
            return value.numpy()
        except (RuntimeError, TypeError):
            return value.numpy(force=True)
    return value.masks if is_bitmaps(value) else np.asarray(value)


def round_up(size: Size, block: Size) -> Size:
    return -(-size[0] // block[0]) * block[0], -(-size[1] // block[1]) * block[1]


def stride_of(size: Size, image_size: Size) -> int | None:
    """Return by how much a map of ``size`` is evenly downsampled from its image, or None if it isn't."""
    if 0 in size:
        return None
    nearest = round(max(image_size) / max(size))
    for stride in (nearest, nearest + 1, nearest - 1):
        if stride > 0 and all(abs(full / stride - small) < 1 for small, full in zip_strict(size, image_size)):
            return stride
    return None
