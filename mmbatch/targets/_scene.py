"""One image on its way through the transforms: the plan for its pixels, its targets and its metainfo."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from ..plan import (
    Blend,
    Colour,
    ColourTable,
    Computed,
    Move,
    Picture,
    Projection,
    Recolour,
    Shared,
    Source,
    Stack,
    Warp,
    sources,
)
from ..render import render_array
from ..structures import Size, describe, fields, round_up, updated
from ._instances import LOSSLESS, Border, Instances, TargetError
from ._targets import Targets

T = TypeVar('T')

MAX_SIDE = 32_000
"""OpenCV's warps count pixels in 16 bits."""

MAX_CHANNELS = 128
"""The most that OpenCV 5 holds in one image."""

_CUT = Border()


class SceneOptions(NamedTuple):
    """What all the scenes of a batch share."""

    move_targets: bool
    """Off in a detector's evaluation: metrics compare predictions in the original frame with the targets."""
    blank: Colour = (0.0,)
    """The source colour that normalises to the preprocessor's ``pad_value``."""
    seg_fill: float = 255
    flip_indices: Sequence[int] | None = None
    fixed_fields: Collection[str] = ()
    in_pipeline: bool = False
    """Whether the scene is one sample in a dataset's pipeline, where pixels may be drawn at any time."""


@dataclass(eq=False)
class Scene:
    picture: Picture
    sample: BaseDataElement
    """The sample as it arrived. For a mixed image, that of the first part."""
    index: int
    """The sample's place in its batch."""
    source_size: Size
    channels: int
    dtype: torch.dtype
    options: SceneOptions
    meta: Mapping[str, Any]
    """Metainfo that transforms have set."""
    origin: object
    """Equal for scenes that began as the same image."""
    matrix: np.ndarray | None = None
    """``output_from_source``, if the image has moved and a matrix can say how."""
    content: Size | None = None
    """How far down and right the image reaches, if padding follows. It becomes ``img_shape``."""
    block: Size = (1, 1)
    """The canvas is padded to a multiple of this. That costs nothing unless another move follows."""
    pads_targets: bool = False
    padding_mask: bool = False
    loaded_targets: Targets | None = None
    has_moved: bool = False
    place: int = 0
    """Orders the batch ahead of ``index``, for a transform that interleaves its results."""

    @classmethod
    def of(cls, image: Tensor, sample: BaseDataElement, index: int, options: SceneOptions) -> Scene:
        source = Source(image)
        return cls(source, sample, index, source.size, len(image), image.dtype, options, {}, sample)

    def replaced(self, **changes: Any) -> Scene:
        scene = object.__new__(Scene)  # Several times faster than `dataclasses.replace`.
        scene.__dict__.update(self.__dict__, **changes)
        return scene

    @property
    def name(self) -> str:
        return describe(self.index, self.sample)

    @property
    def size(self) -> Size:
        return self.picture.size if self.block == (1, 1) else round_up(self.picture.size, self.block)

    def get(self, key: str, default: Any = None) -> Any:
        return self.meta[key] if key in self.meta else getattr(self.sample, key, default)

    def noted(self, **meta: Any) -> Scene:
        return self.replaced(meta={**self.meta, **meta})

    def recorded(self, **meta: Any) -> Scene:
        """Note what a stock step writes to ``results``. In a preprocessor, the metainfo follows from all the moves."""
        return self.noted(**meta) if self.options.in_pipeline else self

    def recoloured(self, table: ColourTable, transform: object) -> Scene:
        """Look the colours up. Padding to a block is not part of the image, and keeps its value."""
        self.require_bgr(transform)
        return self.replaced(picture=Recolour(self.picture, table, self.picture.size))

    def require_bgr(self, transform: object) -> None:
        if (self.channels, self.dtype) != (3, torch.uint8):
            raise ValueError(
                f"{self.name}: 'inputs' has {self.channels} channels of {self.dtype}, but {type(transform).__name__} "
                'needs 3 of uint8. Remove the transform, or load the images with to_float32=False and in colour.'
            )

    def computed(self, function: Callable[[Tensor], Tensor], dtype: torch.dtype | None = None) -> Scene:
        """Go on from what ``function`` makes of the ``(C, H, W)`` pixels so far: the same shape, in ``dtype``."""
        return self.replaced(picture=Computed((self.picture,), function, self.picture.size), dtype=dtype or self.dtype)

    def _named(self, function: Callable[..., T], *args: Any) -> T:
        try:
            return function(*args)
        except TargetError as error:
            raise ValueError(f'{self.name} {error}') from None

    @property
    def targets(self) -> Targets:
        """Read from the sample on first use, so that a batch without moves pays nothing for them."""
        if self.loaded_targets is None:
            self.loaded_targets = self._named(Targets.of, self.sample, self.source_size, self.options.fixed_fields)
        return self.loaded_targets

    def colour(self, value: float | Sequence[float]) -> Colour:
        """Return a transform's fill value with one number for each channel."""
        if isinstance(value, (int, float)):
            return (value,) * self.channels
        values = tuple(value)
        if len(values) != self.channels and len(set(values)) > 1:
            raise ValueError(
                f'{self.name} has {self.channels} channels, but a transform pads it with {values}. Give one number, or '
                'one for each channel.'
            )
        return values if len(values) == self.channels else values[:1] * self.channels

    def with_padding(self) -> Scene:
        """Make the padding to a block part of the picture, so that it can be moved or mixed."""
        if self.block == (1, 1):
            return self
        scene = self.replaced(block=(1, 1))
        if self.size == self.picture.size:
            return scene
        padded = scene.moved(Projection.scaling(self.size), self.options.blank, LOSSLESS, self.options.seg_fill)
        return padded.replaced(content=self.content or self.picture.size)

    def moved(
        self, move: Move, fill: float | Sequence[float] | None = 0, border: Border = _CUT, seg_fill: float | None = None
    ) -> Scene:
        """Move the image and its targets. With no ``fill``, the rest of the canvas is left open."""
        if not (min(move.size) > 0 and max(move.size) <= MAX_SIDE):
            raise ValueError(
                f'{self.name}: a transform asks for a canvas of {move.size[0]}x{move.size[1]}, but each side must be '
                f'from 1 to {MAX_SIDE} pixels. Check its sizes and ratios.'
            )
        if self.channels > MAX_CHANNELS:
            raise ValueError(
                f"{self.name}: 'inputs' has {self.channels} channels, and transforms can move at most {MAX_CHANNELS}. "
                'Load fewer, or move the image in a step of your own in the pipeline.'
            )
        scene = self.with_padding()
        matrix = None
        if isinstance(move, Projection) and (scene.matrix is not None or not scene.has_moved):
            matrix = move.matrix if scene.matrix is None else move.matrix @ scene.matrix
        content = scene.content
        if content is not None:
            reach = move.boxes(np.array([[0.0, 0.0, content[1], content[0]]]))[0, :1:-1]
            content = tuple(np.clip(np.ceil(reach - 1e-6), 1, move.size).astype(int).tolist())
        targets = None
        if scene.options.move_targets:
            if seg_fill is None and fill is not None:
                seg_fill = scene.options.seg_fill
            flip_indices = scene.get('flip_indices', scene.options.flip_indices)
            targets = scene._named(scene.targets.moved, move, border, seg_fill, flip_indices)
        picture = Warp(scene.picture, move, None if fill is None else scene.colour(fill))
        return scene.replaced(picture=picture, matrix=matrix, content=content, loaded_targets=targets, has_moved=True)

    def detached(self) -> Scene:
        """Return the scene in a form that a cache can hold beyond this batch."""
        scene = self.with_padding()
        scene.loaded_targets = scene.targets  # A copy: heads and batch_augments edit the sample's own tensors in place.
        if scene.options.in_pipeline:  # Hold no more pixels than show.
            if isinstance(scene.picture, Source) and not fields(scene.sample):
                return scene
            picture = scene.picture if isinstance(scene.picture, Source) else Source(render_array(scene.picture))
            sample = updated(BaseDataElement(), meta=scene.sample.metainfo)
            return scene.replaced(picture=picture, sample=sample, loaded_targets=scene.targets.detached())
        for source in sources(scene.picture):
            source.detach()
        if not isinstance(scene.picture, (Source, Shared)):
            scene = scene.replaced(picture=Shared(scene.picture, scene.size))
        return scene

    @staticmethod
    def cat(parts: Sequence[Scene], weight: float | None = None) -> Scene:
        """Put scenes of one size over each other or, given the ``weight`` of the second, blend two."""
        parts = [part.with_padding() for part in parts]
        pictures = tuple(part.picture for part in parts)
        try:
            if len({(part.channels, part.dtype) for part in parts}) > 1:
                raise TargetError("can't be mixed: their pixels differ in dtype or channels. Load all images alike.")
            targets = Targets.cat([part.targets for part in parts], weight is not None)
        except TargetError as error:
            raise ValueError(f'{" and ".join(part.name for part in parts)} {error}') from None
        size = parts[0].size
        picture = Stack(pictures, size) if weight is None else Blend((pictures[0], pictures[1]), size, weight)
        return parts[0].replaced(picture=picture, loaded_targets=targets, content=None)

    def to_sample(self) -> BaseDataElement:
        """Return the sample that goes with the picture. Its bitmap masks may still be lazy."""
        meta = {**self._geometry(), **self.meta} if self.has_moved else self.meta
        if self.loaded_targets is None:
            return updated(self.sample, self._proposals(), meta) if meta else self.sample
        data = self.loaded_targets.restore(self.sample, self.source_size, self.picture.size)
        sample = updated(self.sample, data, {**meta, **self.loaded_targets.prompts})
        if self.has_moved and self.matrix is None:
            sample.pop('homography_matrix', None)
        return sample

    def _proposals(self) -> dict[str, Any]:
        """Proposals are an input of the model, so they follow the image in evaluation too."""
        proposals = getattr(self.sample, 'proposals', None)
        if self.matrix is None or not isinstance(proposals, InstanceData):
            return {}
        move = Projection(self.matrix, self.picture.size)
        group = self._named(Instances.of, proposals, self.source_size)
        return {'proposals': group.moved(move, LOSSLESS, None).restore(move.size)}

    def _geometry(self) -> dict[str, Any]:
        """Return the metainfo that leads back to the original image."""
        meta: dict[str, Any] = {'img_shape': self.content or self.picture.size}
        if 'ori_shape' not in self.sample:
            meta['ori_shape'] = self.source_size
        matrix = self.matrix
        if not self.options.move_targets and (
            matrix is None or not np.allclose(matrix, np.diag(np.abs(matrix.diagonal())))
        ):
            raise ValueError(
                f'{self.name}: in evaluation, transforms may only scale and pad at the bottom and right, because heads '
                'map predictions back by scale_factor alone. Put the others inside an mmbatch.Stage.'
            )
        if matrix is None:
            return meta
        before = getattr(self.sample, 'scale_factor', (1.0, 1.0))
        x_scale, y_scale = map(math.hypot, *matrix[:2, :2].tolist())
        meta['scale_factor'] = (float(before[0]) * x_scale, float(before[1]) * y_scale)
        top, _, left, _ = padding = getattr(self.sample, 'pad_param', (0, 0, 0, 0))
        if 'pad_param' in self.sample:
            meta['pad_param'] = np.multiply(padding, (y_scale, y_scale, x_scale, x_scale), dtype=np.float32)
        earlier = getattr(self.sample, 'homography_matrix', None)
        if earlier is None:
            direction = getattr(self.sample, 'flip_direction', None)
            flip = Projection.flip(
                self.source_size, direction in ('horizontal', 'diagonal'), direction in ('vertical', 'diagonal')
            )
            earlier = flip.matrix @ [[before[0], 0, left], [0, before[1], top], [0, 0, 1]]
        meta['homography_matrix'] = (matrix @ earlier).astype(np.float32)
        return meta
