"""``TypedBatch``: the rows of one field of all samples in one tensor, and the way back to each sample."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from typing import Any, Sequence, Union

import numpy as np
import torch
from torch import Tensor

from .._utils import pairwise, zip_strict
from ._fields import Piece, layout_of

_Index = Union[int, slice, Sequence[int], np.ndarray, Tensor]


class Pieces:
    """Samples of one type, taken apart and checked, but not yet copied into one tensor."""

    def __init__(self, kind: type, pieces: Sequence[Piece]) -> None:
        self.kind = kind
        self.pieces = pieces
        self.shapes = [tuple(piece.rows.shape) for piece in pieces]
        layout = layout_of(kind)
        # An empty sample is often made with no regard for dtype or shape, so it has no say in them.
        filled = {index: piece.rows for index, piece in enumerate(pieces) if self.shapes[index][0]}
        _agree('format', {index: piece.attributes.get('format') for index, piece in enumerate(pieces)}, 'Convert one.')
        _agree('device', {index: rows.device for index, rows in filled.items()}, 'Move one.')
        row_shapes = {index: self.shapes[index][1:] for index in filled}
        if layout.stacked:
            _agree('dtype', {index: rows.dtype for index, rows in filled.items()}, 'Convert one.')
            _agree('shape', row_shapes, 'Resize them alike, or use padded_collate.')
        elif not layout.ragged:
            _agree('rows of shape', row_shapes, 'Only the number of rows may differ.')
        self.tensors = list(filled.values())
        if not self.tensors:  # One empty tensor is still needed, to give the batch a dtype and a device.
            self.tensors = [pieces[0].rows if pieces else torch.empty(0)]

    @classmethod
    def of_samples(cls, samples: Sequence[Any]) -> Pieces:
        kind = _common_type([type(sample) for sample in samples])
        layout = layout_of(kind)
        pieces = []
        for index, sample in enumerate(samples):
            try:
                pieces.append(layout.split(sample))
            except ValueError as error:
                raise ValueError(f'in sample {index}, {error}') from None
        return cls(kind, pieces)

    @classmethod
    def of_batches(cls, batches: Sequence[TypedBatch]) -> Pieces:
        kind = _common_type([batch.kind for batch in batches])
        return cls(kind, [piece for batch in batches for piece in batch._pieces()])

    def batch(self, flat: Tensor | None = None) -> TypedBatch:
        """Return the batch. ``flat`` is ``self.tensors`` end to end, if the caller has put them somewhere already."""
        return TypedBatch(self, concatenate(self.tensors) if flat is None else flat)


def concatenate(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    """Put tensors of any shapes end to end, along one axis."""
    row_shapes = {tuple(tensor.shape)[1:] for tensor in tensors}
    if len(row_shapes) > 1 or not tensors[0].ndim:  # Flattening others would cost time, and copy strided ones twice.
        tensors = [tensor.reshape(-1) for tensor in tensors]
    if out is not None:
        out = out.view(-1, *tensors[0].shape[1:])
    return torch.cat(list(tensors), out=out).flatten()


def _common_type(kinds: Sequence[type]) -> type:
    if not kinds:
        raise ValueError('a typed batch needs at least one sample to take its type from.')
    _agree('type', dict(enumerate(kinds)), 'Convert one.', TypeError)
    return kinds[0]


def _agree(what: str, values: dict[int, Any], advice: str, error: type[Exception] = ValueError) -> None:
    """Check that the values, which are keyed by the number of their sample, are all the same."""
    for one, other in pairwise(values):
        if values[one] != values[other]:
            first, second = (getattr(values[index], '__name__', values[index]) for index in (one, other))
            raise error(f'sample {one} has {what} {first}, but sample {other} has {second}. {advice}')


class TypedBatch:
    """Images, boxes, masks, keypoints or labels of a batch. ``typed_collate`` and :meth:`from_samples` make one.

    ``data[offsets[i]:offsets[i + 1]]`` are the rows of sample ``i``. An image or a video is one row, so their
    ``data`` is a stack. ``batch[i]`` is a sample of the original type, and a view if that type is a tensor.
    A slice, a list of indices or a bool mask over the samples gives a chunk, which is a copy. ``batch[index] = chunk``
    replaces a sample or a chunk, with any number of rows.

    Masks of different sizes have no ``data``, so read their samples. A row of polygons is its ``(x, y)`` points, with
    NaN after each part.

    Attributes:
        kind: The type of the samples.
    """

    def __init__(self, pieces: Pieces, flat: Tensor) -> None:
        self.kind = pieces.kind
        self._flat = flat  # One axis, since masks of different sizes share no other.
        # The shape of each sample's rows, and the rest of its piece.
        self._records = [
            (shape, piece.attributes, piece.bare) for shape, piece in zip_strict(pieces.shapes, pieces.pieces)
        ]

    @staticmethod
    def from_samples(samples: Sequence[Any]) -> TypedBatch:
        """Copy samples of one type into a batch."""
        return Pieces.of_samples(samples).batch()

    @staticmethod
    def cat(batches: Sequence[TypedBatch]) -> TypedBatch:
        """Copy the samples of several batches into one."""
        return Pieces.of_batches(batches).batch()

    @property
    def data(self) -> Tensor:
        """The rows of all samples as a plain tensor. Editing it in place edits the batch."""
        shapes = [shape for shape, _, _ in self._records]
        row_shapes = {shape[1:] for shape in shapes if shape[0]}
        if not row_shapes:
            row_shapes = {shapes[0][1:] if shapes else ()}
        if len(row_shapes) > 1:
            raise ValueError(f'rows of shapes {sorted(row_shapes)} make no single tensor. Use to_samples().')
        return self._flat.view(sum(shape[0] for shape in shapes), *row_shapes.pop())

    @property
    def offsets(self) -> Tensor:
        """``(B + 1,)`` int64 on the CPU: where each sample's rows start, and where the last one's end."""
        return torch.tensor([0, *itertools.accumulate(shape[0] for shape, _, _ in self._records)])

    @property
    def format(self) -> Any:
        """The format of torchvision's boxes."""
        return self._shared('format')

    @property
    def canvas_size(self) -> tuple[int, int]:
        """The ``(h, w)`` that the coordinates refer to, if all samples have the same."""
        return self._shared('canvas_size')

    @property
    def clamping_mode(self) -> str | None:
        """The clamping mode of torchvision's boxes, if all samples have the same."""
        return self._shared('clamping_mode')

    def _shared(self, name: str) -> Any:
        values = {
            index: attributes[name] for index, (_, attributes, _) in enumerate(self._records) if name in attributes
        }
        if not values:
            raise AttributeError(f'{self!r} has no {name}.')
        _agree(name, values, f'Read batch[i].{name}.')
        return next(iter(values.values()))

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_samples())

    def __repr__(self) -> str:
        return f'TypedBatch({self.kind.__name__}, samples={len(self)}, rows={self.offsets[-1]}, {self._flat.dtype})'

    def to_samples(self) -> list[Any]:
        """Return the samples, each with its type and attributes."""
        layout = layout_of(self.kind)
        return [layout.join(self.kind, piece) for piece in self._pieces()]

    def __getitem__(self, index: _Index) -> Any:
        chosen = self._choose(index)
        if isinstance(chosen, int):
            return layout_of(self.kind).join(self.kind, self._pieces([chosen])[0])
        return self._with_pieces(self._pieces(chosen))

    def __setitem__(self, index: _Index, value: Any) -> None:
        """Replace a sample or a chunk, with any number of rows. Views that were taken before keep the old values."""
        chosen = self._choose(index)
        if isinstance(chosen, int):
            chosen = [chosen]
            value = [value]
        new = Pieces.of_batches([value]) if isinstance(value, TypedBatch) else Pieces.of_samples(value)
        if new.kind is not self.kind:
            raise TypeError(f'a batch of {self.kind.__name__} cannot take {new.kind.__name__}.')
        if len(new.pieces) != len(chosen):
            raise ValueError(f'the index chooses {len(chosen)} samples, but there are {len(new.pieces)} to put there.')
        pieces = self._pieces()
        for position, piece in zip_strict(chosen, new.pieces):
            pieces[position] = piece
        vars(self).update(vars(self._with_pieces(pieces)))

    def select(self, keep: Tensor | np.ndarray | Sequence[bool]) -> TypedBatch:
        """Return a copy with the rows where ``keep`` is True. A sample that loses all stays, unless it is an image."""
        keep = torch.as_tensor(keep).cpu()
        offsets = self.offsets
        if keep.shape != (offsets[-1],) or (keep.dtype != torch.bool and len(keep)):
            raise ValueError(f'keep must be {offsets[-1]} bools, one a row, but is {keep.dtype} {tuple(keep.shape)}.')
        if layout_of(self.kind).stacked:
            return self[keep]
        pairs = zip_strict(self._pieces(), keep.bool().split(offsets.diff().tolist()))
        return self._with_pieces([piece._replace(rows=piece.rows[flags]) for piece, flags in pairs])

    def to(self, *args: Any, **kwargs: Any) -> TypedBatch:
        """Like ``Tensor.to``, in one transfer."""
        return self._with_flat(self._flat.to(*args, **kwargs))

    def pin_memory(self) -> TypedBatch:
        """Return a copy in page-locked memory. ``DataLoader(pin_memory=True)`` calls this."""
        return self._with_flat(self._flat.pin_memory())

    def _choose(self, index: _Index) -> Any:
        key = index.numpy(force=True) if isinstance(index, Tensor) else index
        return np.arange(len(self))[key].tolist()

    def _pieces(self, indices: Sequence[int] | None = None) -> list[Piece]:
        starts = [0, *itertools.accumulate(math.prod(shape) for shape, _, _ in self._records)]
        pieces = []
        for index in range(len(self)) if indices is None else indices:
            shape, attributes, bare = self._records[index]
            pieces.append(Piece(self._flat[starts[index] : starts[index + 1]].view(shape), attributes, bare))
        return pieces

    def _with_pieces(self, pieces: Sequence[Piece]) -> TypedBatch:
        return Pieces(self.kind, pieces).batch(None if pieces else self._flat.new_empty(0))

    def _with_flat(self, flat: Tensor) -> TypedBatch:
        batch = copy.copy(self)
        batch._flat = flat
        return batch
