"""The loader of bitmap masks, and the masks that stay packed until they are read."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures.mask import BitmapMasks
from pycocotools import mask as coco

from mmbatch import BatchPreprocessor, LoadAnnotations, PackDetInputs, packed_collate
from mmbatch._utils import zip_strict
from mmbatch.registry import TRANSFORMS
from tests.helpers import assert_same, step
from tests.transforms.originals import fused, original

SIZE = 21, 35


def record(masks):
    instances = [dict(bbox=[0, 0, 35, 21], bbox_label=n, ignore_flag=int(n == 1), mask=m) for n, m in enumerate(masks)]
    return dict(
        img=np.zeros((*SIZE, 3), np.uint8), img_path='a.jpg', img_shape=SIZE, ori_shape=SIZE, instances=instances
    )


def both(masks, **arguments):
    arguments = dict(with_mask=True, **arguments)
    return LoadAnnotations(**arguments)(record(masks)), original('LoadAnnotations', arguments)(record(masks))


def plain(masks):
    """What a step finds that reads the masks, in mmdet's own class."""
    if not isinstance(masks, BitmapMasks):
        return masks
    stock = BitmapMasks([], masks.height, masks.width)
    stock.masks = masks.masks
    return stock


@st.composite
def masks(draw):
    kind = draw(st.sampled_from(['polygons', 'runs', 'string', 'invalid']))
    if kind == 'polygons':
        return draw(st.lists(st.lists(st.floats(-9, 45), min_size=4, max_size=12), max_size=3))
    cuts = draw(st.lists(st.integers(0, SIZE[0] * SIZE[1]), max_size=9))
    code = dict(size=list(SIZE), counts=np.diff([0, *sorted(cuts), SIZE[0] * SIZE[1]]).tolist())
    if kind == 'string':
        code['counts'] = coco.frPyObjects(code, *SIZE)['counts'].decode()
    return dict(counts=None) if kind == 'invalid' else code


@given(st.lists(masks(), max_size=4), st.booleans())
@settings(max_examples=150)
def test_it_loads_what_mmdets_does(masks, poly2mask):
    mine, theirs = both(masks, poly2mask=poly2mask)
    assert_same({**mine, 'gt_masks': plain(mine['gt_masks'])}, theirs)


SHAPES = [[[2, 2, 30, 4, 9, 19]], [[10, 1, 34, 9, 20, 20]], [[0, 0, 8, 0, 8, 8]]]


@pytest.mark.parametrize(
    'use',
    [
        lambda masks: masks[1],
        lambda masks: masks[[2, 0]],
        lambda masks: masks[np.array([True, False, True])],
        lambda masks: masks[:0],
        lambda masks: masks[1:, :, ::-1],
        lambda masks: type(masks)(masks.masks[:1], *SIZE),
        lambda masks: masks.flip(),
        lambda masks: masks.cat([masks, masks]),
        lambda masks: masks.cat([masks, masks[:1].flip()]),
        lambda masks: setattr(masks, 'masks', np.ones((1, *SIZE), np.uint8)) or masks,
        lambda masks: masks.masks.fill(1) or masks,
        lambda masks: copy.deepcopy(masks),
        lambda masks: pickle.loads(pickle.dumps(masks)),
    ],
)
def test_other_steps_find_ordinary_masks(use):
    mine, theirs = (use(results['gt_masks']) for results in both(SHAPES))
    assert isinstance(mine, BitmapMasks) and len(mine) == len(theirs)
    assert_same(mine.masks, theirs.masks)
    assert_same(plain(mine), theirs)


def test_the_model_gets_the_same_and_nothing_unpacks_them_on_the_way():
    steps, batches = [step('Resize', scale_factor=1.7), step('CopyPaste'), step('RandomFlip', prob=1.0)], []
    for results, partner in zip_strict(both(SHAPES), both(SHAPES[::-1])):
        partner['img_path'] = 'b.jpg'
        steps[1]['partners'] = 'step'
        item = PackDetInputs()(fused([partner, results], *steps, rng=np.random.default_rng(3)))
        batch = packed_collate([item])
        assert (getattr(item['data_samples'].gt_instances.masks, 'unread', None) is not None) == (not batches)
        batches.append(BatchPreprocessor(pad_mask=True, pad_size_divisor=32)(batch, True))
    assert_same(*batches)


@pytest.mark.parametrize('code', [dict(size=[35, 21], counts=[700, 35]), dict(size=list(SIZE), counts=[700, 36])])
def test_a_code_of_another_size_is_refused(code):
    with pytest.raises(ValueError, match=r'a\.jpg.*run-length'):
        LoadAnnotations(with_mask=True)(record([code]))


@pytest.mark.parametrize('count', [0, 6])
@pytest.mark.parametrize(
    ('loader', 'arguments'),
    [
        ('mmdet', {}),
        ('mmdet', dict(box_type=None)),
        ('mmdet', dict(with_bbox=False)),
        ('mmyolo', {}),
        ('mmyolo', dict(with_mask=True)),
        ('mmyolo', dict(with_mask=True, mask2bbox=True)),
        ('mmyolo', dict(with_mask=True, mask2bbox=True, merge_polygons=False, box_type=None)),
    ],
    ids=str,
)
def test_boxes_load_as_in_stock(loader, arguments, count):
    pytest.importorskip(loader)
    stock = TRANSFORMS.build(dict(type=f'{loader}.LoadAnnotations', **arguments))
    masks = [*SHAPES, [[1, 1]], SHAPES[0] + SHAPES[2], [[-9.1, 50, -3, 55, -5, 70.7]]][:count]
    assert_same(LoadAnnotations(loader=f'{loader}.LoadAnnotations', **arguments)(record(masks)), stock(record(masks)))


def test_a_box_of_eight_numbers_is_not_read_as_two():
    with pytest.raises(ValueError, match=r"a\.jpg has a 'bbox' that isn't four"):
        LoadAnnotations()(dict(img_path='a.jpg', instances=[dict(bbox=[1] * 8, bbox_label=0, ignore_flag=0)]))
