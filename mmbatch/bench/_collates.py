"""``padded_collate`` and ``typed_collate``, from samples in a worker to a batch in the training process."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, Callable, Sequence, Tuple

import torch
from torch import Tensor
from torchvision import tv_tensors

from .._utils import zip_strict
from ..collate import padded_collate, typed_collate
from ..structures import Labels
from ._harness import Report, batches, isolated, keep_freed_memory, milliseconds

Contender = Tuple[str, Sequence[Any], Callable[..., Any]]
"""A name, one batch of samples, and their collate."""


def _zero_fill_and_copy(pairs: Sequence[tuple[Tensor, Any]]) -> tuple[tuple[Tensor, Tensor], tuple[Any, ...]]:
    images, targets = zip_strict(*pairs)
    channels, height, width = map(max, zip_strict(*(image.shape for image in images)))
    tensors = torch.zeros(len(images), channels, height, width, dtype=images[0].dtype)
    masks = torch.ones(len(images), height, width, dtype=torch.bool)
    for index, image in enumerate(images):
        tensors[index, :, : image.shape[1], : image.shape[2]] = image
        masks[index, : image.shape[1], : image.shape[2]] = False
    return (tensors, masks), targets


def _padded(dtype: torch.dtype) -> tuple[Contender, Contender]:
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


def _typed(side: int) -> tuple[Contender, Contender]:
    ours = 'typed_collate', _typed_samples(side, tv_tensors, Labels), typed_collate
    if not find_spec('torchaug'):
        return ours, ('lists of torchvision tensors', _typed_samples(side, tv_tensors, torch.as_tensor), _lists)
    from torchaug import ta_tensors
    from torchaug.data.dataloader import default_collate

    return ours, ("torchaug's default_collate", _typed_samples(side, ta_tensors, ta_tensors.Labels), default_collate)


def _time(samples: Sequence[Any], collate: Callable[..., Any], seconds: float, tuned: bool) -> float:
    if tuned:
        keep_freed_memory()
    loader = batches(samples, len(samples), collate)
    return milliseconds(functools.partial(next, loader), seconds, warm_up=6)


def _rows(workload: str, ours: Contender, peer: Contender, seconds: float) -> list[dict[str, Any]]:
    times = {
        name + ', tuned allocator' * tuned: isolated(functools.partial(_time, samples, collate, seconds, tuned))
        for (name, samples, collate), tuned in ((ours, False), (peer, False), (peer, True))
    }
    return [
        {'workload': workload, 'collate': name, 'ms a batch': time, 'times mmbatch': time / times[ours[0]]}
        for name, time in times.items()
    ]


def run(args: Namespace) -> Iterator[Report]:
    note = 'One worker, one thread, samples in memory.'
    rows = []
    for name, dtype in (('float32', torch.float32), ('uint8', torch.uint8)):
        rows += _rows(f'8 ragged images up to 800x1333, {name}', *_padded(dtype), args.seconds)
    yield Report('Padded batches', rows, note)
    rows = []
    for side in (224, 32):
        rows += _rows(f'64 x {side}x{side}, 1 to 15 boxes and masks', *_typed(side), args.seconds)
    yield Report('Typed batches', rows, f'{note} The peer is torchaug if it is installed, and else plain lists.')
