"""The default cache: one copy for a run on a node, within a quarter of the memory, and gone with the run."""

import contextlib
import copy
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from torch import distributed
from torch.utils.data import DataLoader

from mmbatch import Fused, LoadResizedImage, LoadShrunkImage
from mmbatch._utils import CLASSES, _available_memory, available_memory, write_shapes
from mmbatch.config import build_loader, load_config
from mmbatch.config.convert import Options, make_fast
from mmbatch.structures import peek
from mmbatch.transforms import CachedReader, _image_cache, _image_stores
from mmbatch.transforms._image_pack import Pack
from mmbatch.transforms._image_stores import memory_store
from tests.helpers import assert_same
from tests.narrow import shrunk
from tests.stand_in import run_capped
from tests.transforms.forking import in_children

if sys.platform != 'linux':
    pytest.skip('only Linux shares the cache in memory', allow_module_level=True)
FORK = multiprocessing.get_context('fork')
COUNT = 12
IMAGE_BYTES = 120 * 160 * 3
GB = 10**9


@pytest.fixture(autouse=True)
def new_run(monkeypatch):
    """Each test begins without a store, and its files count as written long ago."""
    _image_stores._stores.clear()
    monkeypatch.setattr(_image_cache, 'is_settled', lambda stamp: True)


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path / f'{seed}.bmp', seed) for seed in range(COUNT)]


@pytest.fixture
def decodes(monkeypatch):
    """Returns how many images this process and its forks have decoded since it was last asked."""
    count = FORK.Value('i')
    decode = CachedReader.decode

    def counted(*arguments):
        with count.get_lock():
            count.value += 1
        return decode(*arguments)

    def take():
        value, count.value = count.value, 0
        return value

    monkeypatch.setattr(CachedReader, 'decode', counted)
    return take


def write(path, seed):
    cv2.imwrite(str(path), np.random.default_rng(seed).integers(0, 256, (120, 160, 3), np.uint8))
    return str(path)


def cached(*arguments, **settings):
    return LoadShrunkImage([], *arguments, cache=True, **settings)


def epoch(load, paths):
    for path in paths:
        np.testing.assert_array_equal(load(dict(img_path=path))['img'], cv2.imread(path))


def stores_open_in(pid='self'):
    """The bytes of memory that each store takes, by its inode."""
    stores = {}
    with contextlib.suppress(OSError):  # The process has ended.
        for link in Path(f'/proc/{pid}/fd').iterdir():
            if link.exists() and 'memfd:mmbatch-images' in os.readlink(link):
                stores[link.stat().st_ino] = link.stat().st_blocks * 512
    return stores


class Images:
    """Gives the inode of the store that a worker used, having checked an image from it."""

    def __init__(self, paths):
        self.paths = paths
        self.load = cached()

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        built_here = cached()  # As a mosaic's pre_transform is.
        epoch(self.load if index % 2 else built_here, [self.paths[index]])
        assert self.load._reader.store is built_here._reader.store
        return self.load._reader.store.address.inode


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine, a worker would now and then leave an image for the next epoch."""
    monkeypatch.setattr(_image_stores, '_SECONDS_TO_WAIT_IN_MEMORY', 30)


def test_a_hit_is_a_read_only_view_for_which_no_file_is_read(paths, decodes, monkeypatch):
    load = cached()
    epoch(load, paths)
    monkeypatch.setattr(CachedReader, '_read', None)
    first, second = (peek(load(dict(img_path=paths[0])), 'img').read() for _ in range(2))
    assert np.shares_memory(first, second) and not first.flags.writeable
    epoch(load, paths)
    assert decodes() == COUNT


@pytest.mark.parametrize('persistent', [False, True])
def test_forked_workers_decode_each_image_once(paths, decodes, patient, persistent):
    loader = DataLoader(Images(paths), None, shuffle=True, num_workers=2, persistent_workers=persistent)
    assert {inode for _ in range(3) for inode in loader} == {memory_store().address.inode}
    assert decodes() == COUNT


@pytest.mark.slow
def test_spawned_workers_fill_the_store_of_their_parent(paths):
    images = Images(paths)
    loader = DataLoader(images, None, num_workers=1, multiprocessing_context='spawn')
    assert set(loader) == {memory_store().address.inode}
    assert memory_store().quota.images == COUNT


def test_a_pickle_leads_another_process_to_the_store_and_does_no_harm_once_that_is_gone(paths, decodes):
    load = cached()
    content = pickle.dumps(load)

    def unrelated():
        _image_stores._stores.clear()
        epoch(pickle.loads(content), paths)

    assert in_children(unrelated) == [0]
    epoch(copy.deepcopy(load), paths)
    assert decodes() == COUNT
    inode = memory_store().address.inode
    del load
    gc.collect()
    assert inode not in stores_open_in()
    epoch(pickle.loads(content), paths)


def test_two_ranks_with_two_workers_each_hold_one_copy_and_another_run_has_its_own(paths, decodes, patient):
    found = FORK.SimpleQueue()

    def rank(port, number, world_size):
        os.environ['GLOO_SOCKET_IFNAME'] = 'lo'
        distributed.init_process_group('gloo', f'tcp://127.0.0.1:{port}', rank=number, world_size=world_size)
        images = Images(paths)
        inodes = set()
        for shift in range(2):  # Each rank then gets the images that the other had.
            share = range((number + shift) % world_size, COUNT, world_size)
            inodes.update(DataLoader(images, None, sampler=share, num_workers=2))
            distributed.barrier()
        (inode,) = inodes
        found.put((world_size, inode, memory_store().quota.images, stores_open_in()[inode]))
        distributed.barrier()

    with socket.create_server(('127.0.0.1', 0)) as one, socket.create_server(('127.0.0.1', 0)) as other:
        ports = one.getsockname()[1], other.getsockname()[1]
    jobs = [lambda: rank(ports[0], 0, 2), lambda: rank(ports[0], 1, 2), lambda: rank(ports[1], 0, 1)]
    assert in_children(*jobs) == [0, 0, 0]
    alone, first, second = sorted(found.get() for _ in jobs)
    assert first == second and first[1] != alone[1]
    assert first[2] == COUNT and COUNT * IMAGE_BYTES < first[3] < 1.2 * COUNT * IMAGE_BYTES
    assert decodes() == 2 * COUNT


def test_a_rank_takes_over_from_one_that_has_ended(monkeypatch):
    values = distributed.HashStore()
    monkeypatch.setattr(distributed.distributed_c10d, '_get_default_store', lambda: values)
    create, first_on_this_node = _image_stores.MemoryStore.create, _image_stores._first_on_this_node
    second, third = create(), create()
    first_on_this_node(create())
    assert first_on_this_node(second) is second
    assert first_on_this_node(third).address.inode == second.address.inode


def test_a_later_pipeline_shares_the_images_to_which_it_would_give_the_same_pixels(tmp_path, decodes):
    path = str(tmp_path / 'a.jpg')
    cv2.imwrite(path, np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8))
    stages = [
        (((160, 160), 'box', True), 1),
        (((320, 320), 'edges', False), 0),
        ((), 0),
        (((80, 80), 'box', True), 1),
        (((70, 70), 'edges', False), 0),
        (((70, 70), 'edges', True), 1),
    ]
    loaders = [cached(*arguments) for arguments, _ in stages]
    for load, (arguments, count) in zip(loaders, stages):
        expected = LoadShrunkImage([], *arguments)(dict(img_path=path))
        decodes()
        assert_same(dict(load(dict(img_path=path))), dict(expected))
        assert decodes() == count
    assert cached(color_type='grayscale')(dict(img_path=path))['img'].ndim == 2


@pytest.mark.parametrize(
    'steps',
    [
        lambda: [cached()],
        lambda: [cached(), Fused([dict(type='mmbatch.RandomFlip', prob=0.0)])],
        lambda: [LoadResizedImage([dict(type='mmdet.Resize', scale=(80, 60))], True)],
        lambda: [LoadResizedImage([dict(type='mmdet.Resize', scale=(160, 120))], True)],
    ],
)
def test_a_step_that_edits_the_image_in_place_spoils_nothing(paths, decodes, steps):
    pipeline = Compose(steps())
    images = []
    for _ in range(3):
        results = pipeline(dict(img_path=paths[0]))
        images.append(results['img'].copy())
        results['img'][:] = 0
        assert not results['img'].any()
    assert images[0].any() and (images[0] == images[1]).all() and (images[0] == images[2]).all()
    assert decodes() == 1


def test_an_image_that_validation_enlarges_is_resized_once_a_pass(paths, monkeypatch):
    resize, calls = cv2.resize, []
    monkeypatch.setattr(cv2, 'resize', lambda *given, **named: calls.append(1) or resize(*given, **named))
    load = LoadResizedImage([dict(type='mmdet.Resize', scale=(320, 240))], True)
    assert_same(load(dict(img_path=paths[0])), load(dict(img_path=paths[0])))
    assert len(calls) == 2


@pytest.mark.parametrize('is_settled', [True, False])
def test_a_file_that_is_edited_during_the_run_is_decoded_again(paths, decodes, monkeypatch, is_settled):
    monkeypatch.setattr(_image_cache, 'is_settled', lambda stamp: is_settled)
    load = cached()
    epoch(load, paths)
    earlier = peek(load(dict(img_path=paths[3])), 'img').read()
    expected = earlier.copy()
    time.sleep(0.02)  # The file system's clock has ticks.
    write(paths[3], 99)
    for _ in range(2):
        epoch(load, paths)
    assert decodes() == COUNT + 1
    np.testing.assert_array_equal(earlier, expected)  # A mosaic may still have it for a partner.


@pytest.mark.parametrize(
    'name', ['mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py', 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py']
)
def test_samples_are_the_same_with_and_without_the_cache(name, tmp_path, decodes):
    pytest.importorskip(name.partition('::')[0])
    write_shapes(tmp_path, 'all', 4, size=(72, 96), object_size=(24, 40))
    data = dict(data_root=str(tmp_path), ann_file='all.json', data_prefix=dict(img='images'))
    stock = load_config(name)
    for loader in (stock.train_dataloader, stock.val_dataloader):
        loader.update(batch_size=2, num_workers=0, persistent_workers=False, pin_memory=False)
        steps = [step for step in loader.dataset.pipeline if 'Albu' not in step['type']]
        loader.dataset.update(data, metainfo=dict(classes=CLASSES), pipeline=shrunk(steps))

    def three_epochs(**options):
        cfg = copy.deepcopy(stock)
        make_fast(cfg, Options(**options))
        np.random.seed(0)
        with DefaultScope.overwrite_default_scope(cfg.default_scope):
            datasets = build_loader(cfg).dataset, Runner.build_dataloader(cfg.val_dataloader).dataset
            return [dict(dataset[index]) for _ in range(3) for dataset in datasets for index in range(4)]

    ours = three_epochs()
    assert decodes() == 4 + 4
    for mine, other in zip(ours, three_epochs(no_cache=True)):
        assert torch.equal(mine['inputs'], other['inputs'])
        assert_same(mine['data_samples'], other['data_samples'])


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Returns a function that describes a job's cgroup, in files like the kernel's, on a machine with 100 GB left."""
    proc = tmp_path / 'proc'
    (proc / 'self').mkdir(parents=True)
    (proc / 'meminfo').write_text(f'MemFree: 1 kB\nMemAvailable: {100 * GB // 1024} kB\nHugePages_Total: 0\n')
    monkeypatch.setattr(_available_memory, '_PROC', proc)

    def describe(limit, used=0, page_cache=0, version=2, root='/', limited='job', limit_file='memory.max'):
        mount = tmp_path / 'cgroup'
        names, kind = ('0:', 'cgroup2 cgroup2 rw') if version == 2 else ('4:cpu,memory', 'cgroup cgroup rw,cpu,memory')
        (proc / 'self/cgroup').write_text(f'7:pids:/other\n{names}:{root.rstrip("/")}/job/task\n')
        (proc / 'self/mountinfo').write_text(
            f'20 1 8:1 / / rw - ext4 /dev/sda1 rw\n40 36 0:36 {root} {mount} rw shared:9 - {kind}\n'
        )
        for part in ('', 'job', 'job/task'):
            if version == 2:
                files = {'memory.max': 'max', 'memory.high': 'max', 'memory.current': used}
                files['memory.stat'] = f'shmem 5\nactive_file 0\ninactive_file {page_cache}'
            else:
                limit_file = 'memory.limit_in_bytes'
                files = {limit_file: 2**63 - 4096, 'memory.usage_in_bytes': used}
                files['memory.stat'] = f'total_active_file {page_cache}\ntotal_inactive_file 0'
            if part == limited:
                files[limit_file] = limit
            (mount / part).mkdir(exist_ok=True)
            for name, content in files.items():
                (mount / part / name).write_text(f'{content}\n')

    return describe


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('root', ['/', '/docker/abc'])
@pytest.mark.parametrize('limited', ['', 'job', 'job/task'])
def test_the_limit_of_any_cgroup_above_the_process_counts(container, version, root, limited):
    container(8 * GB, 5 * GB, 2 * GB, version, root, limited)
    assert available_memory() == 5 * GB


def test_the_tightest_limit_counts_and_an_unknown_system_has_no_cache(container, tmp_path, paths):
    container(800 * GB)
    assert available_memory() == 100 * GB
    container(GB, limit_file='memory.high')
    assert available_memory() == GB
    (tmp_path / 'proc/meminfo').unlink()
    load = cached()
    assert load._reader.store is None
    epoch(load, paths)


def test_under_a_memory_limit_a_part_is_cached_and_memory_is_then_level(container, paths, decodes, monkeypatch):
    logged = []
    monkeypatch.setattr(_image_stores, 'print_log', lambda message, **_: logged.append(message))
    monkeypatch.setattr(_image_stores, '_MEMORY_RESERVE', 0)
    container(limit=GB + 22 * IMAGE_BYTES, used=GB)
    training = cached()
    validation = LoadResizedImage([dict(type='mmdet.Resize', scale=(150, 110))], True)
    inode = memory_store().address.inode
    epoch(training, paths)
    taken = stores_open_in()[inode]
    assert memory_store().quota.images == 5 and memory_store()._pack.size <= 22 * IMAGE_BYTES / 4
    (message,) = logged
    assert '5 images' in message

    container(limit=100 * GB)
    monkeypatch.setattr(_image_stores.MemoryStore, '_locked', None)  # A miss now costs a lookup, and no more.
    monkeypatch.setattr(_image_cache._File, 'digest', None)
    decodes()
    for _ in range(3):
        epoch(training, paths)
        validation(dict(img_path=paths[0]))
    assert decodes() == 3 * (COUNT - 5 + 1)
    assert stores_open_in()[inode] == taken


def test_it_stops_growing_when_the_run_has_taken_all_but_a_gigabyte_meanwhile(container, paths, monkeypatch):
    monkeypatch.setattr(_image_stores, '_GRANT', 0)
    container(limit=8 * GB)
    load = cached()
    epoch(load, paths[:3])
    container(limit=8 * GB, used=7 * GB)
    epoch(load, paths)
    assert memory_store().quota.images == 3


def test_a_run_survives_limits_on_its_address_space_and_on_the_size_of_files(paths, decodes):
    import resource

    def run():
        load = cached()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20 + 5 * IMAGE_BYTES,) * 2)  # The write fails, as without memory.
        for _ in range(2):
            epoch(load, paths)
        assert not memory_store()._pack._mapping

    assert run_capped(run) == ''
    assert decodes() == 2 * COUNT - 4


def test_a_worker_that_is_killed_or_suspended_with_the_lock_holds_nobody_up(paths, decodes, monkeypatch):
    load = cached()

    def worker():
        monkeypatch.setattr(Pack, 'write', lambda *_: os.kill(os.getpid(), signal.SIGSTOP))  # Before it publishes.
        epoch(load, paths[1:])

    epoch(load, paths[:1])
    child = FORK.Process(target=worker)
    child.start()
    os.waitid(os.P_PID, child.pid, os.WSTOPPED)
    epoch(load, paths)
    assert memory_store().quota.images == 1
    child.kill()
    child.join()
    decodes()
    for _ in range(2):
        epoch(load, paths)
    assert decodes() == COUNT - 1


def test_nothing_is_left_after_kill_9(paths, monkeypatch):
    monkeypatch.setattr(torch.utils.data._utils.worker, 'MP_STATUS_CHECK_INTERVAL', 0.1)
    before = set(os.listdir('/dev/shm'))
    receiver, sender = FORK.Pipe(duplex=False)

    def run():
        loader = DataLoader(Images(paths), None, num_workers=2, persistent_workers=True)
        (inode,) = set(loader)
        sender.send((inode, [worker.pid for worker in loader._iterator._workers]))
        time.sleep(60)

    child = FORK.Process(target=run)
    child.start()
    assert receiver.poll(60)
    inode, workers = receiver.recv()
    assert all(inode in stores_open_in(pid) for pid in (child.pid, *workers))
    (link,) = (each for each in Path(f'/proc/{child.pid}/fd').iterdir() if each.stat().st_ino == inode)
    assert link.stat().st_nlink == 0 and link.stat().st_mode & 0o077 == 0  # It has no name that could outlive them.
    child.kill()
    child.join()
    deadline = time.monotonic() + 30
    while any(inode in stores_open_in(pid) for pid in workers) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(inode in stores_open_in(pid) for pid in ('self', *workers))
    assert not [name for name in set(os.listdir('/dev/shm')) - before if 'mmbatch' in name]
