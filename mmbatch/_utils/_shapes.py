"""Draw images of coloured shapes, and write sets of them with COCO's or YOLO's labels."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

_CORNERS = {'circle': 32, 'square': 4, 'triangle': 3}
CLASSES = tuple(_CORNERS)

_SUBPIXEL_BITS = 4
_PLACEMENT_TRIES = 20


class Shape(NamedTuple):
    """A drawn shape. Coordinates count pixel edges: the image spans 0 to its width."""

    label: int  # an index into CLASSES
    polygon: np.ndarray  # (corners, 2) as x, y

    @property
    def box(self) -> np.ndarray:
        """The bounding box, as x1, y1, x2, y2."""
        return np.concatenate([self.polygon.min(axis=0), self.polygon.max(axis=0)])


def draw_shapes(
    rng: np.random.Generator,
    size: tuple[int, int] = (128, 128),
    objects: tuple[int, int] = (2, 5),
    object_size: tuple[float, float] = (24, 48),
) -> tuple[np.ndarray, list[Shape]]:
    """Return a uint8 BGR image ``(H, W, 3)`` of bright shapes on a dark, mottled ground, and the shapes.

    No two boxes overlap. Circles lean to blue, squares to green and triangles to red, so that a small model tells them
    apart in a minute.

    Args:
        size: (h, w) of the image.
        objects: The fewest and the most shapes to try to place. A crowded image holds fewer.
        object_size: The least and the greatest diameter, in pixels, of the circle through a shape's corners.
    """
    height, width = size
    if object_size[1] > min(size):
        raise ValueError(f'Shapes of up to {object_size[1]} pixels do not fit in an image of {height} by {width}.')
    mottle = rng.integers(0, 100, (height // 32 + 2, width // 32 + 2, 3), dtype=np.uint8)
    image = cv2.resize(mottle, (width, height))
    shapes = []
    boxes = np.empty((0, 4))
    for _ in range(rng.integers(*objects, endpoint=True)):
        label = int(rng.integers(len(CLASSES)))
        radius = rng.uniform(*object_size) / 2
        colour = rng.integers(110, 170, 3) + 85 * (np.arange(3) == label)
        angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, _CORNERS[CLASSES[label]], endpoint=False)
        outline = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        for centre in rng.uniform(radius, (width - radius, height - radius), (_PLACEMENT_TRIES, 2)):
            shape = Shape(label, (centre + outline).round(2))
            if not ((shape.box[:2] < boxes[:, 2:]) & (shape.box[2:] > boxes[:, :2])).all(axis=1).any():
                # OpenCV counts from pixel centres.
                corners = np.round((shape.polygon - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
                cv2.fillPoly(image, [corners], colour.tolist(), shift=_SUBPIXEL_BITS)
                shapes.append(shape)
                boxes = np.vstack([boxes, shape.box])
                break
    return image, shapes


def _written_images(
    folder: Path, split: str, count: int, seed: int, options: dict[str, Any]
) -> Iterator[tuple[Path, tuple[int, ...], list[Shape]]]:
    """Draw images into ``folder``, and yield the file, the (h, w) and the shapes of each."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        image, shapes = draw_shapes(rng, **options)
        file = folder / f'{split}_{number:04}.png'
        cv2.imencode('.png', image)[1].tofile(file)
        yield file, image.shape[:2], shapes


def write_shapes(root: Path, split: str, count: int, seed: int = 0, **options: Any) -> Path:
    """Write ``count`` images to ``root/images``, and return ``root/<split>.json``, which has their boxes and polygons.

    ``options`` go to :func:`draw_shapes`. Give each split a seed of its own.
    """
    images: list[dict] = []
    annotations: list[dict] = []
    for file, (height, width), shapes in _written_images(root / 'images', split, count, seed, options):
        image_id = len(images) + 1
        images.append(dict(id=image_id, file_name=file.name, height=height, width=width))
        for shape in shapes:
            corner, far_corner = shape.box.reshape(2, 2)
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=image_id,
                    category_id=shape.label + 1,
                    bbox=[*corner.tolist(), *(far_corner - corner).round(2).tolist()],
                    segmentation=[shape.polygon.ravel().tolist()],
                    area=round(cv2.contourArea(shape.polygon.astype(np.float32)), 2),
                    iscrowd=0,
                )
            )
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(CLASSES)]
    path = root / f'{split}.json'
    path.write_text(json.dumps(dict(info={}, categories=categories, images=images, annotations=annotations)))
    return path


def write_yolo_shapes(root: Path, split: str, count: int, seed: int = 0, **options: Any) -> Path:
    """Write the images of :func:`write_shapes` in ultralytics' layout, with polygons. Return the labels' folder."""
    labels = root / 'labels' / split
    labels.mkdir(parents=True, exist_ok=True)
    (root / 'data.yaml').write_text(f'train: images/train\nval: images/val\nnames: [{", ".join(CLASSES)}]\n')
    for image, (height, width), shapes in _written_images(root / 'images' / split, split, count, seed, options):
        with (labels / f'{image.stem}.txt').open('w') as file:
            for shape in shapes:
                fractions = shape.polygon / (width, height)
                print(shape.label, *(f'{value:.6f}' for value in fractions.ravel()), file=file)
    return labels
