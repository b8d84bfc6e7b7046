"""The ``mmbatch`` script. It lies outside the package, since importing that imports torch, which takes seconds."""

from __future__ import annotations

import runpy
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path


def main() -> int:
    """Run the command, and return its exit status."""
    package = find_spec('mmbatch')
    assert package is not None and package.origin is not None, 'the two are installed together'
    launch = runpy.run_path(str(Path(package.origin).with_name('_launch.py')))
    launch['begin_command'](version('mmbatch'))
    try:
        from mmbatch import cli
    finally:
        launch['finish_imports']()
    return cli.main()
