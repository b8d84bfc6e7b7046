"""What the user asks of a conversion."""

from collections.abc import Collection
from typing import Literal, NamedTuple


class Options(NamedTuple):
    to: Literal['workers', 'device'] | None = None
    """Where twins run. None is the device, with only the twins of 0.1.0, so that the result is that release's."""
    keep: Collection[str] = ()
    """Steps that stay as they are, by class name."""
    keep_pipeline: bool = False
    partners: Literal['cache', 'dataset'] = 'cache'
    """Where mosaic and mixup take other images from, in the workers."""


BARE = Options()
"""``mmbatch convert`` without a flag."""
