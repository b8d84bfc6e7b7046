"""The adapter for a plain PyTorch loop: an image and a dict of typed targets, to a scene and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..plan import Projection, Source
from ..structures import Size, empty_like, instance_count, is_per_instance, name_sample, names_instances
from ..targets import LOSSLESS, MOVED_COLUMNS, UNIT_RANGE, Annotations, Origin, Scene, TargetError
from ._typed_fields import SEMANTIC, is_typed, read_field, restore_field, typed_columns
from ._unknown_targets import refuse_untyped_geometry


class TargetReader:
    """Tells which fields of a plain loop's targets follow the image. It remembers what earlier samples have shown.

    Args:
        fixed_fields: Those that never do.
    """

    def __init__(self, fixed_fields: Collection[str]) -> None:
        self._fixed_fields = tuple(fixed_fields)
        self._has_rows: dict[str, bool] = {}
        """For each plain field so far, whether it has a row for each instance."""
        self._empty_fields: dict[str, Any] = {}
        """The fields of instances so far, each without a row."""

    def read(self, fields: Mapping[str, Sequence[Any]], count: int) -> tuple[list[dict[str, Any]], dict[str, str]]:
        """Take ``count`` values of each field. Return each sample's target, and the column of each field that follows.

        Samples without objects may lack the fields of instances. They gain them, since a mosaic may bring objects.
        """
        fields = {name: values for name, values in fields.items() if name not in self._fixed_fields}
        targets = [{name: values[index] for name, values in fields.items()} for index in range(count)]
        if not any(map(instance_count, targets)):
            fields.update({name: [empty] * count for name, empty in self._empty_fields.items() if name not in fields})
            targets = [{**self._empty_fields, **target} for target in targets]

        typed = [name for name, values in fields.items() if all(map(is_typed, values))]
        # An empty sample may have fewer axes than the others.
        columns = typed_columns({name: max(fields[name], key=_axes) for name in typed})
        counts = [instance_count({name: target[name] for name in columns}) for target in targets]
        if all(each is None for each in counts):
            return targets, columns
        rows = [each or 0 for each in counts]
        columns.update({name: name for name in fields if name not in typed and self._follows(name, fields[name], rows)})
        if any(rows):
            self._note_empty_fields(targets[rows.index(max(rows))], columns)
        return targets, columns

    def _follows(self, name: str, values: Sequence[Any], counts: Sequence[int]) -> bool:
        """Whether a plain field has a row for each instance. That holds for good, so a wrong length is an error."""
        if name in self._has_rows:
            return self._has_rows[name]
        lengths = [len(value) if isinstance(value, (list, tuple)) or _axes(value) else 0 for value in values]
        follows = is_per_instance(name, values, lengths if names_instances(name) else counts)
        if any(counts) or any(lengths):  # An empty list tells nothing yet.
            self._has_rows[name] = follows
        return follows

    def _note_empty_fields(self, target: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        for name, column in columns.items():
            if column != SEMANTIC and name not in self._empty_fields:
                value = target[name]
                self._empty_fields[name] = empty_like(value) if is_typed(value) else _without_rows(value)


def _axes(value: Any) -> int:
    return getattr(value, 'ndim', 0)


def _without_rows(value: Any) -> Any:
    return value[:0].clone() if isinstance(value, Tensor) else value[:0]  # A view would keep its batch's buffer.


class TypedSample:
    """Neither the image nor the target is edited, now or later.

    Args:
        columns: For each field of ``target`` that follows the image, the name by which transforms know it.
        unit_range: Whether the pixels are floats of about 0 to 1.
        index: The image's place in its batch.
    """

    def __init__(
        self,
        source: Source,
        dtype: torch.dtype,
        target: Mapping[str, Any],
        columns: Mapping[str, str],
        flip_indices: Sequence[int] | None,
        unit_range: bool,
        index: int = 0,
    ) -> None:
        self._target = target
        self._columns = columns
        self._name = name_sample(index, target.get('image_id'))
        meta = {'flip_indices': flip_indices, 'img_id': target.get('image_id'), UNIT_RANGE: unit_range}
        origin = Origin(source.size, meta, self._annotations(source.size))
        origin.index = index
        self.scene = Scene(source, source.channels, dtype, origin, {})

    def _annotations(self, size: Size) -> Annotations:
        rows = {column: self._read(name, column, size) for name, column in self._columns.items()}
        semantic = rows.pop(SEMANTIC, None)
        counts = {name: len(rows[column]) for name, column in self._columns.items() if column in rows}
        if len(set(counts.values())) > 1:
            raise ValueError(
                f'{self._name} has {counts} rows, but each field needs one for each instance. Give a semantic map as '
                'an (H, W) Mask, and a label of the whole image as a single number, or name it in fixed_fields.'
            )
        return Annotations({'gt_instances': rows}, {}, None if semantic is None else semantic[None])

    def _read(self, name: str, column: str, size: Size) -> Any:
        try:
            rows = read_field(name, column, self._target[name], size)
        except TargetError as error:
            raise ValueError(f'{self._name} {error}') from None
        canvas = tuple(getattr(self._target[name], 'canvas_size', size))
        if canvas != size and len(rows):
            raise ValueError(
                f'targets[{name!r}] of {self._name} has canvas_size {canvas}, but its image is {size}. Give the '
                "image's (height, width)."
            )
        return rows

    def _refuse_untyped_geometry(self) -> None:
        """Raise an error for a field that looks as if it should have moved."""
        moved = [name for name, column in self._columns.items() if column in (*MOVED_COLUMNS, SEMANTIC)]
        others = {name: value for name, value in self._target.items() if name not in moved}
        try:
            refuse_untyped_geometry(others, self.scene.size)
        except TargetError as error:
            raise ValueError(f'{self._name} {error}') from None

    def fields_of(self, scene: Scene, canvas: Size) -> dict[str, Any]:
        """Return the fields that have followed the image into ``scene``, with masks and maps padded to ``canvas``."""
        if scene.new_targets is not None:
            self._refuse_untyped_geometry()
        scene = scene.with_padding(block=(1, 1))
        if scene.size != canvas:
            scene = scene.moved(Projection.scaling(canvas), border=LOSSLESS)
        annotations = scene.origin.annotations() if scene.new_targets is None else scene.targets.restore(canvas)
        rows = dict(annotations.groups['gt_instances'])
        if annotations.semantic is not None:
            rows[SEMANTIC] = annotations.semantic[0]
        return {
            name: restore_field(column, rows[column], self._target[name], canvas)
            for name, column in self._columns.items()
        }
