import subprocess
import sys

import numpy as np
import pytest
import torch
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.structures import InstanceData, PixelData
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch._utils import zip_strict
from tests.helpers import NORMALISE, assert_same, box_masks, make_item, step


def pose_items():
    return [
        make_item(boxes=n, masks='tensor', seed=n, keypoints=torch.rand(n, 5, 2), keypoints_visible=torch.ones(n, 5))
        for n in (2, 0, 3)
    ]


def overlap_items():
    maps = [torch.randint(0, 3, (1, 8, 12)).to(dtype) for dtype in (torch.uint8, torch.int32)]
    return [make_item(data=dict(gt_panoptic_seg=PixelData(pan_seg=numbers))) for numbers in maps]


@pytest.mark.parametrize('make', [pose_items, overlap_items])
@pytest.mark.parametrize('listed', [False, True])
def test_it_equals_mmyolos_collate_through_a_worker(make, listed):
    theirs = pytest.importorskip('mmyolo.datasets').yolov5_collate
    items = make()
    (ours,) = DataLoader(items, len(items), num_workers=1, collate_fn=lambda batch: flat_collate(batch, listed))
    assert_same(ours, theirs(items, listed))


@pytest.mark.parametrize('make', [pose_items, overlap_items])
def test_either_preprocessor_gives_the_head_the_same(make):
    stock = pytest.importorskip('mmyolo.models').YOLOv5DetDataPreprocessor(**NORMALISE)
    batch = flat_collate(make())
    ours, theirs = BatchPreprocessor(**NORMALISE, output='flat')(batch, True), stock(batch, True)
    torch.testing.assert_close(ours['inputs'], theirs['inputs'], rtol=0, atol=1e-5)
    shapes = [[meta['batch_input_shape'] for meta in each['data_samples'].pop('img_metas')] for each in (ours, theirs)]
    assert shapes[0] == shapes[1]
    assert_same(ours['data_samples'], theirs['data_samples'])


@pytest.mark.parametrize(('counts', 'owners'), [([0, 1, 0], [1]), ([0, 0], [])])
def test_background_images(counts, owners):
    batch = flat_collate([make_item(boxes=count, masks='bitmap') for count in counts])
    table = batch['data_samples']['bboxes_labels']
    assert (table.shape, table.dtype, table[:, 0].tolist()) == ((len(owners), 6), torch.float32, owners)
    assert batch['data_samples']['masks'].shape == (len(owners), 32, 48)
    assert len(BatchPreprocessor(output='flat')(batch, True)['data_samples']['img_metas']) == len(counts)
    assert [len(sample.gt_instances) for sample in BatchPreprocessor()(batch, True)['data_samples']] == counts


@pytest.mark.parametrize(
    ('boxes', 'row'),
    [
        (HorizontalBoxes([[1, 2, 3, 4]]), [1, 2, 3, 4]),
        (torch.tensor([[1, 2, 3, 4]], dtype=torch.float64), [1, 2, 3, 4]),
        (torch.tensor([[9, 8, 3, 4, -0.5]]), [9, 8, 3, 4, -0.5]),
    ],
)
def test_box_forms(boxes, row):
    batch = flat_collate([make_item(boxes=0), make_item(boxes=1, bboxes=boxes, labels=torch.tensor([7]))])
    assert_same(batch['data_samples'], dict(bboxes_labels=torch.tensor([[1.0, 7, *row]])))


@pytest.mark.parametrize('kind', ['tensor', 'array', 'bitmap', 'polygon'])
def test_mask_containers(kind):
    boxes = [[4, 4, 12, 12], [20, 2, 30, 9], [0, 0, 5, 5]]
    batch = flat_collate([make_item(boxes=boxes[:2], masks=kind), make_item(boxes=boxes[2:], masks=kind)])
    assert_same(batch['data_samples']['masks'], box_masks(boxes, (32, 48), 'tensor'))


def test_unequal_images_need_the_option():
    items = [make_item((32, 48), masks='bitmap'), make_item((48, 32), masks='bitmap', seed=1)]
    with pytest.raises(ValueError, match=r'sample 1 \(images/1.jpg\) is 48x32.*sample 0.*use_ms_training=True'):
        flat_collate(items)
    batch = flat_collate(items, use_ms_training=True)
    assert_same(batch['inputs'], [item['inputs'] for item in items])
    for sample, item in zip_strict(BatchPreprocessor()(batch, True)['data_samples'], items):
        np.testing.assert_array_equal(sample.gt_instances.masks, item['data_samples'].gt_instances.masks.masks)


def test_texts_and_is_detection_are_carried_as_they_are():
    metas = [dict(texts=['a'], is_detection=1), dict(texts=['a', 'b'], is_detection=0)]
    batch = flat_collate([make_item(boxes=1, meta=meta) for meta in metas])
    for targets in batch['data_samples'], BatchPreprocessor(output='flat')(batch, True)['data_samples']:
        assert targets['texts'] == [['a'], ['a', 'b']]
        assert_same(targets['is_detection'], torch.tensor([1, 0]))
    assert flat_collate([make_item()])['data_samples'].keys() == {'bboxes_labels'}


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(meta=dict(texts=['a', 'b'])), 'texts.*meta_keys'),
        (dict(meta=dict(is_detection=1)), 'is_detection.*meta_keys'),
        (dict(masks='bitmap'), 'gt_instances.masks'),
        (dict(keypoints=torch.zeros(2, 3, 2)), 'gt_instances.keypoints'),
    ],
)
def test_a_field_that_only_some_samples_have(arguments, message):
    with pytest.raises(ValueError, match=rf'sample 0 \(images/0.jpg\) has no {message}'):
        flat_collate([make_item(), make_item(seed=1, **arguments)])


def test_other_fields_are_carried_or_reported():
    ignored = InstanceData(bboxes=torch.ones(1, 4))
    items = [make_item(weights=np.array([n, 2.0]), data=dict(ignored_instances=ignored)) for n in (0, 1)]
    with pytest.warns(UserWarning, match='no place for.*ignored_instances'):
        batch = flat_collate(items)
    assert BatchPreprocessor(output='flat')(batch, True)['data_samples']['weights'].tolist() == [0, 2, 1, 2]


def test_aliases_win_whichever_is_imported_first():
    script = """
from mmengine.dataset import COLLATE_FUNCTIONS as registry
registry.register_module('yolov5_collate', module=print)  # as mmyolo does, before
import mmbatch.aliases
assert registry.get('yolow_collate') is mmbatch.flat_collate
registry.register_module('yolow_collate', module=print)  # as YOLO-World does, afterwards
print(*(registry.get(name).__name__ for name in ('yolov5_collate', 'yolow_collate', 'pseudo_collate')))
"""
    result = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == 'flat_collate flat_collate pseudo_collate'


@pytest.mark.parametrize('collate', [flat_collate, packed_collate])
@pytest.mark.parametrize('chain', [[], [step('RandomFlip', prob=1.0)]])
def test_a_background_image_whose_masks_have_no_size(collate, chain):
    """mmyolo's ``Polygon2Mask(mask_overlap=False)`` makes them from an empty list."""
    items = [make_item(boxes=0, masks=torch.from_numpy(np.array([]))), make_item(masks=torch.ones(2, 8, 12).byte())]
    preprocessor = BatchPreprocessor(output='flat', transforms=chain)
    assert_same(preprocessor(collate(items), True)['data_samples']['masks'], torch.ones(2, 8, 12, dtype=torch.bool))
    assert preprocessor(collate(items[:1]), True)['data_samples']['masks'].shape == (0, 32, 48)


def test_as_many_uint8_masks_as_images_are_not_taken_for_overlap_masks():
    masks = box_masks([[4, 4, 12, 12], [20, 2, 30, 9]], (32, 48), 'tensor')
    batch = flat_collate([make_item(masks=masks), make_item(boxes=0, masks='tensor')])
    batch['data_samples']['masks'] = masks.byte()
    preprocessor = BatchPreprocessor(output='flat', transforms=[step('RandomFlip', prob=1.0)])
    assert_same(preprocessor(batch, True)['data_samples']['masks'], masks.flip(2))
