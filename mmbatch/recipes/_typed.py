"""The adapter for a plain PyTorch loop: an image and a dict of typed targets, to a scene and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from ..plan import Projection, Source
from ..structures import Size, name_sample
from ..targets import LOSSLESS, MOVED_COLUMNS, Annotations, Origin, Scene, TargetError
from ._typed_fields import SEMANTIC, read_field, restore_field
from ._unknown_targets import refuse_untyped_geometry


class TypedSample:
    """Neither the image nor the target is edited, now or later.

    Args:
        columns: For each field of ``target`` that follows the image, the name by which transforms know it.
        index: The image's place in its batch.
    """

    def __init__(
        self,
        source: Source,
        dtype: torch.dtype,
        target: Mapping[str, Any],
        columns: Mapping[str, str],
        flip_indices: Sequence[int] | None,
        index: int = 0,
    ) -> None:
        self._target = target
        self._columns = columns
        self._name = name_sample(index, target.get('image_id'))
        meta = {'flip_indices': flip_indices, 'img_id': target.get('image_id')}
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

    def refuse_untyped_geometry(self, fixed: Collection[str]) -> None:
        """Raise an error for a field that looks as if it should move, and won't. Those in ``fixed`` pass."""
        moved = [name for name, column in self._columns.items() if column in (*MOVED_COLUMNS, SEMANTIC)]
        others = {name: value for name, value in self._target.items() if name not in moved and name not in fixed}
        try:
            refuse_untyped_geometry(others, self.scene.size)
        except TargetError as error:
            raise ValueError(f'{self._name} {error}') from None

    def fields_of(self, scene: Scene, canvas: Size) -> dict[str, Any]:
        """Return the fields that have followed the image into ``scene``, with masks and maps padded to ``canvas``."""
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
