"""What the command does before torch is imported, which takes seconds.

``python -m mmbatch`` imports the package before its ``__main__``, so the package begins with this module. The
``mmbatch`` script runs this file outside the package. So its top level imports only the standard library.
"""

from __future__ import annotations

import gc
import inspect
import os
import runpy
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent


def begin_command(version: str) -> None:
    """End the process at ``--help``, ``--version``, a mistyped flag or a broken install. Else prepare to import."""
    runpy.run_path(str(_PACKAGE / 'cli' / '_parser.py'))['parse'](sys.argv[1:], version)
    gc.disable()  # The imports make many objects, and hardly any garbage.
    try:
        import mmengine.visualization  # noqa: F401  (it imports torch and OpenCV)
    except ImportError as error:
        sys.exit(f"mmbatch: error: mmengine can't be imported: {error}. See docs/install.md in mmbatch's checkout.")


def finish_imports() -> None:
    """Turn the garbage collector on again, with all that was imported in its oldest generation."""
    gc.freeze()
    gc.unfreeze()
    gc.enable()


def begin_if_module_run(version: str) -> None:
    """Begin the command if ``python -m mmbatch`` is importing the package."""
    if sys.argv[:1] != ['-m'] or not _is_imported_by_runpy():
        return
    # Python has put the current folder first on the path, and it may be a download. In a checkout, workers need it.
    if sys.path[0] == os.getcwd() != str(_PACKAGE.parent):
        del sys.path[0]
    begin_command(version)


def _is_imported_by_runpy() -> bool:
    """Tell ``python -m mmbatch`` from ``python -m other``, where that package imports this one."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get('__name__') != 'runpy':
        frame = frame.f_back
    return frame is not None and frame.f_locals.get('mod_name') == 'mmbatch.__main__'
