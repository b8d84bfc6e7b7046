import copy
import os
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import Compose
from mmengine.fileio import BaseStorageBackend, register_backend
from mmengine.registry import DefaultScope
from PIL import Image
from pycocotools import mask as coco_mask

from mmbatch import LoadShrunkImage
from mmbatch._utils import zip_strict
from mmbatch.structures import resized_code, run_lengths
from mmbatch.transforms import EVERY_PIXEL, MaxResolution, bytes_cached_in
from mmbatch.transforms._base import ANY_SIZE

ANNOTATIONS = dict(type='mmdet.LoadAnnotations', with_mask=True)
RESIZE = dict(type='mmdet.Resize', scale=(100, 60), keep_ratio=True)


def photo(path, size=(480, 800), orientation=1, mode='RGB'):
    """What a dataset says of a file with one white block, labelled as OpenCV shows it: by polygon and by both codes."""
    pixels, exif = np.zeros(size, np.uint8), Image.Exif()
    pixels[size[0] // 8 : size[0] // 2, size[1] // 4 : size[1] // 2] = 255
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(path, exif=exif)
    block = cv2.imread(str(path))[..., 0] > 127
    x, y, w, h = cv2.boundingRect(block.view(np.uint8))
    text = coco_mask.encode(np.asfortranarray(block))['counts'].decode()
    masks = [[[x, y, x + w, y, x + w, y + h, x, y + h]]]
    masks += [dict(size=list(block.shape), counts=counts) for counts in (text, run_lengths(text).tolist())]
    instances = [dict(bbox=[x, y, x + w, y + h], bbox_label=0, ignore_flag=0, mask=mask) for mask in masks]
    return dict(img_path=str(path), instances=instances)


def run(steps, sample):
    with DefaultScope.overwrite_default_scope('mmdet'):
        return Compose(steps)(copy.deepcopy(sample))


def shrunk(transforms=(), **arguments):
    return dict(type='mmbatch.LoadShrunkImage', transforms=transforms, **arguments)


def bounds(mask):
    x, y, w, h = cv2.boundingRect((mask > 0).view(np.uint8))
    return [x, y, x + w, y + h]


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize(
    ('name', 'size', 'mode'),
    [
        ('a.jpg', (480, 800), 'RGB'),
        ('a.jpg', (251, 333), 'L'),
        ('a.jpg', (401, 403), 'CMYK'),
        ('a.png', (250, 330), 'L'),
    ],
)
def test_it_gives_what_loading_and_resizing_give(tmp_path, name, size, mode, orientation):
    sample = photo(tmp_path / name, size, orientation, mode)
    stock = run([dict(type='LoadImageFromFile'), ANNOTATIONS, RESIZE], sample)
    ours = run([shrunk([ANNOTATIONS], scale=(100, 60), exact=True)], sample)
    for key in ('ori_shape', 'img_shape', 'scale_factor', 'instances'):
        assert ours[key] == stock[key]
    np.testing.assert_allclose(ours['homography_matrix'], stock['homography_matrix'])
    np.testing.assert_allclose(ours['gt_bboxes'].tensor, stock['gt_bboxes'].tensor, atol=1e-4)
    assert ours['img'].shape == stock['img'].shape
    for mask in [ours['img'][..., 0] > 127, *ours['gt_masks'].masks]:
        np.testing.assert_allclose(bounds(mask), stock['gt_bboxes'].tensor[0], atol=1)


@pytest.mark.parametrize(('side', 'divisor'), [(50, 8), (100, 8), (101, 4), (400, 2), (401, 1), (2000, 1)])
def test_a_jpeg_is_decoded_at_the_least_size_that_covers_the_scale(tmp_path, monkeypatch, side, divisor):
    sample = photo(tmp_path / 'a.jpg')
    monkeypatch.delattr(cv2, 'resize')
    assert run([shrunk(scale=(side, side))], sample)['img'].shape == (480 // divisor, 800 // divisor, 3)


def test_predictions_map_back_through_a_stock_resize(tmp_path):
    sample = photo(tmp_path / 'a.jpg', orientation=6)
    resize = dict(RESIZE, scale=(150, 150))
    stock = run([dict(type='LoadImageFromFile'), resize, ANNOTATIONS], sample)
    ours = run([shrunk([resize], scale=(150, 150)), ANNOTATIONS], sample)
    assert (ours['ori_shape'], ours['img_shape']) == (stock['ori_shape'], stock['img_shape'])
    assert ours['scale_factor'] == pytest.approx(stock['scale_factor'])
    np.testing.assert_array_equal(ours['gt_masks'].masks, stock['gt_masks'].masks)


@pytest.mark.parametrize(
    'settings',
    [
        dict(color_type='grayscale'),
        dict(color_type='unchanged'),
        dict(color_type='color_ignore_orientation'),
        dict(imdecode_backend='pillow'),
        dict(to_float32=True),
        dict(backend_args=dict(backend='local')),
        dict(file_client_args=dict(backend='disk')),
    ],
    ids=str,
)
def test_the_settings_of_the_stock_loader_hold(tmp_path, settings):
    sample = photo(tmp_path / 'a.jpg', orientation=6)
    stock = run([dict(type='LoadImageFromFile', **settings)], sample)
    for _ in range(2):
        ours = run([shrunk(scale=(200, 200), cache=str(tmp_path), **settings)], sample)
        assert (ours['ori_shape'], ours['img'].dtype) == (stock['ori_shape'], stock['img'].dtype)
        np.testing.assert_allclose(ours['img'], stock['img'][1::4, 1::4], atol=16)


def test_another_file_back_end_is_read_and_its_changes_are_seen(tmp_path):
    class Shelf(BaseStorageBackend):
        def get(self, path):
            return (tmp_path / os.path.basename(path)).read_bytes()

        get_text = get

    register_backend('shelf', Shelf, force=True, prefixes='shelf')
    load = LoadShrunkImage([], (100, 100), cache=str(tmp_path / 'cache'))
    for orientation, shape in ((1, (60, 100)), (1, (60, 100)), (6, (100, 60))):
        photo(tmp_path / 'a.jpg', orientation=orientation)
        assert load(dict(img_path='shelf://a.jpg'))['img_shape'] == shape


def test_what_cannot_be_loaded_or_shrunk_is_named(tmp_path):
    sample = photo(path := tmp_path / 'a.jpg')
    with pytest.raises(ValueError, match=r'proposals of .*a\.jpg'):
        run([shrunk(scale=(64, 64))], dict(sample, proposals={}))
    with pytest.raises(ValueError, match=r'a\.jpg is \(480, 800\).* mask of \[800, 480\]'):
        run([shrunk([ANNOTATIONS], scale=(64, 64))], dict(photo(tmp_path / 'b.jpg', orientation=6), img_path=path))
    with pytest.raises(ValueError, match='with_seg=True'):
        run([shrunk([dict(ANNOTATIONS, with_seg=True)], scale=(64, 64))], sample)
    for content in (b'', path.read_bytes()[:100]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r'a\.jpg is damaged'):
            run([shrunk(scale=(64, 64))], sample)
        assert run([shrunk(scale=(64, 64), ignore_empty=True)], sample) is None


SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(SIZES, SIZES, st.sampled_from([0, 0.002, 0.5, 0.998, 1]))
def test_a_code_is_resized_as_its_mask_would_be(size, new, share):
    mask = np.random.default_rng(0).random(size) < share
    code = resized_code(coco_mask.encode(np.asfortranarray(mask)), new)
    rows, columns = ((2 * np.arange(after) + 1) * before // (2 * after) for before, after in zip_strict(size, new))
    np.testing.assert_array_equal(coco_mask.decode(coco_mask.frPyObjects(code, *new)), mask[rows][:, columns])


RESOLUTIONS = st.builds(
    MaxResolution, SIZES, st.sampled_from(['box', 'edges', 'stretch']), st.booleans(), st.booleans()
)


@given(RESOLUTIONS, RESOLUTIONS, SIZES)
def test_joined_resolutions_cover_each(first, second, size):
    joined = MaxResolution.of_any([first, ANY_SIZE, second])
    if joined != EVERY_PIXEL:
        assert (np.array(joined.size(size)) >= np.maximum(first.size(size), second.size(size))).all()
    assert MaxResolution.of_chain([ANY_SIZE, first, EVERY_PIXEL]) == (EVERY_PIXEL if first.passes else first)


def segment(kind, payload):
    return bytes([0xFF, kind]) + (len(payload) + 2).to_bytes(2, 'big') + payload


def lossless_jpeg(pixels):
    """Code grey pixels of 128 and 129 as SOF3, each by its difference from the one to its left."""
    predicted = np.roll(pixels, 1, axis=1)
    predicted[:, 0] = [128, *pixels[:-1, 0]]
    codes = np.array(['100', '0', '101'])[pixels.astype(int) - predicted + 1]
    bits = ''.join(codes.ravel())
    bits += '1' * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8, 'big').replace(b'\xff', b'\xff\0')
    frame = segment(0xC3, struct.pack('>BHHBBBB', 8, *pixels.shape, 1, 1, 0x11, 0))
    table = segment(0xC4, bytes([0, 1, 1, *[0] * 14, 0, 1]))
    return b'\xff\xd8' + frame + table + segment(0xDA, bytes([1, 1, 0, 1, 0, 0])) + scan + b'\xff\xd9'


def test_a_lossless_jpeg_keeps_its_sides_and_its_box(tmp_path):
    pixels = np.full((600, 800), 128, np.uint8)
    pixels[120:240, 400:720] = 129
    (path := tmp_path / 'a.jpg').write_bytes(lossless_jpeg(pixels))
    if cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) is None:
        pytest.skip('this OpenCV reads no lossless JPEG')
    sample = dict(img_path=str(path), instances=[dict(bbox=[400, 120, 720, 240], bbox_label=0, ignore_flag=0)])
    loaded = run([shrunk([dict(type='LoadAnnotations')], scale=(200, 200), color_type='grayscale')], sample)
    assert (loaded['ori_shape'], loaded['img_shape']) == ((600, 800), (150, 200))
    assert loaded['gt_bboxes'].tensor.tolist() == [bounds(loaded['img'] > 128)]


@pytest.mark.parametrize('orientation', [1, 6])
@pytest.mark.parametrize('allowed', [0, cv2.IMREAD_REDUCED_GRAYSCALE_2])
def test_another_reduction_than_asked_for_is_not_taken_for_a_turn(tmp_path, monkeypatch, allowed, orientation):
    sample = photo(tmp_path / 'a.jpg', orientation=orientation)
    imdecode = cv2.imdecode

    def stubborn(content, flag):
        return imdecode(content, flag if flag == cv2.IMREAD_COLOR else cv2.IMREAD_COLOR | allowed)

    monkeypatch.setattr(cv2, 'imdecode', stubborn)
    loaded = run([shrunk([ANNOTATIONS], scale=(100, 100))], sample)
    assert loaded['ori_shape'] == cv2.imread(sample['img_path']).shape[:2]
    np.testing.assert_allclose(loaded['gt_bboxes'].tensor[0], bounds(loaded['img'][..., 0] > 127), atol=1)


@pytest.mark.parametrize('progressive', [0, 1])
@pytest.mark.parametrize('padding', [b'', b'\xff\xff\xff', b'stray\xff\0'])
def test_a_jpeg_is_reduced_whatever_precedes_its_frame(tmp_path, monkeypatch, progressive, padding):
    thumbnail, image = (
        cv2.imencode('.jpg', np.zeros(size, np.uint8), [cv2.IMWRITE_JPEG_PROGRESSIVE, progressive])[1].tobytes()
        for size in ((16, 8), (160, 240))
    )
    (path := tmp_path / 'a.jpg').write_bytes(image[:2] + segment(0xED, thumbnail) + padding + image[2:])
    monkeypatch.delattr(cv2, 'resize')
    loaded = run([shrunk(scale=(60, 60))], dict(img_path=path))
    assert (loaded['ori_shape'], loaded['img_shape']) == ((160, 240), (40, 60))


def test_the_cache_holds_no_enlarged_image(tmp_path):
    sample = photo(tmp_path / 'a.jpg', (240, 320))
    stock = run([dict(type='LoadImageFromFile'), dict(RESIZE, scale=(1333, 800))], sample)
    load = shrunk(scale=(1333, 800), exact=True, cache=str(tmp_path / 'cache'))
    for _ in range(2):
        np.testing.assert_array_equal(run([load], sample)['img'], stock['img'])
    assert 240 * 320 * 3 < bytes_cached_in(tmp_path / 'cache') < 231_000
    assert run([dict(load, enlarge=False)], sample)['img_shape'] == (240, 320)


@pytest.mark.parametrize(('scale', 'fit'), [((133300, 80000), 'edges'), ((64000, 64000), 'box')])
def test_a_size_past_the_limit_is_refused_before_the_image_is_enlarged(tmp_path, monkeypatch, scale, fit):
    sample = photo(tmp_path / 'a.jpg')
    monkeypatch.delattr(cv2, 'resize')
    with pytest.raises(ValueError, match=r'a\.jpg.*from 1 to 32000 pixels'):
        run([shrunk(scale=scale, fit=fit, exact=True, ignore_empty=True)], sample)


def test_a_large_photo_after_many_small_ones_has_the_same_pixels():
    small, large = (
        cv2.imencode('.jpg', np.random.default_rng(0).integers(0, 256, (side, side + 8, 3), np.uint8))[1].tobytes()
        for side in (16, 128)
    )
    load = LoadShrunkImage([], (32, 32))
    first = [load.decode(content, 'a.jpg') for content in (large, small)]
    for _ in range(60):
        load.decode(small, 'a.jpg')
    np.testing.assert_equal([load.decode(content, 'a.jpg') for content in (small, large)], first[::-1])
