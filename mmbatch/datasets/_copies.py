"""Find image files that are byte for byte copies of others, while reading as little as possible."""

from __future__ import annotations

import hashlib
import os.path
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

_SAMPLE_BYTES = 4096
_DIGEST_LETTERS = 16


def shared_contents(files: Sequence[str], others: Sequence[str]) -> set[str]:
    """The digest of each of ``files`` that has a copy among ``others``.

    Only files of equal size are opened, and only those whose middles are equal too are read whole.
    """
    shared: set = set()
    for describe in (os.path.getsize, _digest_of_middle, _content_digest):
        if not (files and others):
            return set()
        own = _described(files, describe)
        theirs = _described(others, describe)
        shared = set(own.values()) & set(theirs.values())
        files = [file for file, description in own.items() if description in shared]
        others = [file for file, description in theirs.items() if description in shared]
    return shared


def copies_among(files: Sequence[str], digests: set[str]) -> set[str]:
    """The files whose content has one of the ``digests`` that :func:`shared_contents` gave."""
    described = _described(files, _content_digest) if digests else {}
    return {file for file, digest in described.items() if digest in digests}


def _content_digest(path: str) -> str:
    """A digest of a file's bytes. Saved configs have it, so it must stay the same in every release."""
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:_DIGEST_LETTERS]


def _digest_of_middle(path: str) -> bytes:
    """Uncompressed images of one camera have the same size and header, but differ here."""
    with open(path, 'rb') as file:
        file.seek(os.path.getsize(path) // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()


def _described(files: Sequence[str], describe: Callable[[str], Hashable]) -> dict[str, Hashable]:
    descriptions = {}
    for file in files:
        try:
            descriptions[file] = describe(file)
        except (OSError, ValueError):  # The check of the images names those that can't be read.
            continue
    return descriptions
