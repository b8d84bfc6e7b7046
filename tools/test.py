"""The same as ``mmbatch test``."""

import sys

from mmbatch.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
