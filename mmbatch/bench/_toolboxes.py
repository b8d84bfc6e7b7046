"""The suite ``toolboxes``: mmseg's usual recipes from the file to the model's input, and RTMPose's transfer."""

from __future__ import annotations

import functools
import itertools
import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.runner import set_random_seed
from PIL import Image

from .._utils import stand_in_for_xtcocotools
from ..config import load_config, remove_steps
from ..config.convert import Options
from ..structures import Size
from ._data import data_options, image_folder, settle
from ._harness import Report, batches, in_turns, isolated
from ._stock import FAST, PATHS, converted, training_parts

_IMAGES = 16
_REGIONS = 14
_POSE = 'mmpose::body_2d_keypoint/rtmpose/coco/rtmpose-m_8xb256-420e_coco-256x192.py'
_POSE_BATCH = 64


class _SegSet(NamedTuple):
    """A recipe of mmseg's, with the size and the format of the images that it is meant for."""

    config: str
    size: Size
    suffix: str


_SEG_SETS = {
    'ADE-like JPEGs': _SegSet('mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py', (512, 683), '.jpg'),
    'Cityscapes-like PNGs': _SegSet(
        'mmseg::deeplabv3plus/deeplabv3plus_r50-d8_4xb2-80k_cityscapes-512x1024.py', (1024, 2048), '.png'
    ),
}


def _regions(size: Size, rng: np.random.Generator) -> np.ndarray:
    """Return a map in which each pixel has the class of the nearest of some random points."""
    seeds = np.ones(size, np.uint8)
    seeds[rng.integers(size[0], size=_REGIONS), rng.integers(size[1], size=_REGIONS)] = 0
    _, nearest = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 3)
    return rng.integers(0, 19, _REGIONS + 1, np.uint8).take(np.asarray(nearest, np.intp))


def _write_seg_set(photos: list[Path], seg_set: _SegSet, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name in ('images', 'maps'):
        (folder / name).mkdir(parents=True)
    for index, photo in enumerate(photos):
        image = Image.open(photo).convert('RGB').resize(seg_set.size[::-1])
        options: dict[str, Any] = {'quality': 75} if seg_set.suffix == '.jpg' else {'compress_level': 1}
        image.save(folder / 'images' / f'{index}{seg_set.suffix}', **options)
        Image.fromarray(_regions(seg_set.size, rng)).save(folder / 'maps' / f'{index}.png')


def _write_people(photos: list[Path], file: Path) -> None:
    """Annotate the middle of each photo as a person."""
    rng = np.random.default_rng(0)
    images = []
    people = []
    for index, photo in enumerate(photos):
        width, height = Image.open(photo).size
        images.append({'id': index, 'file_name': photo.name, 'height': height, 'width': width})
        points = np.column_stack([rng.uniform(0.25, 0.75, (17, 2)) * (width, height), np.full(17, 2)])
        person = {'bbox': [width / 4, height / 4, width / 2, height / 2], 'keypoints': points.ravel().tolist()}
        people.append({**person, 'id': index + 1, 'image_id': index, 'category_id': 1, 'num_keypoints': 17})
    file.write_text(json.dumps({'images': images, 'annotations': people, 'categories': [{'id': 1, 'name': 'person'}]}))


def _parts(cfg: Config, options: Options | None, batch_size: int, workers: int) -> tuple[Iterator[Any], Any]:
    """Return the endless batches of a stock config, converted with ``options``, and its preprocessor."""
    dataset, collate, preprocessor = training_parts(converted(cfg, options))
    return batches(dataset, batch_size, collate, workers), preprocessor


def _model_input(loader: Iterator[Any], preprocessor: Any) -> None:
    preprocessor(next(loader), True)


def _segmentation(name: str, folder: Path, seconds: float) -> list[dict[str, Any]]:
    set_random_seed(0)
    seg_set = _SEG_SETS[name]
    cfg = load_config(seg_set.config)
    cfg.train_dataloader.dataset.update(data_root=str(folder), img_suffix=seg_set.suffix, seg_map_suffix='.png')
    cfg.train_dataloader.dataset.data_prefix = {'img_path': 'images', 'seg_map_path': 'maps'}
    batch_size = cfg.train_dataloader.batch_size
    steps = {
        path: functools.partial(_model_input, *_parts(cfg, options, batch_size, workers=0))
        for path, options in PATHS.items()
    }
    times = in_turns(steps, seconds, _IMAGES // batch_size)  # The first turn, which is not counted, sees each image.
    return [
        {'data': name, 'path': path, 'ms an image': each / batch_size, 'faster by': times['stock'] / each}
        for path, each in times.items()
    ]


def _receiving(photos: Path, people: Path, options: Options | None, count: int) -> dict[str, float]:
    """Return the training thread's milliseconds an image. A packed batch unpickles its samples when they are read."""
    cfg = load_config(_POSE)
    remove_steps(cfg, ['Albumentation'])
    cfg.train_dataloader.dataset.update(data_root='', ann_file=str(people), data_prefix={'img': str(photos)})
    cfg.train_dataloader.batch_size = 1
    loader, preprocessor = _parts(cfg, options, _POSE_BATCH, workers=1)
    times = []
    for _ in range(2 + count):
        start = time.process_time()  # It leaves out the wait for the worker.
        batch = next(loader)
        received = time.process_time()
        batch = dict(batch)
        read = time.process_time()
        preprocessor(batch, True)
        times.append((received - start, read - start, time.process_time() - start))
    receiving, reading, preprocessing = (np.mean(times[2:], axis=0) * 1e3 / _POSE_BATCH).tolist()
    return {'the batch is received': receiving, 'its samples are read': reading, 'it is preprocessed': preprocessing}


def _pose(photos: list[Path], scratch: Path, seconds: float) -> list[dict[str, Any]]:
    _write_people(photos, scratch / 'people.json')
    measure = functools.partial(_receiving, photos[0].parent, scratch / 'people.json', count=int(2 * seconds) + 1)
    stock = isolated(functools.partial(measure, None))
    fast = isolated(functools.partial(measure, PATHS[FAST]))
    return [
        {'until': stage, 'stock': stock[stage], FAST: fast[stage], 'faster by': stock[stage] / fast[stage]}
        for stage in stock
    ]


def _is_usable(toolbox: str) -> bool:
    try:
        import_module(f'{toolbox}.datasets')
    except (ImportError, ValueError) as error:  # The latter from a module that was compiled for another numpy.
        print(f'\n{toolbox} is left out: {error}')
        return False
    return True


def toolboxes(args: Namespace) -> Iterator[Report]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        files = sorted(image_folder(data_options(args.data, scratch)).glob('*.jpg'))
        photos = list(itertools.islice(itertools.cycle(files), _IMAGES))
        if _is_usable('mmseg'):
            rows = []
            for name, seg_set in _SEG_SETS.items():
                _write_seg_set(photos, seg_set, scratch / name)
                settle(scratch / name)
                rows += isolated(functools.partial(_segmentation, name, scratch / name, args.seconds))
            note = f'CPU time, on {_IMAGES} of {args.data or "the drawn JPEGs"}, resized, with maps of random regions.'
            yield Report('mmseg: file to model input, on one thread', rows, note)
        stand_in_for_xtcocotools()
        if _is_usable('mmpose'):
            note = f'CPU time of the training thread, with one worker and batches of {_POSE_BATCH}.'
            yield Report('RTMPose: ms an image', _pose(photos, scratch, args.seconds), note)
