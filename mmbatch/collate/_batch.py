"""``Batch``, in which samples cross from a worker, and reading any collate's output as images and samples."""

from __future__ import annotations

import itertools
import math
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, MutableMapping, NamedTuple

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._utils import as_tensor, item_size, pairwise, pin_as_a_whole, send, send_all, zip_strict
from ..structures import (
    CroppedMasks,
    are_sound_boxes,
    boxes_of,
    check_images,
    check_prompts,
    check_targets,
    is_box_type,
    map_fields,
    new_element,
    unflatten,
)
from ._transport import list_parcel, parcel, part_of

_GROUPS = ('gt_instances', 'ignored_instances')
_SAMPLE_FIELDS = {*_GROUPS, *(f'_{name}' for name in _GROUPS)}  # mmdet lists each by its property and its storage.
_GROUP_STATE = {'_data_fields', '_metainfo_fields', 'bboxes', 'labels'}


class SampleTable(NamedTuple):
    """The usual detection samples as a few arrays, which are much cheaper to pickle than the samples.

    It serves samples that have only metainfo, and boxes with labels in ``gt_instances`` and ``ignored_instances``.
    """

    sample_type: type[BaseDataElement]
    box_type: type
    metas: list[dict[str, Any]]
    boxes: np.ndarray
    labels: np.ndarray
    counts: list[int]
    """For each sample in turn, the number of its objects and then that of its ignored regions."""

    @classmethod
    def of(cls, samples: Sequence[Any]) -> SampleTable | None:
        """Return the table of ``samples``, or None if one has other fields or a box that the checks would refuse."""
        if len(set(map(type, samples))) > 1 or not all(map(_is_usual, samples)):
            return None
        groups = [vars(sample)[f'_{name}'] for sample in samples for name in _GROUPS]
        if not all(type(group) is InstanceData and vars(group).keys() == _GROUP_STATE for group in groups):
            return None
        wrapped = [group.bboxes for group in groups]
        if len(set(map(type, wrapped))) > 1 or not all(is_box_type(each) and len(vars(each)) == 1 for each in wrapped):
            return None
        boxes = _joined([each.tensor for each in wrapped], 2)
        labels = _joined([group.labels for group in groups], 1)
        if boxes is None or labels is None or boxes[1] != labels[1] or not are_sound_boxes(boxes[0]):
            return None
        metas = [{key: vars(sample)[key] for key in sample._metainfo_fields} for sample in samples]
        return cls(type(samples[0]), type(wrapped[0]), metas, boxes[0], labels[0], boxes[1])

    def samples(self, unboxed: bool = False) -> list[BaseDataElement]:
        """Return the samples again, or with ``unboxed`` with a plain tensor for their boxes."""
        groups = []
        for start, stop in pairwise(itertools.accumulate(self.counts, initial=0)):
            # Each tensor has a storage of its own. Two-stage detectors deep-copy samples, and with them whole storages.
            boxes = as_tensor(self.boxes[start:stop])
            fields = {'bboxes': boxes if unboxed else boxes_of(self.box_type, boxes)}
            fields['labels'] = as_tensor(self.labels[start:stop])
            groups.append(new_element(InstanceData, fields, {}))
        return [
            detection_sample(self.sample_type, objects, ignored, meta)
            for objects, ignored, meta in zip_strict(groups[::2], groups[1::2], self.metas)
        ]


def detection_sample(kind: type, objects: InstanceData, ignored: InstanceData, meta: dict[str, Any]) -> Any:
    """Return a ``DetDataSample`` of the class ``kind``, without the cost of its checks and copies."""
    sample: Any = new_element(kind, {'_gt_instances': objects, '_ignored_instances': ignored}, meta)
    sample._data_fields.update(_GROUPS)
    return sample


def _is_usual(sample: Any) -> bool:
    """Whether a sample has nothing but metainfo, ``gt_instances`` and ``ignored_instances``."""
    if not isinstance(sample, BaseDataElement) or sample._data_fields != _SAMPLE_FIELDS:
        return False
    names = sample._metainfo_fields
    state = vars(sample)
    # Besides the metainfo, it has the two groups and the two sets of names. Labels are checked against `texts`.
    return len(state) == len(names) + 4 and names <= state.keys() and 'texts' not in names


def _joined(tensors: Sequence[Any], ndim: int) -> tuple[np.ndarray, list[int]] | None:
    """Return the rows of ``tensors`` as one array, and how many each has. None if they are not plain and alike."""
    if set(map(type, tensors)) != {Tensor} or len({tensor.dtype for tensor in tensors}) > 1:
        return None
    shapes = [tensor.shape for tensor in tensors]
    if set(map(len, shapes)) != {ndim}:
        return None
    try:
        return torch.cat(list(tensors)).numpy(), [shape[0] for shape in shapes]
    except (RuntimeError, TypeError):  # Their rows differ, or they are more than an array can be.
        return None


class ImageLayout(NamedTuple):
    """Where one image lies in a buffer of bytes. An interleaved one is stored as ``(H, W, C)``."""

    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    interleaved: bool

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * item_size(self.dtype)

    def view(self, pixels: Tensor) -> Tensor:
        """Return the image as a ``(C, H, W)`` view of ``pixels``."""
        channels, height, width = self.shape
        strides = (1, width * channels, channels) if self.interleaved else (height * width, width, 1)
        if self.dtype == pixels.dtype:
            return pixels.as_strided(self.shape, strides, pixels.storage_offset() + self.offset)
        return pixels[self.offset : self.end].view(self.dtype).as_strided(self.shape, strides)


class Batch(MutableMapping[str, Any]):
    """What :func:`mmbatch.packed_collate` returns, for :class:`mmbatch.BatchPreprocessor`.

    It also reads like the result of ``pseudo_collate``, so hooks and stock preprocessors can use it:
    ``batch['inputs']`` is a list of ``(C, H, W)`` views of its pixels, and ``batch['data_samples']`` a list of samples.
    A collate of your own may add to it, as in ``batch['weights'] = weights``.
    """

    def __init__(
        self, pixels: Tensor, layouts: Sequence[ImageLayout], annotations: Tensor, added: Iterable[tuple[str, Any]] = ()
    ) -> None:
        pin_as_a_whole(Batch)  # Unpickling comes here too, in the process that pins.
        self._pixels = pixels
        self._layouts = layouts
        self._annotations = annotations  # A pickle of the lists of everything else, by key.
        self._added = dict(added)
        self._opened: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        added = parcel(self._added.items()) if self._added else ()
        if self.is_packed:
            return Batch, (self._pixels, self._layouts, self._annotations, added)
        kept = {key: value for key, value in self._open().items() if key not in self._added}
        return _plain, (kept, added)

    @property
    def is_packed(self) -> bool:
        """Whether the buffers are up to date. Whoever has read the images or samples may have edited them."""
        return self._opened is None

    def pin_memory(self) -> Batch:
        """Return a copy with its pixels in page-locked memory. It doesn't refer to the worker's slot."""
        if not self.is_packed:
            return self
        added = tree_map_only(Tensor, lambda tensor: tensor.pin_memory(), self._added)
        return Batch(self._pixels.pin_memory(), self._layouts, self._annotations.clone(), added.items())

    def unpack(self, device: torch.device | None = None) -> dict[str, Any]:
        """Return the batch as a dict, with its images on ``device`` after one copy at most.

        While the batch is packed, its samples are new each time: a ``SampleTable``, or a list with cropped masks.
        """
        if not self.is_packed:
            return dict(self)
        pixels = send(self._pixels, device)
        images = [part_of(pixels, layout.view(pixels)) for layout in self._layouts]
        return {'inputs': images, **pickle.loads(self._annotations.numpy().data)}

    def _open(self) -> dict[str, Any]:
        def restore(value: Any) -> Any:
            return value.restore() if isinstance(value, CroppedMasks) else value

        if self._opened is None:
            batch = self.unpack()
            if isinstance(batch.get('data_samples'), SampleTable):
                batch['data_samples'] = batch['data_samples'].samples()
            elif 'data_samples' in batch:
                batch['data_samples'] = [
                    map_fields(sample, restore) if isinstance(sample, BaseDataElement) else sample
                    for sample in batch['data_samples']
                ]
            self._opened = {key: value if key == 'inputs' else list_parcel(value) for key, value in batch.items()}
        return self._opened

    def __getitem__(self, key: str) -> Any:
        return self._added[key] if key in self._added else self._open()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        (self._open() if key in ('inputs', 'data_samples') else self._added)[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._open().pop(key, None)
        self._added.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter({**self._open(), **self._added})

    def __len__(self) -> int:
        return len({**self._open(), **self._added})

    def __repr__(self) -> str:
        return f'Batch({len(self._layouts)} images, {len(self._pixels)} bytes of pixels)'


def _plain(kept: dict[str, Any], added: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {**kept, **dict(added)}


def read_batch(data: Any, device: torch.device, training: bool, output: str) -> tuple[list[Tensor], Any]:
    """Return ``(C, H, W)`` images on ``device``, and the samples if there are any: a list or a ``SampleTable``."""
    packed = isinstance(data, Batch) and data.is_packed  # Then the collate has checked it, and it moves as a whole.
    if packed:
        data = data.unpack(device)
    if (
        not isinstance(data, Mapping)
        or not isinstance(data.get('inputs'), (Tensor, list, tuple))
        or not len(data['inputs'])
    ):
        raise TypeError(
            f"BatchPreprocessor needs a batch of 'inputs' and 'data_samples', but got a {type(data).__name__} without "
            "images. Set train_dataloader.collate_fn=dict(type='packed_collate'), and leave the other loaders' unset."
        )
    inputs = data['inputs']
    samples = data.get('data_samples')
    if isinstance(samples, SampleTable):
        return inputs, samples
    if isinstance(inputs, Tensor):
        inputs = send(inputs, device)
    if isinstance(samples, Mapping):
        if not training or 'bboxes_labels' not in samples:
            raise ValueError(
                "A flat batch must have 'bboxes_labels', and is for training only, since it lacks the metainfo that "
                'predictions need. Remove collate_fn from val_dataloader and test_dataloader. For training, set '
                "collate_fn=dict(type='packed_collate')."
            )
        samples = unflatten(samples, [tuple(image.shape[-2:]) for image in inputs], _sample_type(output))
    if samples is not None and len(samples) != len(inputs):
        raise ValueError(f"The batch has {len(inputs)} 'inputs' but {len(samples)} 'data_samples'. Check collate_fn.")
    if not packed:
        inputs = check_images(list(inputs), samples or [None] * len(inputs))
        if training and samples is not None:
            check_targets(inputs, samples)
    if training and samples is not None:
        check_prompts(samples)
    return inputs if packed else send_all(inputs, device), samples


def _sample_type(output: str) -> type[BaseDataElement]:
    if output == 'flat':
        return BaseDataElement
    from mmdet.structures import DetDataSample

    return DetDataSample
