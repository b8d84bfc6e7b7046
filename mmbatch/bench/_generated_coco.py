"""An annotation file with the counts and the bulk of COCO's, and objects at random."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

HEIGHT = 480
WIDTH = 640
CLASSES = tuple(f'class {number}' for number in range(80))

_OBJECTS_IN_AN_IMAGE = 7.27
_CROWD_SHARE = 0.01
_SHAPES = 2000  # Writing each object's outline anew would take longer than the benchmark.


def random_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    """As x, y, width and height. About a third each are small, medium and large."""
    sides = np.exp(rng.uniform(np.log(10), np.log(300), (count, 1)))
    sizes = sides * rng.uniform(0.7, 1.4, (count, 2))
    corners = rng.random((count, 2)) * ((WIDTH, HEIGHT) - sizes)
    return np.hstack([corners, sizes]).round(2)


def _shape(rng: np.random.Generator, box: np.ndarray, is_crowd: bool) -> str:
    """The fields of an ellipse in ``box``, or of a crowd that fills it, as JSON without the braces."""
    x, y, width, height = box.tolist()
    segmentation: object
    if is_crowd:
        runs = [int(x) * HEIGHT + int(y), *[int(height), HEIGHT - int(height)] * int(width)][:-1]
        segmentation = dict(size=[HEIGHT, WIDTH], counts=[*runs, HEIGHT * WIDTH - sum(runs)])
    else:
        angles = np.linspace(0, 2 * np.pi, rng.integers(8, 45), endpoint=False)
        points = np.column_stack([x + width / 2 * (1 + np.cos(angles)), y + height / 2 * (1 + np.sin(angles))])
        segmentation = [points.round(2).ravel().tolist()]
    area = width * height * np.pi / 4
    fields = dict(segmentation=segmentation, area=area, iscrowd=int(is_crowd), bbox=box.tolist())
    return json.dumps(fields)[1:-1]


def write_coco(path: Path, image_count: int) -> list[str]:
    """Return the file names of its images. The ids of all its entries count from 1."""
    rng = np.random.default_rng(0)
    file_names = [f'{number:012d}.jpg' for number in range(image_count)]
    images = [dict(id=key, file_name=name, height=HEIGHT, width=WIDTH) for key, name in enumerate(file_names, 1)]
    categories = [dict(id=key, name=name) for key, name in enumerate(CLASSES, 1)]
    shapes = [_shape(rng, box, is_crowd=rng.random() < _CROWD_SHARE) for box in random_boxes(rng, _SHAPES)]

    count = round(image_count * _OBJECTS_IN_AN_IMAGE)
    choices = rng.integers(0, (len(shapes), image_count, len(CLASSES)), (count, 3)).tolist()
    with path.open('w', encoding='utf-8') as file:
        head = json.dumps(dict(info={}, images=images, categories=categories))
        file.write(f'{head[:-1]}, "annotations": [')
        for number, (shape, image, label) in enumerate(choices):
            ids = f'"image_id": {image + 1}, "category_id": {label + 1}, "id": {number + 1}'
            file.write(f'{", " if number else ""}{{{shapes[shape]}, {ids}}}')
        file.write(']}')
    return file_names
