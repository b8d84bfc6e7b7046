"""The error for faults in a user's files and options."""

from __future__ import annotations


class InputError(ValueError):
    """Its message says all there is to know, so the ``mmbatch`` command prints it without a traceback."""
