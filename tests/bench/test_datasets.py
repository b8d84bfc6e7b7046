import json
import sys

import pytest

from mmbatch.cli import main


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='the benchmarks fork and read /proc')
def test_the_metric_and_start_up_suites_compare_like_with_like(tmp_path):
    assert main(['bench', 'metric', 'start-up', '--scale', '0.002', '--json', str(tmp_path / 'out.json')]) == 0
    metric, _, start_up = json.loads((tmp_path / 'out.json').read_text())['reports']
    assert [(row['equal metrics'], float(row['mAP']) > 0.1) for row in metric['rows']] == [(True, True)] * 2
    assert len(start_up['rows']) == 7
    assert {row['images'] for row in start_up['rows']} <= set(range(235, 238))  # Stock drops images without objects.
