import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmbatch import Labels, typed_collate
from mmbatch._utils import zip_strict
from mmbatch.structures import TypedBatch

pytestmark = pytest.mark.portable

tv = pytest.importorskip('torchvision.tv_tensors')
v2 = pytest.importorskip('torchvision.transforms.v2')

NEW_TYPES = hasattr(tv, 'KeyPoints')  # torchvision 0.23 brought them, rotated boxes and clamping modes.


def boxes(rows, canvas=(8, 8), format='XYXY', **options):
    return tv.BoundingBoxes(rows, format=format, canvas_size=canvas, **options)


def make(name, count, size, rng):
    from mmdet.structures.bbox import HorizontalBoxes
    from mmdet.structures.mask import BitmapMasks, PolygonMasks

    def polygons():
        return [[rng.random(2 * rng.integers(3, 7)) for _ in range(rng.integers(1, 4))] for _ in range(count)]

    if name == 'boxes' and not NEW_TYPES:
        return boxes(rng.random((count, 4)), size, 'CXCYWH')
    return {
        'image': lambda: tv.Image(rng.integers(0, 256, (3, 4, 5), np.uint8)),
        'video': lambda: tv.Video(rng.random((2, 3, 4, 5))),
        'boxes': lambda: boxes(rng.random((count, 5)), size, 'CXCYWHR', clamping_mode=['hard', None][count % 2]),
        'keypoints': lambda: tv.KeyPoints(rng.random((count, 3, 2)), canvas_size=size),
        'masks': lambda: tv.Mask(torch.from_numpy(rng.random((count, *size[::-1])) < 0.5).mT),
        'semantic': lambda: tv.Mask(rng.integers(0, 9, size)),
        'labels': lambda: Labels(rng.integers(0, 9, count)),
        'label': lambda: Labels(count),
        'mm_boxes': lambda: HorizontalBoxes(torch.from_numpy(rng.random((count, 4)))),
        'bitmaps': lambda: BitmapMasks(rng.integers(0, 2, (count, *size), np.uint8), *size),
        'polygons': lambda: PolygonMasks(polygons(), *size),
    }[name]()


def content(sample):
    """Everything about a sample, as plain values that == can compare."""
    if isinstance(sample, torch.Tensor):
        return type(sample), vars(sample), sample.dtype, sample.shape, sample.tolist()
    if isinstance(sample, np.ndarray):
        return sample.dtype, sample.shape, sample.tolist()
    if isinstance(sample, (list, TypedBatch)):
        return [content(item) for item in sample]
    if hasattr(sample, '__dict__'):
        return type(sample), {name: content(value) for name, value in vars(sample).items()}
    return sample


WITH_ROWS = ['boxes', *['keypoints'] * NEW_TYPES, 'masks', 'labels', 'mm_boxes', 'bitmaps', 'polygons']
ALL = [*WITH_ROWS, 'image', 'video', 'semantic', 'label']
LAYOUTS = st.lists(
    st.tuples(st.integers(0, 3), st.tuples(st.integers(1, 4), st.integers(1, 4))), min_size=1, max_size=4
)
quick = settings(max_examples=12, derandomize=True, deadline=None)


@pytest.mark.parametrize('name', ALL)
@quick
@given(layout=LAYOUTS, cut=st.integers(0, 4))
def test_round_trips(name, layout, cut):
    rng = np.random.default_rng(cut)
    samples = [make(name, *entry, rng) for entry in layout]
    batch, expected = typed_collate(samples), content(samples)
    assert len(batch) == len(samples)
    assert content(batch.to_samples()) == expected
    assert content(batch[-1]) == expected[-1]
    assert content(batch[cut:]) == expected[cut:]
    assert content(TypedBatch.cat([batch[:cut], batch[cut:]])) == expected
    assert content(typed_collate([batch, batch[:cut]])) == expected + expected[:cut]
    assert content(pickle.loads(pickle.dumps(batch))) == expected
    assert content(copy.deepcopy(batch).to('cpu')) == expected


@pytest.mark.parametrize('name', WITH_ROWS)
@quick
@given(layout=LAYOUTS, seed=st.integers(0, 99))
def test_select_equals_indexing_each_sample(name, layout, seed):
    rng = np.random.default_rng(seed)
    samples = [make(name, *entry, rng) for entry in layout]
    keeps = [rng.random(count) < 0.5 for count, _ in layout]
    selected = TypedBatch.from_samples(samples).select(np.concatenate(keeps))
    expected = [sample[keep] for sample, keep in zip_strict(samples, keeps)]
    if isinstance(samples[0], tv.TVTensor):
        expected = [tv.wrap(rows, like=sample) for rows, sample in zip_strict(expected, samples)]
    assert content(selected) == content(expected)
    assert selected.offsets.diff().tolist() == [keep.sum() for keep in keeps]


@pytest.mark.parametrize('name', ALL)
@quick
@given(layout=LAYOUTS)
def test_update_equals_updating_a_list(name, layout):
    rng = np.random.default_rng(0)
    samples = [make(name, *entry, rng) for entry in layout]
    batch = TypedBatch.from_samples(samples)
    before, views = content(samples), batch.to_samples()
    samples[::2] = chunk = [make(name, index, (2, 3), rng) for index in range(len(samples[::2]))]
    batch[torch.arange(len(batch)) % 2 == 0] = TypedBatch.from_samples(chunk)
    samples[-1] = batch[-1] = make(name, 2, (3, 2), rng)
    assert content(batch) == content(samples)
    assert content(views) == before


def test_data_offsets_and_attributes():
    batch = typed_collate([boxes([]), boxes([[1, 2, 3, 4]]), boxes([[0.5, 0, 1, 1], [2, 2, 3, 3]])])
    assert batch.data.tolist() == [[1, 2, 3, 4], [0.5, 0, 1, 1], [2, 2, 3, 3]]
    assert batch.offsets.tolist() == [0, 0, 1, 3]
    assert (batch.format, batch.canvas_size) == (tv.BoundingBoxFormat.XYXY, (8, 8))
    assert not NEW_TYPES or batch.clamping_mode == 'soft'
    assert typed_collate([boxes([]), boxes([])]).data.shape == (0, 4)
    batch.data.mul_(2)
    assert batch[1].tolist() == [[2, 4, 6, 8]]
    assert batch.to('meta', torch.float16)[2].dtype == torch.float16


def test_an_empty_sample_has_no_say_in_the_dtype():
    assert typed_collate([Labels(torch.empty(0)), Labels([3])]).data.dtype == torch.int64
    assert typed_collate([Labels([]), Labels([])]).data.dtype == torch.int64


def test_selecting_images_drops_samples():
    batch = typed_collate([tv.Image(torch.full((1, 2, 2), value)) for value in range(3)])
    assert batch.data.shape == (3, 1, 2, 2)
    assert batch.select([True, False, True]).data[:, 0, 0, 0].tolist() == [0, 2]


def test_what_differs_between_samples_is_not_read_from_the_first():
    with pytest.raises(ValueError, match=r'batch\[i\].canvas_size'):
        _ = typed_collate([boxes([], (4, 6)), boxes([], (6, 4))]).canvas_size
    with pytest.raises(ValueError, match='to_samples'):
        _ = typed_collate([tv.Mask(torch.ones(1, 4, 6)), tv.Mask(torch.ones(1, 6, 4))]).data


def test_a_refused_edit_changes_nothing():
    batch = typed_collate([boxes([[1, 2, 3, 4]]), boxes([[5, 6, 7, 8]])])
    before = content(batch)
    for index, value, error, message in [
        (0, boxes([], format='XYWH'), ValueError, 'format'),
        (0, Labels([1]), TypeError, 'cannot take Labels'),
        (slice(2), batch[:1], ValueError, 'chooses 2 samples'),
        (2, batch[0], IndexError, 'out of bounds'),
    ]:
        with pytest.raises(error, match=message):
            batch[index] = value
    for keep in ([True], [0, 1]):
        with pytest.raises(ValueError, match='2 bools'):
            batch.select(keep)
    assert content(batch) == before


def test_an_instance_without_polygons_keeps_its_row():
    from mmdet.structures.mask import PolygonMasks

    batch = typed_collate([PolygonMasks([[np.ones(6)], []], 4, 4)])
    assert batch.select([False, True])[0].masks == [[]]


def test_a_broken_polygon_is_named():
    from mmdet.structures.mask import PolygonMasks

    with pytest.raises(ValueError, match=r"sample\['masks'\]: in sample 1, a polygon has an odd"):
        typed_collate([dict(masks=PolygonMasks([[np.ones(length)]], 4, 4)) for length in (6, 7)])


def test_gradients_reach_the_samples():
    sample = boxes(torch.ones(2, 4), requires_grad=True)
    (gradient,) = torch.autograd.grad(typed_collate([sample, sample]).data.sum(), sample)
    assert gradient.tolist() == [[2] * 4] * 2


def test_labels_survive_torchvisions_transforms_and_stay_out_of_the_loss():
    target = dict(boxes=boxes([[0, 0, 4, 4], [1, 1, 1, 1]]), labels=Labels([1, 0]))
    pipeline = v2.Compose([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()])
    labels = pipeline(tv.Image(torch.zeros(3, 8, 8)), target)[1]['labels']
    assert content(labels) == content(copy.deepcopy(labels)) == content(Labels([1]))
    assert type(torch.nn.functional.cross_entropy(torch.zeros(1, 2), labels)) is torch.Tensor
