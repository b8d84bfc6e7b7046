"""Run a list of transforms on a batch of images and data samples, with random numbers that follow the run."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from mmengine import dist
from mmengine.logging import MessageHub
from mmengine.runner import IterBasedTrainLoop
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor, nn

from .._utils import follow_runs
from ..lazy.plan import Colour, Projection, SourceImage
from ..lazy.targets import LOSSLESS, NO_ANNOTATIONS, PROMPT_KEYS, Annotations, LazySample, SampleInput, Targets
from ..structures import Size, fields, updated
from ..transforms import Compose, Context, refuse_unknown_fields
from ._run_checks import check_run

_TRIES = 10
_FROM_TRANSFORMS = ('flip', 'flip_direction')
"""The metainfo that is taken from the transforms. The rest follows from all the warps together."""


class Recipe(Compose):
    """A whole list of transforms. Whoever runs it gives it the time and the random numbers, in a ``Context``."""

    def run(self, entered: list[LazySample], context: Context) -> list[LazySample]:
        """Transform a batch. Where mmdet would fetch another sample, the same image gets new draws."""
        context.entered = pending = entered
        done: list[LazySample] = []
        for attempt in range(1, _TRIES + 1):
            context.rejected = set()
            context.is_retry = attempt > 1
            context.last_try = attempt == _TRIES
            done += self(pending, context)
            missing = context.rejected - {sample.input.index for sample in done}
            pending = [sample for sample in pending if sample.input.index in missing]
            if not pending:
                break
        return sorted(done, key=lambda sample: (sample.place, sample.input.index))


class Clock:
    """Makes each batch's context from the seed and the iteration of the Runner that is training.

    While it follows no Runner they come from the current ``MessageHub``, and without a seed from torch's generator.
    """

    def __init__(self) -> None:
        self._iteration = -1
        self._repeats = 0
        self._runner: weakref.ref | None = None
        self._shared_seed: int | None = None
        """The seed of the first rank. It is None until the Runner's first batch."""
        follow_runs()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as EMA's, belongs to no run."""
        return {**vars(self), '_runner': None}

    def follow(self, runner: Any | None) -> None:
        self._runner = None if runner is None else weakref.ref(runner)
        self._shared_seed = None

    def context(self, training: bool) -> Context:
        if not training:
            return Context(False, np.random.default_rng(0))
        runner = None if self._runner is None else self._runner()
        if runner is None:
            hub = MessageHub.get_current_instance()
            seed = hub.get_info('seed')
            return self._next(seed, seed or 0, hub.get_info('iter'), hub.get_info('epoch', 0))
        if self._shared_seed is None:
            check_run(runner, not isinstance(runner.train_loop, IterBasedTrainLoop))
            seeds = [runner.seed]
            dist.broadcast_object_list(seeds)  # Each rank may have its own.
            self._shared_seed = seeds[0]
        return self._next(runner.seed, self._shared_seed or 0, runner.iter, runner.epoch)

    def _next(self, seed: int | None, shared_seed: int, iteration: int | None, epoch: int) -> Context:
        if iteration is None:
            iteration = self._iteration + 1
        # Some detectors call their preprocessor once for each branch, in one iteration.
        self._repeats = self._repeats + 1 if iteration == self._iteration else 0
        self._iteration = iteration
        rank = dist.get_rank()
        entropy = [int(torch.randint(2**62, ())), rank] if seed is None else [seed, rank, iteration, self._repeats]
        return Context(True, np.random.default_rng(entropy), shared_seed, iteration, epoch)


def set_clocks(model: nn.Module, runner: Any | None) -> None:
    """Have every clock within ``model`` follow ``runner``, or none."""
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Clock):
                value.follow(runner)


class SampleOptions(NamedTuple):
    """What all the samples of a batch share."""

    move_targets: bool
    """Whether the targets follow the image. In a detector's evaluation they stay in the frame that metrics use."""
    blank: Colour = (0.0,)
    seg_fill: float = 255
    flip_indices: Sequence[int] | None = None
    fixed_fields: Collection[str] = ()


class _DataSampleInput(SampleInput):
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


def from_data_sample(image: Tensor, sample: BaseDataElement, index: int, options: SampleOptions) -> LazySample:
    """Return the lazy sample of an image and its data sample.

    Neither the ``(C, H, W)`` image nor the sample is edited, now or later.
    """
    source = SourceImage(image)
    return LazySample(source, source.channels, image.dtype, _DataSampleInput(source.size, sample, index, options), {})


def to_data_sample(lazy_sample: LazySample) -> BaseDataElement:
    """Return the sample that goes with the image. Its bitmap masks may still be cropped."""
    sample_input = cast(_DataSampleInput, lazy_sample.input)
    if lazy_sample.new_targets is None and not lazy_sample.meta:
        return sample_input.sample
    matrix = lazy_sample.matrix()
    meta = _way_back(lazy_sample, matrix) if lazy_sample.warps else {}
    meta.update({key: lazy_sample.meta[key] for key in _FROM_TRANSFORMS if key in lazy_sample.meta})
    if not sample_input.options.move_targets:
        return updated(sample_input.sample, _warped_proposals(sample_input, matrix, lazy_sample.image.size), meta)
    if lazy_sample.new_targets is None:
        return updated(sample_input.sample, meta=meta)
    annotations = lazy_sample.targets.restore(lazy_sample.image.size)
    sample = updated(
        sample_input.sample, _data_fields(sample_input.sample, annotations), {**meta, **annotations.prompts}
    )
    if lazy_sample.warps and matrix is None:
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


def _warped_proposals(sample_input: _DataSampleInput, matrix: np.ndarray | None, size: Size) -> dict[str, Any]:
    """Warp the proposals alone. Proposals are an input of the model, so they follow the image in evaluation too."""
    proposals = sample_input.get('proposals')
    if matrix is None or not isinstance(proposals, InstanceData):
        return {}
    names = {key: sample_input.get(key) for key in ('img_path', 'img_id')}
    alone = SampleInput(sample_input.size, names, Annotations({'proposals': fields(proposals)}, {}))
    alone.index = sample_input.index
    warped: Targets = alone.targets.warped(Projection(matrix, size), LOSSLESS, None, None)
    return _data_fields(sample_input.sample, warped.restore(size))


def _way_back(sample: LazySample, matrix: np.ndarray | None) -> dict[str, Any]:
    """Return the metainfo that leads back to the original image."""
    sample_input = cast(_DataSampleInput, sample.input)
    if not sample_input.options.move_targets and not _only_scales(matrix):
        raise ValueError(
            f'{sample.name}: in evaluation, transforms may only scale and pad at the bottom and right, because heads '
            'map predictions back by scale_factor alone. Put the others inside an mmbatch.Stage.'
        )
    meta: dict[str, Any] = {'img_shape': sample.padding.content or sample.image.size}
    if 'ori_shape' not in sample_input.sample:
        meta['ori_shape'] = sample_input.size
    if matrix is None:
        return meta
    x_before, y_before = map(float, sample_input.get('scale_factor', (1.0, 1.0))[:2])
    x_scale, y_scale = map(math.hypot, *matrix[:2, :2].tolist())
    meta['scale_factor'] = x_before * x_scale, y_before * y_scale
    if 'pad_param' in sample_input.sample:
        meta['pad_param'] = np.multiply(
            sample_input.get('pad_param'), (y_scale, y_scale, x_scale, x_scale), dtype=np.float32
        )
    meta['homography_matrix'] = (matrix @ _earlier_matrix(sample_input)).astype(np.float32)
    return meta


def _only_scales(matrix: np.ndarray | None) -> bool:
    return matrix is not None and np.allclose(matrix, np.diag(np.abs(matrix.diagonal())))


def _earlier_matrix(sample_input: SampleInput) -> np.ndarray:
    """Return what the dataset's pipeline did to the image, as far as the metainfo tells."""
    recorded = sample_input.get('homography_matrix')
    if recorded is not None:
        return recorded
    x_scale, y_scale = sample_input.get('scale_factor', (1.0, 1.0))[:2]
    top, _, left, _ = sample_input.get('pad_param', (0, 0, 0, 0))
    direction = sample_input.get('flip_direction')
    flip = Projection.flip(
        sample_input.size, direction in ('horizontal', 'diagonal'), direction in ('vertical', 'diagonal')
    )
    return flip.matrix @ [[x_scale, 0, left], [0, y_scale, top], [0, 0, 1]]
