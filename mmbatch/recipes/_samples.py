"""The adapter for a preprocessor: an image and its data sample, to a scene and back."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from ..plan import Colour, Projection, Source
from ..structures import Size, fields, updated
from ..targets import LOSSLESS, NO_ANNOTATIONS, PROMPT_KEYS, Annotations, Origin, Scene, Targets
from ._unknown_targets import refuse_unknown_fields

_FROM_TRANSFORMS = ('flip', 'flip_direction')
"""The rest of the metainfo follows from all the moves together."""


class SampleOptions(NamedTuple):
    """What all the samples of a batch share."""

    move_targets: bool
    """Off in a detector's evaluation: metrics compare predictions in the original frame with the targets."""
    blank: Colour = (0.0,)
    seg_fill: float = 255
    flip_indices: Sequence[int] | None = None
    fixed_fields: Collection[str] = ()


class _SampleOrigin(Origin):
    def __init__(self, size: Size, sample: BaseDataElement, index: int, options: SampleOptions) -> None:
        super().__init__(size, {'flip_indices': options.flip_indices})
        self.sample = sample
        self.index = index
        self.options = options
        self.blank = options.blank
        self.seg_fill = options.seg_fill

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self.sample, key, self.meta.get(key, default))

    def annotations(self) -> Annotations:
        if not self.options.move_targets:
            return NO_ANNOTATIONS
        data = fields(self.sample)
        refuse_unknown_fields(data, self.size, self.options.fixed_fields)
        return Annotations(
            groups={name: fields(value) for name, value in data.items() if isinstance(value, InstanceData)},
            prompts={key: self.get(key) for key in PROMPT_KEYS if self.get(key) is not None},
            semantic=data['gt_sem_seg'].sem_seg if 'gt_sem_seg' in data else None,
            overlap=data['gt_panoptic_seg'].pan_seg if 'gt_panoptic_seg' in data else None,
        )


def scene_of_sample(image: Tensor, sample: BaseDataElement, index: int, options: SampleOptions) -> Scene:
    """Neither the ``(C, H, W)`` image nor the sample is edited, now or later."""
    source = Source(image)
    return Scene(source, source.channels, image.dtype, _SampleOrigin(source.size, sample, index, options), {})


def to_sample(scene: Scene) -> BaseDataElement:
    """Return the sample that goes with the picture. Its bitmap masks may still be cropped."""
    origin = cast(_SampleOrigin, scene.origin)
    if scene.new_targets is None and not scene.meta:
        return origin.sample
    matrix = scene.matrix()
    meta = _way_back(scene, matrix) if scene.moves else {}
    meta.update({key: scene.meta[key] for key in _FROM_TRANSFORMS if key in scene.meta})
    if not origin.options.move_targets:
        return updated(origin.sample, _moved_proposals(origin, matrix, scene.picture.size), meta)
    if scene.new_targets is None:
        return updated(origin.sample, meta=meta)
    annotations = scene.targets.restore(scene.picture.size)
    sample = updated(origin.sample, _data_fields(origin.sample, annotations), {**meta, **annotations.prompts})
    if scene.moves and matrix is None:
        sample.pop('homography_matrix', None)
    return sample


def _data_fields(sample: BaseDataElement, annotations: Annotations) -> dict[str, Any]:
    data = {}
    for name, columns in annotations.groups.items():
        before = getattr(sample, name, None)  # A partner may bring a group that the sample lacks.
        blank = InstanceData() if before is None else type(before)()
        data[name] = updated(blank, columns, None if before is None else before.metainfo)
    if annotations.semantic is not None:
        data['gt_sem_seg'] = updated(sample.gt_sem_seg, {'sem_seg': annotations.semantic})
    if annotations.overlap is not None:
        data['gt_panoptic_seg'] = updated(sample.gt_panoptic_seg, {'pan_seg': annotations.overlap})
    return data


def _moved_proposals(origin: _SampleOrigin, matrix: np.ndarray | None, size: Size) -> dict[str, Any]:
    """Proposals are an input of the model, so they follow the image in evaluation too."""
    proposals = origin.get('proposals')
    if matrix is None or not isinstance(proposals, InstanceData):
        return {}
    names = {key: origin.get(key) for key in ('img_path', 'img_id')}
    alone = Origin(origin.size, names, Annotations({'proposals': fields(proposals)}, {}))
    alone.index = origin.index
    moved: Targets = alone.targets.moved(Projection(matrix, size), LOSSLESS, None, None)
    return _data_fields(origin.sample, moved.restore(size))


def _way_back(scene: Scene, matrix: np.ndarray | None) -> dict[str, Any]:
    """Return the metainfo that leads back to the original image."""
    origin = cast(_SampleOrigin, scene.origin)
    if not origin.options.move_targets and not _only_scales(matrix):
        raise ValueError(
            f'{scene.name}: in evaluation, transforms may only scale and pad at the bottom and right, because heads '
            'map predictions back by scale_factor alone. Put the others inside an mmbatch.Stage.'
        )
    meta: dict[str, Any] = {'img_shape': scene.padding.content or scene.picture.size}
    if 'ori_shape' not in origin.sample:
        meta['ori_shape'] = origin.size
    if matrix is None:
        return meta
    x_before, y_before = map(float, origin.get('scale_factor', (1.0, 1.0))[:2])
    x_scale, y_scale = map(math.hypot, *matrix[:2, :2].tolist())
    meta['scale_factor'] = x_before * x_scale, y_before * y_scale
    if 'pad_param' in origin.sample:
        meta['pad_param'] = np.multiply(origin.get('pad_param'), (y_scale, y_scale, x_scale, x_scale), dtype=np.float32)
    meta['homography_matrix'] = (matrix @ _earlier_matrix(origin)).astype(np.float32)
    return meta


def _only_scales(matrix: np.ndarray | None) -> bool:
    return matrix is not None and np.allclose(matrix, np.diag(np.abs(matrix.diagonal())))


def _earlier_matrix(origin: Origin) -> np.ndarray:
    """Return what the dataset's pipeline did to the image, as far as the metainfo tells."""
    recorded = origin.get('homography_matrix')
    if recorded is not None:
        return recorded
    x_scale, y_scale = origin.get('scale_factor', (1.0, 1.0))[:2]
    top, _, left, _ = origin.get('pad_param', (0, 0, 0, 0))
    direction = origin.get('flip_direction')
    flip = Projection.flip(origin.size, direction in ('horizontal', 'diagonal'), direction in ('vertical', 'diagonal'))
    return flip.matrix @ [[x_scale, 0, left], [0, y_scale, top], [0, 0, 1]]
