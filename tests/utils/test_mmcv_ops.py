import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch._utils import _mmcv_ops

pytestmark = pytest.mark.quick

stand_in_only = pytest.mark.skipif(
    not isinstance(sys.modules.get('mmcv._ext'), _mmcv_ops._TorchvisionOps), reason='mmcv has compiled ops'
)


def greedy_nms(boxes, scores, threshold, offset):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + offset, 0) * max(y2 - y1 + offset, 0)

    def iou(a, b):
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared)

    kept = []
    for index in scores.argsort(descending=True).tolist():
        if all(iou(boxes[index].tolist(), boxes[other].tolist()) <= threshold for other in kept):
            kept.append(index)
    return kept


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), count=st.integers(0, 20), offset=st.sampled_from([0, 1]))
def test_nms_is_greedy_suppression(seed, count, offset):
    from mmcv.ops import nms

    generator = torch.Generator().manual_seed(seed)
    corners = torch.randint(0, 6, (count, 2), generator=generator)
    boxes = torch.cat([corners, corners + torch.randint(1, 6, (count, 2), generator=generator)], dim=1).float()
    scores = torch.randperm(count, generator=generator).float()
    assert nms(boxes, scores, 0.301, offset)[1].tolist() == greedy_nms(boxes, scores, 0.301, offset)


@stand_in_only
def test_nms_takes_half_boxes_whose_area_overflows():
    from mmcv.ops import nms

    boxes = torch.tensor([[0, 0, 600, 600], [0, 0, 600, 610], [700, 0, 900, 600]], dtype=torch.float16)
    assert nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5)[1].tolist() == [1, 2]


@pytest.mark.parametrize(('aligned', 'shift'), [(True, -0.5), (False, 0.0)])
def test_roi_align_reads_a_ramp_at_the_bin_centres(aligned, shift):
    from mmcv.ops import roi_align

    ramps = torch.arange(16.0).expand(2, 1, 12, 16) * torch.tensor([1.0, 10.0]).view(2, 1, 1, 1)
    pooled = roi_align(ramps.contiguous(), torch.tensor([[1.0, 4, 4, 16, 12]]), (2, 3), 0.5, 2, 'avg', aligned)
    torch.testing.assert_close(pooled, (10 * (torch.tensor([3.0, 5, 7]) + shift)).expand(1, 1, 2, 3))


def test_roi_align_gradient():
    from mmcv.ops import RoIAlign

    features = torch.rand(2, 2, 5, 7, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[0, 1, 1, 9, 6], [1, 2.5, 0, 13, 9]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: RoIAlign((2, 3), 0.5)(x, rois), features)


class OffTheCpu(torch.Tensor):
    is_cpu = False


@stand_in_only
@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=pytest.mark.cuda)])
@pytest.mark.parametrize(('samples', 'aligned'), [(0, True), (0, False), (2, True), (3, False)])
def test_roi_align_has_a_deterministic_gradient(device, samples, aligned, monkeypatch):
    from mmcv.ops import roi_align

    corners = torch.rand(150, 2) * 50 - 12  # Some lie outside the image, and some have no size.
    sizes = torch.rand(150, 2) * 40 * (torch.rand(150, 2) > 0.1)
    rois = torch.cat([torch.randint(0, 2, (150, 1)) * 2, corners, corners + sizes], dim=1).double().to(device)
    features = torch.rand(3, 2, 11, 17, dtype=torch.float64, device=device, requires_grad=True)
    weights = torch.rand(150, 2, 3, 4, dtype=torch.float64, device=device)

    def gradient():
        return torch.autograd.grad(roi_align(features, rois, (3, 4), 0.5, samples, 'avg', aligned), features, weights)

    expected = gradient()
    if device == 'cpu':  # Act as torch does on a GPU, where it refuses the kernel.
        monkeypatch.setattr(_mmcv_ops, '_widened', lambda tensor: tensor.as_subclass(OffTheCpu))
        monkeypatch.setattr(torch.ops.torchvision, '_roi_align_backward', None)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = gradient(), gradient()
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(*first, *second)
    torch.testing.assert_close(first, expected)


@stand_in_only
def test_other_ops_name_themselves_and_the_fix():
    from mmcv.ops import roi_align, soft_nms

    with pytest.raises(NotImplementedError, match=r"'softnms' needs compiled mmcv.*pip install"):
        soft_nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1))
    with pytest.raises(NotImplementedError, match='pool_mode=max'):
        roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]]), 2, 1.0, 0, 'max')


@stand_in_only
@pytest.mark.skipif(
    any(distributions(name='onedl-mmengine')),
    reason='the fork takes the stand-in for ops, harmlessly',
)
def test_mmengine_still_knows_that_the_ops_are_missing():
    from mmengine.utils.dl_utils import mmcv_full_available

    assert not mmcv_full_available()


@pytest.mark.parametrize('compiled', [True, False])
def test_only_an_mmcv_without_ops_gets_the_stand_in(compiled, tmp_path, monkeypatch, caplog):
    (tmp_path / 'mmcv').mkdir()
    for name in ['__init__.py', '_ext.so'] if compiled else ['__init__.py']:
        (tmp_path / 'mmcv' / name).touch()
    monkeypatch.syspath_prepend(tmp_path)
    for name in ('mmcv', 'mmcv._ext'):
        monkeypatch.setitem(sys.modules, name, None)  # so that the entry is restored, or removed, afterwards
        del sys.modules[name]
    _mmcv_ops.install()
    _mmcv_ops.install()
    assert ('mmcv._ext' in sys.modules) != compiled
    assert not caplog.text


@stand_in_only
def test_the_stand_in_is_announced_once_when_an_op_is_called(caplog):
    _mmcv_ops._announce.cache_clear()
    for _ in range(2):
        sys.modules['mmcv._ext'].nms(torch.zeros(1, 4), torch.ones(1), 0.5, 0)
    assert caplog.text.count('from torchvision') == 1


def test_the_core_runs_without_the_detection_stack():
    script = (
        'import sys\n'
        "sys.modules.update(dict.fromkeys(['mmcv', 'mmdet', 'mmyolo', 'torchvision']))\n"
        'from mmbatch.cli import main\n'
        "sys.exit(main(['train', 'rtmdet']))"
    )
    result = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True)
    assert result.returncode == 1
    fix = "pip install '.[lite]' in mmbatch's checkout"
    assert result.stderr == f'mmbatch train: error: this needs mmdet, which is not installed: {fix}\n'


def test_a_spawned_worker_can_unpickle_mmdets_types_first():
    from tests.helpers import make_item

    loader = torch.utils.data.DataLoader(
        [make_item(masks='bitmap')], None, num_workers=1, collate_fn=len, multiprocessing_context='spawn'
    )
    assert list(loader) == [2]


@stand_in_only
def test_mmcv_still_describes_its_environment():
    from mmcv.utils import collect_env

    found = collect_env()
    assert found['MMCV Compiler'] == found['MMCV CUDA Compiler'] == 'n/a'


FAMILY = """
import multiprocessing, sys

def report(depth):
    print(sorted({'torch', 'mmbatch', 'numpy', 'mmcv._ext'} & set(sys.modules)), flush=True)
    if depth:
        start(depth - 1)

def start(depth):
    child = multiprocessing.get_context('spawn').Process(target=report, args=(depth,))
    child.start()
    child.join()

if __name__ == '__main__':
    import mmbatch
    start(1)
"""


@stand_in_only
def test_spawned_processes_get_the_stand_in_without_importing_torch(tmp_path):
    (tmp_path / 'family.py').write_text(FAMILY)
    environment = {**os.environ, 'PYTHONPATH': str(Path(_mmcv_ops.__file__).parents[2])}
    result = subprocess.run(
        [sys.executable, 'family.py'], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == ["['mmcv._ext']"] * 2, result.stderr
    assert 'from torchvision' not in result.stderr
