"""The transforms, for ``Fused``, ``BatchPreprocessor`` and ``BatchTransforms``.

Only their constructors are public, and the methods that a subclass of one of the two bases implements. Every
module of this folder is imported, and what it registers is exported, so a new transform is one new file.
"""

import pkgutil
from importlib import import_module
from typing import Any

from ..registry import MODELS, TRANSFORMS
from ._base import Compose, Transform, TransformConfig
from ._clock import Clock
from ._detail import Detail
from ._fused import Fused
from ._mixing import Mixing
from ._pixel import PixelTransform
from ._recipe import Recipe
from ._run_checks import check_run
from ._run_lengths import run_lengths
from ._twin import Data, NoTwin, Twin
from ._warp import GeometricTransform

for _module in pkgutil.iter_modules(__path__):
    import_module(f'.{_module.name}', __name__)

_REGISTERED = {
    name: cls
    for registry in (MODELS, TRANSFORMS)
    for name, cls in registry.module_dict.items()
    if cls.__module__.startswith(__name__)
}
__all__ = ['GeometricTransform', 'PixelTransform']
__all__ += sorted(_REGISTERED)

TWINS: dict[str, type[Transform]] = {
    original: cls for cls in _REGISTERED.values() if (twin := vars(cls).get('twin')) for original in twin.of
}
"""By the package and class of their originals."""


def __getattr__(name: str) -> Any:
    if name not in _REGISTERED:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return _REGISTERED[name]
