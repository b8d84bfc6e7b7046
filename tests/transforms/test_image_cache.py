"""``--cache FOLDER``: it serves later runs, and never a stale or damaged image."""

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
from mmbatch.transforms import _image_cache, _image_pack, _image_stores, bytes_cached_in
from tests.transforms.forking import in_children

pytestmark = pytest.mark.quick

FORK = multiprocessing.get_context('fork')
ENTRY = 60 * 80 * 3 + 128  # With its header.
INDEX = _image_pack._FIRST_ENTRY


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
    monkeypatch.setattr(_image_stores, 'print_log', lambda message, **_: logged.append(message))
    return logged


def write(path, seed):
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 256, (120, 160, 3), np.uint8))


def pack(root):
    (path,) = root.glob('cache/*/*.pack1')
    return path


def entries(root):
    return bytes_cached_in(root / 'cache') / ENTRY


def epoch(root, scale=(80, 80), **settings):
    """Load every image through the cache, compare it with a fresh one, and return how many had to be decoded."""
    _image_stores._stores.clear()  # It is another run, and has checked nothing yet.
    cached, fresh = LoadShrunkImage([], scale, cache=str(root / 'cache'), **settings), LoadShrunkImage([], scale)
    decode, decoded = cached.decode, []
    cached.decode = lambda *arguments: decoded.append(1) or decode(*arguments)
    for path in sorted(root.glob('*.bmp')):
        ours, expected = cached(dict(img_path=path)), fresh(dict(img_path=path))
        np.testing.assert_equal(ours, expected)
        ours['img'][:] = 0  # Later steps work in place.
    return len(decoded)


def test_a_later_run_decodes_only_for_other_settings(root):
    assert [epoch(root), epoch(root), epoch(root, scale=(40, 40)), epoch(root)] == [12, 0, 12, 0]


@pytest.mark.parametrize('room', [100, 5])
def test_two_ranks_fill_it_at_once_within_its_limit(root, room):
    start, limit = FORK.Barrier(2), (room + 0.5) * ENTRY / 1e9

    def rank():
        start.wait()
        epoch(root, cache_size=limit)

    assert in_children(rank, rank) == [0, 0]
    kept = entries(root)
    assert kept == min(room, 12)
    assert epoch(root, cache_size=limit) == 12 - kept


def test_a_full_cache_says_so_once_and_serves_no_outdated_entry(root, warnings):
    limit = 3.5 * ENTRY / 1e9
    assert epoch(root, cache_size=limit) == 12
    assert entries(root) == 3
    (warning,) = warnings
    assert '--cache-size' in warning
    write(root / '0.bmp', 99)
    assert [epoch(root, cache_size=limit), epoch(root, cache_size=limit)] == [10, 10]


def test_a_kill_during_a_write_leaves_nothing_to_serve(root):
    def killed():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The kernel kills it in the middle of the pixels.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (INDEX + ENTRY // 2 + 1,) * 2)
        epoch(root)

    assert in_children(killed) == [-signal.SIGXFSZ]
    assert bytes_cached_in(root / 'cache') == ENTRY // 2 + 1
    assert [epoch(root), epoch(root)] == [12, 0]


def test_an_edited_image_is_decoded_again_even_with_its_old_size_and_date(root):
    epoch(root)
    before = os.stat(path := root / '3.bmp')
    write(path, 99)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [epoch(root), epoch(root), entries(root)] == [1, 0, 13]


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.mark.parametrize(
    ('damage', 'lost'),
    [
        (lambda data: b'', 12),
        (lambda data: data[:-1], 1),
        (lambda data: data + b'\0', 0),
        (lambda data: b'\xff' * INDEX + data[INDEX:], 12),
        (lambda data: flipped(data, INDEX + 108), 1),  # The image's height.
        (lambda data: flipped(data, INDEX + 5000), 1),
        (lambda data: flipped(data, len(data) - 1), 1),
        (lambda data: data[:-8192] + data[-4096:] + data[-8192:-4096], 1),
        (lambda data: data[:-4096] + bytes(4096), 1),
        (lambda data: data[:INDEX] + data[-ENTRY:] + data[INDEX + ENTRY :], 1),  # Another image's entry.
    ],
)
def test_damaged_and_foreign_entries_are_decoded_again(root, damage, lost):
    epoch(root)
    pack(root).write_bytes(damage(pack(root).read_bytes()))
    assert [epoch(root), epoch(root)] == [lost, 0]


def test_a_pack_that_is_cut_short_during_a_run_costs_only_speed(root):
    load = LoadShrunkImage([], cache=str(root / 'cache'))
    path = str(root / '0.bmp')
    for _ in range(2):
        load(dict(img_path=path))
    os.truncate(pack(root), INDEX + 200)
    np.testing.assert_array_equal(load(dict(img_path=path))['img'], cv2.imread(path))


def test_images_whose_keys_share_a_bucket_are_all_found(root, monkeypatch):
    monkeypatch.setattr(_image_pack, '_BUCKETS', 2)
    assert [epoch(root), epoch(root)] == [12, 0]


def test_a_run_checks_an_entry_and_a_copied_file_once_for_all_its_workers(root, monkeypatch):
    epoch(root)  # The files are new, so their entries have no stamps.
    monkeypatch.setattr(_image_cache, 'is_settled', lambda stamp: True)
    load = LoadShrunkImage([], (80, 80), cache=str(root / 'cache'))

    def load_all():
        for path in root.glob('*.bmp'):
            load(dict(img_path=path))

    assert in_children(load_all) == [0]
    monkeypatch.setattr(_image_stores, '_checksum', None)
    monkeypatch.setattr(_image_cache.CachedReader, '_read', None)
    load_all()


def test_it_works_without_a_store_in_memory_or_a_mapping(root, monkeypatch):
    monkeypatch.setattr(_image_stores, 'available_memory', lambda: 0)
    monkeypatch.setattr(_image_pack, '_may_map', lambda: False)
    assert [epoch(root), epoch(root)] == [12, 0]


def test_it_leaves_room_on_the_disk(root, warnings, monkeypatch):
    usage = shutil.disk_usage(root)._replace(total=10**11, free=10**10 + ENTRY // 2)
    monkeypatch.setattr(shutil, 'disk_usage', lambda _: usage)
    assert (epoch(root), entries(root)) == (12, 0)
    (warning,) = warnings
    assert 'only 10.0 GB left' in warning


def test_a_disk_that_fills_during_a_write_costs_only_speed(root, warnings):
    def nearly_full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (INDEX + ENTRY // 2,) * 2)
        assert epoch(root) == 12
        (warning,) = warnings
        assert 'cannot be written' in warning

    assert in_children(nearly_full) == [0]
    assert [epoch(root), epoch(root)] == [12, 0]


def test_a_read_only_folder_serves_what_it_has(root, warnings):
    epoch(root)
    write(root / '12.bmp', 12)

    def reader():
        if os.getuid() == 0:  # root may write anywhere.
            for path in root.glob('cache/**/*'):
                os.chown(path, 65534, -1)
            os.setuid(65534)
        assert [epoch(root), epoch(root)] == [1, 1]
        assert 'Permission denied' in warnings[0]

    pack(root).chmod(0o400)
    (folder := root / 'cache' / 'mmbatch-images').chmod(0o500)
    codes = in_children(reader)
    folder.chmod(0o755)
    assert codes == [0]


def test_the_folder_may_be_deleted_at_any_time(root, warnings, monkeypatch):
    add, calls = _image_pack.Pack.add, []

    def deleted_meanwhile(*arguments):
        calls.append(1)
        if len(calls) == 5:
            shutil.rmtree(root / 'cache')
        add(*arguments)

    monkeypatch.setattr(_image_pack.Pack, 'add', deleted_meanwhile)
    assert [epoch(root), epoch(root), epoch(root), warnings] == [12, 5, 0, []]
