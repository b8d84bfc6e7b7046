"""Triton's own launch path, as far as the machine code, for GPUs that needn't be there."""

import subprocess
from types import SimpleNamespace

import pytest
import torch

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch.lazy.backends import _triton
from tests.devices import triton_kernel
from tests.helpers import make_item, step
from tests.versions import SIXTEEN_BIT

triton = pytest.importorskip('triton', minversion='3.4')


@pytest.fixture
def launched(capability, monkeypatch, tmp_path):
    """The compiled kernel of each launch. None of them is run."""
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget('cuda', capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, '_active', driver)
    monkeypatch.setenv('TRITON_CACHE_DIR', str(tmp_path))
    with triton_kernel(interpreted=False) as kernel:
        kernels, run = [], kernel.render.run
        kernel.render.run = lambda *args, **options: kernels.append(run(*args, **dict(options, warmup=True)))
        monkeypatch.setattr(_triton, '_kernel', lambda device: kernel)
        yield kernels


@pytest.mark.parametrize(
    ('capability', 'source', 'dtype'),
    [(80, torch.uint8, 'float32'), (80, torch.float32, 'float16'), (90, SIXTEEN_BIT, 'bfloat16')],
)
def test_one_launch_a_batch_and_one_compilation_for_all_sizes(launched, capability, source, dtype, tmp_path):
    recipe = [step('CachedMosaic'), step('ElasticDistortion'), step('CachedMixUp')]
    cases = [  # Triton specialises on 1 and on multiples of 16, unless it is told not to.
        ([(3, 32, 64)] * 2, dict()),
        ([(1, 1, 1)], dict(pad_value=1)),
        ([(3, 17, 33), (3, 5, 7), (3, 40, 9)], dict(channels_last=True, pad_value=0.5)),
        ([(16, 16, 16)], dict(mean=[1], std=[2])),
        ([(3, 30, 50)] * 3, dict(transforms=recipe)),
    ]
    for shapes, options in cases:
        items = [make_item(boxes=[[0, 0, 1, 1]], image=torch.zeros(shape, dtype=source)) for shape in shapes]
        BatchPreprocessor(renderer='triton', dtype=dtype, **options)(packed_collate(items), True)
    assert len(launched) == len(cases)
    (kernel,) = set(launched)
    assert f'.target sm_{capability}' in kernel.asm['ptx']
    assert 'f64' not in kernel.asm['ptx'], 'most GPUs are slow at float64'

    (tmp_path / 'draw.cubin').write_bytes(kernel.asm['cubin'])
    command = [triton.knobs.nvidia.cuobjdump.path, '-res-usage', tmp_path / 'draw.cubin']
    assert 'STACK:0 ' in subprocess.check_output(command, text=True), 'registers spill'
    assert kernel.metadata.shared == 0, 'pixels move between threads'
