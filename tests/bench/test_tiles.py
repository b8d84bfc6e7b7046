import json
from importlib.util import find_spec

import torch

from mmbatch.bench import _tiles
from mmbatch.cli import main


def test_the_suite_runs_and_merges_without_a_fault(monkeypatch, tmp_path):
    monkeypatch.setattr(_tiles, '_SCENES', [(1300, 300)])
    monkeypatch.setattr(_tiles, '_BLOCK_CASES', [((4, 3, 8, 8), torch.float32, True)])
    monkeypatch.setattr(_tiles, '_HUGE', 136)
    monkeypatch.setattr(_tiles, '_TILE_OF_HUGE', 128)
    assert main(['bench', 'tiles', '--seconds', '0', '--json', str(tmp_path / 'bench.json')]) == 0
    merging, blocks, memory = json.loads((tmp_path / 'bench.json').read_text())['reports']
    assert (merging['rows'][0]['library'], merging['rows'][0]['wrong']) == ('mmbatch', 0)
    assert ('SAHI is not installed' in merging['note']) == (find_spec('sahi') is None)
    assert blocks['rows'][0]['fresh: to batch'] > 0 and len(memory['rows']) == 3
