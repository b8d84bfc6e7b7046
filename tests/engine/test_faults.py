"""Killed processes and starved machines."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from mmbatch import flat_collate, packed_collate
from tests.collate.plain_items import Numbered, in_slot

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
ROOT = Path(__file__).parents[2]
TRAINER = [sys.executable, '-m', 'tests.engine.trainer']


def slots(pid):
    """The inodes of the slots that a process has mapped. A slot has no name, so it lasts only while one does."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return {
            line.split()[4] for line in Path(f'/proc/{pid}/maps').read_text().splitlines() if 'memfd:mmbatch' in line
        }
    return set()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize('fault', ['killed worker', 'ctrl-c', 'killed trainer'])
def test_no_shared_memory_is_left_and_nothing_hangs(fault):
    options = dict(cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    # A test runner in the background ignores SIGINT, and its children would too.
    with subprocess.Popen(
        [*TRAINER, 'forever'], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as trainer:
        try:
            workers = [int(pid) for pid in next(line for line in trainer.stdout if line[0].isdigit()).split()]
            assert all(slots(pid) for pid in [trainer.pid, *workers])
            assert '/dev/shm/torch' not in Path(f'/proc/{trainer.pid}/maps').read_text()
            if fault == 'ctrl-c':
                os.killpg(trainer.pid, signal.SIGINT)
            else:
                os.kill(workers[0] if fault == 'killed worker' else trainer.pid, signal.SIGKILL)
            _, errors = trainer.communicate(timeout=60)  # The pipes close when the workers are gone too.
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)
    assert trainer.returncode != 0
    assert {'killed worker': 'DataLoader worker', 'ctrl-c': 'KeyboardInterrupt', 'killed trainer': ''}[fault] in errors
    eventually(lambda: not any(slots(pid) for pid in workers))


def test_the_trainer_lets_go_of_a_finished_workers_slots():
    before = slots(os.getpid())
    assert all(
        slots(os.getpid()) - before for _ in DataLoader(Numbered(20), 2, num_workers=2, collate_fn=packed_collate)
    )
    eventually(lambda: slots(os.getpid()) <= before)


@pytest.mark.parametrize('collate', [packed_collate, flat_collate])
def test_batches_come_in_slots_on_a_python_without_memfd_create(collate, monkeypatch):
    monkeypatch.delattr(os, 'memfd_create', raising=False)  # As in conda's.
    batches = DataLoader(Numbered(6), 2, num_workers=1, collate_fn=collate)
    assert [in_slot(batch['inputs'][0]) for batch in batches] == [True] * 3


def output(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stdout.splitlines() if line[:1].isdigit()]


def test_a_trainer_that_ends_while_a_slot_is_unmapped_exits_cleanly():
    assert output(*TRAINER, 'exit while unmapping') == ['1']


def test_more_batches_kept_than_there_are_file_descriptors():
    assert output(*TRAINER, 'few descriptors') == ['150 64'] * 2


def test_with_proc_closed_batches_arrive_after_one_warning():
    assert output(*TRAINER, 'closed proc') == ['0 2 4 0 2 4'] * 2 + ['1 warning about os.setuid']


def test_a_small_dev_shm():
    """The 64 MB of a default container, in a mount namespace of the test's own. Four batches are in flight: 105 MB."""
    small = [
        'unshare',
        '--map-root-user',
        '--mount',
        'sh',
        '-c',
        'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"',
        'sh',
    ]
    if subprocess.run([*small, 'true'], capture_output=True).returncode:
        pytest.skip('needs unprivileged mount namespaces')
    assert output(*small, *TRAINER, 'large batches') == ['128']
