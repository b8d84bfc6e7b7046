"""What differs between the versions of Python and of the libraries that mmbatch runs on.

Each entry says which floor makes it needless. Importing this module imports no library.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

_T = TypeVar('_T')

# Until Python 3.10: zip(strict=True) and itertools.pairwise.
if sys.version_info >= (3, 10):
    zip_strict = functools.partial(zip, strict=True)
    pairwise = itertools.pairwise
else:

    def zip_strict(*iterables: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        """``zip``, which raises ``ValueError`` unless all of ``iterables`` end together."""
        ended = object()
        for items in itertools.zip_longest(*iterables, fillvalue=ended):
            for item in items:
                if item is ended:
                    raise ValueError('zip() arguments have different lengths')
            yield items

    def pairwise(iterable: Iterable[_T]) -> Iterator[tuple[_T, _T]]:
        """Each item with the next."""
        earlier, later = itertools.tee(iterable)
        next(later, None)
        return zip(earlier, later)


def lcm(*numbers: int) -> int:
    """Until Python 3.9: ``math.lcm``, of positive numbers."""
    return functools.reduce(lambda a, b: a * b // math.gcd(a, b), numbers, 1)


def remove_prefix(text: str, prefix: str) -> str:
    """Until Python 3.9: ``str.removeprefix``."""
    return text[len(prefix) :] if text.startswith(prefix) else text


def remove_suffix(text: str, suffix: str) -> str:
    """Until Python 3.9: ``str.removesuffix``."""
    return text[: len(text) - len(suffix)] if text.endswith(suffix) else text
