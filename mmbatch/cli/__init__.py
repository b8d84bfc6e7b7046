"""The ``mmbatch`` command."""

from __future__ import annotations

from ._main import main

__all__ = ['main']
