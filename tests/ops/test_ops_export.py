"""The ops in ONNX Runtime and under torch.compile, at sizes other than the traced ones."""

import onnxruntime
import pytest
import torch

from mmbatch._utils import zip_strict
from mmbatch.ops import grid_sample, pad_images
from mmbatch.structures import PaddedImages
from tests.ops.exporters import both_exporters, export


class Sampler(torch.nn.Module):
    def forward(self, image, grid):
        return tuple(
            grid_sample(image, grid, padding, align_corners, backend, mode)
            for backend, mode, padding, align_corners in [
                ('torch', 'bilinear', 'border', False),
                ('gather', 'bilinear', 'zeros', False),
                ('gather', 'nearest', 'border', True),
            ]
        )

    @staticmethod
    def inputs(a, b, c, d):
        return torch.rand(2, 3, a, b), torch.rand(2, c, d, 2) * 3 - 1.5

    axes = ((2, 3), (1, 2))


class Padder(torch.nn.Module):
    def forward(self, first, second):
        return *pad_images([first, second]), *PaddedImages(*pad_images([first, second], block_size=8)).decompose()

    @staticmethod
    def inputs(a, b, c, d):
        return torch.rand(3, a, b), torch.rand(3, c, d)

    axes = ((1, 2), (1, 2))


MODULES = [Sampler(), Padder()]
TRACED, OTHERS = (9, 11, 13, 7), [(21, 6, 5, 17), (8, 16, 16, 8)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.filterwarnings('ignore')
@both_exporters
@pytest.mark.parametrize('module', MODULES, ids=lambda module: type(module).__name__)
def test_onnx_runtime_equals_eager(module, dynamo, tmp_path):
    path, names = str(tmp_path / 'op.onnx'), ['first', 'second']
    if dynamo:
        options = dict(dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in module.axes])
    else:
        options = dict(dynamic_axes={name: list(axes) for name, axes in zip_strict(names, module.axes)})
    export(module.eval(), module.inputs(*TRACED), path, input_names=names, dynamo=dynamo, **options)
    session = onnxruntime.InferenceSession(path)
    for sizes in [*OTHERS, (1, 2, 3, 1)]:
        inputs = module.inputs(*sizes)
        outputs = session.run(None, {name: tensor.numpy() for name, tensor in zip_strict(names, inputs)})
        torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), module(*inputs))


@pytest.mark.parametrize('module', MODULES, ids=lambda module: type(module).__name__)
def test_compiles_to_one_graph_for_all_sizes(module):
    compiled = torch.compile(module, backend='eager', fullgraph=True, dynamic=True)
    compiled(*module.inputs(*TRACED))
    # torch 2.3 compiles again when another image is the largest.
    settings = dict(error_on_recompile=True) if torch.__version__ >= '2.6' else dict(verbose=False)
    with torch._dynamo.config.patch(**settings):
        for sizes in OTHERS:
            inputs = module.inputs(*sizes)
            torch.testing.assert_close(compiled(*inputs), module(*inputs))
