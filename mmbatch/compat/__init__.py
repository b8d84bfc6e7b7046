"""Work-arounds for defects of the host frameworks, one module each. Importing the package applies them."""

from . import _checkpoints, _mmcv_ops

_mmcv_ops.install()
_checkpoints.install()

__all__: list[str] = []
