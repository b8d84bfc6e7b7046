"""``SampleTransforms`` beside a like chain of torchvision's transforms."""

from __future__ import annotations

import functools
import itertools
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torchvision import datasets
from torchvision.transforms import InterpolationMode, v2

from ..models import SampleTransforms
from ._harness import Report, in_turns, isolated
from ._stock import data_options

_SIDE = 640
_FILL = 114
_SIZE = (_SIDE, _SIDE)
_FLIP = {'type': 'RandomFlip', 'prob': 0.5}
_FILTER = {'type': 'FilterAnnotations', 'min_gt_bbox_wh': (1, 1), 'keep_empty': False}


def _recipes() -> dict[str, tuple[list[Any], list[Any]]]:
    """Return our steps and torchvision's, which draw from like ranges and give images of one size."""
    affine = {
        'type': 'RandomAffine',
        'max_rotate_degree': 10,
        'max_translate_ratio': 0.1,
        'scaling_ratio_range': (0.5, 1.5),
        'max_shear_degree': 2,
        'border_val': _FILL,
    }
    resize = {'type': 'Resize', 'scale': _SIZE}
    colour = {'type': 'YOLOv5HSVRandomAug', 'hue_delta': 0.015, 'saturation_delta': 0.7, 'value_delta': 0.4}
    their_affine = v2.RandomAffine(10, (0.1, 0.1), (0.5, 1.5), (-2, 2, -2, 2), InterpolationMode.BILINEAR, _FILL)
    their_colour = v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015)
    their_ending = [v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    return {
        'resize, affine, colour, flip': (
            [resize, affine, colour, _FLIP, _FILTER],
            [v2.Resize(_SIZE), their_affine, their_colour, *their_ending],
        ),
        'resize, flip': ([resize, _FLIP, _FILTER], [v2.Resize(_SIZE), *their_ending]),
    }


def _samples(data: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """Return decoded PIL images with their boxes and labels."""
    root = Path(data['data_root'])
    coco = datasets.CocoDetection(root / 'images', str(root / data['ann_file']))
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=['boxes', 'labels'])
    samples = [wrapped[index] for index in range(min(len(wrapped), 32))]
    return [sample for sample in samples if 'boxes' in sample[1]]


def _next(transform: Callable[..., Any], samples: Iterator[Sequence[Any]]) -> None:
    transform(*next(samples))


def _compare(name: str, samples: list[tuple[Any, dict[str, Any]]], seconds: float) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    ours, theirs = _recipes()[name]
    to_tensor = v2.ToImage()
    rows = []
    for kind, inputs in (('tensor', [to_tensor(*sample) for sample in samples]), ('PIL', samples)):
        sides = {'torchvision': v2.Compose(theirs), 'mmbatch': SampleTransforms(ours)}
        steps = {side: functools.partial(_next, each, itertools.cycle(inputs)) for side, each in sides.items()}
        times = in_turns(steps, seconds, len(inputs))
        rows.append({'recipe': name, 'image': kind, **times, 'faster by': times['torchvision'] / times['mmbatch']})
    return rows


def run(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        samples = _samples(data_options(args.data, Path(folder)))
    rows = [row for name in _recipes() for row in isolated(functools.partial(_compare, name, samples, args.seconds))]
    note = f'CPU time on one thread, from decoded images of {args.data or "the drawn JPEGs"} to {_SIDE}x{_SIDE} bytes.'
    yield Report('One sample with boxes: ms an image', rows, note)
