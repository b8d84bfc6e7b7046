"""Ask a pipeline's own loader whether it reads an image, at what size, and how it turns it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mmcv.transforms import LoadImageFromFile

from ..loading import LoadShrunkImage
from ._orientation import Orientation

_FLAGS_THAT_TURN = ('color', 'grayscale')
_SMALLEST = (1, 1)
# OpenCV turns a TIFF whatever the flags say. This is the entry that tells it to, in both byte orders.
_TIFF_ORIENTATION = {
    b'II*\0': rb'(?<=\x12\x01\x03\0\x01\0\0\0)[\x02-\x08](?=\0)',
    b'MM\0*': rb'(?<=\x01\x12\0\x03\0\0\0\x01\0)[\x02-\x08]',
}


class Readable(NamedTuple):
    """How the stored pixels of an image are turned. The two differ if the loader ignores EXIF orientation."""

    loaded: Orientation
    upright: Orientation

    @classmethod
    def as_stored(cls, size: tuple[int, int]) -> Readable:
        orientation = Orientation(size)
        return cls(orientation, orientation)


class Unreadable(NamedTuple):
    is_missing: bool
    reason: str


def is_our_loader(step: Any) -> bool:
    """Such a step has the ``LoadImageFromFile`` that it replaces as its ``loader``, and runs further ``steps``."""
    return hasattr(step, 'loader') and any(base.__module__.startswith('mmbatch.') for base in type(step).__mro__)


class ImageReader:
    """Reads images as the pipeline of ``steps`` will.

    Attributes:
        users_steps: All of ``steps`` if they begin with a loader that we don't know, and otherwise none.
        settings: All of a known loader that decides what it gives.
        skips_unreadable: Whether the loader is set to leave out an image that it can't read.
    """

    def __init__(self, steps: Sequence[Callable]) -> None:
        first: Any = steps[0] if steps else LoadImageFromFile()
        if is_our_loader(first):
            first = first.loader
        self.users_steps = () if type(first) is LoadImageFromFile else steps
        loader = first if isinstance(first, LoadImageFromFile) else LoadImageFromFile()
        self.skips_unreadable = loader.ignore_empty
        keys = ('color_type', 'imdecode_backend', 'backend_args', 'file_client_args')
        self.settings = {key: getattr(loader, key) for key in keys}
        self._decoder = _Decoder(**self.settings)
        self._turning_decoder = None
        if loader.color_type not in _FLAGS_THAT_TURN:
            self._turning_decoder = _Decoder(**{**self.settings, 'color_type': 'color'})

    def read(self, image_id: int | str, path: str) -> Readable | Unreadable:
        try:
            if self.users_steps:
                return self._ask_users_steps(image_id, path)
            return self._ask_decoders(path)
        except Exception as error:  # Each back end and decoder has its own.
            return Unreadable(isinstance(error, FileNotFoundError), str(error).rstrip('.'))

    def _ask_decoders(self, path: str) -> Readable:
        loaded = self._decoder.orientation(path)
        if self._turning_decoder is None:
            return Readable(loaded, loaded)
        try:
            return Readable(loaded, self._turning_decoder.orientation(path))
        except Exception:  # Some formats can be read only as 'unchanged'.
            return Readable(loaded, loaded)

    def _ask_users_steps(self, image_id: int | str, path: str) -> Readable:
        results: Any = dict(img_id=image_id, img_path=path)
        for step in self.users_steps:
            results = step(results)
            if results is None:
                raise ValueError(f'{type(step).__name__} gave nothing')
            if 'img' in results:
                break
        height, width, *_ = results.get('ori_shape') or results['img'].shape
        size = height, width
        try:
            usual = self._ask_decoders(path)
        except Exception:  # It may well be a format that only those steps read.
            return Readable.as_stored(size)
        if size == usual.loaded.size:
            return usual
        if size == usual.upright.stored_size:
            return Readable(Orientation(size), usual.upright)
        return Readable.as_stored(size)


class _Decoder:
    """Finds an orientation by comparing what a loader gives with what it gives when told to ignore it."""

    def __init__(self, color_type: str, **settings: Any) -> None:
        ignoring = f'{color_type}_ignore_orientation' if color_type in _FLAGS_THAT_TURN else color_type
        flags = color_type, ignoring
        self._small_pair = [LoadShrunkImage([], _SMALLEST, color_type=flag, **settings) for flag in flags]
        self._whole_pair = [LoadShrunkImage([], None, color_type=flag, **settings) for flag in flags]

    def orientation(self, path: str) -> Orientation:
        quickest = self._small_pair[0]
        content = bytes(quickest.backend(path).get(path))
        is_jpeg = content.startswith(b'\xff\xd8')
        if is_jpeg and b'Exif\0' not in content:
            _, size = quickest.decode(content, 'it')
            return Orientation(size)

        untagged = content
        if content[:4] in _TIFF_ORIENTATION:
            untagged = re.sub(_TIFF_ORIENTATION[content[:4]], b'\x01', content)
        # A JPEG is quick to decode small, but may be symmetric at that size.
        pairs = [self._small_pair, self._whole_pair] if is_jpeg else [self._whole_pair]
        for loader, ignoring_loader in pairs:
            loaded, size = loader.decode(content, 'it')
            stored, stored_size = ignoring_loader.decode(untagged, 'it')
            candidates = [each for each in Orientation.between(stored, loaded, stored_size) if each.size == size]
            if len(candidates) == 1:
                break
        return candidates[0] if candidates else Orientation(size)
