"""The benchmarks for a GPU run from end to end, at a tiny scale."""

import math
from argparse import Namespace
from importlib.util import find_spec

import torch

from mmbatch.bench import _device_work, _gpu
from mmbatch.bench._data import Workload
from tests.devices import triton_kernel


def test_the_gpu_suite_runs_on_the_cpu():
    setup = _gpu.Setup(torch.device('cpu'), 0, Workload(1, 16, (32, 32), 2), 32, batch_size=2, workers=(1,), calls=1)
    with triton_kernel(interpreted=True):
        transfer, rendering, *training = reports = _gpu.measure(setup)
    assert [row['path'] for row in transfer.rows][-2:] == ['mmbatch, torch', 'mmbatch, triton']
    assert {'torch', 'triton', 'a copy of the output'} <= {row['renderer'] for row in rendering.rows}
    paths = {'stock', *(f'--to {to}, {name}' for to in ('workers', 'device') for name in ('torch', 'triton'))}
    assert [report.title.split(':')[0] for report in training] == ['Training RTMDet-tiny', 'Training YOLOv8-s']
    assert all(paths <= report.rows[0].keys() for report in training[: 2 if find_spec('mmyolo') else 1])
    numbers = [cell for report in reports for row in report.rows for cell in row.values() if isinstance(cell, float)]
    assert all(0 < number < math.inf for number in numbers)


def test_timing_needs_nothing_that_torch_2_3_lacks(monkeypatch):
    monkeypatch.delattr(torch, 'get_device_module', raising=False)
    assert _gpu.Setup(torch.device('cpu'), 0).milliseconds(int) > 0


def test_the_gpu_suite_says_that_it_was_skipped(monkeypatch):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    (report,) = _gpu.gpu(Namespace(seconds=0))
    assert report.rows == [{'result': 'skipped: there is no CUDA device, so nothing was measured'}]


def test_the_hosts_share_adds_up():
    (report,) = _device_work.host(Namespace(data=None, seconds=0))
    times = {row['stage']: row['ms an image'] for row in report.rows}
    assert list(times) == ['decoding alone', 'load', 'collate', 'pin', 'plan, table and emit', 'all but rendering']
    assert math.isclose(sum(list(times.values())[1:-1]), times['all but rendering'])
