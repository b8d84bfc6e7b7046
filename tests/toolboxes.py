"""Import mmseg, mmpose or mmpretrain, or skip the test."""

import importlib.util
import sys

import pytest


def require(toolbox):
    if importlib.util.find_spec(toolbox) is None:  # One that is installed and broken must fail.
        pytest.skip(f'needs {toolbox}')
    if toolbox == 'mmpose' and 'xtcocotools' not in sys.modules:
        # It has no wheel for numpy 2. mmpose's datasets use only what it has in common with pycocotools.
        for part in ('', '.coco', '.cocoeval', '.mask'):
            sys.modules[f'xtcocotools{part}'] = importlib.import_module(f'pycocotools{part}')
    importlib.import_module(f'{toolbox}.datasets')
