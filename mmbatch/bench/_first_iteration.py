"""The time from the start of a process to its first iteration: mmengine's own Runner beside ``mmbatch train``."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._utils import dicts_in, innermost_datasets
from ._data import data_options
from ._harness import Report
from ._stock import chosen, recipe_config

_WORKERS = 2
_BATCH_SIZE = 4
_STOCK = "mmengine's Runner"

# The stock side must not pay for importing mmbatch, so both sides get their few lines as text.
_STOP_HOOK = """
import json, pathlib, sys, time
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class StopHook(Hook):
    def before_train_iter(self, runner, **batch):
        pathlib.Path(runner.work_dir, 'reached.json').write_text(json.dumps([time.time(), time.process_time()]))
        sys.exit()
"""
_STOCK_SCRIPT = """
import pkgutil, runpy, sys
runpy.run_path(sys.argv[1], run_name='__spawned__')  # Without compiled ops, mmdet's models can't be imported.
if not hasattr(pkgutil, 'find_loader'):  # Nor can mmengine run on Python 3.14.
    import mmbatch
from mmengine.config import Config
from mmengine.runner import Runner

Runner.from_cfg(Config.fromfile(sys.argv[2])).train()
"""
_MMCV_OPS = Path(__file__).parents[1] / '_utils' / '_mmcv_ops.py'


def _write_config(name: str, data: dict[str, Any], folder: Path) -> Path:
    """Write the recipe with its real model and hooks, on ``data``, and with nothing to download."""
    cfg = recipe_config(name, data)
    cfg.train_dataloader.update(batch_size=_BATCH_SIZE, num_workers=_WORKERS)
    cfg.val_dataloader.num_workers = _WORKERS
    for dataset in innermost_datasets(cfg.val_dataloader.dataset):
        dataset.update(data)
    cfg.val_evaluator.ann_file = str(Path(data['data_root'], data['ann_file']))
    for part in dicts_in(cfg.model):
        if 'checkpoint' in (part.get('init_cfg') or ()):
            part['init_cfg'] = None
    cfg.load_from = None
    cfg.work_dir = str(folder / 'work')
    cfg.custom_imports = {'imports': ['stop_hook']}
    cfg.custom_hooks = [*(cfg.get('custom_hooks') or ()), {'type': 'StopHook'}]
    (folder / 'stop_hook.py').write_text(_STOP_HOOK)
    cfg.dump(folder / 'run.py')
    return folder / 'run.py'


def _seconds(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Run Python, and return the elapsed seconds and the main process's CPU seconds until its first batch is there."""
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get('PYTHONPATH')]))
    environment = {**os.environ, 'PYTHONPATH': path}
    launched = time.time()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, errors='replace')
    if done.returncode:
        raise RuntimeError(f'python {" ".join(arguments)} failed:\n{done.stderr}')
    reached, cpu_seconds = json.loads((folder / 'work' / 'reached.json').read_bytes())
    return reached - launched, cpu_seconds


def _rows(name: str, config: Path, rounds: int) -> Iterator[dict[str, Any]]:
    train = ['-m', 'mmbatch', 'train', str(config)]
    sides = {
        _STOCK: ['-c', _STOCK_SCRIPT, str(_MMCV_OPS), str(config)],
        'mmbatch train': train,
        'mmbatch train --fast': [*train, '--fast'],
    }
    results = [{side: _seconds(sides[side], config.parent) for side in sides} for _ in range(rounds)]
    medians = {side: [statistics.median(each) for each in zip(*(turn[side] for turn in results))] for side in sides}
    for side, (elapsed, cpu) in medians.items():
        yield {
            'recipe': name,
            'path': side,
            'seconds': elapsed,
            'of stock': elapsed / medians[_STOCK][0],
            'CPU seconds': cpu,
            'of stock, CPU': cpu / medians[_STOCK][1],
        }


def first_iteration(args: Namespace) -> Iterator[Report]:
    rounds = max(round(args.seconds), 1)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = data_options(args.data, scratch)
        for name in chosen(args.recipes, ('YOLOv8-s', 'RTMDet')):
            rows += _rows(name, _write_config(name, data, scratch), rounds)
    note = (
        f'From the start of the process until the first batch of {_BATCH_SIZE} has come from {_WORKERS} workers, with '
        f'the real model. Medians of {rounds} runs a side, in turns. CPU seconds are those of the main process.'
    )
    yield Report('The time to the first iteration', rows, note)
