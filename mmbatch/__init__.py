"""Fast batching for OpenMMLab detectors."""

__version__ = '0.1.0'
