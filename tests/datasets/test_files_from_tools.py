"""What labelling tools and cameras write, beyond plain COCO."""

import json

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import LoadImageFromFile
from mmdet.structures.mask import PolygonMasks
from mmengine.logging import MMLogger
from PIL import Image
from pycocotools import mask as coco_mask

import mmbatch
from mmbatch._utils import InputError
from mmbatch.datasets import CocoFolderDataset

BOX, SQUARE = [8, 8, 16, 8], [8, 8, 24, 8, 24, 16, 8, 16]
BLOCK = np.zeros((32, 48), np.uint8)
BLOCK[8:16, 8:24] = 255
CODE = dict(size=[32, 48], counts=coco_mask.encode(np.asfortranarray(BLOCK > 0))['counts'].decode())
LOAD = dict(type='LoadImageFromFile')


@pytest.fixture
def build(tmp_path):
    """Builds the dataset of one image, by default ``BLOCK``, with an object for each dict of changes."""
    cv2.imwrite(str(tmp_path / 'a.png'), BLOCK)

    def build(*changes, images=({},), load=LOAD, masks=None, **options):
        coco = dict(
            images=[{'id': number, 'file_name': 'a.png', **image} for number, image in enumerate(images)],
            categories=[dict(id=7, name='block')],
            annotations=[
                {'id': 41 + n, 'image_id': 0, 'category_id': 7, 'bbox': BOX, **each} for n, each in enumerate(changes)
            ],
        )
        (tmp_path / 'a.json').write_text(json.dumps(coco))
        targets = dict(type='mmdet.LoadAnnotations', with_mask=bool(masks), poly2mask=masks != 'polygons')
        pipeline = [load, targets, dict(type='mmdet.PackDetInputs')]
        return CocoFolderDataset(
            data_root=str(tmp_path), ann_file='a.json', data_prefix=dict(img=''), pipeline=pipeline, **options
        )

    return build


@pytest.fixture
def log(monkeypatch):
    lines = []
    monkeypatch.setattr(MMLogger.get_current_instance(), 'log', lambda level, message: lines.append((level, message)))
    return lambda level: '\n'.join(message for own, message in lines if own == level)


def truth(dataset):
    return dataset[0]['data_samples'].gt_instances


def assert_box_is_on_the_block(dataset):
    ys, xs = torch.where(dataset[0]['inputs'][0] > 127)
    assert truth(dataset).bboxes.tensor.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_an_orientation_that_the_loader_ignores_turns_no_label(build, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = 'a camera'
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.fromarray(BLOCK).save(tmp_path / 'a.jpg', exif=exif, xmp=xmp)
    assert_box_is_on_the_block(build({}, images=[dict(file_name='a.jpg', height=32, width=48)]))


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'webp', 'tiff'])
@pytest.mark.parametrize(
    'settings', [{}, dict(color_type='color_ignore_orientation'), dict(imdecode_backend='pillow')], ids=str
)
def test_labels_of_the_stored_pixels_follow_whatever_the_loader_does(build, tmp_path, suffix, settings):
    if suffix == 'tiff' and 'imdecode_backend' in settings:
        pytest.skip('Releases of Pillow differ in how they turn a TIFF.')
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(BLOCK).convert('RGB').save(tmp_path / f'a.{suffix}', exif=exif, lossless=True)
    image = dict(file_name=f'a.{suffix}', height=32, width=48)
    assert_box_is_on_the_block(build({}, images=[image], load={**LOAD, **settings}, label_frame='stored'))


@pytest.mark.parametrize('suffix', ['jpg', 'png'])
def test_a_truncated_image_is_named_before_any_worker_meets_it(build, tmp_path, suffix):
    content = cv2.imencode(f'.{suffix}', np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8))[1]
    content = content[: len(content) // 2]
    content.tofile(tmp_path / f'cut.{suffix}')
    if cv2.imdecode(content, cv2.IMREAD_COLOR) is not None:
        pytest.skip('This OpenCV reads it.')
    images = [{}, dict(file_name=f'cut.{suffix}'), dict(file_name='gone.png')]
    with pytest.raises(InputError, match=rf'missing: .*gone\.png.* cannot be read: .*cut\.{suffix}.*skip_missing=True'):
        build({}, images=images)
    assert len(build({}, images=images, skip_missing=True)) == 1
    assert len(build({}, images=images, load=dict(LOAD, ignore_empty=True))) == 1


class LoadArray(LoadImageFromFile):
    def transform(self, results):
        image = np.load(results['img_path'])
        return dict(results, img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])


@pytest.mark.parametrize('name', ['a.hdr', 'a.npy', 'huge.png'])
def test_any_image_that_the_loader_reads_is_accepted(build, tmp_path, monkeypatch, name):
    monkeypatch.setattr(Image, 'MAX_IMAGE_PIXELS', 100)
    image = np.dstack([BLOCK] * 3)
    np.save(tmp_path / name, image) if name == 'a.npy' else cv2.imwrite(str(tmp_path / name), image)
    load = dict(type=LoadArray) if name == 'a.npy' else LOAD
    assert_box_is_on_the_block(build({}, images=[dict(file_name=name, height=32, width=48)], load=load))


def test_a_file_of_crowds_says_why_it_would_teach_nothing(build, log):
    crowd = dict(iscrowd=1, segmentation=CODE)
    with pytest.raises(InputError, match=r'2 of the 2 objects \(100%\) are ignored.*iscrowd=1.*use_crowds=True'):
        build(crowd, crowd)
    assert len(truth(build(crowd, crowd, crowd, {}))) == 1
    assert '3 of the 4 objects (75%) are ignored' in log(30)
    assert 'block 1\n    ignored: 3 that have iscrowd=1' in log(20)
    assert len(truth(build(crowd, crowd, use_crowds=True, masks='bitmaps'))) == 2


def test_a_few_crowds_are_only_counted(build, log):
    build(dict(iscrowd=1), *[{}] * 30)
    assert not log(30) and '1 images (0 without objects), 30 objects' in log(20)


@pytest.mark.parametrize(
    'entry',
    [
        dict(bbox=[10, 45, 80, 10], attributes=dict(rotation=90), segmentation=[]),
        dict(bbox=[10, 45, 80, 10], attributes=dict(rotation=270.0), segmentation=[[10, 45, 90, 45, 90, 55, 10, 55]]),
        dict(bbox=[45, 10, 10, 80], attributes=dict(rotation=30), segmentation=[[45, 10, 55, 10, 50, 90]]),
        dict(bbox=[45, 10, 10, 80], attributes=dict(rotation=0.0, occluded=False)),
        dict(bbox=['10', '45', '80', '10'], attributes=dict(rotation='90.0')),
        dict(bbox=[45, 10, 10, 80], attributes=dict(rotation='upside down')),
        dict(bbox=[45, 10, 55, 90], bbox_mode=0),
    ],
)
def test_a_tools_own_field_places_the_box(build, tmp_path, entry):
    cv2.imwrite(str(tmp_path / 'a.png'), np.zeros((100, 100), np.uint8))
    assert truth(build(entry)).bboxes.tensor.tolist() == [[45, 10, 55, 90]]


def test_a_rotated_rectangle_turns_clockwise(build):
    dataset = build(dict(bbox=[12, 14, 24, 4], attributes=dict(rotation=45)), masks='bitmaps', box_masks=True)
    (mask,) = truth(dataset).masks.masks
    assert mask[22, 30] and mask[9, 17] and not mask[9, 30]


@pytest.mark.parametrize('masks', ['bitmaps', 'polygons'])
@pytest.mark.parametrize(
    'segmentation',
    [
        SQUARE,
        np.reshape(SQUARE, (-1, 2)).tolist(),
        [np.reshape(SQUARE, (-1, 2)).tolist()],
        [[str(value) for value in SQUARE]],
        [[1, 1, 2, 2], SQUARE, []],
        CODE,
        [CODE],
        dict(size=['32', '48'], counts=[264.0, *[8.0, 24.0] * 15, 8.0, 784.0]),
    ],
    ids=['flat', 'points', 'lists of points', 'text', 'stray clicks', 'code', 'code in a list', 'runs as floats'],
)
def test_an_outline_loads_however_it_is_written(build, segmentation, masks):
    (mask,) = truth(build(dict(segmentation=segmentation), masks=masks)).masks.to_ndarray()
    np.testing.assert_array_equal(mask > 0, BLOCK > 0)


@pytest.mark.parametrize('segmentation', [None, [], [[]], [[8, 8, 24, 16]], [SQUARE[:-1]], dict(CODE, counts=[1536])])
def test_an_object_without_an_outline_is_named(build, log, segmentation):
    lacking = dict(segmentation=segmentation)
    assert len(truth(build(dict(segmentation=[SQUARE]), lacking, masks='bitmaps', box_masks=False))) == 1
    assert 'no usable outline: annotations[1] (id 42) in a.png' in log(30)
    with pytest.raises(InputError, match='box_masks=True'):
        build(lacking, masks='bitmaps')
    np.testing.assert_array_equal(truth(build(lacking, masks='bitmaps', box_masks=True)).masks.masks[0] > 0, BLOCK > 0)


@pytest.mark.parametrize(
    ('segmentation', 'message'),
    [
        ([[*SQUARE[:-1], None]], 'finite numbers'),
        ('8,8,24,8,24,16', 'neither polygons'),
        ([[dict(x=1, y=2)] * 3], 'neither polygons'),
        ([[value / 48 for value in SQUARE]], 'fractions'),
        (dict(CODE, size=[48, 32]), r'has the size \[48, 32\]'),
        (dict(CODE, counts=[5, 5]), 'do not add up'),
        (dict(CODE, counts=f"b'{CODE['counts']}'"), 'do not add up'),
        (dict(counts=CODE['counts']), 'no run-length code'),
    ],
)
def test_a_faulty_outline_is_named_if_it_is_needed(build, segmentation, message):
    with pytest.raises(InputError, match=rf'segmentation of annotations\[0\] \(id 41\) in a\.png .*{message}'):
        build(dict(segmentation=segmentation), masks='bitmaps')
    assert len(truth(build(dict(segmentation=segmentation)))) == 1


@given(st.integers(1, 12), st.integers(1, 12), st.floats(0.2, 0.95), st.integers(0, 100))
def test_traced_polygons_fill_the_very_pixels_of_a_code(height, width, share, seed):
    mask = np.random.default_rng(seed).random((height, width)) < share
    mask[0, 0] = True
    polygons = mmbatch.datasets.labels._outlines.traced(coco_mask.encode(np.asfortranarray(mask)))
    np.testing.assert_array_equal(PolygonMasks([list(map(np.array, polygons))], height, width).to_ndarray()[0], mask)
