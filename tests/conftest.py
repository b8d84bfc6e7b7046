import gc
import multiprocessing
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine.logging import MessageHub, MMLogger
from mmengine.visualization import Visualizer

import mmbatch  # noqa: F401  (mmdet.models can't be imported on mmcv-lite before it)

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
