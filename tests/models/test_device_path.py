"""The preprocessor on a device: the host's answer, with no wait, no blocking copy and a constant number of copies."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest
import torch
from mmdet.structures.mask import BitmapMasks
from mmengine.dataset import pseudo_collate
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from mmbatch._utils import byte_count
from mmbatch.bench._gpu import clean_processes
from mmbatch.structures import is_box_type, map_fields
from tests.devices import DEVICES, watched
from tests.helpers import NORMALISE, assert_same, make_item, step
from tests.versions import needs_uint16

pytestmark = pytest.mark.parametrize('device', DEVICES)

RECIPE = [
    step('CachedMosaic', img_scale=(30, 24)),
    step('RandomAffine'),
    step('ElasticDistortion', magnitude=2, spacing=16),
    step('CachedMixUp', img_scale=(60, 48)),
    step('PadToBlock', block_size=16),
]
COLLATES = {
    'packed': packed_collate,
    'pseudo': pseudo_collate,
    'stacked': flat_collate,
    'listed': functools.partial(flat_collate, use_ms_training=True),
}


def make_items(count, collate='packed', masks='bitmap', **options):
    sizes = [(30, 45 if collate == 'stacked' else 45 - 3 * (index % 4)) for index in range(count)]
    return [make_item(size, (index + 2) % 3, masks, index, **options) for index, size in enumerate(sizes)]


def run(device, batch, training=True, **options):
    """Return the model's input, and the sources of the copies that took it to the device."""
    preprocessor = BatchPreprocessor(**NORMALISE, **options).to(device)
    torch.manual_seed(0)
    if device == 'cpu':
        return preprocessor(batch, training), []
    with watched(device) as watch:
        return preprocessor(batch, training), watch.uploads


def on_host(value):
    if isinstance(value, torch.Tensor):
        assert not value.is_cpu
        return value.cpu()
    if isinstance(value, BaseDataElement):
        return map_fields(value, on_host)
    if isinstance(value, list):
        return [on_host(item) for item in value]
    if is_box_type(value):
        return type(value)(on_host(value.tensor))
    if isinstance(value, BitmapMasks):
        masks = BitmapMasks([], value.height, value.width)
        masks.masks = value.masks
        return masks
    return value


def assert_as_on_the_host(device, batch, **options):
    ours, reference = run(device, batch, **options)[0], run('cpu', batch, **dict(options, renderer='torch'))[0]
    assert ((on_host(ours['inputs']) - reference['inputs']).abs() > 1e-3).float().mean() < 1e-3
    targets = ours['data_samples']
    targets = {key: on_host(value) for key, value in targets.items()} if isinstance(targets, dict) else on_host(targets)
    assert_same(targets, reference['data_samples'])


@pytest.mark.parametrize('transforms', [[], RECIPE], ids=['plain', 'recipe'])
@pytest.mark.parametrize('output', ['samples', 'flat'])
@pytest.mark.parametrize('collate', COLLATES)
def test_the_answer_is_the_hosts(device, collate, output, transforms):
    batch = COLLATES[collate](make_items(3, collate))
    assert_as_on_the_host(device, batch, output=output, transforms=transforms, pad_mask=True, pad_size_divisor=4)


@pytest.mark.parametrize(
    ('masks', 'options'),
    [
        ('tensor', {}),
        ('array', {}),
        ('polygon', dict(boxtype2tensor=False)),
        ('bitmap', dict(mask_pad_value=1)),
        ('bitmap', dict(training=False)),
    ],
)
def test_other_targets(device, masks, options):
    items = make_items(3, masks=masks)
    for item in items:
        item['data_samples'].gt_sem_seg = PixelData(sem_seg=item['inputs'][:1] % 5)
        item['data_samples'].weight = torch.tensor(0.5)
    assert_as_on_the_host(device, packed_collate(items), pad_mask=True, pad_seg=True, **options)


@pytest.mark.parametrize('output', ['samples', 'flat'])
def test_masks_that_are_not_zeros_and_ones(device, output):
    items = make_items(2)
    items[0]['data_samples'].gt_instances.masks.masks *= 255
    assert_as_on_the_host(device, packed_collate(items), pad_mask=True, output=output)


@pytest.mark.parametrize('transforms', [[], RECIPE], ids=['plain', 'recipe'])
@needs_uint16
def test_16_bit_pixels_go_up_as_they_are(device, transforms):
    image = torch.from_numpy(np.random.default_rng(0).integers(0, 2**16, (3, 32, 48), np.uint16))
    batch = packed_collate([make_item(image=image)] * 2)
    ours, uploads = run(device, batch, transforms=transforms)
    assert uploads[0].nbytes == 2 * image.nbytes
    reference = run('cpu', batch, transforms=transforms, renderer='torch')[0]
    assert ((ours['inputs'].cpu() - reference['inputs']).abs() > 0.5).float().mean() < 1e-3


@pytest.mark.parametrize(('renderer', 'transforms'), [('torch', []), ('triton', RECIPE)], ids=['torch', 'triton'])
@pytest.mark.parametrize('output', ['samples', 'flat'])
@pytest.mark.parametrize('collate', COLLATES)
def test_the_number_of_copies_is_constant(device, collate, output, renderer, transforms):
    if renderer == 'triton' and device == 'cuda':
        pytest.importorskip('triton')
    options = dict(output=output, renderer=renderer, transforms=transforms)
    few, many = (len(run(device, COLLATES[collate](make_items(count, collate)), **options)[1]) for count in (2, 7))
    assert few == many <= 8


def test_the_torch_renderer_copies_arguments_for_each_step_and_not_each_image(device):
    transforms = [step('RandomFlip', prob=1.0), step('ElasticDistortion', magnitude=2, spacing=16)]
    few, many = (len(run(device, packed_collate(make_items(count)), transforms=transforms)[1]) for count in (4, 12))
    assert few == many


@pytest.mark.parametrize('collate', ['packed', 'stacked', 'listed'])
@pytest.mark.parametrize('pinned', [False, True])
def test_no_copy_reads_a_slot(device, collate, pinned):
    """Copies are replayed long after their slots were refilled, as if the device were that far behind."""
    items = make_items(24, collate, masks=None)
    context = clean_processes()
    loader = DataLoader(items, 2, num_workers=1, collate_fn=COLLATES[collate], multiprocessing_context=context)
    preprocessor, batches, sources = BatchPreprocessor().to(device), iter(loader), []
    with watched(device) as watch:
        for batch in batches:
            first = len(watch.uploads)
            preprocessor(torch.utils.data._utils.pin_memory.pin_memory(batch) if pinned else batch, True)
            sources.append((watch.uploads[first], watch.uploads[first].clone()))
    assert len(sources) == 12
    assert all(torch.equal(late, early) for late, early in sources)


def test_a_pinned_batch_goes_up_without_another_copy_on_the_host(device):
    preprocessor = BatchPreprocessor().to(device)
    with watched(device) as watch:
        batch = packed_collate(make_items(3)).pin_memory()
        preprocessor(batch, True)
    assert watch.uploads[0].data_ptr() == batch._pixels.data_ptr()


@pytest.mark.parametrize('output', ['samples', 'flat'])
@pytest.mark.parametrize('transforms', [[], [step('RandomFlip', prob=1.0)]], ids=['plain', 'moved'])
def test_masks_go_up_as_bits(device, output, transforms):
    batch = packed_collate([make_item((64, 64), 10, 'bitmap')])
    _, uploads = run(device, batch, output=output, transforms=transforms)
    assert [byte_count(upload) for upload in uploads if upload.element_size() == 1] == [3 * 64 * 64, 10 * 64 * 64 // 8]


def test_the_targets_of_a_batch_can_be_saved_together(device):
    truth = run(device, packed_collate(make_items(2)))[0]['data_samples'][0].gt_instances
    file = io.BytesIO()
    torch.save([truth.bboxes, truth.labels], file)
    boxes, labels = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same([boxes.cpu(), labels.cpu()], [truth.bboxes.cpu(), truth.labels.cpu()])


@pytest.fixture
def masks(device):
    """Masks on the device, and the same on the host."""
    batch = packed_collate([make_item((30, 45), 3, 'bitmap'), make_item((33, 50), 0, 'bitmap')])
    return [run(on, batch, pad_mask=True)[0]['data_samples'][0].gt_instances.masks for on in (device, 'cpu')]


@pytest.mark.parametrize('dtype', [torch.bool, torch.uint8, torch.float32])
def test_to_tensor_unpacks_on_the_device(device, masks, dtype):
    ours, plain = masks
    assert type(plain) is BitmapMasks and isinstance(ours, BitmapMasks)
    ours = copy.deepcopy(ours)
    with watched(device) as watch:
        assert (len(ours), ours.height, ours.width) == (3, 33, 50)
        tensor = ours.to_tensor(dtype=dtype, device=torch.device(device))
    assert not watch.uploads and tensor.is_contiguous()
    assert_same(on_host(tensor), plain.to_tensor(dtype, 'cpu'))


def test_they_are_bitmap_masks_in_every_other_way(device, masks):
    boxes, rows = np.array([[2, 3, 30, 25], [10, 5, 44, 30]], np.float32), np.array([2, 0])
    for use in (
        lambda m: m.to_tensor(torch.uint8, 'cpu').numpy(),
        lambda m: m.crop_and_resize(boxes, (7, 7), rows).to_ndarray(),
        lambda m: m[rows].to_ndarray(),
        lambda m: m.cat([m, m]).to_tensor(torch.uint8, 'cpu').numpy(),
        lambda m: m.flip().areas,
        lambda m: np.stack(list(m)),
        lambda m: pickle.loads(pickle.dumps(m)).to_ndarray(),
    ):
        assert_same(*(use(copy.deepcopy(each)) for each in masks))


def test_an_edit_of_the_array_is_not_lost(device, masks):
    edited, replaced = masks[0], copy.deepcopy(masks[0])
    edited.masks[0] = 1
    assert edited.to_tensor(torch.bool, 'cpu')[0].all()
    replaced.masks = np.ones((1, 33, 50), np.uint8)
    assert len(replaced) == 1 and replaced.to_tensor(torch.bool, 'cpu').all()


@pytest.mark.parametrize('rows', [[True, False, True], [False] * 3])
def test_instances_pick_and_join_their_rows_as_on_the_host(device, masks, rows):
    ours, plain = (InstanceData(masks=each) for each in masks)
    rows = torch.tensor(rows)
    assert_same(on_host(ours[rows].masks), plain[rows].masks)
    for parts in ([ours, ours[:1]], [ours, plain[:1]], [plain, ours[:1]]):
        assert_same(on_host(InstanceData.cat(parts).masks), InstanceData.cat([plain, plain[:1]]).masks)
