"""Import mmseg, mmpose or mmpretrain, or skip the test."""

import sys
from importlib import import_module
from importlib.util import find_spec

import pytest


def stand_in_for_xtcocotools():
    """Let pycocotools serve mmpose's datasets, since xtcocotools has no wheel for numpy 2.

    This must come before mmyolo's first import, which decides once whether mmpose is there.
    """
    if find_spec('mmpose') and not find_spec('xtcocotools'):
        for part in ('', '.coco', '.cocoeval', '.mask'):
            sys.modules[f'xtcocotools{part}'] = import_module(f'pycocotools{part}')


def require(toolbox):
    if find_spec(toolbox) is None:  # One that is installed and broken must fail.
        pytest.skip(f'needs {toolbox}')
    import_module(f'{toolbox}.datasets')
