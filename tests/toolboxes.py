"""Import mmseg, mmpose or mmpretrain, or skip the test."""

from importlib import import_module
from importlib.util import find_spec

import pytest


def require(toolbox):
    if find_spec(toolbox) is None:  # One that is installed and broken must fail.
        pytest.skip(f'needs {toolbox}')
    import_module(f'{toolbox}.datasets')
