"""Work-arounds for defects of the host frameworks, one module each. Importing the package applies them."""

from __future__ import annotations

from . import (
    _checkpoints,
    _clocks,
    _even_loaders,
    _find_loader,
    _legacy_encodings,
    _mmcv_ops,
    _numpy_core,
    _package_configs,
    _pinning,
)
from ._cpu_ranks import prepare_cpu_ranks
from ._package_configs import SHIPPED_CONFIGS, find_base
from ._resuming import FastResumeHook, MissedSwitchHook, ReseedHook

_mmcv_ops.install()
_checkpoints.install()
_clocks.install()
_numpy_core.install()
_find_loader.install()
_legacy_encodings.install()
_package_configs.install()
_pinning.install()
_even_loaders.install()

__all__: list[str] = []
