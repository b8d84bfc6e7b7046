import json

import pytest

from mmbatch.cli import main


def rows_of(suite, folder, monkeypatch):
    monkeypatch.setattr('mmbatch.bench._data._PHOTO_PIXELS', 5e5)
    path = folder / 'results.json'
    assert main(['bench', suite, '--recipes', 'RTMDet', '--seconds', '0.01', '--json', str(path)]) == 0
    (report,) = json.loads(path.read_text())['reports']
    return {row['path']: row for row in report['rows']}


@pytest.mark.slow
def test_validation_is_timed_on_equal_inputs(tmp_path, monkeypatch):
    rows = rows_of('validation', tmp_path, monkeypatch)
    assert rows['stock']['times stock'] == 1
    assert all(float(rows[path]['inputs differ by']) < 1e-5 for path in ('--fast', '--fast --no-cache'))


@pytest.mark.slow
def test_every_path_of_a_whole_run_ends_on_the_same_map(tmp_path, monkeypatch):
    rows = rows_of('whole-run', tmp_path, monkeypatch)
    assert list(rows) == ['stock', '--fast', '--fast --no-cache']
    (metric,) = {row['mAP'] for row in rows.values()}
    assert float(metric) > 0
    for row in rows.values():
        shares = [int(row[stage].rstrip('%')) for stage in ('start-up', 'training', 'validation', 'metric')]
        assert sum(shares) == pytest.approx(100, abs=2)
