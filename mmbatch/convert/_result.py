"""What a conversion comes to: edits, and all that the config's owner should be told about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..config import Address, Edit


class Row(NamedTuple):
    fate: str
    step: str
    detail: str = ''

    @property
    def replaced(self) -> bool:
        """Whether the step has given way to its twin."""
        return self.fate.startswith(('fused', 'moves'))


class Table(NamedTuple):
    """What became of each step of a pipeline."""

    address: Address
    rows: tuple[Row, ...]
    when: str = ''


@dataclass
class Conversion:
    edits: list[Edit] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    inputs: list[Address] = field(default_factory=list)
    """The settings that the edits replace or depend on. If one of them changes, the edits are out of date."""

    @property
    def replaced(self) -> int:
        """How many steps have given way to their twins. A pipeline counts once, however many phases use it."""
        counts = {table.address: sum(row.replaced for row in table.rows) for table in self.tables}
        return sum(counts.values())

    def __iadd__(self, other: Conversion) -> Conversion:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)
        return self
