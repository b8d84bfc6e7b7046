import json

import pytest

from mmbatch.cli import main


@pytest.mark.slow
def test_each_side_reaches_its_first_iteration(tmp_path):
    path = tmp_path / 'results.json'
    assert main(['bench', 'first-iteration', '--recipes', 'YOLOX', '--seconds', '0.01', '--json', str(path)]) == 0
    (report,) = json.loads(path.read_text())['reports']
    assert [row['path'] for row in report['rows']] == ["mmengine's Runner", 'mmbatch train', 'mmbatch train --fast']
    assert report['rows'][0]['of stock'] == 1
    assert all(row['seconds'] > 0 for row in report['rows'])
