"""What the twins declare about themselves, looked up by the configs that name them."""

from __future__ import annotations

from typing import Any

from ..config import dicts_in, short_label
from ..transforms import TWINS, Mixing, Transform, Twin

DECLARED: dict[type[Transform], Twin] = {cls: cls.twin for cls in TWINS.values() if cls.twin}
MIXING = frozenset(cls for cls in DECLARED if issubclass(cls, Mixing))
FROM_DATASET = frozenset(cls for cls in MIXING if cls.from_dataset)
_BY_NAME = {cls.__name__: cls for cls in DECLARED}
_NO_TWIN = Twin(of=())


def declaration(config: Any) -> Twin:
    """That of the twin which ``config`` names. For any other transform, one that promises nothing."""
    cls = _BY_NAME.get(short_label(config))
    return _NO_TWIN if cls is None else DECLARED[cls]


def twins_in(value: Any) -> set[type[Transform]]:
    """The twins that the configs in ``value`` name."""
    names = map(short_label, dicts_in(value))
    return {_BY_NAME[name] for name in names if name in _BY_NAME}


def any_rejects(twins: Any) -> bool:
    """Whether one of the configs in ``twins`` drops a sample that has no object left."""
    for config in dicts_in(twins):
        rejects = declaration(config).rejects
        if rejects is not None and rejects(config):
            return True
    return False
