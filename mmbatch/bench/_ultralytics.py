"""ultralytics' own dataset and collate for YOLOv8, with its default augmentation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ._data import image_folder, read_labels
from ._harness import batches

_BATCH_SIZE = 16
_SIDE = 640
_BUFFER = 128  # Even without its cache, it keeps so many decoded images for its mosaics.


def _write_its_format(data: dict[str, Any], folder: Path, least: int) -> dict[int, str]:
    """Link the images into ``folder``, until there are ``least``, each with its labels. Return the class names."""
    coco = read_labels(data)
    labels = {category['id']: label for label, category in enumerate(coco['categories'])}
    rows: dict[Any, list[Any]] = {image['id']: [] for image in coco['images']}
    for entry in coco['annotations']:
        rows[entry['image_id']] += [] if entry.get('iscrowd') else [entry]
    for part in ('images', 'labels'):
        (folder / part).mkdir(parents=True)
    for number in range(max(least, len(rows))):
        image = coco['images'][number % len(rows)]
        file = image_folder(data) / image['file_name']
        (folder / 'images' / f'{number:06}{file.suffix}').symlink_to(file)
        lines = []
        for entry in rows[image['id']]:
            x, y, width, height = np.divide(entry['bbox'], (image['width'], image['height']) * 2)
            lines.append(f'{labels[entry["category_id"]]} {x + width / 2} {y + height / 2} {width} {height}')
        (folder / 'labels' / f'{number:06}.txt').write_text('\n'.join(lines))
    return {label: str(label) for label in labels.values()}


def _boxes(batch: dict[str, Any]) -> tuple[None, list[np.ndarray]]:
    centres, sizes = np.hsplit(batch['bboxes'].numpy() * _SIDE, 2)
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return None, [boxes[batch['batch_idx'].numpy() == index] for index in range(_BATCH_SIZE)]


def ultralytics_batches(data: dict[str, Any], scratch: Path) -> Iterator[tuple[str, Iterator[Any], int]]:
    """Yield the name, the batches and the images to warm up with, for its loader without and with its RAM cache.

    Its batches stay uint8, since it converts them on the GPU. Ours are timed up to the float batch.
    """
    os.environ.update(YOLO_OFFLINE='true', YOLO_AUTOINSTALL='false', YOLO_VERBOSE='false', YOLO_CONFIG_DIR=str(scratch))
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    for path, cache in (('ultralytics', False), ("ultralytics, cache='ram'", 'ram')):
        # A set that fits its buffer would never be decoded again. With the cache it gets each image once, as we do,
        # so that the processor's cache serves both alike.
        folder = scratch / f'yolo-{cache}'
        names = _write_its_format(data, folder, least=0 if cache else 2 * _BUFFER)
        settings = get_cfg(overrides={'task': 'detect', 'imgsz': _SIDE, 'cache': cache})
        about = {'names': names, 'nc': len(names), 'channels': 3}
        dataset = build_yolo_dataset(settings, str(folder / 'images'), _BATCH_SIZE, about)
        # It adds a step like mmyolo's Albu wherever albumentations is installed. Neither side runs that here.
        steps = dataset.transforms.transforms
        steps[:] = [step for step in steps if type(step).__name__ != 'Albumentations']
        loader = batches(dataset, _BATCH_SIZE, dataset.collate_fn, workers=0)
        yield path, map(_boxes, loader), 2 * _BATCH_SIZE if cache else _BUFFER + _BATCH_SIZE
