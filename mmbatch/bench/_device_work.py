"""What the preprocessor asks of a device with its default renderer, counted on 'meta'. It needs no GPU."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from .._utils import byte_count
from ..collate import packed_collate
from ..config import load_config
from ..models import BatchPreprocessor
from ..structures import Size
from ._hand_over import NORMALISE
from ._harness import Report
from ._work import Work

_PHOTOS = [(480, 640), (640, 427), (427, 640), (375, 500)] * 8  # COCO's usual sizes.


class Case(NamedTuple):
    sizes: Sequence[Size]
    transforms: Sequence[Any] | str = ()
    """A list, or the shipped config that has it."""
    warm_up: int = 0
    """Batches that come first, to fill the mixing caches."""


CASES = {
    '8 finished images': Case([(640, 640)] * 8),
    '32 finished images': Case([(640, 640)] * 32),
    '8 finished, ragged': Case([(800, 1333 - 40 * index) for index in range(8)]),
    '32 finished, ragged': Case([(800, 1333 - 10 * index) for index in range(32)]),
    "RTMDet's recipe, 32": Case(_PHOTOS, 'rtmdet_recipe', 2),
    'the same, one 8000 x 6000': Case([(6000, 8000), *_PHOTOS[1:]], 'rtmdet_recipe', 1),
    'letterbox 16, one 4000 x 3000': Case([(3000, 4000), *_PHOTOS[:15]], [{'type': 'mmbatch.Letterbox', 'size': 640}]),
}


def _item(size: Size) -> dict[str, Any]:
    truth = InstanceData(bboxes=torch.tensor([[0.0, 0, *size[::-1]]]), labels=torch.tensor([0]))
    return {'inputs': torch.zeros(3, *size, dtype=torch.uint8), 'data_samples': DetDataSample(gt_instances=truth)}


def count(case: Case) -> dict[str, Any]:
    """Return the work for one batch, from the collate's output to the model's input, targets included."""
    transforms: Any = case.transforms
    if isinstance(transforms, str):
        transforms = load_config(transforms).model.data_preprocessor.transforms
    torch.manual_seed(0)
    preprocessor = BatchPreprocessor(**NORMALISE, pad_size_divisor=32, transforms=transforms).to('meta')
    batch = packed_collate([_item(size) for size in case.sizes])
    work = Work()
    for _ in range(case.warm_up + 1):
        work.restart()
        with work:
            output = byte_count(preprocessor(batch, True)['inputs'])
    megabytes = {'output MB': output, 'traffic MB': work.traffic, 'peak MB': work.peak}
    return {'launches': work.launches, 'uploads': work.uploads, **{k: round(v / 1e6) for k, v in megabytes.items()}}


def run(args: Namespace) -> Iterator[Report]:
    note = (
        'Counts for one batch, and no times. The boxes and the labels take an upload each. Traffic is every operand of '
        'every launch. The peak includes the upload, the output and the mixing caches.'
    )
    yield Report("The device's work", [{'case': name, **count(case)} for name, case in CASES.items()], note)
