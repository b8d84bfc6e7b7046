"""``python -m mmbatch``. Importing the package has already begun the command: see ``_launch.py``."""

from __future__ import annotations

import sys

from ._launch import finish_imports
from .cli import main

if __name__ == '__main__':
    finish_imports()
    sys.exit(main())
