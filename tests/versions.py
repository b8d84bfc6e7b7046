"""What the tests do without on older stacks."""

import pytest
import torch

from mmbatch._versions import UINT16

SIXTEEN_BIT = UINT16 or torch.int32
"""Until torch 2.3, a wider type holds 16-bit pixels."""

needs_uint16 = pytest.mark.skipif(UINT16 is None, reason='needs torch 2.3')
