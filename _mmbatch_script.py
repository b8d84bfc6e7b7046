"""The ``mmbatch`` script. It lies outside the package, since importing that imports torch, which takes seconds."""

from __future__ import annotations

import runpy
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_LITE = "pip install '.[lite]' in mmbatch's checkout"


def main() -> int | str:
    """Return the exit status, or the message of an error."""
    package = find_spec('mmbatch')
    assert package is not None and package.origin is not None, 'the two are installed together'
    parser_file = Path(package.origin).parent / 'cli' / '_parser.py'
    parser, _ = runpy.run_path(str(parser_file))['build_parser'](version('mmbatch'))
    parser.parse_args(sys.argv[1:2])  # --help, --version and an unknown command end here.

    for host in ('mmengine', 'cv2'):
        if find_spec(host) is None:
            return f'mmbatch: error: this needs {host}, which is not installed: {_LITE}'
    from mmbatch import cli

    return cli.main()
