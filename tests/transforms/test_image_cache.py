import errno
import multiprocessing
import os
import resource
import shutil
import signal
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmbatch import LoadShrunkImage
from mmbatch._utils import _cache_folder
from mmbatch.transforms import _image_cache

pytestmark = pytest.mark.quick

FORK = multiprocessing.get_context('fork')
ENTRY = 60 * 80 * 3


@pytest.fixture
def root():
    """A folder that another user can enter, with twelve images of one size."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        for seed in range(12):
            write(Path(name, f'{seed}.bmp'), seed)
        yield Path(name)


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(_image_cache, 'print_log', lambda message, **_: logged.append(message))
    return logged


def write(path, seed):
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 256, (120, 160, 3), np.uint8))


def entries(root):
    return sorted(path for path in root.glob('cache/*/*') if not path.name.startswith('claimed'))


def epoch(root, scale=(80, 80), **settings):
    """Load every image through the cache, compare it with a fresh one, and return how many had to be decoded."""
    cached, fresh = LoadShrunkImage([], scale, cache=str(root / 'cache'), **settings), LoadShrunkImage([], scale)
    decode, decoded = cached.decode, []
    cached.decode = lambda *arguments: decoded.append(1) or decode(*arguments)
    for path in sorted(root.glob('*.bmp')):
        ours, expected = cached(dict(img_path=path)), fresh(dict(img_path=path))
        np.testing.assert_equal(ours, expected)
        ours['img'][:] = 0  # Later steps work in place.
    return len(decoded)


def in_children(*jobs):
    children = [FORK.Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_a_later_run_decodes_only_for_other_settings(root):
    assert [epoch(root), epoch(root), epoch(root, scale=(40, 40)), epoch(root)] == [12, 0, 12, 0]


@pytest.mark.parametrize('room', [100, 5])
def test_two_ranks_fill_it_at_once_within_its_limit(root, room):
    start, limit = FORK.Barrier(2), room * 4 * 4096 / 1e9

    def rank():
        start.wait()
        epoch(root, cache_size=limit)

    assert in_children(rank, rank) == [0, 0]
    kept = len(entries(root))
    assert kept == 12 if room == 100 else 0 < kept <= room
    assert epoch(root, cache_size=limit) == 12 - kept


def test_a_full_cache_says_so_once_and_still_renews_its_entries(root, warnings):
    limit = 3.5 * ENTRY / 1e9
    assert epoch(root, cache_size=limit) == 12
    assert sum(path.stat().st_size for path in root.glob('cache/*/*')) <= limit * 1e9
    (warning,) = warnings
    assert '--cache-size' in warning
    write(root / '0.bmp', 99)
    assert [epoch(root, cache_size=limit), epoch(root, cache_size=limit)] == [10, 9]


def test_a_kill_during_a_write_leaves_nothing_to_serve(root):
    def killed():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The kernel kills it in the middle of the pixels.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (ENTRY // 2, ENTRY // 2))
        epoch(root)

    assert in_children(killed) == [-signal.SIGXFSZ]
    assert [path.stat().st_size for path in entries(root)] == [ENTRY // 2]
    assert [epoch(root), epoch(root)] == [12, 0]


def test_an_edited_image_is_decoded_again_even_with_its_old_size_and_date(root):
    epoch(root)
    before = os.stat(path := root / '3.bmp')
    write(path, 99)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [epoch(root), epoch(root), len(entries(root))] == [1, 0, 12]


def test_damaged_and_foreign_entries_are_decoded_again(root):
    epoch(root)
    paths = entries(root)
    damages = [
        lambda data: b'',
        lambda data: data[:-1],
        lambda data: data + b'\0',
        lambda data: data[:17] + b'\xff' + data[18:],
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:40] + data[4136:8232] + data[40:4136] + data[8232:],
        lambda data: paths[-1].read_bytes(),
    ]
    for path, damage in zip(paths, damages):
        path.write_bytes(damage(path.read_bytes()))
    assert [epoch(root), epoch(root)] == [len(damages), 0]


def test_it_leaves_room_on_the_disk(root, warnings, monkeypatch):
    usage = shutil.disk_usage(root)._replace(total=10**11, free=10**10 + ENTRY // 2)
    monkeypatch.setattr(shutil, 'disk_usage', lambda _: usage)
    assert (epoch(root), entries(root)) == (12, [])
    (warning,) = warnings
    assert 'only 10.0 GB left' in warning


def test_a_disk_that_fills_during_a_write_costs_only_speed(root, warnings, monkeypatch):
    def nearly_full(path, mode, **options):
        file = open(path, mode, **options)  # noqa: SIM115
        if mode == 'wb':
            with file:
                file.write(b'half')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    monkeypatch.setattr(_cache_folder, 'open', nearly_full, raising=False)
    assert (epoch(root), entries(root)) == (12, [])
    (warning,) = warnings
    assert 'No space left' in warning


def test_a_read_only_folder_serves_what_it_has(root, warnings):
    epoch(root)
    entries(root)[0].unlink()

    def reader():
        if os.getuid() == 0:  # root may write anywhere.
            for path in root.glob('cache/**/*'):
                os.chown(path, 65534, -1)
            os.setuid(65534)
        assert [epoch(root), epoch(root)] == [1, 1]
        assert 'Permission denied' in warnings[0]

    (folder := root / 'cache' / 'mmbatch-images').chmod(0o500)
    codes = in_children(reader)
    folder.chmod(0o755)
    assert codes == [0]


def test_the_folder_may_be_deleted_at_any_time(root, warnings, monkeypatch):
    replace, calls = os.replace, []

    def deleted_meanwhile(*paths):
        calls.append(1)
        if len(calls) == 5:
            shutil.rmtree(root / 'cache')
        replace(*paths)

    monkeypatch.setattr(os, 'replace', deleted_meanwhile)
    assert [epoch(root), epoch(root), epoch(root), warnings] == [12, 5, 0, []]
