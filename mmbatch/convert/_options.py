"""What the user asks of a conversion."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from mmengine.registry import TRANSFORMS

from ..config import label, origin, resolve


class Options(NamedTuple):
    """Each is named as its flag."""

    to: Literal['workers', 'device'] | None = None
    """Where twins run. None is the device, with only the twins of 0.1.0, so that the result is that release's."""
    keep: tuple[str, ...] = ()
    """Steps that stay as they are."""
    keep_pipeline: bool = False
    partners: Literal['cache', 'dataset'] = 'cache'
    """Where mosaic and mixup take other images from, in the workers."""
    cache: str | None = None
    """A folder in which the workers keep decoded images."""
    cache_size: float = 20
    """The most that it may hold, in GB."""

    def keeps(self, step: Any, scope: str | None) -> bool:
        """A step is named as its config names it, or by its class, with or without the package."""
        names = (label(step), origin(resolve(TRANSFORMS, step, scope))) if self.keep else ()
        return any(name in self.keep or name.rpartition('.')[2] in self.keep for name in names)

    def flags(self) -> Iterator[str]:
        for name, value in self._asdict().items():
            flag = f'--{name.replace("_", "-")}'
            for each in () if value == self._field_defaults[name] else value if isinstance(value, tuple) else [value]:
                yield flag if each is True else f'{flag} {shlex.quote(str(each))}'


BARE = Options()
"""``mmbatch convert`` without a flag."""
