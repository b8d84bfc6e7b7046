"""The suites ``affine``, ``any-loop`` and ``collates``, whose peers are torchvision's transforms and typed tensors.

This file needs torchvision 0.16. kornia and torchaug are timed too if they are installed.
"""

from __future__ import annotations

import functools
import itertools
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Dict, List, Sequence, Tuple

import torch
from mmengine.dataset import pseudo_collate
from torch import Tensor
from torchvision import datasets, tv_tensors
from torchvision.transforms import InterpolationMode, v2

from .._utils import zip_strict
from ..collate import padded_collate, typed_collate
from ..models import BatchPreprocessor, SampleTransforms
from ..structures import Labels
from ._data import WORKLOADS, Samples, data_options, image_folder
from ._harness import Report, batches, in_turns, isolated, keep_freed_memory, milliseconds

_SIDE = 640
_FILL = 114
_SIZE = (_SIDE, _SIDE)
_AFFINE = {
    'type': 'mmbatch.RandomAffine',
    'max_rotate_degree': 10,
    'max_translate_ratio': 0.1,
    'scaling_ratio_range': (0.5, 1.5),
    'max_shear_degree': 2,
    'border_val': _FILL,
}
_THEIR_AFFINE = v2.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), (-2, 2, -2, 2), InterpolationMode.BILINEAR, _FILL)
_FLIP = {'type': 'mmbatch.RandomFlip', 'prob': 0.5}
_FILTER = {'type': 'FilterAnnotations', 'min_gt_bbox_wh': (1, 1), 'keep_empty': False}

_Batch = Dict[str, List[Any]]
_Contender = Tuple[str, Sequence[Any], Callable[..., Any]]
"""A name, one batch of samples, and their collate."""


def _our_affine(batch: _Batch) -> Callable[[], object]:
    return functools.partial(BatchPreprocessor(transforms=[_AFFINE, _FLIP]).forward, batch, True)


def _boxes(batch: _Batch) -> list[torch.Tensor]:
    return [sample.gt_instances.bboxes.tensor for sample in batch['data_samples']]


def _torchvision_affine(batch: _Batch) -> Callable[[], object]:
    transform = v2.Compose([_THEIR_AFFINE, v2.RandomHorizontalFlip(0.5)])
    pairs = [
        (tv_tensors.Image(image), tv_tensors.BoundingBoxes(boxes, format='XYXY', canvas_size=image.shape[1:]))
        for image, boxes in zip_strict(batch['inputs'], _boxes(batch))
    ]
    # One call for each image, since a call on the batch would give all of them one draw.
    return lambda: torch.stack([transform(*pair)[0] for pair in pairs]).float()


def _kornia_affine(batch: _Batch) -> Callable[[], object]:
    from kornia import augmentation

    transform = augmentation.AugmentationSequential(
        augmentation.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), torch.tensor([[-2.0, 2], [-2, 2]]), p=1.0),
        augmentation.RandomHorizontalFlip(p=0.5),
        data_keys=['input', 'bbox_xyxy'],
    )
    images = torch.stack(batch['inputs'])
    boxes = torch.stack(_boxes(batch))
    return lambda: transform(images.float(), boxes)


def _time_affine(contender: Callable[[_Batch], Callable[[], object]], batch: _Batch, seconds: float) -> float:
    return milliseconds(contender(batch), seconds, warm_up=2)


def affine(args: Namespace) -> Iterator[Report]:
    contenders = {
        'mmbatch': _our_affine,
        'torchvision v2': _torchvision_affine,
        **({'kornia': _kornia_affine} if find_spec('kornia') else {}),
    }
    rows = []
    for name in 'AB':
        samples = Samples(WORKLOADS[name])
        batch = pseudo_collate([samples[index] for index in range(WORKLOADS[name].batch_size)])
        times = {
            key: isolated(functools.partial(_time_affine, each, batch, args.seconds))
            for key, each in contenders.items()
        }
        rows += [
            {
                'workload': str(WORKLOADS[name]),
                'library': key,
                'ms a batch': time,
                'times mmbatch': time / times['mmbatch'],
            }
            for key, time in times.items()
        ]
    yield Report('Random affine and flip, with boxes', rows, 'From uint8 in memory to a float batch, on one thread.')


def _chains() -> dict[str, tuple[list[Any], list[Any]]]:
    """Return our steps and torchvision's, which draw from like ranges and give images of one size."""
    resize = {'type': 'Resize', 'scale': _SIZE}
    colour = {'type': 'YOLOv5HSVRandomAug', 'hue_delta': 0.015, 'saturation_delta': 0.7, 'value_delta': 0.4}
    their_colour = v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015)
    their_ending = [v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    return {
        'resize, affine, colour, flip': (
            [resize, _AFFINE, colour, _FLIP, _FILTER],
            [v2.Resize(_SIZE), _THEIR_AFFINE, their_colour, *their_ending],
        ),
        'resize, flip': ([resize, _FLIP, _FILTER], [v2.Resize(_SIZE), *their_ending]),
    }


def _decoded_samples(data: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """Return decoded PIL images with their boxes and labels."""
    coco = datasets.CocoDetection(image_folder(data), str(Path(data['data_root'], data['ann_file'])))
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=['boxes', 'labels'])
    samples = [wrapped[index] for index in range(min(len(wrapped), 32))]
    return [sample for sample in samples if 'boxes' in sample[1]]


def _transform_next(transform: Callable[..., Any], samples: Iterator[Sequence[Any]]) -> None:
    transform(*next(samples))


def _compare_chains(name: str, samples: list[tuple[Any, dict[str, Any]]], seconds: float) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    ours, theirs = _chains()[name]
    to_tensor = v2.ToImage()
    rows = []
    for kind, inputs in (('tensor', [to_tensor(*sample) for sample in samples]), ('PIL', samples)):
        sides = {'torchvision': v2.Compose(theirs), 'mmbatch': SampleTransforms(ours)}
        steps = {
            side: functools.partial(_transform_next, each, itertools.cycle(inputs)) for side, each in sides.items()
        }
        times = in_turns(steps, seconds, len(inputs))
        rows.append({'recipe': name, 'image': kind, **times, 'faster by': times['torchvision'] / times['mmbatch']})
    return rows


def any_loop(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        samples = _decoded_samples(data_options(args.data, Path(folder)))
    rows = [
        row for name in _chains() for row in isolated(functools.partial(_compare_chains, name, samples, args.seconds))
    ]
    note = f'CPU time on one thread, from decoded images of {args.data or "the drawn JPEGs"} to {_SIDE}x{_SIDE} bytes.'
    yield Report('One sample with boxes: ms an image', rows, note)


def _zero_fill_and_copy(pairs: Sequence[tuple[Tensor, Any]]) -> tuple[tuple[Tensor, Tensor], tuple[Any, ...]]:
    images, targets = zip_strict(*pairs)
    channels, height, width = map(max, zip_strict(*(image.shape for image in images)))
    tensors = torch.zeros(len(images), channels, height, width, dtype=images[0].dtype)
    masks = torch.ones(len(images), height, width, dtype=torch.bool)
    for index, image in enumerate(images):
        tensors[index, :, : image.shape[1], : image.shape[2]] = image
        masks[index, : image.shape[1], : image.shape[2]] = False
    return (tensors, masks), targets


def _padded(dtype: torch.dtype) -> tuple[_Contender, _Contender]:
    sizes = [(800 - 16 * index, 1333 - 47 * (index * 3 % 8)) for index in range(8)]
    pairs = [
        (torch.randint(256, (3, *size), dtype=dtype), {'boxes': torch.rand(7, 4), 'labels': torch.randint(80, (7,))})
        for size in sizes
    ]
    return ('padded_collate', pairs, padded_collate), ('zero-fill and copy', pairs, _zero_fill_and_copy)


def _typed_samples(side: int, types: Any, labels: Callable[[Tensor], Tensor]) -> list[dict[str, Tensor]]:
    return [
        {
            'image': types.Image(torch.randint(256, (3, side, side), dtype=torch.uint8)),
            'boxes': types.BoundingBoxes(torch.rand(count, 4) * side, format='CXCYWH', canvas_size=(side, side)),
            'masks': types.Mask(torch.rand(count, side, side) < 0.2),
            'labels': labels(torch.randint(80, (count,))),
        }
        for count in (1 + index % 15 for index in range(64))
    ]


def _lists(samples: Sequence[dict[str, Tensor]]) -> dict[str, Any]:
    lists = {name: [sample[name] for sample in samples] for name in samples[0]}
    return {**lists, 'image': torch.utils.data.default_collate(lists['image'])}


def _typed(side: int) -> tuple[_Contender, _Contender]:
    ours = 'typed_collate', _typed_samples(side, tv_tensors, Labels), typed_collate
    if not find_spec('torchaug'):
        return ours, ('lists of torchvision tensors', _typed_samples(side, tv_tensors, torch.as_tensor), _lists)
    from torchaug import ta_tensors
    from torchaug.data.dataloader import default_collate

    return ours, ("torchaug's default_collate", _typed_samples(side, ta_tensors, ta_tensors.Labels), default_collate)


def _time_collate(samples: Sequence[Any], collate: Callable[..., Any], seconds: float, tuned: bool) -> float:
    if tuned:
        keep_freed_memory()
    loader = batches(samples, len(samples), collate)
    return milliseconds(functools.partial(next, loader), seconds, warm_up=6)


def _collate_rows(workload: str, ours: _Contender, peer: _Contender, seconds: float) -> list[dict[str, Any]]:
    times = {
        name + ', tuned allocator' * tuned: isolated(functools.partial(_time_collate, samples, collate, seconds, tuned))
        for (name, samples, collate), tuned in ((ours, False), (peer, False), (peer, True))
    }
    return [
        {'workload': workload, 'collate': name, 'ms a batch': time, 'times mmbatch': time / times[ours[0]]}
        for name, time in times.items()
    ]


def collates(args: Namespace) -> Iterator[Report]:
    note = 'One worker, one thread, samples in memory.'
    rows = []
    for name, dtype in (('float32', torch.float32), ('uint8', torch.uint8)):
        rows += _collate_rows(f'8 ragged images up to 800x1333, {name}', *_padded(dtype), args.seconds)
    yield Report('Padded batches', rows, note)
    rows = []
    for side in (224, 32):
        rows += _collate_rows(f'64 x {side}x{side}, 1 to 15 boxes and masks', *_typed(side), args.seconds)
    yield Report('Typed batches', rows, f'{note} The peer is torchaug if it is installed, and else plain lists.')
