"""Fast batching for OpenMMLab detectors."""

from . import compat  # noqa: F401  (applies the work-arounds)

__version__ = '0.1.0'
