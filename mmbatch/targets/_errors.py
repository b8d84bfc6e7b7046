"""The error that targets raise."""

from __future__ import annotations


class TargetError(ValueError):
    """Something is wrong with a sample's targets. The scene adds the sample's name."""
