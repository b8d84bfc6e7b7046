"""A user's own change of pixels, in both places and with every renderer."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmbatch import BatchPreprocessor, Fused, PixelTransform, RandomChoice
from tests.helpers import step
from tests.transforms.originals import assert_renderers_agree, fused, preprocessed
from tests.transforms.samples import loaded


class Applies(PixelTransform):
    def __init__(self, function, prob=1.0):
        super().__init__(prob)
        self.function = function

    def apply(self, image, rng):
        return self.function(image, rng)


BLUR = Applies(lambda image, rng: F.avg_pool2d(image.float(), 3, 1, 1) * rng.uniform(0.5, 2))
INVERT = Applies(lambda image, rng: image.neg_().add_(255))
BEFORE = step('Pad', size=(20, 14), pad_val=9)
AFTER = step('RandomFlip', prob=1.0)


def test_it_gets_what_came_before_and_the_rest_goes_on_from_it():
    results, rng = loaded(1, (12, 16)), np.random.default_rng(0)
    expected = 255 - np.pad(results['img'], ((0, 2), (0, 4), (0, 0)), constant_values=9)[:, ::-1]
    mine, plain = fused([results], BEFORE, INVERT, AFTER, rng=rng), fused([results], BEFORE, AFTER, rng=rng)
    np.testing.assert_array_equal(mine['img'], expected, strict=True)
    assert torch.equal(mine['gt_bboxes'].tensor, plain['gt_bboxes'].tensor)
    images, _ = preprocessed([results], [BEFORE, INVERT, AFTER], rng)
    np.testing.assert_array_equal(images[0].permute(1, 2, 0), expected)


def test_an_edit_in_place_does_not_reach_the_loaded_image():
    image = np.zeros((4, 4, 3), np.uint8)
    assert Fused([INVERT])(dict(img=image))['img'].min() == 255
    assert not image.any()


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16, np.float32])
def test_every_renderer_and_a_device_give_the_same(dtype):
    results = [loaded(seed, (12, 16)) for seed in (1, 2)]
    results = [dict(each, img=each['img'].astype(dtype)) for each in results]
    assert_renderers_agree(results, [BEFORE, BLUR, AFTER, INVERT])


@pytest.mark.parametrize(('dtype', 'expected'), [('u1', [0, 2, 255]), ('u2', [0, 2, 398]), ('f4', [-2.4, 1.6, 397.6])])
def test_floats_are_rounded_and_clipped_as_the_source_needs(dtype, expected):
    result = Fused([Applies(lambda image, rng: image * 2.0 - 2.4)])(dict(img=np.array([[0, 2, 200]], dtype)))['img']
    assert (result.shape, result.dtype) == ((1, 3), dtype)
    np.testing.assert_allclose(result, np.array([expected], dtype), rtol=1e-5)


def test_each_image_has_its_own_draw_and_a_seed_repeats_them():
    noise = Applies(lambda image, rng: torch.full_like(image, rng.integers(1, 256)), prob=0.5)
    results = [dict(loaded(1, (4, 4)), img=np.zeros((4, 4, 3), np.uint8))] * 40
    one, other = (preprocessed(results, [noise], np.random.default_rng(0))[0] for _ in range(2))
    assert torch.equal(one, other)
    assert 10 < one[:, 0, 0, 0].count_nonzero() < 30 and len(one.unique()) > 10


def test_a_models_apply_visits_it_and_does_not_call_its_apply():
    nested = Applies(None)
    model = torch.nn.Sequential(BatchPreprocessor(transforms=[INVERT, RandomChoice([[nested]])]))
    visited = []
    assert model.apply(visited.append) is model
    assert set(visited) == set(model.modules()) and len(visited) == len(set(visited))
    assert visited.index(nested) < visited.index(model[0])


@pytest.mark.parametrize('function', [lambda image, rng: image[:, 1:], lambda image, rng: None])
def test_a_bad_result_names_the_transform_and_the_sample(function):
    with pytest.raises(ValueError, match=r'Applies.*a\.png'):
        Fused([Applies(function)])(dict(loaded(1, (4, 4)), img_path='a.png'))
