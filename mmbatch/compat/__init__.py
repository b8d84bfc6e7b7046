"""Work-arounds for defects of the host frameworks, one module each. Importing the package applies them."""

from . import _checkpoints, _mmcv_ops, _package_configs

_mmcv_ops.install()
_checkpoints.install()
_package_configs.install()

__all__: list[str] = []
