"""What the suites run on: folders of images with COCO labels, and samples in memory.

A folder is described by the arguments of a ``CocoDataset`` for it, which the suites call ``data``.
"""

from __future__ import annotations

import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData

from .._utils import CLASSES, is_settled, stamp_of, write_shapes, zip_strict
from ..structures import is_box_type, map_fields

NORMALISE: dict[str, Any] = {'mean': [123.675, 116.28, 103.53], 'std': [58.395, 57.12, 57.375], 'bgr_to_rgb': True}
_PHOTO_PIXELS = 12e6


def decode(file: Path | str) -> Any:
    return cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_COLOR)


def read_labels(data: dict[str, Any]) -> dict[str, Any]:
    return json.loads(Path(data['data_root'], data['ann_file']).read_bytes())


def image_folder(data: dict[str, Any]) -> Path:
    return Path(data['data_root'], data['data_prefix']['img'])


def settle(folder: Path | str) -> None:
    """Wait until no file in ``folder`` is new. The image cache reads and hashes a new file, as it may yet change."""
    for file in Path(folder).rglob('*'):
        stamp = stamp_of(str(file))
        while stamp and not is_settled(stamp):
            time.sleep(0.1)


def _with_labels(data: dict[str, Any], folder: Path, coco: dict[str, Any], name: str) -> dict[str, Any]:
    """Write ``coco`` into ``folder``, and return the arguments of a dataset like ``data`` that reads it."""
    (folder / name).write_text(json.dumps({'info': {}, **coco}))
    return {**data, 'data_root': str(folder), 'ann_file': name}


def data_options(folder: Path | None, scratch: Path) -> dict[str, Any]:
    """Return the arguments of a ``CocoDataset`` for ``folder``, or for JPEGs drawn into ``scratch``."""
    options: dict[str, Any] = {'data_prefix': {'img': 'images/'}, 'ann_file': 'instances.json'}
    if folder is None:
        path = write_shapes(scratch, 'instances', 32, size=(480, 640), objects=(2, 12), object_size=(24, 240))
        rng = np.random.default_rng(0)
        for file in (scratch / 'images').iterdir():  # Grain makes them as slow to decode as photographs.
            image = decode(file)
            grain = rng.integers(0, 24, image.shape, np.uint8)
            cv2.imencode('.jpg', cv2.add(image, grain))[1].tofile(file.with_suffix('.jpg'))
        path.write_text(path.read_text().replace('.png', '.jpg'))
        options['metainfo'] = {'classes': CLASSES}
    return {**options, 'data_root': str((folder or scratch).resolve())}


def _scaled(annotation: dict[str, Any], factor: float) -> dict[str, Any]:
    """Return an annotation for an enlarged image. A crowd's run-length mask gives way to the outline of its box."""
    left, top, width, height = annotation['bbox']
    rings = annotation.get('segmentation')
    if not isinstance(rings, list):
        rings = [[left, top, left + width, top, left + width, top + height, left, top + height]]
    return {
        **annotation,
        'bbox': [value * factor for value in annotation['bbox']],
        'segmentation': [[value * factor for value in ring] for ring in rings],
        'area': annotation['area'] * factor**2,
    }


def enlarged(data: dict[str, Any], folder: Path, count: int) -> dict[str, Any]:
    """Write some of the images at the size of a phone's, with grain that brings a file to about 3 MB."""
    rng = np.random.default_rng(0)
    coco = read_labels(data)
    (folder / 'images').mkdir(parents=True)
    factors = {}
    for entry in coco['images'][:count]:
        image = decode(image_folder(data) / entry['file_name'])
        factors[entry['id']] = factor = (_PHOTO_PIXELS / (image.shape[0] * image.shape[1])) ** 0.5
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        grain = cv2.cvtColor(rng.integers(0, 12, image.shape[:2], np.uint8), cv2.COLOR_GRAY2BGR)
        entry.update(file_name=f'{len(factors)}.jpg', height=image.shape[0], width=image.shape[1])
        file = folder / 'images' / entry['file_name']
        cv2.imencode('.jpg', cv2.add(image, grain), [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tofile(file)
    annotations = [
        _scaled(each, factors[each['image_id']]) for each in coco['annotations'] if each['image_id'] in factors
    ]
    coco.update(images=coco['images'][:count], annotations=annotations)
    return _with_labels(data, folder, coco, data['ann_file'])


def copied(data: dict[str, Any], folder: Path, least_bytes: int) -> dict[str, Any]:
    """Return a set of copies of all the images, which decode to at least so many bytes. A larger set stays as it is."""
    coco = read_labels(data)
    copies = math.ceil(least_bytes / sum(3 * entry['height'] * entry['width'] for entry in coco['images']))
    if copies <= 1:
        return data
    (folder / 'images').mkdir(parents=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for copy in range(copies):
        new_ids = {}
        for entry in coco['images']:
            source = image_folder(data) / entry['file_name']
            new_ids[entry['id']] = new_id = len(images) + 1
            name = f'{new_id}{source.suffix}'
            # Decoders ignore what follows the image, and with it no cache can take two copies for one file.
            (folder / 'images' / name).write_bytes(source.read_bytes() + b'copy %d' % copy)
            images.append({**entry, 'id': new_id, 'file_name': name})
        for entry in coco['annotations']:
            annotations.append({**entry, 'id': len(annotations) + 1, 'image_id': new_ids[entry['image_id']]})
    return _with_labels(data, folder, {**coco, 'images': images, 'annotations': annotations}, data['ann_file'])


def split(data: dict[str, Any], val_count: int) -> dict[str, dict[str, Any]]:
    """Write a file for training and one for validation beside the labels, and return the arguments of both sets."""
    coco = read_labels(data)
    splits = {}
    for name, images in (('train', coco['images'][val_count:]), ('val', coco['images'][:val_count])):
        ids = {image['id'] for image in images}
        annotations = [each for each in coco['annotations'] if each['image_id'] in ids]
        part = {**coco, 'images': images, 'annotations': annotations}
        splits[name] = _with_labels(data, Path(data['data_root']), part, f'{name}.json')
    return splits


class Workload(NamedTuple):
    """The make-up of a batch. Its images have any width from the first of ``widths`` to the second."""

    batch_size: int
    height: int
    widths: tuple[int, int]
    boxes: int
    masks: bool = False

    def __str__(self) -> str:
        widths = '-'.join(map(str, dict.fromkeys(self.widths)))
        targets = 'masks' if self.masks else 'boxes'
        return f'{self.batch_size} images of {self.height} x {widths}, {self.boxes} {targets} each'


WORKLOADS = {
    'A': Workload(16, 640, (640, 640), 30),
    'B': Workload(64, 224, (224, 224), 8),
    'C': Workload(8, 800, (1000, 1333), 7, masks=True),
}


class Samples:
    """Samples as ``PackDetInputs`` makes them. There are three batches, which don't fit in the processor's cache."""

    def __init__(self, workload: Workload) -> None:
        rng = np.random.default_rng(0)
        self._items = [_sample(workload, index, rng) for index in range(3 * workload.batch_size)]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, sample = self._items[index]
        return {'inputs': torch.from_numpy(image), 'data_samples': map_fields(sample, _renewed)}


def _renewed(value: Any) -> Any:
    """Return a new tensor on the same memory, as torch shares one that it has sent before for free."""
    if is_box_type(value):
        return HorizontalBoxes(_renewed(value.tensor), clone=False)
    return torch.from_numpy(value.numpy()) if isinstance(value, torch.Tensor) else value


def _sample(workload: Workload, index: int, rng: np.random.Generator) -> tuple[np.ndarray, DetDataSample]:
    height, width = size = workload.height, int(rng.integers(*workload.widths, endpoint=True))
    boxes = np.sort(rng.uniform(0, (width, height), (workload.boxes, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    truth = InstanceData(bboxes=HorizontalBoxes(boxes), labels=torch.from_numpy(rng.integers(0, 80, len(boxes))))
    if workload.masks:
        masks = np.zeros((len(boxes), *size), np.uint8)
        for mask, (left, top, right, bottom) in zip_strict(masks, boxes.astype(int)):
            mask[top:bottom, left:right] = 1
        truth.masks = BitmapMasks(masks, *size)
    meta = {'img_id': index, 'img_path': f'images/{index:012}.jpg', 'ori_shape': size, 'img_shape': size}
    meta.update({'scale_factor': (1.0, 1.0), 'flip': False, 'flip_direction': None})
    sample = DetDataSample(metainfo=meta, gt_instances=truth, ignored_instances=truth[:0])
    return rng.integers(0, 256, (3, *size), np.uint8), sample
