"""A training process for the tests to starve, interrupt and kill: ``python -m tests.engine.trainer MODE``."""

import ctypes
import importlib
import itertools
import multiprocessing
import os
import resource
import sys
import time
import warnings

from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch.collate import _slots
from tests.collate.plain_items import Numbered


def listed(items):
    return flat_collate(items, use_ms_training=True)


def main(mode):
    preprocessor = BatchPreprocessor(output='flat')
    if mode == 'few descriptors':
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for collate in (packed_collate, listed):
            kept = list(DataLoader(Numbered(64 * 150, side=8, ragged=True), 64, num_workers=1, collate_fn=collate))
            print(len(kept), len(preprocessor(kept[-1], True)['inputs']))
    elif mode == 'large batches':
        loader = DataLoader(Numbered(16 * 8, side=640), 16, num_workers=2, collate_fn=packed_collate)
        print(sum(len(preprocessor(batch, True)['inputs']) for batch in loader))
    elif mode == 'exit while unmapping':
        loader = DataLoader(Numbered(32, side=2048), 32, num_workers=1, collate_fn=packed_collate)
        print(sum(1 for _ in loader))
        while _slots._mappings:  # The slot leaves this table first, and its 400 MB then take a while to unmap.
            time.sleep(0.001)
    elif mode == 'closed proc':
        # Python itself may lie where only root can read it.
        for name in ('numpy.random', 'multiprocessing.resource_sharer', 'hmac', 'torch._dynamo'):
            importlib.import_module(name)
        list(DataLoader(range(1), num_workers=1, collate_fn=list))
        if os.getuid() == 0:
            os.setuid(65534)
        else:
            ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE, which is what setuid changes.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter('always')
            for collate in (packed_collate, flat_collate):
                loader = DataLoader(Numbered(6), 2, num_workers=1, collate_fn=collate)
                print(*(int(preprocessor(batch, True)['inputs'][0].max()) for _ in range(2) for batch in loader))
        print(sum('os.setuid' in str(warning.message) for warning in caught), 'warning about os.setuid')
    else:
        batches = iter(DataLoader(Numbered(10**7), 4, num_workers=2, collate_fn=packed_collate))
        for step in itertools.count():
            preprocessor(next(batches), True)
            if step == 10:
                print(*(worker.pid for worker in batches._workers), flush=True)


if __name__ == '__main__':
    multiprocessing.set_start_method('fork')  # As a Runner does.
    main(sys.argv[1])
