"""Say what to write where a config's ``type`` is not found. mmengine names only the registry in which it looked."""

from __future__ import annotations

import re

from .. import registry
from .._utils import remove_prefix
from ..transforms import Transform

_NOT_FOUND = re.compile(r'(\S+) is not in the \w+::(\w+) registry')
_OURS = {'model': registry.MODELS, 'transform': registry.TRANSFORMS}


def explain_unregistered(error: KeyError) -> str | None:
    """Return the cause and the fix if ``error`` is about a step or a module that is not found, and otherwise None."""
    found = _NOT_FOUND.match(str(error.args[0])) if error.args else None
    if found is None or found[2] not in _OURS:
        return None
    written, kind = found.groups()
    name = remove_prefix(written, 'mmbatch.')
    module = registry.MODELS.module_dict.get(name)
    if kind == 'transform' and isinstance(module, type) and issubclass(module, Transform):
        return (
            f"{written} cannot stand in a pipeline by itself. Write dict(type='mmbatch.Fused', transforms=[...]) "
            'around it, or list it in the transforms of mmbatch.BatchPreprocessor.'
        )
    if name in _OURS[kind].module_dict:
        return f"{written} is not found under that name. Write type='mmbatch.{name}'."
    return (
        f'{written} is not registered as a {kind}. Check its spelling, and that custom_imports lists its module. A '
        "subclass of mmbatch's transforms is registered with mmbatch.registry.MODELS."
    )
