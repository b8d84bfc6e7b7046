import copy
import pickle
import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner
from mmengine.structures import InstanceData, PixelData
from pycocotools import mask as coco_masks

from mmbatch import packed_collate
from mmbatch._utils import zip_strict
from mmbatch.cli import main
from mmbatch.config import SMALL_RTMDET, find_config, load_config
from mmbatch.models.tiling import TiledDetector, _tiler
from tests.helpers import make_item, step
from tests.narrow import NARROW

STOCK = dict(type='DetDataPreprocessor', mean=[100] * 3, std=[50] * 3)


class Blobs(BaseDetector):
    """Finds each connected patch of one bright value, as all of one class. It is right about whatever it is shown."""

    loss = _forward = extract_feat = None

    def __init__(self, masks=False, data_preprocessor=STOCK, edit=None):
        super().__init__(data_preprocessor)
        self.masks, self.edit, self.shapes = masks, edit, []

    def predict(self, inputs, samples, rescale=True):
        self.shapes.append(tuple(inputs.shape))
        for image, sample in zip_strict(inputs, samples):
            values = (image[0] * 50 + 100).round().numpy()[: sample.img_shape[0], : sample.img_shape[1]]
            values = cv2.resize(values, sample.ori_shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            masks = []
            for shade in range(200, 256, 10) if (values > 200).any() and values.max() < 255 else [None]:
                bright = values > 127 if shade is None else values == shade
                count, numbers = cv2.connectedComponents(bright.view(np.uint8))
                masks += [numbers == number for number in range(1, count)]
            boxes = torch.tensor([bounds(mask) for mask in masks]).float().view(-1, 4)
            found = InstanceData(bboxes=boxes, scores=0.6 + 0.3 * torch.rand(len(masks)))
            found.labels, found.label_names = torch.zeros(len(masks), dtype=torch.int64), ['blob'] * len(masks)
            found.keypoints = boxes[:, None, :2].clone()
            if self.masks:
                found.masks = torch.from_numpy(np.array(masks, bool).reshape(-1, *values.shape))
            sample.pred_instances = found
            if self.edit:
                self.edit(sample)
        return samples


@pytest.fixture(autouse=True)
def scope():
    init_default_scope('mmdet')


def bounds(mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return [left, top, left + width, top + height]


def image_with(size, *objects):
    """Return an image, and the masks of its objects. Each object is a list of rectangles."""
    masks = np.zeros((len(objects), *size), bool)
    for mask, rectangles in zip_strict(masks, objects):
        for left, top, right, bottom in rectangles:
            mask[top:bottom, left:right] = True
    return masks.any(axis=0) * np.uint8(255), masks


def batch(image, **meta):
    return dict(inputs=[torch.from_numpy(image).expand(3, -1, -1)], data_samples=[DetDataSample(metainfo=meta)])


def detect(image, tile_size=64, overlap=16, meta=None, **options):
    model = TiledDetector(Blobs, tile_size, overlap, **options)
    return model.test_step(batch(image, **meta or {}))[0].pred_instances


def assert_found(found, masks):
    order = sorted(range(len(found)), key=lambda row: found.bboxes[row].tolist())
    masks = sorted(masks, key=bounds)
    assert found.bboxes[order].tolist() == list(map(bounds, masks))
    if 'masks' in found:
        np.testing.assert_array_equal(found.masks[order], np.reshape(masks, found.masks.shape))


@settings(max_examples=60)
@given(st.integers(0, 2**31), st.sampled_from([8, 16, 40]), st.booleans())
def test_rectangles_of_any_size_come_back_exactly(seed, overlap, with_masks):
    rng, boxes = np.random.default_rng(seed), []
    for _ in range(25):
        corner = rng.integers(0, 150, 2)
        box = np.array([*corner, *np.minimum(corner + rng.choice([4, 9, 20, 45, 130], 2), (180, 160))])
        if all((box[:2] > other[2:]).any() or (box[2:] < other[:2]).any() for other in boxes):
            boxes.append(box)
    image, masks = image_with((160, 180), *[[box] for box in boxes])
    assert_found(detect(image, overlap=overlap, masks=with_masks), masks)


@pytest.mark.parametrize('with_masks', [False, True])
@pytest.mark.parametrize('overlap', [0, 16])
@pytest.mark.parametrize('radius', [10, 26, 55])
def test_a_disc_on_a_corner_of_four_tiles(radius, overlap, with_masks):
    for centre in ((60, 62), (70, 57), (56, 71)):
        image = cv2.circle(np.zeros((128, 128), np.uint8), centre, radius, 255, -1)
        assert_found(detect(image, overlap=overlap, masks=with_masks), [image > 0])


@pytest.mark.parametrize('overlap', [0, 16])
@pytest.mark.parametrize('length', [100, 180])
def test_a_u_keeps_its_hollow_and_what_lies_in_it(length, overlap):
    u = [(10, 8, 20, 56), (10, 8, length, 16), (10, 48, length, 56)]
    image, masks = image_with((64, 192), u, [(30, 22, 90, 42)])
    assert_found(detect(image, overlap=overlap, masks=True), masks)
    assert_found(detect(image.T.copy(), overlap=overlap, masks=True), masks.transpose(0, 2, 1).copy())


@pytest.mark.parametrize('with_masks', [False, True])
def test_touching_neighbours_of_one_class_stay_apart(with_masks):
    rows, columns = np.indices((150, 150))
    image = (200 + 10 * (rows // 13 % 2) + 20 * (columns // 21 % 2)).astype(np.uint8)
    cells = rows // 13 * 8 + columns // 21
    assert_found(detect(image, masks=with_masks), [cells == number for number in np.unique(cells)])


def test_slanted_neighbours_with_nearly_one_box_stay_apart():
    lines = [cv2.line(np.zeros((150, 150), np.uint8), (10 + x, 10), (120 + x, 135), 255, 3) for x in (0, 12)]
    assert_found(detect(lines[0] | lines[1], masks=True), [line > 0 for line in lines])


@pytest.mark.parametrize(('size', 'shapes'), [(20, [1]), (65, [3, 1])])
def test_small_images_and_bounded_chunks(size, shapes):
    image, masks = image_with((size, size), [(5, 6, size, size)])
    model = TiledDetector(Blobs, 64, chunk_size=3, masks=True)
    assert_found(model.val_step(batch(image))[0].pred_instances, masks)
    assert model.shapes == [(count, 3, 64, 64) for count in shapes]


class Stretching(Blobs):
    """Takes all of its input for the image, as the heads of YOLOv5-Ins and YOLACT do."""

    def predict(self, inputs, samples, rescale=True):
        for sample in samples:
            sample.set_metainfo(dict(img_shape=inputs.shape[2:]))
        return super().predict(inputs, samples)


@pytest.mark.parametrize('size', [(30, 50), (32, 128)])
def test_padding_misleads_no_detector(size):
    image, masks = image_with(size, [(8, 12, 32, 28)])
    model = TiledDetector(Stretching, 64, whole_image=True, masks=True)
    assert_found(model.test_step(batch(image))[0].pred_instances, masks)


def test_nothing_found():
    found = detect(np.zeros((70, 90), np.uint8), masks=True, whole_image=True)
    assert (found.bboxes.shape, found.masks.shape, found.labels.dtype) == ((0, 4), (0, 70, 90), torch.int64)


OBJECTS = [(8, 12, 32, 28)], [(40, 40, 120, 72)], [(140, 84, 152, 100)]


@pytest.mark.parametrize(
    'options',
    [
        dict(input_size=32),
        dict(input_size=(128, 32)),
        dict(data_preprocessor=dict(STOCK, type='mmbatch.BatchPreprocessor')),
        dict(data_preprocessor={**STOCK, **step('BatchPreprocessor', transforms=[step('Resize', scale=(128, 128))])}),
    ],
)
def test_resized_tiles_and_other_preprocessors(options):
    image, masks = image_with((112, 160), *OBJECTS)
    found = detect(image, masks=True, **options)
    assert_found(found, masks)
    assert found.label_names == ['blob'] * 3
    assert [140, 84] in found.keypoints[:, 0].tolist()


def test_the_whole_image_finds_what_no_tile_can():
    def only_uncut(sample):
        boxes = sample.pred_instances.bboxes
        sample.pred_instances = sample.pred_instances[(boxes[:, :2] > 0).all(1) & (boxes[:, 2:] < 64).all(1)]

    image, masks = image_with((192, 256), [(20, 40, 200, 160)], [(213, 13, 231, 27)])
    assert_found(detect(image, edit=only_uncut), masks[1:])
    found = detect(image, edit=only_uncut, whole_image=True, masks=True)
    assert_found(InstanceData(bboxes=found.bboxes), masks)
    assert np.count_nonzero(found.masks.numpy().any(axis=0) != (image > 0)) < 16  # The corners are rounded.


def test_resizing_in_blocks_equals_one_resize(monkeypatch):
    image = torch.rand(2, 150, 211) * 255
    monkeypatch.setattr(_tiler, '_BLOCK', 40)
    expected = torch.nn.functional.interpolate(image[None], (31, 45), mode='bilinear')[0]
    torch.testing.assert_close(_tiler._view(image, (0, 0, 211, 150), (31, 45), (31, 45), 0), expected, atol=8, rtol=0)


def test_results_are_in_the_original_frame_unless_asked_otherwise():
    image, masks = image_with((112, 160), *OBJECTS)
    letterboxed = np.pad(image.repeat(2, axis=1), [(6, 2), (10, 0)])
    meta = dict(ori_shape=(112, 160), scale_factor=(2.0, 1.0), pad_param=np.array([6, 2, 10, 0]))
    assert_found(detect(letterboxed, meta=meta, masks=True), masks)

    model = TiledDetector(Blobs, 64, 16, masks=True, data_preprocessor=dict(STOCK, pad_size_divisor=64))
    data = model.data_preprocessor(batch(letterboxed, img_shape=letterboxed.shape, **meta))
    assert_found(model(**data, mode='predict')[0].pred_instances, masks)
    unscaled = model.predict(data['inputs'], data['data_samples'], rescale=False)[0].pred_instances
    assert_found(unscaled, np.pad(masks.repeat(2, axis=2), [(0, 0), (6, 2), (10, 0)]))


@pytest.mark.parametrize('collate', [pseudo_collate, packed_collate])
def test_targets_reach_the_metric_unmoved(collate):
    items = [make_item(size, masks='bitmap', image=torch.zeros(3, *size)) for size in ((70, 90), (30, 140))]
    for item, result in zip_strict(items, TiledDetector(Blobs, 64).val_step(collate(items))):
        sample = item['data_samples']
        assert result.metainfo == sample.metainfo and 'pred_instances' not in sample
        assert torch.equal(result.gt_instances.bboxes, sample.gt_instances.bboxes.tensor)
        np.testing.assert_array_equal(result.gt_instances.masks.masks, sample.gt_instances.masks.masks)


def test_masks_cost_little_until_the_end(monkeypatch):
    image = np.zeros((1500, 1500), np.uint8)
    for number in range(100):
        cv2.circle(image, (75 + number % 10 * 150, 75 + number // 10 * 150), 20, 255, -1)
    tracemalloc.start()
    found = detect(image, 256, masks=True, rle_masks=True, chunk_size=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 100 and peak < 3 * image.size
    assert coco_masks.merge(found.masks) == coco_masks.encode(np.asfortranarray(image // 255))
    monkeypatch.setattr(_tiler, 'MAX_MASK_BYTES', 10 * image.size)
    with pytest.raises(ValueError, match='rle_masks=True'):
        detect(image[:700, :], 256, masks=True)


def test_no_copy_of_the_image_is_made(monkeypatch):
    monkeypatch.setattr(_tiler, '_BLOCK', 256)
    image = np.zeros((900, 900), np.int16)  # The renderer turns what it reads of this type into float.
    with torch.profiler.profile(profile_memory=True) as profile:
        detect(image, 200, chunk_size=1, whole_image=True)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < image.nbytes


def test_limits_on_the_result():
    image, _ = image_with((64, 64), *[[(x, 5, x + 4, 9)] for x in range(2, 60, 6)])

    def scores(**options):
        torch.manual_seed(0)
        return detect(image, **options).scores.tolist()

    assert scores(max_per_img=3) == sorted(scores(), reverse=True)[:3]
    assert scores(score_thr=0.75) == [score for score in scores() if score >= 0.75] != scores()


def test_boxes_come_from_the_masks_where_a_detector_gives_none():
    image, masks = image_with((112, 160), *OBJECTS)
    assert_found(detect(image, masks=True, edit=lambda sample: sample.pred_instances.bboxes.zero_()), masks)


def rotate(sample):
    sample.pred_instances.bboxes = torch.zeros(len(sample.pred_instances), 5)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(tile_size=8, overlap=7), 'limit is 1,000,000'),
        (dict(overlap=64), 'overlap'),
        (dict(input_size=0), 'input_size'),
        (dict(chunk_size=0), 'chunk_size'),
        (dict(match_thr=0), 'match_thr'),
        (dict(pad_val=(1, 2)), '3 channels'),
        (dict(edit=rotate), 'no rotated boxes'),
        (dict(edit=lambda s: s.set_data(dict(pred_sem_seg=PixelData()))), 'pred_sem_seg'),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        detect(np.zeros((1100, 1100), np.uint8), **options)


@pytest.mark.parametrize('name', ['mask_rcnn', 'detr'])
@torch.no_grad()
def test_one_tile_gives_what_the_stock_detector_gives(name):
    config = load_config(name, NARROW[name]).model
    config.data_preprocessor = STOCK
    stock, tiled = (
        MODELS.build(copy.deepcopy(config)).eval(),
        MODELS.build(step('TiledDetector', detector=config, tile_size=64)).eval(),
    )
    tiled.load_state_dict(stock.state_dict())
    assert isinstance(tiled, type(stock))
    theirs = stock.test_step(pseudo_collate([make_item((64, 64))]))[0].pred_instances
    theirs = theirs[(theirs.bboxes[:, 2:] > theirs.bboxes[:, :2]).all(1)]
    for model in (tiled, copy.deepcopy(tiled), pickle.loads(pickle.dumps(tiled))):
        ours = model.test_step(pseudo_collate([make_item((64, 64))]))[0].pred_instances
        assert len(ours) == len(theirs) > 0
        torch.testing.assert_close(
            dict(ours[ours.scores.argsort()].items()), dict(theirs[theirs.scores.argsort()].items())
        )
    large = tiled.test_step(pseudo_collate([make_item((100, 90))]))[0].pred_instances
    assert large.bboxes[:, 3].max() > 64 and (name == 'detr' or large.masks.shape[1:] == (100, 90))


def test_the_shipped_config_has_the_demos_detector():
    tiled, demo = (Config.fromfile(find_config(name)) for name in ('tiled_shapes', 'coco_folder'))
    demo.merge_from_dict(SMALL_RTMDET)
    for part in ('backbone', 'neck', 'bbox_head', 'test_cfg'):
        assert tiled.model[part] == demo.model[part]


@pytest.mark.filterwarnings('ignore')
def test_one_config_trains_validates_tests_and_infers(tmp_path, capsys):
    assert main(['draw', str(tmp_path / 'data'), '--size', '300', '--images', '1']) == 0
    assert main(['draw', str(tmp_path / 'data')]) == 1
    loader = dict(num_workers=0, persistent_workers=False)
    options = {
        **{f'{split}_dataloader': loader for split in ('train', 'val', 'test')},
        'coco_folder.root': str(tmp_path / 'data'),
        'work_dir': str(tmp_path),
        'train_cfg': dict(max_epochs=2, val_interval=2),
        'default_hooks.checkpoint.interval': 2,
        'custom_hooks': [dict(type='EMAHook', momentum=0.5, update_buffers=True, strict_load=True)],
        'model.test_cfg': dict(score_thr=0, max_per_img=5),
        'model.whole_image': True,
        'randomness.seed': 0,
    }
    runner = Runner.from_cfg(load_config('tiled_shapes', options))
    shapes = set()
    runner.model.backbone.register_forward_pre_hook(
        lambda module, args: shapes.add((module.training, args[0].shape[2:]))
    )
    runner.train()
    assert shapes == {(True, (128, 128)), (False, (128, 128))}
    assert 'val/coco/bbox_mAP' in runner.message_hub.log_scalars

    config, checkpoint = str(tmp_path / 'tiled_shapes.py'), str(tmp_path / 'epoch_2.pth')
    plain = load_config('coco_folder', {**SMALL_RTMDET, 'coco_folder.root': str(tmp_path / 'data')})
    assert list(MODELS.build(plain.model).state_dict()) == list(runner.model.state_dict())
    assert main(['test', config, checkpoint, '--out', str(tmp_path / 'out.pkl')]) == 0
    assert 'do not match' not in capsys.readouterr().out
    tested = pickle.loads((tmp_path / 'out.pkl').read_bytes())[0]['pred_instances']['bboxes']
    assert len(tested) > 5

    image = str(tmp_path / 'data/images/val_0001.png')
    inferred = inference_detector(init_detector(config, checkpoint, device='cpu'), image).pred_instances.bboxes
    torch.testing.assert_close(inferred, tested)
    result = DetInferencer(config, checkpoint, 'cpu', show_progress=False)(image, no_save_vis=True)
    torch.testing.assert_close(torch.tensor(result['predictions'][0]['bboxes']), tested)
