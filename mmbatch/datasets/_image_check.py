"""Read each image once before a run, with the pipeline's own loader, to find its size and rotation or its fault."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import PIL
import torch.distributed
from mmcv.transforms import LoadImageFromFile
from mmengine.dist import get_world_size
from mmengine.logging import print_log
from PIL import Image, TiffImagePlugin

from .._utils import Stamp, digest_of, zip_strict
from ..transforms import CachedReader, LoadShrunkImage
from ._cache import CacheEntry, digest_of_code
from ._orientation import Orientation
from .labels import setting

MAX_PIXELS = 2**28
_PIXELS_AT_ONCE = 2**25  # in all threads together: 100 MB in colour
_JPEG_SAVING = 8  # A JPEG is decoded at an eighth of its sides, though a progressive one needs buffers too.
_SMALLEST = (1, 1)
_ORIENTATION_TAG = 0x0112
_QUARTER_TURN = 6
_THREADS = 8
_IMAGES_IN_A_TURN = 128
_MANY_IMAGES = 1000
_SECONDS_BETWEEN_REPORTS = 10
_pillow_limit_lock = threading.Lock()


class ImageFile(NamedTuple):
    image_id: int | str
    path: str
    stamp: Stamp | None


class Readable(NamedTuple):
    """How the stored pixels of an image are turned. The two differ if the loader ignores EXIF orientation."""

    loaded: Orientation
    upright: Orientation

    @classmethod
    def as_stored(cls, size: tuple[int, int]) -> Readable:
        orientation = Orientation(size)
        return cls(orientation, orientation)


class UnreadableImage(NamedTuple):
    is_missing: bool
    reason: str


class _Header(NamedTuple):
    format: str | None
    orientation: Orientation


def is_our_loader(step: Any) -> bool:
    """Whether a step is a loader of ours, which has a ``LoadImageFromFile`` as ``loader``, and further ``steps``."""
    return hasattr(step, 'loader') and any(base.__module__.startswith('mmbatch.') for base in type(step).__mro__)


class ImageReader:
    """Reads images as the pipeline of ``steps`` will. It decodes each once, and none of more than ``max_pixels``.

    Attributes:
        users_steps: All of ``steps`` if they begin with a loader that we don't know, and otherwise none.
        settings: All of a known loader that decides what it gives.
        skips_unreadable: Whether the loader is set to leave out an image that it can't read.
    """

    def __init__(self, steps: Sequence[Callable], max_pixels: int = MAX_PIXELS) -> None:
        first: Any = steps[0] if steps else LoadImageFromFile()
        if is_our_loader(first):
            first = first.loader
        self.users_steps = () if type(first) is LoadImageFromFile else steps
        loader = first if isinstance(first, LoadImageFromFile) else LoadImageFromFile()
        self.skips_unreadable = loader.ignore_empty
        keys = ('color_type', 'imdecode_backend', 'backend_args', 'file_client_args')
        self.settings = {key: getattr(loader, key) for key in keys}
        self._max_pixels = max_pixels
        self._budget = _PixelBudget()
        self._loader = LoadShrunkImage([], _SMALLEST, **self.settings)
        self._colour_loader = LoadShrunkImage([], _SMALLEST, **{**self.settings, 'color_type': 'color'})

    def read(self, image_id: int | str, path: str) -> Readable | UnreadableImage:
        try:
            if self.users_steps:
                return self._ask_users_steps(image_id, path)
            return self._ask_loader(path)
        except Exception as error:  # Each back end and decoder has its own.
            return UnreadableImage(isinstance(error, FileNotFoundError), str(error).rstrip('.'))

    def _ask_loader(self, path: str) -> Readable:
        content = self._content(path)
        header = self._header(content)
        pixels = _PIXELS_AT_ONCE
        if header:
            height, width = header.orientation.stored_size
            pixels = height * width
            if pixels > self._max_pixels:
                raise ValueError(
                    f'it has {width} x {height} pixels, and the limit is {self._max_pixels:,}. Cut it into tiles, or '
                    f'set {setting("max_pixels", pixels)}'
                )
            if header.format in ('JPEG', 'MPO'):
                pixels //= _JPEG_SAVING
        with self._budget.taking(pixels):
            _, size = self._loader.decode(content, 'it')
        return self._readable(header, size)

    def _ask_users_steps(self, image_id: int | str, path: str) -> Readable:
        results: Any = dict(img_id=image_id, img_path=path)
        for step in self.users_steps:
            results = step(results)
            if results is None:
                raise ValueError(f'{type(step).__name__} gave nothing')
            if 'img' in results:
                break
        height, width, *_ = results.get('ori_shape') or results['img'].shape
        try:
            header = self._header(self._content(path))
        except Exception:  # Those steps may find images where there is no file.
            header = None
        return self._readable(header, (height, width))

    def _content(self, path: str) -> bytes:
        return bytes(self._loader.backend(path).get(path))

    def _header(self, content: bytes) -> _Header | None:
        """An image's header, or None if Pillow doesn't know it. Whether it can be read is for the loader to say."""
        try:
            image = _open_at_any_size(content)
            width, height = image.size
            if isinstance(image, TiffImagePlugin.TiffImageFile):  # Some releases give its size after the turn.
                width = image.tag_v2[TiffImagePlugin.IMAGEWIDTH]
                height = image.tag_v2[TiffImagePlugin.IMAGELENGTH]
        except Exception:
            return None
        tag = None
        if height * width <= self._max_pixels:
            with contextlib.suppress(Exception):  # Decoders pass over damaged EXIF data.
                tag = self._exif(image, content).get(_ORIENTATION_TAG)
        return _Header(image.format, Orientation.from_exif((height, width), tag))

    def _exif(self, image: Image.Image, content: bytes) -> Image.Exif:
        if image.format == 'PNG' and b'eXIf' not in content:
            return Image.Exif()  # Pillow would decode the pixels, to look behind them.
        exif = image.getexif()
        if image.format != 'TIFF' and self.settings['imdecode_backend'] != 'pillow':
            # Pillow adds an orientation that it finds in XMP, which no other decoder obeys.
            exif = Image.Exif()
            exif.load(image.info.get('exif', b''))
        return exif

    def _readable(self, header: _Header | None, size: tuple[int, int]) -> Readable:
        """Work out how an image was turned from its header, and from the (h, w) ``size`` at which it was loaded."""
        if header is None or not header.orientation.is_turned or not _obeys_exif(self._colour_loader, header.format):
            return Readable.as_stored(size)
        upright = header.orientation
        if size not in (upright.size, upright.stored_size):
            return Readable.as_stored(size)
        if upright.size == upright.stored_size:
            is_turned = _obeys_exif(self._loader, header.format)
        else:
            is_turned = size == upright.size
        return Readable(upright if is_turned else Orientation(size), upright)


def _open_at_any_size(content: bytes) -> Image.Image:
    """Open an image without Pillow's limit on pixels, which is lower than ours. That reads only the header."""
    with _pillow_limit_lock:
        limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            return Image.open(io.BytesIO(content))
        finally:
            Image.MAX_IMAGE_PIXELS = limit


@functools.lru_cache(maxsize=16)
def _obeys_exif(loader: LoadShrunkImage, image_format: str | None) -> bool:
    """Whether a loader turns images of a format, as tried on two pixels.

    OpenCV turns a TIFF whatever its flags say, an AVIF never, and a WebP in some releases.
    """
    exif = Image.Exif()
    exif[_ORIENTATION_TAG] = _QUARTER_TURN
    file = io.BytesIO()
    try:
        Image.new('RGB', (2, 1)).save(file, image_format, exif=exif)
        _, (height, width) = loader.decode(file.getvalue(), 'it')
    except Exception:  # Pillow doesn't write that format, or only a user's own steps read it.
        return False
    return height > width


class _PixelBudget:
    """Keeps the threads from decoding many large images at once. One that exceeds it all is decoded alone."""

    def __init__(self) -> None:
        self._free = _PIXELS_AT_ONCE
        self._change = threading.Condition()

    @contextlib.contextmanager
    def taking(self, pixels: int) -> Iterator[None]:
        share = min(pixels, _PIXELS_AT_ONCE)
        with self._change:
            self._change.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._change:
                self._free += share
                self._change.notify_all()


def is_repeatable(reader: ImageReader) -> bool:
    """Whether a file with the same stamp gives the same answer. A user's loader or back end may read anything."""
    return not (reader.users_steps or reader.settings['backend_args'] or reader.settings['file_client_args'])


def decoder_version() -> tuple[str, ...]:
    return cv2.__version__, PIL.__version__, digest_of_code([LoadImageFromFile, LoadShrunkImage, CachedReader])


def check_images(
    reader: ImageReader, files: Sequence[ImageFile], cache: str | None, key: tuple
) -> list[Readable | UnreadableImage]:
    """Check each file. Answers in ``cache`` are found under ``key``, and serve while a file keeps its stamp."""
    if not (cache and files and is_repeatable(reader)):
        return _read_all(reader, files)

    entry = CacheEntry(cache, ('images', key, reader.settings), decoder_version())
    content = entry.read()
    answers = content.value if content else {}
    del content  # Windows can't replace a file that is mapped.
    new_files = [file for file in files if (file.path, file.stamp) not in answers]
    for file, answer in zip_strict(new_files, _read_all(reader, new_files)):
        answers[file.path, file.stamp] = answer
    current = {(file.path, file.stamp): answers[file.path, file.stamp] for file in files}
    readable = {file: answer for file, answer in current.items() if isinstance(answer, Readable)}
    if any((file.path, file.stamp) in readable for file in new_files):
        entry.write(readable)
    return [current[file.path, file.stamp] for file in files]


def _read_all(reader: ImageReader, files: Sequence[ImageFile]) -> list[Readable | UnreadableImage]:
    if len(files) >= _MANY_IMAGES:
        message = f'Reading {len(files)} images to check them. --cache does that once, and check_images=False never.'
        print_log(message, 'current')
    last_report = time.monotonic()

    def read(file: ImageFile) -> Readable | UnreadableImage:
        return reader.read(file.image_id, file.path)

    def read_from(start: int) -> list[Readable | UnreadableImage]:
        nonlocal last_report
        if time.monotonic() - last_report >= _SECONDS_BETWEEN_REPORTS:
            print_log(f'Checked {start} of {len(files)} images ({start / len(files):.0%})', 'current')
            last_report = time.monotonic()
        return list(threads.map(read, files[start : start + _IMAGES_IN_A_TURN]))

    # The stamps are part of the name, so ranks on machines with copies of their own each check those.
    name = digest_of(files, repr(reader.settings), [repr(step) for step in reader.users_steps])
    # A user's loader needn't be safe in threads.
    with ThreadPoolExecutor(1 if reader.users_steps else _THREADS) as threads:
        turns = _shared_map(name, read_from, range(0, len(files), _IMAGES_IN_A_TURN))
    return [answer for turn in turns for answer in turn]


def _shared_map(name: str, function: Callable[[int], Any], numbers: Sequence[int]) -> list[Any]:
    """``function`` of each number. Ranks that ask under one ``name`` each compute a part, and all get the whole.

    A rank takes the next number whenever it is free. This is no collective call, so a rank that asks alone does all
    the work, and waits for nobody.
    """
    if get_world_size() == 1:
        return [function(number) for number in numbers]

    # The store may outlive a restart, and the numbers that a killed rank had taken would never be answered.
    attempt = os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')
    default_store = torch.distributed.distributed_c10d._get_default_store()
    store = torch.distributed.PrefixStore(f'mmbatch/{attempt}/{name}', default_store)
    while True:
        position = store.add('taken', 1) - 1
        if position >= len(numbers):
            break
        number = numbers[position]
        store.set(str(number), pickle.dumps(function(number)))  # type: ignore[arg-type]
    return [pickle.loads(store.get(str(number))) for number in numbers]
