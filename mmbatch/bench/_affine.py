"""The same random affine and flip, with boxes, in mmbatch, torchvision and kornia."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, Dict, List

import torch
from mmengine.dataset import pseudo_collate
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from .._utils import zip_strict
from ..models import BatchPreprocessor
from ._harness import Report, isolated, milliseconds
from ._workloads import WORKLOADS, Samples

Batch = Dict[str, List[Any]]


def _mmbatch(batch: Batch) -> Callable[[], object]:
    affine = {
        'max_rotate_degree': 10,
        'max_translate_ratio': 0.1,
        'scaling_ratio_range': (0.5, 1.5),
        'max_shear_degree': 2,
    }
    transforms = [{'type': 'mmbatch.RandomAffine', **affine}, {'type': 'mmbatch.RandomFlip', 'prob': 0.5}]
    return functools.partial(BatchPreprocessor(transforms=transforms).forward, batch, True)


def _boxes(batch: Batch) -> list[torch.Tensor]:
    return [sample.gt_instances.bboxes.tensor for sample in batch['data_samples']]


def _torchvision(batch: Batch) -> Callable[[], object]:
    affine = v2.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), (-2, 2, -2, 2), InterpolationMode.BILINEAR, fill=114)
    transform = v2.Compose([affine, v2.RandomHorizontalFlip(0.5)])
    pairs = [
        (tv_tensors.Image(image), tv_tensors.BoundingBoxes(boxes, format='XYXY', canvas_size=image.shape[1:]))
        for image, boxes in zip_strict(batch['inputs'], _boxes(batch))
    ]
    # One call for each image, since a call on the batch would give all of them one draw.
    return lambda: torch.stack([transform(*pair)[0] for pair in pairs]).float()


def _kornia(batch: Batch) -> Callable[[], object]:
    from kornia import augmentation

    transform = augmentation.AugmentationSequential(
        augmentation.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), torch.tensor([[-2.0, 2], [-2, 2]]), p=1.0),
        augmentation.RandomHorizontalFlip(p=0.5),
        data_keys=['input', 'bbox_xyxy'],
    )
    images = torch.stack(batch['inputs'])
    boxes = torch.stack(_boxes(batch))
    return lambda: transform(images.float(), boxes)


def _time(contender: Callable[[Batch], Callable[[], object]], batch: Batch, seconds: float) -> float:
    return milliseconds(contender(batch), seconds, warm_up=2)


def run(args: Namespace) -> Iterator[Report]:
    contenders = {
        'mmbatch': _mmbatch,
        'torchvision v2': _torchvision,
        **({'kornia': _kornia} if find_spec('kornia') else {}),
    }
    rows = []
    for name in 'AB':
        samples = Samples(WORKLOADS[name])
        batch = pseudo_collate([samples[index] for index in range(WORKLOADS[name].batch_size)])
        times = {key: isolated(functools.partial(_time, c, batch, args.seconds)) for key, c in contenders.items()}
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
