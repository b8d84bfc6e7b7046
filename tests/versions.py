"""What the tests do otherwise on other stacks."""

from importlib.metadata import distributions

import cv2
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp

from mmbatch._utils import UINT16, zip_strict

SIXTEEN_BIT = UINT16 or torch.int32
"""Until torch 2.3, a wider type holds 16-bit pixels."""

needs_uint16 = pytest.mark.skipif(UINT16 is None, reason='needs torch 2.3')


OPENCV_4 = cv2.__version__.startswith('4.')


def ks_pvalues(one, other):
    """Compare two samples of rows, column by column. Python 3.8's scipy takes only one column at a time."""
    columns = zip_strict(np.transpose(one), np.transpose(other))
    return np.array([ks_2samp(mine, theirs, method='asymp').pvalue for mine, theirs in columns])


IS_ONEDL = any(each.metadata['Name'] in ('onedl-mmengine', 'onedl_mmengine') for each in distributions())
FORMAT_CODE = 'yapf.yapflib.yapf_api.FormatCode' if IS_ONEDL else 'mmengine.config.config.FormatCode'
"""Where mmengine finds the function that formats a config."""
