"""Paths as the operating system follows them."""

from __future__ import annotations

import os
from pathlib import PurePath


def absolute_path(path: str | os.PathLike[str]) -> str:
    """``os.path.abspath``, which still names the same file if a ``..`` follows a link to a folder.

    ``link/..`` is the parent of the link's target, where ``abspath`` and ``normpath`` give the parent of the link.
    Links are resolved only as far as that takes.
    """
    if os.pardir not in os.fspath(path):
        return os.path.abspath(path)
    result = os.getcwd()
    for part in PurePath(path).parts:
        if part == os.pardir and os.name != 'nt' and os.path.islink(result):  # Windows goes by the text.
            result = os.path.realpath(result)
        result = os.path.abspath(os.path.join(result, part))
    return result
