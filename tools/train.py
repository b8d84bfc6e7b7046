"""The same as ``mmbatch train``."""

from __future__ import annotations

import sys

from mmbatch.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
