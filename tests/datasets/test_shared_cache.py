"""``--cache`` among other users and machines, and behind links: it leaks nothing, and serves nothing stale."""

import errno
import os
import shutil
import socket
import stat
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmengine.registry import DATASETS, TRANSFORMS, DefaultScope

from mmbatch.transforms import bytes_cached_in
from tests.stand_in import BOX, paint, run_capped, write_coco

if sys.platform == 'win32':
    pytest.skip('needs owners, modes and flock', allow_module_level=True)
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason='only root can give a file away')


@pytest.fixture
def data(tmp_path):
    return write_coco(tmp_path / 'data')


@pytest.fixture
def cache(tmp_path):
    (tmp_path / 'cache').mkdir()
    (tmp_path / 'cache').chmod(0o1777)
    return tmp_path / 'cache'


@pytest.fixture
def settled(monkeypatch):
    """All files are old enough for their stamps to count."""
    now = time.time_ns
    monkeypatch.setattr(time, 'time_ns', lambda: now() + 10**10)


def first_sample(data, cache, kind='CocoFolderDataset', images='images'):
    with DefaultScope.overwrite_default_scope('mmdet'):
        config = dict(
            type=f'mmbatch.{kind}',
            data_root=str(data),
            ann_file='train.json',
            data_prefix=dict(img=images),
            metainfo=dict(classes=('red', 'green')),
            pipeline=[dict(type='mmbatch.LoadShrunkImage', transforms=[], cache=str(cache))],
            cache=str(cache),
        )
        return DATASETS.build(config)[0]


def entries(cache):
    """The inode of each, which changes when it is written again."""
    return {path: path.stat().st_ino for name in ('?' * 32, '*.pack1') for path in cache.glob(f'*/{name}')}


def test_nobody_else_can_read_the_entries(data, cache):
    (cache / 'mmbatch-images').mkdir(0o755)
    for image in data.glob('images/*'):
        image.chmod(0o600)
    first_sample(data, cache)
    assert {path.parent.name for path in entries(cache)} == {'mmbatch-images', 'mmbatch-annotations'}
    assert {stat.S_IMODE(path.stat().st_mode) for path in entries(cache)} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in cache.iterdir()} == {0o700}


@pytest.mark.parametrize('how', ['mode', pytest.param('owner', marks=as_root)])
def test_an_entry_that_somebody_else_could_write_is_not_loaded(data, cache, how):
    first_sample(data, cache)
    for path in entries(cache):
        os.link(path, path.parents[2] / path.name)  # So that its inode isn't used again.
        if how == 'mode':
            path.chmod(0o666)
        else:
            os.chown(path, NOBODY, -1)
    before = entries(cache)
    first_sample(data, cache)
    assert not before.items() & entries(cache).items()


@as_root
def test_a_second_user_gets_folders_of_their_own(data, cache):
    first_sample(data, cache)
    theirs = entries(cache)
    for path in cache.rglob('*'):
        os.chown(path, NOBODY, -1)
    first_sample(data, cache)
    assert {path.parent.name for path in entries(cache).keys() - theirs} == {
        'mmbatch-images-0',
        'mmbatch-annotations-0',
    }
    assert theirs.items() < entries(cache).items()


def test_nothing_is_kept_where_modes_do_not_hold(data, cache, monkeypatch):
    for name in ('mmbatch-images', 'mmbatch-annotations'):
        (cache / name).mkdir(0o755)
    monkeypatch.setattr(os, 'chmod', lambda *_: None)
    assert first_sample(data, cache)['img'].shape == (100, 100, 3)
    assert not entries(cache)


@pytest.mark.parametrize('code', [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_dead_machines_lock_holds_nobody_up(data, cache, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    first_sample(data, cache, 'CocoDataset')
    for path in entries(cache):
        path.unlink()
    for lock in cache.glob('*/*.lock'):
        lock.write_text('4242\nanother-node\n')
    monkeypatch.setattr('fcntl.flock', flock)
    assert run_capped(lambda: first_sample(data, cache, 'CocoDataset'), seconds=20) == ''
    assert len(entries(cache)) == 2


@pytest.mark.parametrize('kind', ['CocoDataset', 'CocoFolderDataset'])
def test_a_path_through_a_link_and_up_is_the_one_that_stock_reads(tmp_path, data, cache, kind):
    (data / 'labels').mkdir()
    shutil.copy(data / 'train.json', data / 'labels')
    (tmp_path / 'link').symlink_to(data / 'labels')
    for number in range(2):
        paint(tmp_path / 'images' / f'train{number}.png', [('blue', BOX)])
    stock = LoadImageFromFile()(dict(img_path=str(tmp_path / 'link/../images/train0.png')))
    for _ in range(2):
        np.testing.assert_array_equal(first_sample(tmp_path / 'link', cache, kind, '../images')['img'], stock['img'])


@pytest.fixture
def one_tick(monkeypatch):
    """The clock stands still for all BMP files, as it does for those that are written within one of its ticks."""
    real_stat = os.stat
    moment = time.time_ns()

    def frozen(path, **options):
        status = real_stat(path, **options)
        if not str(path).endswith('.bmp'):
            return status
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith('st_')}
        return SimpleNamespace(**dict(fields, st_mtime_ns=moment, st_ctime_ns=moment))

    monkeypatch.setattr(os, 'stat', frozen)


def red_of(path, cache):
    load = TRANSFORMS.build(dict(type='mmbatch.LoadShrunkImage', transforms=[], cache=str(cache)))
    return load(dict(img_path=str(path)))['img'][..., 2].max()


def test_two_folders_of_one_tick_trade_names(tmp_path, cache, one_tick, settled):
    image = paint(tmp_path / 'a' / '0.bmp', [('red', BOX)])
    paint(tmp_path / 'b' / '0.bmp', [('green', BOX)])
    assert red_of(image, cache) == 255
    (tmp_path / 'a').rename(tmp_path / 'c')
    (tmp_path / 'b').rename(tmp_path / 'a')
    assert red_of(image, cache) == 0


def test_an_image_is_written_twice_in_one_tick(tmp_path, cache, one_tick):
    assert red_of(paint(tmp_path / '0.bmp', [('red', BOX)]), cache) == 255
    assert red_of(paint(tmp_path / '0.bmp', [('green', BOX)]), cache) == 0


def test_an_image_with_its_old_stamp_is_not_read(tmp_path, cache, one_tick, request):
    image = paint(tmp_path / '0.bmp', [('red', BOX)])
    request.getfixturevalue('settled')
    red_of(image, cache)
    image.write_bytes(bytes(image.stat().st_size))
    assert red_of(image, cache) == 255


def test_machines_with_a_copy_of_the_data_each_replace_no_entry(tmp_path, data, cache, monkeypatch, settled):
    data.rename(tmp_path / 'first')
    time.sleep(0.02)  # So that the copy has other times.
    shutil.copytree(tmp_path / 'first', tmp_path / 'second')
    written = []

    def run_on(machine):
        monkeypatch.setattr(socket, 'gethostname', lambda: machine)
        (tmp_path / machine).rename(data)
        first_sample(data, cache)
        data.rename(tmp_path / machine)

    replace = os.replace
    monkeypatch.setattr(os, 'replace', lambda draft, path: written.append(path) or replace(draft, path))
    for machine in ('first', 'second', 'first', 'second'):
        run_on(machine)
    assert len(written) == len(set(written))
    assert bytes_cached_in(cache) == pytest.approx(100 * 100 * 3, rel=0.01)


def test_machines_share_an_entry_and_drop_those_long_unused(data, cache, monkeypatch):
    def run_on(machine):
        monkeypatch.setattr(socket, 'gethostname', lambda: machine)
        first_sample(data, cache, 'CocoDataset')
        return {path for path in entries(cache) if path.parent.name == 'mmbatch-annotations'}

    (first,) = run_on('first')
    assert run_on('second') == {first}
    os.utime(first, (0, 0))
    (data / 'train.json').write_text((data / 'train.json').read_text() + ' ')
    (second,) = run_on('second')
    assert second != first
