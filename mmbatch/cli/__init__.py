"""The ``mmbatch`` command: a file for each subcommand."""

from __future__ import annotations

from ._main import main

__all__ = ['main']
