"""What a user asks of a conversion, and what comes of it: edits, and the notes for the report."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mmengine.registry import TRANSFORMS

from ..._utils import KeyPath, qualified_name, resolve, type_name
from .._edits import Edit

# Parts of a run that --keep can name.
VALIDATION = 'validation'
RESUMING = 'resuming'


def _is_among(name: str, names: tuple[str, ...]) -> bool:
    return name in names or name.rpartition('.')[2] in names


class Options(NamedTuple):
    """The options of a conversion, each named after its command-line flag."""

    to: Literal['workers', 'device'] = 'workers'
    """Where the twins of the steps run."""
    keep: tuple[str, ...] = ()
    """Steps that stay as they are."""
    keep_pipeline: bool = False
    partners: Literal['cache', 'dataset'] = 'cache'
    """Where mosaic and mixup take other images from, in the workers."""
    cache: str | None = None
    """A folder in which the workers keep decoded images. Without one, they keep them in memory."""
    cache_size: float = 20
    """The most that the folder may take, in GB."""
    no_cache: bool = False
    """Whether to keep no decoded image, not even in memory."""
    trust_hook: tuple[str, ...] = ()
    """Hooks that are taken to leave the replaced steps alone, whatever their code suggests."""

    def keeps(self, step: Any, scope: str | None) -> bool:
        """Whether ``keep`` names the step: as its config does, or by its class, with or without the package."""
        if not self.keep:
            return False
        return _is_among(type_name(step), self.keep) or _is_among(
            qualified_name(resolve(TRANSFORMS, step, scope)), self.keep
        )

    def cache_arguments(self) -> dict[str, Any]:
        """Return the arguments that give a loading step its cache, which are none if it is to have none."""
        if self.no_cache:
            return {}
        return dict(cache=self.cache, cache_size=self.cache_size) if self.cache else dict(cache=True)

    def trusts(self, hook: str) -> bool:
        return _is_among(hook, self.trust_hook)

    def flags(self) -> Iterator[str]:
        """Yield the command-line flags that stand for the options."""
        for name, value in self._asdict().items():
            if value == self._field_defaults[name] and name != 'to':
                continue
            flag = f'--{name.replace("_", "-")}'
            for each in value if isinstance(value, tuple) else [value]:
                yield flag if each is True else f'{flag} {shlex.quote(str(each))}'


DEFAULTS = Options()


class Row(NamedTuple):
    """What became of one step, as the report shows it."""

    fate: str
    step: str
    remark: str = ''

    @property
    def replaced(self) -> bool:
        """Whether the step has given way to its twin."""
        return self.fate.startswith(('fused', 'moves'))


class ReportTable(NamedTuple):
    """What became of each step of a pipeline."""

    key_path: KeyPath
    rows: tuple[Row, ...]
    when: str = ''


@dataclass
class Conversion:
    """The edits that convert a config, and what the report says of them."""

    edits: list[Edit] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[ReportTable] = field(default_factory=list)
    inputs: list[KeyPath] = field(default_factory=list)
    """The settings that the edits replace or depend on. If one of them changes, the edits are out of date."""

    @property
    def replaced(self) -> int:
        """How many steps have given way to their twins. A pipeline counts once, however many phases use it."""
        counts = {table.key_path: sum(row.replaced for row in table.rows) for table in self.tables}
        return sum(counts.values())

    def __iadd__(self, other: Conversion) -> Conversion:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)
        return self
