"""What the user asks of a conversion."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from mmengine.registry import TRANSFORMS

from ..config import label, origin, resolve

# Parts of a run that --keep can name.
VALIDATION = 'validation'
RESUMING = 'resuming'


def _is_among(name: str, names: tuple[str, ...]) -> bool:
    return name in names or name.rpartition('.')[2] in names


class Options(NamedTuple):
    """Each is named as its flag."""

    to: Literal['workers', 'device'] = 'workers'
    """Where twins run."""
    keep: tuple[str, ...] = ()
    """Steps that stay as they are."""
    keep_pipeline: bool = False
    partners: Literal['cache', 'dataset'] = 'cache'
    """Where mosaic and mixup take other images from, in the workers."""
    cache: str | None = None
    """A folder in which the workers keep decoded images."""
    cache_size: float = 20
    """The most that it may hold, in GB."""
    trust_hook: tuple[str, ...] = ()
    """Hooks that are taken to leave the replaced steps alone, whatever their code suggests."""

    def keeps(self, step: Any, scope: str | None) -> bool:
        """A step is named as its config names it, or by its class, with or without the package."""
        if not self.keep:
            return False
        return _is_among(label(step), self.keep) or _is_among(origin(resolve(TRANSFORMS, step, scope)), self.keep)

    def trusts(self, hook: str) -> bool:
        return _is_among(hook, self.trust_hook)

    def flags(self) -> Iterator[str]:
        """The command-line flags that give these options."""
        for name, value in self._asdict().items():
            if value == self._field_defaults[name] and name != 'to':
                continue
            flag = f'--{name.replace("_", "-")}'
            for each in value if isinstance(value, tuple) else [value]:
                yield flag if each is True else f'{flag} {shlex.quote(str(each))}'


DEFAULTS = Options()
