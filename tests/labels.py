"""One set of labels, written as COCO, YOLO, VOC and LabelMe."""

import itertools
import json
from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np
from PIL import Image

CLASSES = ('007', 'a <b> & 细胞', 'no')  # In the order that VOC's sorted names have.
# For each image its (h, w), and its objects as label, x1, y1, x2, y2.
IMAGES = {
    'train': [
        ((72, 96), [(0, 10, 12, 40, 50), (2, 50, 0, 96, 31)]),
        ((91, 67), [(1, 0, 30, 33, 91)]),
        ((64, 64), []),
    ],
    'val': [
        ((70, 97), [(2, 7, 9, 44, 41), (1, 51, 20, 90, 66), (0, 3, 45, 25, 69)]),
        ((83, 61), [(0, 11, 13, 52, 70)]),
    ],
}
_SEEDS = itertools.count()

# What makes the stored pixels of an upright image, for each EXIF orientation.
STORING = {
    2: Image.FLIP_LEFT_RIGHT,
    3: Image.ROTATE_180,
    4: Image.FLIP_TOP_BOTTOM,
    5: Image.TRANSPOSE,
    6: Image.ROTATE_90,
    7: Image.TRANSVERSE,
    8: Image.ROTATE_270,
}


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=(40, 80), seed=None):
    """Without a seed no two images are the same, since a copy of a training image would not be evaluated."""
    pixels = np.random.default_rng(seed or next(_SEEDS)).integers(256, size=(*size, 3), dtype=np.uint8)
    return write(path, cv2.imencode(Path(path).suffix.lower(), pixels)[1].tobytes())


def yolo_text(size, objects):
    height, width = size
    rows = []
    for label, left, top, right, bottom in objects:
        centre = (left + right) / 2 / width, (top + bottom) / 2 / height
        extent = (right - left) / width, (bottom - top) / height
        rows.append(' '.join([str(label), *(f'{value:.6f}' for value in (*centre, *extent))]) + '\n')
    return ''.join(rows)


def voc_text(size, objects, classes=CLASSES, difficult=()):
    """``difficult`` are places in ``objects``."""
    lines = ['<annotation>', f'<size><width>{size[1]}</width><height>{size[0]}</height></size>']
    for place, (label, *box) in enumerate(objects):
        corners = ''.join(f'<{tag}>{box[i] + 1}</{tag}>' for i, tag in enumerate(['xmin', 'ymin', 'xmax', 'ymax']))
        name = f'<name>{escape(classes[label])}</name>'
        lines.append(
            f'<object>{name}<difficult>{int(place in difficult)}</difficult><bndbox>{corners}</bndbox></object>'
        )
    return '\n'.join([*lines, '</annotation>'])


def shape(label, points, kind='rectangle', **fields):
    return {**dict(label=label, points=points, group_id=None, shape_type=kind, flags={}), **fields}


def labelme_text(size, shapes, **fields):
    content = dict(version='5.4.1', flags={}, shapes=list(shapes), imagePath='D:\\photos\\a.png', imageData=None)
    return json.dumps({**content, 'imageHeight': size[0], 'imageWidth': size[1], **fields}, ensure_ascii=False)


def _labelme_rectangles(size, objects):
    return labelme_text(size, [shape(CLASSES[label], [box[2:], box[:2]]) for label, *box in objects])


def write_paired(root, images, labels, files=None, lists=None, entry='{stem}', folders=('train', 'val')):
    """The paths within ``root`` are templates of ``split`` and ``stem``. The suffix of ``labels`` is their format.

    Args:
        files: The content of any other file, by its path.
        lists: The path of a list of each split's images, whose lines are like ``entry``.
        folders: What the two splits are called in the paths.
    """
    for split, folder in zip(IMAGES, folders):
        entries = []
        for number, (size, objects) in enumerate(IMAGES[split]):
            fields = dict(split=folder, stem=f'{split}{number}')
            write_image(root / images.format(**fields), size, seed=size)
            writers = {'.xml': voc_text, '.txt': yolo_text, '.json': _labelme_rectangles}
            text = writers[Path(labels).suffix](size, objects)
            write(root / labels.format(**fields), text)
            entries.append(entry.format(**fields) + '\n')
        if lists:
            write(root / lists.format(split=folder), ''.join(entries))
    for name, content in (files or {}).items():
        write(root / name, content)
    return root


def write_coco(root):
    for split, contents in IMAGES.items():
        images = []
        annotations = []
        for number, (size, objects) in enumerate(contents):
            name = write_image(root / 'images' / f'{split}{number}.png', size, seed=size).name
            images.append(dict(id=number, file_name=name, height=size[0], width=size[1]))
            for label, left, top, right, bottom in objects:
                box = [left, top, right - left, bottom - top]
                annotations.append(dict(id=len(annotations) + 1, image_id=number, category_id=label + 1, bbox=box))
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(CLASSES)]
        write(root / f'{split}.json', json.dumps(dict(images=images, annotations=annotations, categories=categories)))
    return root
