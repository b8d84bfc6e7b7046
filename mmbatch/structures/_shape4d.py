"""``Shape4D``: a shape, or an offset, in four axes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from .._utils import zip_strict

_AXES = ('batch', 'height', 'width', 'depth')


@dataclass(frozen=True)
class Shape4D:
    """An immutable ``(batch, height, width, depth)``.

    Arithmetic is element-wise, with another shape or with one number. Only ``/`` gives fractions.
    """

    batch: int = 1
    height: int = 1
    width: int = 1
    depth: int = 1

    def __post_init__(self) -> None:
        for axis, value in zip_strict(_AXES, self):
            if not isinstance(value, (int, Real)):
                raise TypeError(f'Shape4D: {axis} must be a number, but got {value!r}. For a list, use from_list.')

    def __getstate__(self) -> list[int]:
        return list(self)

    def __setstate__(self, state: list[int]) -> None:
        vars(self).update(zip_strict(_AXES, state))

    @classmethod
    def from_list(cls, sizes: Iterable[int], fill: int = 1) -> Shape4D:
        """Build from up to four sizes. Missing leading axes are ``fill``, which for an offset should be 0."""
        sizes = tuple(sizes)
        if len(sizes) > len(_AXES):
            raise ValueError(f'Shape4D has four axes, but got the {len(sizes)} sizes {sizes}.')
        return cls(*(fill,) * (len(_AXES) - len(sizes)), *sizes)

    @classmethod
    def from_hwc(cls, height: int, width: int, depth: int) -> Shape4D:
        """Build the shape of one image."""
        return cls(1, height, width, depth)

    @classmethod
    def from_nchw(cls, sizes: Iterable[int]) -> Shape4D:
        """Build from the shape of an ``(N, C, H, W)``, ``(C, H, W)`` or ``(H, W)`` tensor."""
        batch, depth, height, width = cls.from_list(sizes)
        return cls(batch, height, width, depth)

    def to_nchw(self) -> tuple[int, int, int, int]:
        return self.batch, self.depth, self.height, self.width

    def __iter__(self) -> Iterator[int]:
        return iter((self.batch, self.height, self.width, self.depth))

    def __len__(self) -> int:
        return len(_AXES)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def replace(self, **axes: int) -> Shape4D:
        """Return a copy with other sizes on the named axes, as in ``shape.replace(depth=8)``."""
        return replace(self, **axes)

    def with_axis(self, axis: int, size: int) -> Shape4D:
        """Return a copy in which ``shape[axis]`` is ``size``. A negative axis counts from the end."""
        if not -len(_AXES) <= axis < len(_AXES):
            raise IndexError(f'Shape4D has the axes 0 to 3, or -4 to -1, but got {axis}.')
        return self.replace(**{_AXES[axis]: size})

    def _combine(self, function: Callable[[Any, Any], Any], other: Shape4D | int) -> Shape4D:
        operands = other if isinstance(other, Shape4D) else (other,) * len(_AXES)
        return Shape4D(*map(function, self, operands))

    def __add__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.add, other)

    def __sub__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.sub, other)

    def __mul__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.mul, other)

    def __truediv__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.truediv, other)

    def __floordiv__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.floordiv, other)

    def __mod__(self, other: Shape4D | int) -> Shape4D:
        return self._combine(operator.mod, other)

    def min(self, other: Shape4D | int) -> Shape4D:
        return self._combine(min, other)

    def max(self, other: Shape4D | int) -> Shape4D:
        return self._combine(max, other)

    def div_round_up(self, other: Shape4D | int) -> Shape4D:
        return self._combine(lambda size, divisor: -(-size // divisor), other)

    def round_up(self, other: Shape4D | int) -> Shape4D:
        """Round each axis up to a multiple of ``other``'s."""
        return self.div_round_up(other) * other

    def elements(self) -> int:
        return math.prod(self)

    def elements_hw(self) -> int:
        """Count the elements of one plane."""
        return self.height * self.width

    def dot(self, other: Shape4D) -> int:
        """Sum the products. An offset's dot product with the strides is its place in memory."""
        return sum(self * other)

    def is_empty(self) -> bool:
        """Tell whether some axis has no extent."""
        return min(self) <= 0

    def clip(self, offset: Shape4D, sub_shape: Shape4D) -> Shape4D:
        """Return the shape of the part of ``sub_shape`` that lies inside this one when put at ``offset``."""
        axes = zip_strict(self, offset, sub_shape)
        return Shape4D(*[max(min(start + length, size) - max(start, 0), 0) for size, start, length in axes])

    def tiles(
        self, sub_shape: Shape4D, step: Shape4D | None = None, start: Shape4D | None = None
    ) -> Iterator[tuple[Shape4D, Shape4D]]:
        """Yield ``(offset, clipped shape)`` for each tile, with depth fastest, then width, height and batch.

        ``step`` is ``sub_shape`` unless given. Each axis runs from ``start``, which may be negative, to its end.
        """
        step = sub_shape if step is None else step
        start = Shape4D(0, 0, 0, 0) if start is None else start
        for name, shape in (('step', step), ('sub_shape', sub_shape)):
            for axis, value in zip_strict(_AXES, shape):
                if not isinstance(value, Integral) or value < 1:
                    raise ValueError(
                        f"Shape4D.tiles can't move: the {axis} of {name} is {value}. Give a whole number of 1 or more."
                    )
        offsets = itertools.starmap(Shape4D, itertools.product(*map(range, start, self, step)))
        return ((offset, self.clip(offset, sub_shape)) for offset in offsets)
