"""Datasets that start sooner have stock's samples, and a cache never serves what has changed."""

import gc
import json
import os
import pickle

import cv2
import numpy as np
import pytest
from mmdet import datasets as stock_datasets
from mmengine.registry import DATASETS, DefaultScope

from mmbatch._utils import CLASSES, InputError, write_shapes
from mmbatch.config import load_config
from mmbatch.datasets import CocoFolderDataset, _overview
from mmbatch.datasets._image_check import ImageReader

pytestmark = pytest.mark.quick

BATCH_SHAPES = dict(type='mmyolo.BatchShapePolicy', batch_size=2, img_size=64)


@pytest.fixture
def root(tmp_path):
    """Five images, of which the last has no objects."""
    path = write_shapes(tmp_path, 'train', 5, size=(64, 96), object_size=(16, 24))
    coco = json.loads(path.read_text())
    coco['annotations'] = [entry for entry in coco['annotations'] if entry['image_id'] != 5]
    coco['annotations'][0]['iscrowd'] = 1
    path.write_text(json.dumps(coco))
    start_anew()
    return tmp_path


def start_anew():
    """Forget what a new process wouldn't know."""
    _overview.reader_of.cache_clear()


@pytest.fixture
def work(monkeypatch):
    """``work()`` gives how often an annotation file was parsed and an image read, since it was last called."""
    parses = []
    reads = []
    loads = json.loads
    read = ImageReader.read

    def counted_loads(text, **options):
        content = loads(text, **options)
        parses.append(isinstance(content, dict) and 'annotations' in content)
        return content

    def counted_read(self, image_id, path):
        reads.append(path)
        return read(self, image_id, path)

    def work():
        counts = sum(parses), len(reads)
        parses.clear()
        reads.clear()
        return counts

    monkeypatch.setattr(json, 'loads', counted_loads)
    monkeypatch.setattr(ImageReader, 'read', counted_read)
    return work


def build(kind, root, **options):
    if 'YOLO' in str(kind):
        pytest.importorskip('mmyolo')
    paths = dict(data_root=str(root), ann_file='train.json', data_prefix=dict(img='images'))
    with DefaultScope.overwrite_default_scope('mmdet'):
        return DATASETS.build({'type': kind, 'metainfo': dict(classes=CLASSES), **paths, **options})


def samples(dataset):
    return repr([dataset.get_data_info(index) for index in range(len(dataset))])


def change_file(root, change):
    """It keeps its size and its time."""
    path = root / 'train.json'
    before = path.stat()
    path.write_text(change(path.read_text()))
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ('stock_kind', 'options'),
    [
        ('mmdet.CocoDataset', {}),
        ('mmdet.CocoDataset', dict(filter_cfg=dict(filter_empty_gt=True), indices=[3, 0], return_classes=True)),
        ('mmyolo.YOLOv5CocoDataset', dict(filter_cfg=dict(filter_empty_gt=True))),
        ('mmyolo.YOLOv5CocoDataset', dict(test_mode=True, batch_shapes_cfg=BATCH_SHAPES)),
    ],
)
def test_the_samples_are_stocks_and_a_second_start_parses_nothing(root, work, stock_kind, options):
    stock = build(stock_kind, root, **options)
    kind = 'mmbatch.' + stock_kind.partition('.')[2]
    work()
    for cache, parses in ((None, 1), (root / 'cache', 1), (root / 'cache', 0)):
        ours = build(kind, root, cache=cache and str(cache), **options)
        assert work() == (parses, 0)
        assert isinstance(ours, type(stock))
        assert samples(ours) == samples(stock)
        assert set(vars(stock)) <= set(vars(ours))
        assert (ours.cat_ids, ours.cat2label, ours.cat_img_map) == (stock.cat_ids, stock.cat2label, stock.cat_img_map)
        assert ('dataset' in ours[0]) == ('dataset' in stock[0])
        assert ours.data_bytes.flags.writeable == (cache is None)
        assert gc.isenabled()
    assert samples(pickle.loads(pickle.dumps(ours))) == samples(stock)  # As a spawned worker gets it.
    assert samples(ours.get_subset(1)) == samples(stock.get_subset(1))


@pytest.mark.parametrize('kind', ['mmbatch.CocoDataset', 'mmbatch.CocoFolderDataset'])
@pytest.mark.parametrize('change', ['file', 'classes', 'setting', 'folder', 'cut entry', 'damaged entry'])
def test_what_has_changed_is_not_served(root, kind, change):
    cache = str(root / 'cache')
    before = samples(build(kind, root, cache=cache))
    options = {}
    if change == 'file':
        change_file(root, lambda text: text.replace('"iscrowd": 1', '"iscrowd": 0'))
    elif change == 'classes':
        options = dict(metainfo=dict(classes=CLASSES[::-1]), return_classes=True)
    elif change == 'setting':
        options = dict(indices=2)
    elif change == 'folder':
        (root / 'images').rename(root / 'moved')
        options = dict(data_prefix=dict(img='moved'))
    else:
        for entry in (root / 'cache').glob('*/' + '?' * 32):
            content = entry.read_bytes()
            entry.write_bytes(content[:-9] if change == 'cut entry' else content.replace(b'train_0', b'train_9'))
    after = samples(build(kind, root, cache=cache, **options))
    assert after == samples(build(kind, root, **options))
    assert (after == before) == change.endswith('entry')


def test_a_class_that_was_patched_or_subclassed_is_not_served(root, monkeypatch):
    cache = str(root / 'cache')
    ours = type(build('mmbatch.CocoDataset', root, cache=cache))

    class Fewer(ours):
        count = 2

        def filter_data(self):
            return self.data_list[: self.count]

    assert len(build(Fewer, root, cache=cache)) == 2
    Fewer.count = 3
    assert len(build(Fewer, root, cache=cache)) == 3
    monkeypatch.setattr(stock_datasets.CocoDataset, 'filter_data', lambda self: self.data_list[:1])
    assert len(build(ours, root, cache=cache)) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(root):
    (root / 'cache').write_text('a file')
    for kind in ('mmbatch.CocoDataset', 'mmbatch.CocoFolderDataset'):
        assert len(build(kind, root, cache=str(root / 'cache'))) == 5


def test_an_image_is_checked_again_only_when_it_has_changed(root, work):
    cache = str(root / 'cache')
    first = build(CocoFolderDataset, root, cache=cache)
    assert work() == (1, 5)
    second = build(CocoFolderDataset, root, cache=cache)
    assert work() == (0, 0)
    assert samples(second) == samples(first)
    assert (second._messages, second._category_ids) == (first._messages, first._category_ids)

    change_file(root, lambda text: text.replace('"iscrowd": 1', '"iscrowd": 0'))
    build(CocoFolderDataset, root, cache=cache)
    assert work() == (1, 0)
    cv2.imwrite(str(root / 'images' / 'train_0002.png'), np.zeros((10, 10), np.uint8))
    with pytest.raises(InputError, match=r'train_0002\.png .* but the image has \(10, 10\)'):
        build(CocoFolderDataset, root, cache=cache)
    assert work() == (1, 1)
    (root / 'images' / 'train_0002.png').unlink()
    with pytest.raises(InputError, match='are missing'):
        build(CocoFolderDataset, root, cache=cache)


def test_the_data_flag_parses_a_file_once_and_with_the_cache_not_again(root, work):
    cache = str(root / 'cache')
    options = {'coco_folder.root': str(root), 'coco_folder.val_share': 0.4}
    options.update({f'{split}_dataloader.dataset.cache': cache for split in ('train', 'val')})
    for expected in ((1, 5), (0, 0)):
        start_anew()
        cfg = load_config('coco_folder', options)
        with DefaultScope.overwrite_default_scope('mmdet'):
            lengths = [len(DATASETS.build(cfg[f'{split}_dataloader'].dataset)) for split in ('train', 'val')]
        assert lengths == [3, 2]
        assert work() == expected
