import faulthandler
import sys

import pytest


@pytest.fixture
def time_limit():
    """End the process with a traceback if the test hangs.

    No signal interrupts the evaluator's compiled code, and its pool of threads doesn't survive a fork.
    """
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
