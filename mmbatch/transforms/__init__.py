"""The transforms, for ``Fused``, ``BatchPreprocessor`` and ``BatchTransforms``.

Only their constructors are public, and the methods that a subclass of one of the two bases implements. Every
module of this folder is imported, and what it registers is exported, so a new transform is one new file.
"""

from __future__ import annotations

import pkgutil
from importlib import import_module
from typing import Any

from ..registry import MODELS, TRANSFORMS
from ._base import Compose, Transform, TransformConfig
from ._context import Context, NextPartner, Scale
from ._control import Stage
from ._detail import EVERY_PIXEL, FITS, Detail
from ._mixing import Mixing
from ._pixel import PixelTransform
from ._twin import Data, NoTwin, Twin
from ._warp import GeometricTransform

for _module in pkgutil.iter_modules(__path__):
    import_module(f'.{_module.name}', __name__)

_REGISTERED = {name: cls for name, cls in MODELS.module_dict.items() if cls.__module__.startswith(__name__)}
_PIPELINE_STEPS = (
    'Fused',
    'LoadAnnotations',
    'LoadSegAnnotations',
    'LoadResizedImage',
    'LoadShrunkImage',
    'PackDetInputs',
    'PackSegInputs',
    'Polygon2Mask',
)
"""These live in the folders above this one, and can be imported from here too."""
__all__ = ['GeometricTransform', 'PixelTransform']
__all__ += sorted([*_REGISTERED, *_PIPELINE_STEPS])

TWINS: dict[str, type[Transform]] = {
    original: cls for cls in _REGISTERED.values() if (twin := vars(cls).get('twin')) for original in twin.of
}
"""By the package and class of their originals."""


def __getattr__(name: str) -> Any:
    if name in _PIPELINE_STEPS:
        return TRANSFORMS.module_dict[name]
    if name not in _REGISTERED:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return _REGISTERED[name]
