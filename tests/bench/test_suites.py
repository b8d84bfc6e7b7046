"""The suites that have no test of their own run from end to end, at a tiny size."""

import json
import math
from importlib.util import find_spec

import pytest

from mmbatch.bench import _data, _toolboxes, _transfer
from mmbatch.cli import main


@pytest.mark.slow
@pytest.mark.parametrize(
    ('suite', 'needs'),
    [
        ('hand-over', 'mmdet'),
        ('soak', 'mmdet'),
        ('affine', 'torchvision.tv_tensors'),
        ('any-loop', 'torchvision.tv_tensors'),
        ('collates', 'torchvision.tv_tensors'),
        ('toolboxes', 'mmseg'),
    ],
)
def test_a_suite_gives_finite_numbers(suite, needs, tmp_path, monkeypatch):
    if not find_spec(needs):
        pytest.skip(f'{needs} is not installed')
    for name, workload in _data.WORKLOADS.items():
        monkeypatch.setitem(_data.WORKLOADS, name, workload._replace(batch_size=2, height=32, widths=(32, 32)))
    monkeypatch.setattr(_transfer, '_SOAK_BATCHES', 5)
    monkeypatch.setattr(_toolboxes, '_IMAGES', 2)
    monkeypatch.setattr(_toolboxes, '_POSE_BATCH', 2)
    assert main(['bench', suite, '--seconds', '0', '--json', str(tmp_path / 'out.json')]) == 0
    reports = json.loads((tmp_path / 'out.json').read_text())['reports']
    numbers = [cell for report in reports for row in report['rows'] for cell in row.values() if isinstance(cell, float)]
    assert numbers and all(0 <= number < math.inf for number in numbers)
