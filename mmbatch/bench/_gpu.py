"""The suite ``gpu``: the transfer of batches, the renderers, and training two detectors, on a CUDA device."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import torch
from mmdet.models import DetDataPreprocessor
from mmdet.utils import register_all_modules
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import set_random_seed

from .._utils import byte_count, dicts_in, synchronize
from ..collate import packed_collate, read_batch
from ..config import build_loader, build_preprocessor
from ..config.convert import Options, make_fast
from ..lazy.backends import launch, render, tabulate
from ..lazy.plan import Blend, LazyImage, Paint, Shared, compile_image, footprint
from ..models import BatchPreprocessor
from ._data import NORMALISE, WORKLOADS, Samples, Workload, data_options
from ._harness import Report, batches
from ._stock import STOCK, recipe_config

_DETECTORS = {'RTMDet-tiny': 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py', 'YOLOv8-s': STOCK['YOLOv8-s']}
_RENDERERS = ('torch', 'triton')
_PREFETCH = 2  # Batches that each worker of a DataLoader has ready.


class Setup(NamedTuple):
    """Where the suite runs, and at what size."""

    device: torch.device
    seconds: float
    workload: Workload = WORKLOADS['A']
    side: int = 640
    batch_size: int = 16
    workers: tuple[int, ...] = (2, 4, 8)
    calls: int = 5
    """The fewest calls that warm a case up, and the fewest that are timed."""
    data: Path | None = None

    def milliseconds(self, step: Callable[[], object], workers: int = 0, length: int = 1) -> float:
        """Time ``step`` until the device has finished it, once what ``workers`` had prepared beforehand is used up."""
        for _ in range(self.calls + _PREFETCH * workers):
            step()
        synchronize(self.device)
        start = time.perf_counter()
        calls = 0
        # Workers tend to deliver together, so only whole rounds of them count.
        while calls < self.calls or calls % max(workers, 1) or time.perf_counter() - start < self.seconds * length:
            step()
            calls += 1
        synchronize(self.device)
        return (time.perf_counter() - start) / calls * 1e3

    def loader(self, dataset: Any, batch_size: int, collate: Callable[..., Any], workers: int) -> Iterator[Any]:
        options = {'multiprocessing_context': clean_processes(), 'worker_init_fn': _one_thread}
        return batches(dataset, batch_size, collate, workers, pin_memory=self.device.type == 'cuda', **options)


def clean_processes() -> BaseContext:
    """Start workers from a process that has imported everything, and has never used the device."""
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload([__name__])
    return context


def _one_thread(worker: int = 0) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def _transfer(setup: Setup) -> Report:
    samples = Samples(setup.workload)
    options = {**NORMALISE, 'pad_size_divisor': 32}

    def measure(collate: Callable[..., Any], preprocessor: Any) -> float:
        loader = setup.loader(samples, setup.workload.batch_size, collate, 1)
        preprocessor = preprocessor.to(setup.device)
        return setup.milliseconds(lambda: preprocessor(next(loader), True), workers=1)

    times = {
        'mmdet': measure(pseudo_collate, DetDataPreprocessor(**options)),
        'mmdet, non_blocking': measure(pseudo_collate, DetDataPreprocessor(**options, non_blocking=True)),
    }
    stock = min(times.values())
    for renderer in _RENDERERS:
        times[f'mmbatch, {renderer}'] = measure(packed_collate, BatchPreprocessor(**options, renderer=renderer))
    rows = [{'path': path, 'ms a batch': ms, 'faster than mmdet by': stock / ms} for path, ms in times.items()]
    return Report(f'Hand-over: {setup.workload}', rows, "One worker, pinned. Ratios are to the faster of mmdet's rows.")


def _scale_sizes(settings: Any, side: int) -> None:
    """Edit a recipe for 640 pixels into one for ``side``."""
    for part in dicts_in(settings):
        for key in part.keys() & ('img_scale', 'scale', 'crop_size', 'size', 'border'):
            part[key] = tuple(length * side // 640 for length in part[key])


def _config(name: str, setup: Setup, data: dict[str, Any], to: Any = None, renderer: str = 'auto') -> Config:
    """Return a detector's stock config or, with ``to``, what ``--fast --to`` makes of it."""
    cfg = recipe_config(_DETECTORS[name], data)
    cfg.model.backbone.init_cfg = None
    _scale_sizes([cfg.train_dataloader, cfg.custom_hooks], setup.side)
    if to is not None:
        make_fast(cfg, Options(to))
        cfg.model.data_preprocessor.renderer = renderer
    init_default_scope(cfg.default_scope)
    return cfg


def _rendering(setup: Setup, data: dict[str, Any]) -> Report:
    cfg = _config('RTMDet-tiny', setup, data, 'device')
    dataset = build_loader(cfg).dataset
    preprocessor: Any = build_preprocessor(cfg)
    for batch in itertools.islice(batches(dataset, setup.batch_size, packed_collate, workers=0), 3):
        samples, normalization = preprocessor._plan(*read_batch(dict(batch), setup.device, True, 'samples'), True)
    images = [sample.image for sample in samples]
    out = torch.empty(setup.batch_size, 3, setup.side, setup.side, device=setup.device)
    table = tabulate(images, normalization, out.device)
    if table is None:
        raise RuntimeError('the kernel refused the RTMDet recipe.')
    cases: dict[str, Callable[[], object]] = {
        'torch': lambda: render(list(map(_unrendered, images)), normalization, out, 'torch'),
        **({'kornia': _kornia(out)} if find_spec('kornia') else {}),
        'triton': lambda: render(images, normalization, out, 'triton'),
        'triton, the launch alone': lambda: launch(table, normalization.pad_value, out),
    }
    times = {name: setup.milliseconds(case) for name, case in cases.items()}
    peer = min(ms for name, ms in times.items() if not name.startswith('triton'))
    paints = [step for image in images for step in compile_image(image) if isinstance(step, Paint)]
    traffic = byte_count(out) + sum(byte_count(step.source.pixels[(slice(None), *footprint(step))]) for step in paints)
    rows = [
        {'renderer': name, 'ms a batch': ms, 'GB/s': traffic / ms / 1e6, 'faster than the best peer by': peer / ms}
        for name, ms in times.items()
    ]
    other = torch.empty_like(out)
    ms = setup.milliseconds(lambda: other.copy_(out))
    rows.append({'renderer': 'a copy of the output', 'ms a batch': ms, 'GB/s': 2 * byte_count(out) / ms / 1e6})
    note = 'Bytes count what must be read and written once. kornia does like steps, on images of one size.'
    return Report(
        f"Rendering RTMDet-tiny's recipe: {setup.batch_size} images of {setup.side} x {setup.side}", rows, note
    )


def _unrendered(image: LazyImage) -> LazyImage:
    """Return the image without what the torch renderer has kept of it. In training, it keeps only the partners."""
    if isinstance(image, Blend):
        return replace(image, children=(_unrendered(image.children[0]), image.children[1]))
    return replace(image) if isinstance(image, Shared) else image


def _kornia(like: torch.Tensor) -> Callable[[], object]:
    from kornia import augmentation

    images = torch.randint_like(like, 256, dtype=torch.uint8)
    size = like.shape[2], like.shape[3]
    steps = torch.nn.Sequential(
        augmentation.RandomMosaic(size, p=1.0),
        augmentation.RandomResizedCrop(size, (0.25, 1.0), (1.0, 1.0), cropping_mode='resample'),
        augmentation.ColorJiggle(brightness=0.12, saturation=0.12, hue=0.03),
        augmentation.RandomHorizontalFlip(),
        augmentation.RandomMixUpV2(lambda_val=(0.5, 0.5), p=0.5),
        augmentation.Normalize((0.4, 0.45, 0.48), (0.22, 0.22, 0.23)),
    )
    return lambda: steps(images / 255)


def _training(name: str, setup: Setup, data: dict[str, Any]) -> Report:
    cfg = _config(name, setup, data)
    model = revert_sync_batchnorm(MODELS.build(cfg.model)).to(setup.device)
    model.init_weights()
    cfg.optim_wrapper.optimizer.lr = 1e-5  # Without the schedule's warm-up, the loss could diverge.
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)

    def measure(cfg: Config, workers: int) -> float:
        set_random_seed(0)
        built = build_loader(cfg)
        model.data_preprocessor = build_preprocessor(cfg).to(setup.device)
        loader = setup.loader(built.dataset, setup.batch_size, built.collate_fn, workers)
        ms = setup.milliseconds(lambda: model.train_step(next(loader), wrapper), workers, length=3)
        return setup.batch_size / ms * 1e3

    paths = {
        'stock': cfg,
        **{
            f'--to {to}, {renderer}': _config(name, setup, data, to, renderer)
            for to, renderer in itertools.product(('workers', 'device'), _RENDERERS)
        },
    }
    rows = []
    for workers in setup.workers:
        rates = {path: measure(each, workers) for path, each in paths.items()}
        best = max(list(rates)[1:], key=rates.__getitem__)
        rows.append({'workers': workers, **rates, 'our fastest': best, 'times stock': rates[best] / rates['stock']})
    note = f'Batches of {setup.batch_size} in float32, on {os.cpu_count()} cores. torch and triton are our renderers.'
    return Report(f'Training {name}: images a second', rows, note)


def measure(setup: Setup) -> list[Report]:
    register_all_modules()
    MMLogger.get_current_instance().setLevel('ERROR')
    set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(None):  # pycocotools reports progress.
        data = data_options(setup.data, Path(scratch))
        reports = [_transfer(setup), _rendering(setup, data)]
        for name, config in _DETECTORS.items():
            package = config.partition('::')[0]
            skipped = Report(f'Training {name}', [{'result': f'skipped: {package} is not installed'}])
            reports.append(_training(name, setup, data) if find_spec(package) else skipped)
        return reports


def _measure_on_cuda(seconds: float, data: Path | None) -> list[Report]:
    entry = {'device': torch.cuda.get_device_name(), 'CUDA': torch.version.cuda, 'Triton': version('triton')}
    return [Report('GPU', [entry]), *measure(Setup(torch.device('cuda', 0), seconds, data=data))]


def gpu(args: Namespace) -> Iterator[Report]:
    if not torch.cuda.is_available():
        yield Report('GPU', [{'result': 'skipped: there is no CUDA device, so nothing was measured'}])
        return
    # The other suites fork this process, so CUDA is used in another.
    with ProcessPoolExecutor(1, multiprocessing.get_context('spawn'), _one_thread) as pool:
        yield from pool.submit(_measure_on_cuda, args.seconds, args.data).result()
