"""Changes to a config, as data: ``--fast`` applies them, and ``convert`` writes them down."""

import copy
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from mmengine.config import Config

Address = tuple[Any, ...]
"""Keys and indices from the top of a config. The last may be a slice."""

DELETE, AS_LIST = object(), object()


class Edit(NamedTuple):
    """Assign ``value`` at ``address``. ``DELETE`` removes what is there, and ``AS_LIST`` makes a list of it."""

    address: Address
    value: Any


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in dict.items(value)}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def settings_of(cfg: Config) -> dict[str, Any]:
    """A copy of ``cfg`` in plain containers, none of them shared. Nothing that a lazy config names gets imported."""
    return _plain(cfg._cfg_dict)


def value_at(settings: Any, address: Address) -> Any:
    return functools.reduce(operator.getitem, address, settings)


def editable(settings: dict[str, Any], edits: list[Edit]) -> list[Edit]:
    """``edits``, after those that turn the tuples they change into lists."""
    holders = dict.fromkeys(edit.address[:-1] for edit in edits)
    tuples = [address for address in holders if isinstance(value_at(settings, address), tuple)]
    return [*(Edit(address, AS_LIST) for address in tuples), *edits]


def apply_edits(cfg: Config, edits: Iterable[Edit]) -> None:
    """Change ``cfg`` in place."""
    settings = settings_of(cfg)
    for address, value in edits:
        holder = value_at(settings, address[:-1])
        if value is DELETE:
            del holder[address[-1]]
        elif value is AS_LIST:
            holder[address[-1]] = list(holder[address[-1]])
        else:
            holder[address[-1]] = copy.deepcopy(value)
        cfg[address[0]] = settings[address[0]]
