"""``typed_collate``, which walks samples of any structure and picks a rule by the type of each leaf."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, Callable

import numpy as np
import torch
from mmengine.dataset import COLLATE_FUNCTIONS
from torch import Tensor
from torch.utils.data import default_collate

from .._utils import byte_count, fit_for_torch, is_plain_data, zip_strict
from ..structures import (
    Labels,
    Pieces,
    TypedBatch,
    check_batch_size,
    concatenate,
    empty_like,
    has_layout,
    instance_count,
    is_per_instance,
    layout_of,
    lineage,
    names_instances,
)
from ._transport import SMALL_BYTES, allocate, small

_Later = Callable[[], Any]
"""Returns a part of the result once the batch's buffer exists. The buffer's size is known only after the whole walk."""

_FAMILIES: dict[str, Any] = {
    'tensor': Tensor,
    'array': np.ndarray,
    'number': (int, float, np.number, np.bool_),
    'string': (str, bytes),
    'mapping': Mapping,
    'sequence': Sequence,
}
_MISSING = object()
_user_rules: dict[type, Callable[[list[Any]], Any]] = {}


def register_collate_rule(kind: type, rule: Callable[[list[Any]], Any]) -> None:
    """Make :func:`typed_collate` call ``rule`` with the list of a batch's values of type ``kind``, or of a subclass.

    A rule comes before the built-in ones, and replaces an earlier one for the same type. Call this at the top level
    of a module, so that spawn workers call it too.
    """
    if not isinstance(kind, type) or not callable(rule):
        raise TypeError(f'register_collate_rule takes a class and a function, but got {kind!r} and {rule!r}.')
    _user_rules[kind] = rule


@COLLATE_FUNCTIONS.register_module()
def typed_collate(data_batch: Sequence[Any], *, _scope_: str | None = None) -> Any:
    """Collate as torch's ``default_collate`` does, but make a ``TypedBatch`` of images, boxes, masks and the like.

    In a dict, plain numbers with a row for each of its boxes or masks become ``Labels`` where they can't be stacked,
    and a sample without instances may leave such fields out.

    Args:
        data_batch: Samples of one structure, made of mappings, sequences, named tuples and dataclasses.
        _scope_: Ignored. mmengine adds it to an inherited config.
    """
    if len(data_batch) == 0:
        raise ValueError('typed_collate got no samples.')
    walk = _Walk()
    result = walk.visit(data_batch, 'sample')
    walk.fill_buffer()
    return result()


def _family(kind: type) -> type | str:
    """Return what the values of one leaf must have in common: a type with a rule, or a family of types."""
    if kind is TypedBatch or has_layout(kind) or _user_rule(kind) or dataclasses.is_dataclass(kind):
        return kind
    if 'torchvision.TVTensor' in lineage(kind):  # Stacking it would lose its meaning and its attributes.
        return kind
    if issubclass(kind, tuple) and hasattr(kind, '_fields'):
        return kind
    return next((name for name, bases in _FAMILIES.items() if issubclass(kind, bases)), kind)


def _user_rule(kind: type) -> Callable[[list[Any]], Any] | None:
    return next((_user_rules[base] for base in kind.__mro__ if base in _user_rules), None)


class _Walk:
    """One batch on its way through :func:`typed_collate`."""

    def __init__(self) -> None:
        self._large: list[tuple[Sequence[Tensor], Sequence[int], torch.dtype]] = []
        self._filled: list[Tensor] = []

    def visit(self, values: Sequence[Any], path: str) -> _Later:
        first = values[0]
        kind = type(first)
        family = _family(kind)
        rule = _user_rule(kind)
        for index, value in enumerate(values):
            other = type(value)
            if other is kind:
                continue
            alike = _user_rule(other) is rule if rule else _family(other) == family
            if not alike:
                raise TypeError(
                    f'{path}: sample 0 has type {lineage(kind)[0]}, but sample {index} has {lineage(other)[0]}. '
                    'Give every sample the same type here, the empty ones too.'
                )
        if rule:
            result = rule(list(values))
            return lambda: result
        if family == 'mapping':
            return self._mapping(values, path)
        if family == 'sequence':
            return self._sequence(values, path)
        if dataclasses.is_dataclass(kind):
            fields = self._attributes(values, [field.name for field in dataclasses.fields(kind)], path)
            return lambda: _replace_fields(first, _finish(fields))
        if issubclass(kind, tuple):
            fields = self._attributes(values, first._fields, path)
            return lambda: first._make(_finish(fields).values())
        try:
            return self._leaf(values, family)
        except (TypeError, ValueError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            raise error_type(f'{path}: {error}') from None

    def _mapping(self, values: Sequence[Mapping[Any, Any]], path: str) -> _Later:
        counts = [instance_count(value) for value in values]
        items = {}
        for key in dict.fromkeys(key for value in values for key in value):
            column = [value.get(key, _MISSING) for value in values]
            if any(count is not None for count in counts):
                column = _as_rows(key, column, [count or 0 for count in counts])
            absent = [value is _MISSING for value in column]
            if any(absent):
                has = absent.index(False)
                lacks = absent.index(True)
                raise ValueError(f'{path}[{key!r}] is in sample {has}, but not in sample {lacks}. Give it to all.')
            items[key] = self.visit(column, f'{path}[{key!r}]')
        return lambda: _replace_items(values[0], _finish(items))

    def _sequence(self, values: Sequence[Sequence[Any]], path: str) -> _Later:
        for index, value in enumerate(values):
            if len(value) != len(values[0]):
                raise ValueError(
                    f'{path}: sample 0 has {len(values[0])} items, but sample {index} has {len(value)}. '
                    'Wrap numbers in mmbatch.Labels, and anything else in a type with a rule of its own.'
                )
        items = [self.visit(column, f'{path}[{index}]') for index, column in enumerate(zip_strict(*values))]
        return lambda: [item() for item in items]

    def _attributes(self, values: Sequence[Any], names: Sequence[str], path: str) -> dict[str, _Later]:
        return {name: self.visit([getattr(value, name) for value in values], f'{path}.{name}') for name in names}

    def _leaf(self, values: Sequence[Any], family: type | str) -> _Later:
        kind = type(values[0])
        if family == 'string':
            return lambda: values
        if family == 'number':
            numbers = small(default_collate(list(values)))
            return lambda: numbers
        if family in ('array', 'tensor') or (has_layout(kind) and layout_of(kind).stacked):
            check_batch_size([value.shape for value in values], 'sample {}'.format)
        if family == 'array':
            arrays = [np.require(fit_for_torch(value, np.int32), requirements=('C', 'W')) for value in values]
            return self._stack([torch.as_tensor(array) for array in arrays])
        if family == 'tensor':
            return self._stack(values)
        if kind is TypedBatch or has_layout(kind):
            pieces = Pieces.of_batches(values) if kind is TypedBatch else Pieces.of_samples(values)
            flat = self._join(pieces.tensors, (sum(tensor.numel() for tensor in pieces.tensors),))
            return lambda: pieces.batch(flat())
        raise TypeError(
            f'there is no rule for {lineage(kind)[0]}. Convert it in the dataset, or add a rule, as in '
            f'mmbatch.register_collate_rule({kind.__name__}, list).'
        )

    def _stack(self, tensors: Sequence[Tensor]) -> _Later:
        shape = tensors[0].shape
        for index, tensor in enumerate(tensors):
            if tensor.shape != shape:
                raise ValueError(
                    f'sample 0 has shape {tuple(shape)}, but sample {index} has {tuple(tensor.shape)}, and plain '
                    "tensors are stacked. To concatenate rows, use mmbatch.Labels or one of torchvision's types."
                )
        if all(type(tensor) is Tensor and is_plain_data(tensor) for tensor in tensors):
            return self._join(tensors, (len(tensors), *shape))
        return functools.partial(default_collate, list(tensors))

    def _join(self, tensors: Sequence[Tensor], shape: Sequence[int]) -> _Later:
        """Put the tensors end to end, in the place from which they cross most cheaply."""
        if not all(map(is_plain_data, tensors)):
            return lambda: concatenate(tensors).view(shape)
        if sum(map(byte_count, tensors)) <= SMALL_BYTES:
            return lambda: small(concatenate(tensors).view(shape))
        position = len(self._large)
        dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in tensors})
        self._large.append((tensors, shape, dtype))
        return lambda: self._filled[position]

    def fill_buffer(self) -> None:
        self._filled = allocate([(shape, dtype) for _, shape, dtype in self._large]) if self._large else []
        for out, (tensors, _, _) in zip_strict(self._filled, self._large):
            concatenate(tensors, out)


def _as_rows(name: Any, column: list[Any], counts: list[int]) -> list[Any]:
    """Give a field that has a row for each instance a type that says so, and no rows where an empty sample lacks it."""
    given = {index: value for index, value in enumerate(column) if value is not _MISSING}
    some_lack_it = len(given) < len(column)
    # default_collate would transpose lists, and so mix up the samples' rows.
    in_lists = names_instances(name) and any(isinstance(value, (list, tuple)) for value in given.values())
    stackable = not in_lists and not some_lack_it and len(set(counts)) <= 1
    has_rule = any(_user_rule(type(value)) for value in given.values())
    given_counts = [counts[index] for index in given]
    if not stackable and not has_rule and is_per_instance(name, list(given.values()), given_counts):
        given = {
            index: Labels(value.copy() if isinstance(value, np.ndarray) else value) for index, value in given.items()
        }
    empty = empty_like(next(iter(given.values()))) if some_lack_it else None
    if empty is not None:
        given.update({index: empty for index, count in enumerate(counts) if index not in given and not count})
    return [given.get(index, _MISSING) for index in range(len(counts))]


def _finish(items: dict[Any, _Later]) -> dict[Any, Any]:
    return {key: item() for key, item in items.items()}


def _replace_items(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(mapping, MutableMapping):
        return items
    mapping = copy.copy(mapping)  # Keeps a subclass and its state, such as a defaultdict's factory.
    mapping.update(items)
    return mapping


def _replace_fields(instance: Any, fields: dict[str, Any]) -> Any:
    instance = copy.copy(instance)  # Not through __init__: what __post_init__ checks is a sample, not a batch.
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
