"""Read all the images of a dataset before a run: each once among the ranks, and with a cache, once for all runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import PIL
from mmcv.transforms import LoadImageFromFile
from mmengine.logging import print_log

from .._versions import zip_strict
from ..loading import CachedReader, LoadShrunkImage
from ._cache_entry import CacheEntry
from ._fingerprints import Stamp, digest_of, digest_of_code
from ._image_reader import ImageReader, Readable, Unreadable
from ._ranks import shared_map

_THREADS = 8
_IMAGES_IN_A_TURN = 128
_MANY_IMAGES = 1000
_SECONDS_BETWEEN_REPORTS = 10


class ImageFile(NamedTuple):
    image_id: int | str
    path: str
    stamp: Stamp | None


def is_repeatable(reader: ImageReader) -> bool:
    """Whether a file with the same stamp gives the same answer. A user's loader or back end may read anything."""
    return not (reader.users_steps or reader.settings['backend_args'] or reader.settings['file_client_args'])


def decoder_version() -> tuple[str, ...]:
    return cv2.__version__, PIL.__version__, digest_of_code([LoadImageFromFile, LoadShrunkImage, CachedReader])


def check_images(
    reader: ImageReader, files: Sequence[ImageFile], cache: str | None, key: tuple
) -> list[Readable | Unreadable]:
    """An answer for each file. Those in ``cache`` are found under ``key``, and hold while a file keeps its stamp."""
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


def _read_all(reader: ImageReader, files: Sequence[ImageFile]) -> list[Readable | Unreadable]:
    if len(files) >= _MANY_IMAGES:
        message = f'Reading {len(files)} images to check them. --cache does that once, and check_images=False never.'
        print_log(message, 'current')
    last_report = time.monotonic()

    def read(file: ImageFile) -> Readable | Unreadable:
        return reader.read(file.image_id, file.path)

    def read_from(start: int) -> list[Readable | Unreadable]:
        nonlocal last_report
        if time.monotonic() - last_report >= _SECONDS_BETWEEN_REPORTS:
            print_log(f'Checked {start} of {len(files)} images ({start / len(files):.0%})', 'current')
            last_report = time.monotonic()
        return list(threads.map(read, files[start : start + _IMAGES_IN_A_TURN]))

    # The stamps are part of the name, so ranks on machines with copies of their own each check those.
    name = digest_of(files, repr(reader.settings), [repr(step) for step in reader.users_steps])
    # A user's loader needn't be safe in threads.
    with ThreadPoolExecutor(1 if reader.users_steps else _THREADS) as threads:
        turns = shared_map(name, read_from, range(0, len(files), _IMAGES_IN_A_TURN))
    return [answer for turn in turns for answer in turn]
