"""Photos with an EXIF rotation: the labels land on the object, or the error asks how they were drawn."""

import json
import logging

import cv2
import numpy as np
import pytest
import torch
from mmengine.logging import MMLogger
from PIL import Image

from mmbatch._utils import InputError
from mmbatch.datasets import CocoFolderDataset
from tests.labels import STORING

pytestmark = pytest.mark.portable

UPRIGHT_SIZE = (64, 48)
BOX = [4, 6, 10, 12]  # It would fit into the image on its side, too.
LOW_BOX = [4, 44, 10, 12]
LABEL_STUDIO = dict(contributor='Label Studio')


@pytest.fixture
def warnings(monkeypatch):
    lines = []

    def log(level, message):
        if level >= logging.WARNING:
            lines.append(message)

    monkeypatch.setattr(MMLogger.get_current_instance(), 'log', log)
    return lines


def photo(root, number, box, exif_code=6, as_polygon=False):
    """Entries as Label Studio's exporter writes them, for a white block at ``box`` in the upright image."""
    x, y, width, height = box
    upright = np.zeros(UPRIGHT_SIZE, np.uint8)
    upright[y : y + height, x : x + width] = 255
    stored = Image.fromarray(upright).transpose(STORING[exif_code])
    exif = Image.Exif()
    exif[0x0112] = exif_code
    stored.save(root / f'{number}.jpg', exif=exif, quality=100)
    np.testing.assert_array_equal(cv2.imread(str(root / f'{number}.jpg'))[..., 0] > 127, upright > 0)

    image = dict(id=number, file_name=f'{number}.jpg', width=stored.width, height=stored.height)
    annotation = dict(id=number, image_id=number, category_id=0, bbox=box, segmentation=[], ignore=0, iscrowd=0)
    if as_polygon:
        corners = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
        points = corners / UPRIGHT_SIZE[::-1] * stored.size
        annotation['segmentation'] = [points.ravel().tolist()]
        annotation['bbox'] = [*points[0].tolist(), *(points[2] - points[0]).tolist()]
    return image, annotation


def build(root, photos, info=None, color_type='color', **options):
    images, annotations = zip(*photos)
    coco = dict(info=info, images=images, annotations=annotations, categories=[dict(id=0, name='block')])
    (root / 'result.json').write_text(json.dumps(coco))
    pipeline = [
        dict(type='LoadImageFromFile', color_type=color_type),
        dict(type='mmdet.LoadAnnotations', with_mask=True),
        dict(type='mmdet.PackDetInputs'),
    ]
    paths = dict(data_root=str(root), ann_file='result.json', data_prefix=dict(img=''))
    return CocoFolderDataset(pipeline=pipeline, box_masks=True, **paths, **options)


def assert_labels_are_on_the_blocks(dataset):
    for index in range(len(dataset)):
        item = dataset[index]
        block = item['inputs'][0] > 127
        ys, xs = torch.where(block)
        truth = item['data_samples'].gt_instances
        np.testing.assert_allclose(truth.bboxes.tensor, [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], atol=1e-4)
        np.testing.assert_array_equal(truth.masks.masks[0], block)
        info = dataset.get_data_info(index)
        assert (info['height'], info['width']) == block.shape


@pytest.mark.parametrize('as_polygon', [False, True], ids=['rectangle', 'polygon'])
@pytest.mark.parametrize(
    'options', [{}, dict(check_images=False), dict(color_type='color_ignore_orientation')], ids=str
)
def test_label_studio_labels_the_upright_photo_and_states_the_stored_size(tmp_path, warnings, as_polygon, options):
    photos = [photo(tmp_path, code, BOX, code, as_polygon) for code in STORING]
    assert_labels_are_on_the_blocks(build(tmp_path, photos, LABEL_STUDIO, **options))
    assert not warnings


def test_label_studio_states_the_upright_size_of_a_file_that_it_could_not_open(tmp_path):
    image, annotation = photo(tmp_path, 0, BOX)
    image.update(height=64, width=48)
    annotation['segmentation'] = [[4, 6, 14, 6, 14, 18, 4, 18]]
    assert_labels_are_on_the_blocks(build(tmp_path, [(image, annotation)], LABEL_STUDIO))


def test_a_box_that_fits_only_the_upright_photo_decides_for_its_file(tmp_path, warnings):
    photos = [photo(tmp_path, 0, BOX), photo(tmp_path, 1, LOW_BOX), photo(tmp_path, 2, BOX, exif_code=3)]
    assert_labels_are_on_the_blocks(build(tmp_path, photos))
    assert not warnings


@pytest.mark.parametrize(('as_polygon', 'frame'), [(False, 'upright'), (True, 'label-studio')])
def test_without_evidence_the_error_names_the_photo_and_the_setting(tmp_path, warnings, as_polygon, frame):
    photos = [photo(tmp_path, 0, BOX, as_polygon=as_polygon)]
    with pytest.raises(InputError, match=rf'0\.jpg have an EXIF rotation.*label_frame={frame}'):
        build(tmp_path, photos)
    assert_labels_are_on_the_blocks(build(tmp_path, photos, label_frame=frame))
    assert not warnings


def test_the_setting_overrides_the_name_of_the_tool(tmp_path):
    image, annotation = photo(tmp_path, 0, BOX)
    annotation['bbox'] = [6, 34, 12, 10]
    assert_labels_are_on_the_blocks(build(tmp_path, [(image, annotation)], LABEL_STUDIO, label_frame='stored'))
    with pytest.raises(InputError, match='upright, stored, label-studio'):
        build(tmp_path, [(image, annotation)], label_frame='sideways')


def test_a_box_that_contradicts_the_upright_size_needs_other_photos_to_outvote_it(tmp_path):
    photos = [photo(tmp_path, number, LOW_BOX) for number in range(10)]
    for image, _ in photos:
        image.update(height=64, width=48)
    photos[0][1]['bbox'] = [40, 6, 20, 10]
    assert build(tmp_path, photos).get_data_info(0)['instances'][0]['bbox'] == [40, 6, 60, 16]
    with pytest.raises(InputError, match='label_frame=stored'):
        build(tmp_path, photos[:1])


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'webp', 'tiff'])
@pytest.mark.parametrize('color_type', ['color', 'color_ignore_orientation', 'unchanged'])
def test_the_exif_tag_agrees_with_the_decoder_for_every_turn(tmp_path, suffix, color_type):
    stored = np.zeros((*UPRIGHT_SIZE, 3), np.uint8)
    stored[6:18, 4:14] = 255
    photos = []
    for code in range(10):  # 0 and 9 are no orientation.
        exif = Image.Exif()
        exif[0x0112] = code
        if suffix != 'tiff' or 1 <= code <= 8:
            Image.fromarray(stored).save(tmp_path / f'{code}.{suffix}', exif=exif, lossless=True)
            photos.append((dict(id=code, file_name=f'{code}.{suffix}'), dict(image_id=code, category_id=0, bbox=BOX)))
    assert_labels_are_on_the_blocks(build(tmp_path, photos, color_type=color_type, label_frame='stored'))
