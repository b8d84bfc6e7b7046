from unittest import mock

import numpy as np
import pytest
from mmdet.structures.bbox import HorizontalBoxes

from mmbatch import Fused
from mmbatch.transforms import _colour as _distortion
from mmbatch.transforms import _crop as _box_crops
from tests.helpers import step
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import assert_equals_original, assert_renderers_agree, assert_same_distribution, fused
from tests.transforms.samples import loaded

CENTRE = dict(crop_size=(51, 40), ratios=(0.6, 1, 1.3), border=16, mean=[9, 50, 200], std=[1] * 3, test_pad_mode=None)
CENTRE['to_rgb'] = True
ALWAYS = dict(hue_cfg=dict(min=-1, max=1, prob=1))
PPYOLOE = [('PPYOLOERandomDistort', ALWAYS), ('Expand', dict(mean=(1, 99, 200), prob=1)), ('PPYOLOERandomCrop', {})]


def sample(count=8, size=(64, 96), masks=None, **options):
    results = loaded(1, size, masks, **options)
    rows = {key: results[key][:count] for key in results if key.startswith('gt_') and key != 'gt_seg_map'}
    return {**results, **rows, 'img': results['img'].astype(np.float32)}


@pytest.mark.parametrize('share', [0.3, 0.55, 0.85])
@pytest.mark.parametrize('count', [0, 8])
@pytest.mark.parametrize(('masks', 'clip'), [('bitmap', True), ('polygon', True), (None, False)])
def test_ssds_equals_mmdets(share, count, masks, clip):
    results = sample(count, masks=masks if count else None, semantic=True)
    arguments = dict(min_ious=(0, 0, 0), bbox_clip_border=clip)
    assert_equals_original([('MinIoURandomCrop', arguments)], results, Fixed(share))


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize('count', [0, 8])
@pytest.mark.parametrize(
    ('name', 'arguments'),
    [
        ('PPYOLOERandomCrop', {}),
        ('PPYOLOERandomCrop', dict(aspect_ratio=None, allow_no_crop=False)),
        ('PPYOLOERandomCrop', dict(thresholds=[0.02, 0.01, 0.9], cover_all_box=True, scaling=[0.6, 1])),
        ('RandomCenterCropPad', CENTRE),
        ('RandomCenterCropPad', dict(CENTRE, border=48, to_rgb=False, bbox_clip_border=False)),
    ],
)
def test_the_others_equal_their_originals(name, arguments, count, share):
    assert_equals_original([(name, arguments)], sample(count), Fixed(share))


@pytest.mark.parametrize(
    ('name', 'arguments', 'count'),
    [
        ('MinIoURandomCrop', dict(min_ious=(0.1, 0.3, 0.5)), 1),
        ('MinIoURandomCrop', dict(min_ious=(0.01, 0.02)), 4),
        ('PPYOLOERandomCrop', dict(num_attempts=8), 3),
        ('PPYOLOERandomCrop', dict(aspect_ratio=None, thresholds=[0.02], cover_all_box=True, num_attempts=5), 2),
        ('RandomCenterCropPad', dict(CENTRE, crop_size=(20, 16), border=4), 2),
    ],
)
def test_the_draws_have_the_originals_distribution(name, arguments, count):
    assert_same_distribution(name, arguments, sample(count, (32, 48)), count=200)


@pytest.mark.parametrize('share', [0.55, 0.7])
@pytest.mark.parametrize(
    'steps',
    [PPYOLOE, [('PhotoMetricDistortion', {}), ('RandomCenterCropPad', CENTRE), ('Resize', dict(scale=(80, 80)))]],
)
def test_a_distortion_before_the_crop_spares_the_padding(steps, share):
    assert_equals_original(steps, loaded(1, (64, 96)), Fixed(share), pixels=1.5 if steps != PPYOLOE else 1e-3)


def test_only_the_pixels_that_show_are_distorted():
    steps = [step('PhotoMetricDistortion'), step('RandomFlip', prob=1.0), step('RandomCenterCropPad', **CENTRE)]
    results, images, sizes = loaded(1, (128, 192)), [], []
    for narrowed in (_box_crops.narrowed, lambda image, box: image):
        spying = mock.patch.object(_distortion, '_in_bands', wraps=_distortion._in_bands)
        with mock.patch.object(_box_crops, 'narrowed', narrowed), spying as distort:
            images.append(fused([results], *steps, rng=np.random.default_rng(1))['img'])
        sizes.append(distort.call_args.args[0].numel())
    np.testing.assert_allclose(*images, atol=1e-3)
    assert sizes[0] < 1.2 * images[0].size < sizes[1]


def test_the_renderers_agree():
    twins = [step(name, **arguments) for name, arguments in [*PPYOLOE, ('Resize', dict(scale=(16, 16)))]]
    assert_renderers_agree([loaded(seed, (16, 24)) for seed in range(4)], twins)


def test_a_box_that_no_window_reaches_drops_the_sample():
    results = dict(sample(1, (400, 400)), gt_bboxes=HorizontalBoxes([[0.0, 0, 4, 4]]))
    assert Fused([step('RandomCenterCropPad', crop_size=(20, 20))])(results) is None
