import gc
import itertools
import json
import multiprocessing
import os
import sys
import weakref

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

# mmdet imports albumentations, which would ask PyPI for its newest version. Child processes inherit this.
os.environ['NO_ALBUMENTATIONS_UPDATE'] = '1'

import mmbatch  # noqa: F401  (mmdet.models can't be imported on mmcv-lite before it)
from mmbatch._utils import stand_in_for_xtcocotools, write_shapes, zip_strict
from mmbatch.config import SMALL_RTMDET
from tests.versions import FORMAT_CODE

STARTS = itertools.count()

settings.register_profile(
    'seeded', derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile('seeded')
# Newer versions also draw constants from our modules imported so far, which depends on the order of the tests.
if providers := sys.modules.get('hypothesis.internal.conjecture.providers'):
    providers._get_local_constants = lambda: providers._local_constants

if sys.platform == 'linux':  # As a Runner does. It is no longer the default in Python 3.14.
    multiprocessing.set_start_method('fork', force=True)


stand_in_for_xtcocotools()


def freeze_heap():
    """mmengine collects garbage for each dataset that it builds, and would walk through all imports every time."""
    gc.collect()
    gc.freeze()


def pytest_collection():
    gc.freeze()
    gc.disable()  # Importing the tests makes many objects, and hardly any garbage.


def pytest_collection_finish():
    gc.enable()
    freeze_heap()


def pytest_runtest_setup(item):
    if item.get_closest_marker('cuda') and not torch.cuda.is_available():
        pytest.skip('needs a CUDA device')


@pytest.fixture(scope='module', autouse=True)
def files_apart():
    """Each file starts without a default scope, and what it has imported is frozen after it."""
    DefaultScope._instance_dict.clear()
    yield
    freeze_heap()


@pytest.fixture(scope='module', autouse=True)
def plain_logs():
    """Skip yapf, the report of the environment and the curves: most of a small run. test_saved_config.py has them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FORMAT_CODE, lambda text, **_: (text, True))
        patch.setattr('mmengine.runner.runner.collect_env', dict)
        patch.setattr('mmbatch.engine._results._draw_curves', lambda rows, path: None)
        yield


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """Each test starts as a new process would: seeded, and with no runner's scope, iteration, log or visualizer."""
    torch.manual_seed(0)
    monkeypatch.setattr(DefaultScope, '_instance_dict', DefaultScope._instance_dict.copy())
    # A runner's logger is named by the second, so the next test's runner could get it, and with it this test's stdout.
    MMLogger._instance_dict.clear()
    MessageHub._instance_dict.clear()
    Visualizer._instance_dict.clear()
    return MessageHub.get_current_instance()


@pytest.fixture(autouse=True)
def runners(monkeypatch):
    """Give each Runner a time of its own, and keep it until the test ends.

    Runs that start within one second would share a logger and a log folder.
    """
    kept = []
    setup_env = Runner.setup_env

    def at_its_own_time(runner, settings):
        setup_env(runner, settings)
        runner._timestamp = f'20240101_{next(STARTS):06}'
        kept.append(runner)

    monkeypatch.setattr(Runner, 'setup_env', at_its_own_time)
    return kept


@pytest.fixture(autouse=True)
def stop_workers(runners, monkeypatch):
    """Stop the test's workers before its Runners go. The garbage collector would wait five seconds for each."""
    iterators = weakref.WeakSet()
    start = _MultiProcessingDataLoaderIter.__init__

    def start_and_note(iterator, loader):
        start(iterator, loader)
        iterators.add(iterator)

    monkeypatch.setattr(_MultiProcessingDataLoaderIter, '__init__', start_and_note)
    yield
    for iterator in list(iterators):
        iterator._shutdown_workers()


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
    """Options for the runs in shared fixtures, whose persistent workers ``stop_workers`` would not see."""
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
