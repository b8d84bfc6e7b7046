import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mmbatch._utils import CLASSES, pairwise, write_shapes, zip_strict
from tests.helpers import step
from tests.narrow import narrow_config

ROOT = Path(__file__).parents[2]


def launch(config, nodes, *arguments):
    """Run two ranks on loopback, as one node with two processes or as two nodes with one."""
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        port = probe.getsockname()[1]
    environment = dict(os.environ, PYTHON=sys.executable, PYTHONPATH=str(ROOT), NNODES=str(nodes), PORT=str(port))
    environment.update(CUDA_VISIBLE_DEVICES='', GLOO_SOCKET_IFNAME='lo')
    command = ['bash', ROOT / 'tools/dist_train.sh', config, str(2 // nodes), *arguments]
    logs = [config.with_name(f'node{node}.log') for node in range(nodes)]
    runs = []
    for node, log in enumerate(logs):
        with log.open('w') as file:
            runs.append(subprocess.Popen(command, env=dict(environment, NODE_RANK=str(node)), stdout=file, stderr=file))
    try:
        for run, log in zip_strict(runs, logs):
            assert run.wait(timeout=400) == 0, log.read_text()[-4000:]
    finally:
        for run in runs:
            run.terminate()


@pytest.mark.skipif(sys.platform != 'linux', reason='names the loopback interface')
def test_multi_scale_mixing_ema_and_a_rank_without_boxes(tmp_path):
    write_shapes(tmp_path, 'shapes', 12, size=(72, 96), object_size=(30, 40))
    cfg = narrow_config('rtmdet_recipe')
    cfg.custom_imports.imports.append('tests.engine.ranks')
    cfg.custom_hooks.append(dict(type='RecordSteps'))
    assert cfg.custom_hooks[0].type == 'EMAHook'
    cfg.model.data_preprocessor.transforms = [
        step('CachedMosaic', img_scale=(48, 48)),
        step('CachedMixUp', img_scale=(96, 96)),
        step('MultiScale', size_range=(64, 160), interval=1),
    ]
    dataset = cfg.train_dataloader.dataset
    dataset.update(data_root=str(tmp_path), ann_file='shapes.json', data_prefix=dict(img='images'))
    dataset.update(metainfo=dict(classes=CLASSES), pipeline=[dict(type='BackgroundOnRankOne'), *dataset.pipeline])
    cfg.train_dataloader.update(batch_size=2, num_workers=2, pin_memory=False)
    cfg.update(work_dir=str(tmp_path), randomness=dict(seed=3, diff_rank_seed=True))
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.train_cfg.max_epochs, cfg.default_hooks.checkpoint.interval = 2, 1
    cfg.dump(config := tmp_path / 'two_ranks.py')

    launch(config, 1)
    launch(config, 2, '--resume', str(tmp_path / 'epoch_1.pth'))

    rows = (tmp_path / 'results.csv').read_text().splitlines()[1:]
    assert [row.split(',')[:2] for row in rows] == [['1', '3'], ['2', '6']]

    first, second = ([*map(json.loads, (tmp_path / f'rank{rank}.jsonl').read_text().splitlines())] for rank in (0, 1))
    assert [step['iteration'] for step in first] == [0, 1, 2, 3, 4, 5, 3, 4, 5]
    for key in ('size', 'keys', 'weights'):
        assert [step[key] for step in first] == [step[key] for step in second]
    assert all(step['boxes'] for step in first) and not any(step['boxes'] for step in second)
    sizes = [step['size'] for step in first]
    assert sizes[3:6] == sizes[6:]
    assert all(one != other for one, other in pairwise(sizes[:6]))
