"""The suites ``device-work`` and ``host``: what a recipe asks of a device, and what it then leaves to the host.

Both run on torch's 'meta' device, where nothing is computed, so they need no GPU.
"""

from __future__ import annotations

import functools
import itertools
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.runner import set_random_seed
from mmengine.structures import InstanceData
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from .._utils import Pool, byte_count, tree_leaves, zip_strict
from ..collate import packed_collate
from ..config import load_config
from ..models import BatchPreprocessor
from ..structures import Size
from ._data import NORMALISE, data_options, decode
from ._harness import Report, Stopwatch, isolated
from ._stock import recipe_config, training_parts

_PHOTOS = [(480, 640), (640, 427), (427, 640), (375, 500)] * 8  # COCO's usual sizes.
_BATCH_SIZE = 32  # That of RTMDet's recipe.
_WARM_UP = 2  # Batches, which fill the caches of mosaic and mixup.
_DECODE = 'decoding alone'

aten = torch.ops.aten
_ALLOCATIONS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_OVERWRITES = (aten.copy_, aten.fill_, aten.zero_)
_GATHERS = (aten.index, aten.index_select, aten.gather)


class Work(TorchDispatchMode):
    """Counts what the code within ``with`` asks of a device. Entered again, it still follows the memory in use.

    Attributes:
        launches: Operations that run on the device. Views and allocations run nothing.
        uploads: Copies from the host.
        traffic: Bytes that launches and uploads read and write there, each operand once and as if there were no cache.
        peak: The most bytes that the tensors made within took up at once.
    """

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[StorageWeakRef, int] = {}
        self.restart()

    def restart(self) -> None:
        self.launches = self.uploads = self.traffic = 0
        self.peak = self._bytes_in_use()

    def _bytes_in_use(self) -> int:
        self._storages = {storage: nbytes for storage, nbytes in self._storages.items() if not storage.expired()}
        return sum(self._storages.values())

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        written = [tensor for tensor in _tensors(result) if not tensor.is_cpu]
        if func.is_view or func.overloadpacket is aten._unsafe_view or not written:
            return result
        for storage in (tensor.untyped_storage() for tensor in written):
            self._storages.setdefault(StorageWeakRef(storage), storage.nbytes())
        self.peak = max(self.peak, self._bytes_in_use())
        if func.overloadpacket in _ALLOCATIONS:
            return result
        operands = _tensors([args, {name: value for name, value in kwargs.items() if name != 'out'}])
        if any(tensor.is_cpu and tensor.ndim for tensor in operands):
            self.uploads += 1
        else:
            self.launches += 1
        reads = [0 if tensor.is_cpu else _bytes(tensor) for tensor in operands]
        writes = sum(map(_bytes, written))
        if func.overloadpacket in _OVERWRITES:
            reads[0] = 0
        elif func.overloadpacket in _GATHERS:
            reads[0] = writes
        elif func.overloadpacket is aten.index_copy_:
            reads[0] = 0
            writes = byte_count(args[3])
        self.traffic += sum(reads) + writes
        return result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _bytes(tensor: Tensor) -> int:
    """Return the bytes that a tensor takes up. An axis that is only broadcast takes none."""
    sizes = [size for size, stride in zip_strict(tensor.shape, tensor.stride()) if stride]
    return torch.Size(sizes).numel() * tensor.element_size()


class Case(NamedTuple):
    sizes: Sequence[Size]
    transforms: Sequence[Any] | str = ()
    """The preprocessor's transforms, or the name of the shipped config that has them."""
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


def device_work(args: Namespace) -> Iterator[Report]:
    note = (
        'Counts for one batch, and no times. The boxes and the labels take an upload each. Traffic is every operand of '
        'every launch. The peak includes the upload, the output and the mixing caches.'
    )
    yield Report("The device's work", [{'case': name, **count(case)} for name, case in CASES.items()], note)


def _host_times(data: dict[str, Any], seconds: float) -> dict[str, float]:
    """Return milliseconds of CPU time an image, for each stage. The stages take turns, so noise hits them alike."""
    set_random_seed(0)
    dataset, collate, preprocessor = training_parts(recipe_config('rtmdet_recipe', data))
    # On 'meta' all the host's work for a device is done, down to the kernel's table, and nothing is copied or launched.
    preprocessor.renderer = 'triton'
    preprocessor.to('meta')
    paths = [dataset.get_data_info(index)['img_path'] for index in range(len(dataset))]
    order = itertools.cycle(range(len(dataset)))
    pinned = Pool()
    watch = Stopwatch()

    def step() -> None:
        indices = list(itertools.islice(order, _BATCH_SIZE))
        for index in indices:
            watch.call(_DECODE, decode, paths[index])
        batch = watch.call('collate', collate, [watch.call('load', dataset.__getitem__, index) for index in indices])
        watch.call('pin', pinned.empty(batch._pixels.shape, torch.uint8).copy_, batch._pixels)
        watch.call('plan, table and emit', preprocessor, batch, True)

    for _ in range(_WARM_UP):
        step()
    watch.seconds.clear()
    end = time.perf_counter() + seconds
    images = 0
    while not images or time.perf_counter() < end:
        step()
        images += _BATCH_SIZE
    times = {stage: spent / images * 1e3 for stage, spent in watch.seconds.items()}
    return {**times, 'all but rendering': sum(times.values()) - times[_DECODE]}


def host(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as scratch:
        times = isolated(functools.partial(_host_times, data_options(args.data, Path(scratch)), args.seconds))
    rows = [{'stage': stage, 'ms an image': ms, 'times decoding': ms / times[_DECODE]} for stage, ms in times.items()]
    note = (
        f'CPU time, in batches of {_BATCH_SIZE} from {args.data or "drawn JPEGs"}. Loading includes decoding. A copy '
        "into warm memory stands in for pinning. The driver's calls aren't counted."
    )
    yield Report("The host's share of the RTMDet recipe", rows, note)
