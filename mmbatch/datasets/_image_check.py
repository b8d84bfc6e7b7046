"""Ask a pipeline's own loader whether it reads each image, at what size, and how it turns it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from mmcv.transforms import LoadImageFromFile
from mmengine.logging import print_log

from .. import transforms
from ._orientation import Orientation

_THREADS = 8
_MANY = 1000
# OpenCV turns a TIFF whatever the flags say. This is the entry that tells it to, in both byte orders.
_TIFF_ORIENTATION = {
    b'II*\0': (rb'(?<=\x12\x01\x03\0\x01\0\0\0)[\x02-\x08](?=\0)', b'\x01'),
    b'MM\0*': (rb'(?<=\x01\x12\0\x03\0\0\0\x01\0)[\x02-\x08]', b'\x01'),
}


class ImageCheck:
    """Finds the orientation by comparing what the loader gives with what it gives when told to ignore it."""

    def __init__(self, steps: Sequence[Callable]) -> None:
        first = steps[0] if steps else LoadImageFromFile()
        first = first.loader if isinstance(first, transforms.LoadShrunkImage) else first
        self._own_steps = () if type(first) is LoadImageFromFile else steps
        loader = first if isinstance(first, LoadImageFromFile) else LoadImageFromFile()
        self.skips_unreadable = loader.ignore_empty
        keys = ('imdecode_backend', 'backend_args', 'file_client_args')
        settings, upright = {key: getattr(loader, key) for key in keys}, loader.color_type
        stored = f'{upright}_ignore_orientation' if upright in ('color', 'grayscale') else upright
        self._small, self._whole = (
            [transforms.LoadShrunkImage([], scale, color_type=flag, **settings) for flag in (upright, stored)]
            for scale in ((1, 1), None)
        )

    def run(self, samples: Sequence[dict]) -> list[Orientation | Exception]:
        if len(samples) >= _MANY:
            print_log(f'Reading {len(samples)} images to check them. check_images=False skips that.', 'current')
        # A loader of the user's own needn't be safe in threads.
        with ThreadPoolExecutor(1 if self._own_steps else _THREADS) as pool:
            return list(pool.map(self._check, samples))

    def _check(self, sample: dict) -> Orientation | Exception:
        try:
            return self._ask_own_steps(sample) if self._own_steps else self._ask_decoder(sample['img_path'])
        except Exception as error:  # Each back end and decoder has its own.
            return error

    def _ask_own_steps(self, sample: dict) -> Orientation:
        results = dict(sample)
        for step in self._own_steps:
            if (results := step(results)) is None:
                raise ValueError(f'{type(step).__name__} gave nothing')
            if 'img' in results:
                break
        size = tuple(results.get('ori_shape') or results['img'].shape)[:2]
        with contextlib.suppress(Exception):  # It may well be a format that only those steps read.
            if (usual := self._ask_decoder(sample['img_path'])).size == size:
                return usual
        return Orientation(size)

    def _ask_decoder(self, path: str) -> Orientation:
        content = plain = bytes(self._small[0].backend(path).get(path))
        is_jpeg = content.startswith(b'\xff\xd8')
        if is_jpeg and b'Exif\0' not in content:
            return Orientation(self._small[0].decode(content, 'it')[1])
        if content[:4] in _TIFF_ORIENTATION:
            plain = re.sub(*_TIFF_ORIENTATION[content[:4]], content)
        for turning, keeping in (self._small, self._whole) if is_jpeg else (self._whole,):
            (upright, size), (stored, stored_size) = turning.decode(content, 'it'), keeping.decode(plain, 'it')
            found = [each for each in Orientation.between(stored, upright, stored_size) if each.size == size]
            if len(found) == 1:
                break
        return found[0] if found else Orientation(size)
