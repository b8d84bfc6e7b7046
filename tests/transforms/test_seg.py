"""mmseg's steps against their twins."""

import copy

import cv2
import numpy as np
import pytest
from mmengine.registry import TRANSFORMS, DefaultScope
from PIL import Image
from scipy.stats import ks_2samp

from mmbatch import Fused, LoadSegAnnotations
from mmbatch._utils import InputError
from mmbatch.transforms import bytes_cached_in
from tests.helpers import assert_same, step
from tests.toolboxes import require
from tests.transforms.comparisons import assert_same_results
from tests.transforms.fixed_draws import SHARES, Fixed
from tests.transforms.originals import fused

pytestmark = pytest.mark.portable

TWINS = {'RandomCrop': 'SegRandomCrop', 'PhotoMetricDistortion': 'SegPhotoMetricDistortion'}
RESIZE = 'RandomResize', dict(scale=(192, 48), ratio_range=(0.5, 2.0), keep_ratio=True)
CROP = 'RandomCrop', dict(crop_size=(32, 40), cat_max_ratio=0.75)
FLIP = 'RandomFlip', dict(prob=0.6)
COLOUR = 'PhotoMetricDistortion', {}


def original(name, arguments):
    require('mmseg')
    with DefaultScope.overwrite_default_scope('mmseg'):
        return TRANSFORMS.build(dict(type=name, **arguments))


def twin(name, arguments):
    return step(TWINS.get(name, name), **arguments)


def loaded(size=(64, 96)):
    """A smooth image, and a map that is mostly one class, with a strip to ignore."""
    coarse = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    classes = np.ones(size, np.uint8)
    classes[10:40, 50:80] = 2
    classes[30:60, 60:] = 3
    classes[:, :12] = 255
    image = cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)
    return dict(img=image, img_shape=size, gt_seg_map=classes, seg_fields=['gt_seg_map'])


@pytest.mark.parametrize('share', SHARES)
@pytest.mark.parametrize(
    'steps',
    [
        [('Resize', dict(scale=(80, 50)))],
        [('Resize', dict(scale=(200, 90), keep_ratio=True))],
        [('RandomChoiceResize', dict(scales=[(80, 50), (120, 70)]))],
        [('RandomCrop', dict(crop_size=(80, 50)))],
        [('Pad', dict(size=(112, 80)))],
        [RESIZE],
        [CROP],
        [FLIP],
        [COLOUR],
        [RESIZE, CROP, FLIP, COLOUR, ('Pad', dict(size=(48, 48)))],
    ],
    ids=lambda steps: '-'.join(name for name, _ in steps),
)
def test_results_equal_the_stock_steps(steps, share):
    theirs = loaded()
    for transform in [original(*each) for each in steps]:
        with Fixed(share).patched():
            theirs = transform(theirs)
    assert theirs.pop('swap_seg_labels', None) is None
    if theirs.get('flip'):
        theirs['flip_direction'] = str(theirs['flip_direction'])
    assert_same_results(fused([loaded()], *(twin(*each) for each in steps), rng=Fixed(share)), theirs)


@pytest.mark.parametrize('jit', ['0', '1'])
def test_the_colours_of_a_large_image_equal_stocks(jit, monkeypatch):
    monkeypatch.setenv('MMBATCH_JIT', jit)
    with Fixed(0.85).patched():
        theirs = original(*COLOUR)(loaded((192, 192)))
    assert_same_results(fused([loaded((192, 192))], twin(*COLOUR), rng=Fixed(0.85)), theirs)


@pytest.mark.parametrize(
    'each', [CROP, (CROP[0], dict(CROP[1], ignore_index=2)), COLOUR], ids=['crop', 'ignore', 'colour']
)
def test_real_draws_have_the_distribution_of_stocks(each):
    results = loaded()

    def features(transform):
        done = transform(copy.deepcopy(results))
        hsv = cv2.cvtColor(done['img'], cv2.COLOR_BGR2HSV).reshape(-1, 3)
        return [*((done['gt_seg_map'] == value).mean() for value in (1, 2, 255)), *hsv.mean(0).round(), hsv[:, 2].max()]

    np.random.seed(1)
    mine, theirs = ([features(side) for _ in range(400)] for side in (Fused([twin(*each)]), original(*each)))
    assert len(np.unique(mine, axis=0)) > 50
    assert ks_2samp(mine, theirs, method='asymp').pvalue.min() > 1e-3


def test_a_map_that_would_stay_behind_and_a_missing_one_are_refused():
    with pytest.raises(ValueError, match="'gt_edge_map' in seg_fields"):
        Fused([twin(*CROP)])(dict(loaded(), seg_fields=['gt_seg_map', 'gt_edge_map']))
    with pytest.raises(ValueError, match='no semantic map'):
        Fused([twin(*CROP)])(dict(img=loaded()['img']))


@pytest.mark.parametrize('mode', ['L', 'P'])
@pytest.mark.parametrize('reduces', [False, True])
@pytest.mark.parametrize('label_map', [None, {0: 1, 1: 0, 5: 255}])
def test_maps_load_as_in_stock_from_the_file_and_from_the_cache(mode, reduces, label_map, tmp_path):
    image = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(8, 32))
    if mode == 'P':
        image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    image.save(tmp_path / 'map.png')
    results = dict(
        seg_map_path=str(tmp_path / 'map.png'), reduce_zero_label=reduces, label_map=label_map, seg_fields=[]
    )
    theirs = original('LoadAnnotations', {})(copy.deepcopy(results))
    loader = LoadSegAnnotations(cache=str(tmp_path))
    for _ in range(2):
        assert_same(loader(copy.deepcopy(results)), theirs)
        assert bytes_cached_in(str(tmp_path)) // (256 + 128) == 1  # One map, with its header.
    with pytest.raises(InputError, match='reduce_zero_label'):
        LoadSegAnnotations(not reduces)(results)
