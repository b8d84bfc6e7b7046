"""YOLOv8's recipe on photos of 12 megapixels."""

from __future__ import annotations

import functools
import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine.runner import set_random_seed

from ..config.convert import Options
from ._harness import Report, isolated, peak_megabytes
from ._recipes import WITHOUT_KERNELS, Run, race
from ._stock import chosen, data_options, recipe_config

_PIXELS = 12e6
_IMAGES = 24


def _scaled(annotation: dict[str, Any], factor: float) -> dict[str, Any]:
    """A crowd's run-length mask gives way to the outline of its box."""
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


def enlarged(data: dict[str, Any], folder: Path, count: int = _IMAGES) -> dict[str, Any]:
    """Write some of the images at the size of a phone's, with grain that brings a file to about 3 MB."""
    root = Path(data['data_root'])
    rng = np.random.default_rng(0)
    coco = json.loads((root / data['ann_file']).read_bytes())
    (folder / 'images').mkdir(parents=True)
    factors = {}
    for entry in coco['images'][:count]:
        image: Any = cv2.imdecode(np.fromfile(root / 'images' / entry['file_name'], np.uint8), cv2.IMREAD_COLOR)
        factors[entry['id']] = factor = (_PIXELS / (image.shape[0] * image.shape[1])) ** 0.5
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
        grain = cv2.cvtColor(rng.integers(0, 12, image.shape[:2], np.uint8), cv2.COLOR_GRAY2BGR)
        entry.update(file_name=f'{len(factors)}.jpg', height=image.shape[0], width=image.shape[1])
        file = folder / 'images' / entry['file_name']
        cv2.imencode('.jpg', cv2.add(image, grain), [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tofile(file)
    annotations = [
        _scaled(each, factors[each['image_id']]) for each in coco['annotations'] if each['image_id'] in factors
    ]
    coco.update(images=coco['images'][:count], annotations=annotations)
    (folder / data['ann_file']).write_text(json.dumps(coco))
    return {**data, 'data_root': str(folder)}


def _start(name: str, data: dict[str, Any], path: str, options: Options | None) -> Run:
    set_random_seed(0)
    return Run.of(
        recipe_config(name, data, options), 16 if options is None else 2 * _IMAGES, jit=path != WITHOUT_KERNELS
    )


def _compare(name: str, data: dict[str, Any], paths: dict[str, Options | None], seconds: float) -> list[dict[str, Any]]:
    return race(name, {path: _start(name, data, path, options) for path, options in paths.items()}, seconds, turn=16)


def run(args: Namespace) -> Iterator[Report]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = enlarged(data_options(args.data, scratch), scratch / 'photos')
        megabytes = np.mean([file.stat().st_size for file in (scratch / 'photos' / 'images').iterdir()]) / 1e6
        paths = {
            'stock': None,
            '--fast': Options('workers'),
            '--fast --cache': Options('workers', cache=str(scratch / 'cache')),
        }
        paths[WITHOUT_KERNELS] = paths['--fast']
        for name in chosen(args.recipes, ('YOLOv8-s',)):
            recipe_config(name, data, paths['--fast'])  # Imports are no part of the memory that a path needs.
            for row in isolated(functools.partial(_compare, name, data, paths, args.seconds)):
                peak = peak_megabytes(lambda: _start(name, data, row['path'], paths[row['path']]).advance(0))  # noqa: B023
                rows.append({**row, 'peak MB': round(peak)})
    note = (
        f'CPU time, on {_IMAGES} of {args.data or "the drawn JPEGs"}, enlarged, with grain: {megabytes:.1f} MB a file.'
    )
    yield Report('Photos of 12 megapixels: file to model input, on one thread', rows, note)
