import pytest

from mmbatch import FixScaleResize
from tests.transforms.fixed_draws import Fixed
from tests.transforms.originals import assert_equals_original
from tests.transforms.samples import loaded


@pytest.mark.parametrize('masks', [None, 'polygon'])
@pytest.mark.parametrize(
    'arguments', [dict(scale=(80, 133), keep_ratio=True), dict(scale=(70, 50)), dict(scale_factor=1.3, keep_ratio=True)]
)
def test_it_equals_mmdets(arguments, masks):
    size = (64, 96) if masks else (61, 96)  # mmdet rounds the size of masks up where it rounds the image's down.
    arguments = dict(arguments, scale_factor=1.5) if masks and 'scale_factor' in arguments else arguments
    assert_equals_original([('FixScaleResize', arguments)], loaded(1, size, masks), Fixed(0.5), pixels=1)


def test_the_loader_may_not_round_for_it():
    assert not FixScaleResize((80, 133), keep_ratio=True).max_resolution().exact
    assert FixScaleResize((80, 133)).max_resolution().exact
