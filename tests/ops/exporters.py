"""The ONNX exporters that this torch has."""

import pytest
import torch

both_exporters = pytest.mark.parametrize(
    'dynamo', [pytest.param(True, marks=pytest.mark.skipif(torch.__version__ < '2.6', reason='needs torch 2.6')), False]
)


def export(*args, dynamo, **options):
    if torch.__version__ < '2.1':  # Its default is older than ONNX's GridSample.
        options['opset_version'] = 16
    torch.onnx.export(*args, **options, **dict(dynamo=dynamo) if torch.__version__ >= '2.5' else {})
