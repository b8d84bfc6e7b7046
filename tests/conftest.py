import gc
import itertools
import json
import multiprocessing
import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

# mmdet imports albumentations, which would ask PyPI for its newest version. Child processes inherit this.
os.environ['NO_ALBUMENTATIONS_UPDATE'] = '1'

import mmbatch  # noqa: F401  (mmdet.models can't be imported on mmcv-lite before it)
from mmbatch._utils import write_shapes, zip_strict
from mmbatch.config import SMALL_RTMDET

settings.register_profile(
    'seeded', derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile('seeded')
# Newer versions also draw constants from our modules imported so far, which depends on the order of the tests.
if providers := sys.modules.get('hypothesis.internal.conjecture.providers'):
    providers._get_local_constants = lambda: providers._local_constants

if sys.platform == 'linux':  # As a Runner does. It is no longer the default in Python 3.14.
    multiprocessing.set_start_method('fork', force=True)


def pytest_collection_finish():
    """mmengine collects garbage for each dataset that it builds, and would walk through all imports every time."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker('cuda') and not torch.cuda.is_available():
        pytest.skip('needs a CUDA device')


@pytest.fixture(autouse=True)
def hub():
    """Each test starts as a new process would: seeded, and with no runner's iteration, log or visualizer."""
    torch.manual_seed(0)
    # A runner's logger is named by the second, so the next test's runner could get it, and with it this test's stdout.
    MMLogger._instance_dict.clear()
    MessageHub._instance_dict.clear()
    Visualizer._instance_dict.clear()
    return MessageHub.get_current_instance()


@pytest.fixture(scope='session')
def shapes_folder(tmp_path_factory):
    """Four training images, of which one has no objects, and two for validation, with awkward class names."""
    root = tmp_path_factory.mktemp('shapes')
    for seed, (split, count) in enumerate([('train', 4), ('val', 2)]):
        path = write_shapes(root, split, count, seed, size=(72, 96), object_size=(24, 40))
        coco = json.loads(path.read_text())
        coco['annotations'] = [entry for entry in coco['annotations'] if entry['image_id'] != 4]
        for category, name in zip_strict(coco['categories'], ["it's 细胞", '{{$NO_SUCH_VARIABLE}}', '$a_$']):
            category['name'] = name
        path.write_text(json.dumps(coco))
    return root


@pytest.fixture(scope='session')
def brief_workers():
    # Persistent workers that are left to the garbage collector stall a later test for five seconds each.
    return {f'{split}_dataloader.persistent_workers': False for split in ('train', 'val', 'test')}


@pytest.fixture(scope='session')
def small_options(shapes_folder, brief_workers):
    """Options that make the config for a user's own data train on ``shapes_folder`` in moments."""
    return {
        **SMALL_RTMDET,
        **brief_workers,
        'coco_folder.root': str(shapes_folder),
        'train_dataloader.batch_size': 2,
        'train_cfg.max_epochs': 2,
        'train_cfg.val_interval': 2,
        'model.test_cfg.max_per_img': 5,
    }


_STARTS = itertools.count()


@pytest.fixture(autouse=True)
def runs_apart(monkeypatch):
    """Runs that start within one second would share a logger and a log folder, so each gets a time of its own."""
    setup_env = Runner.setup_env

    def at_its_own_time(runner, settings):
        setup_env(runner, settings)
        runner._timestamp = f'20240101_{next(_STARTS):06}'

    monkeypatch.setattr(Runner, 'setup_env', at_its_own_time)


@pytest.fixture(autouse=True)
def plain_logs(monkeypatch):
    """Skip yapf and the report of the environment, which take most of a small run. test_saved_config.py has both."""
    monkeypatch.setattr('mmengine.config.config.FormatCode', lambda text, **_: (text, True), raising=False)
    monkeypatch.setattr('mmengine.runner.runner.collect_env', dict)
