"""Pixels, targets and predictions come out right with no setting, or an error says why they wouldn't."""

from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.models import SOLOHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import Runner

from mmbatch import BatchPreprocessor, BatchTransforms, Fused, Labels, SampleTransforms, typed_collate
from mmbatch.config import load_config
from tests.helpers import step
from tests.manual import BLOCK
from tests.stand_in import ColourDetector
from tests.transforms.fixed_draws import Fixed
from tests.transforms.originals import fused, original

tv = pytest.importorskip('torchvision.tv_tensors')

FLIP = step('RandomFlip', prob=1.0)
LETTERBOX = step('Letterbox', size=64)
IMAGENET = dict(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
PHOTO = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (3, 32, 64), np.uint8))
YOLOV5_INS = 'mmyolo::yolov5/ins_seg/yolov5_ins_n-v61_syncbn_fast_8xb16-300e_coco_instance.py'


def by_sample(transforms, **arguments):
    return SampleTransforms(transforms, **arguments)


def by_batch(transforms, **arguments):
    """``BatchTransforms``, called with one sample."""
    module = BatchTransforms(transforms, **arguments)

    def call(image, target=None):
        images, targets = module(*typed_collate([(tv.Image(image), target or {})]))
        image = images[0].as_subclass(torch.Tensor)
        return image if target is None else (image, {name: values[0] for name, values in targets.items()})

    return call


in_both_loops = pytest.mark.parametrize('make', [by_sample, by_batch])


@in_both_loops
def test_bytes_take_a_mean_and_std_that_are_out_of_one(make):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET.values())
    torch.testing.assert_close(make([], **IMAGENET)(PHOTO), (PHOTO / 255 - mean) / std)
    torch.testing.assert_close(make([], **IMAGENET)(PHOTO / 255), (PHOTO / 255 - mean) / std)
    assert torch.equal(make([], mean=[0] * 3, std=[1] * 3)(PHOTO), PHOTO.float())


@in_both_loops
@pytest.mark.parametrize(
    ('image', 'arguments'), [(PHOTO.float(), IMAGENET), (PHOTO / 255, dict(mean=[123.7] * 3, std=[58.4] * 3))]
)
def test_floats_refuse_a_mean_and_std_of_another_range(make, image, arguments):
    with pytest.raises(ValueError, match=r'another range.*uint8'):
        make([], **arguments)(image)


@in_both_loops
@pytest.mark.parametrize(
    'transform',
    [
        LETTERBOX,
        step('CachedMosaic', img_scale=(64, 64), center_ratio_range=(1, 1)),
        step('RandomAffine', scaling_ratio_range=(0.3, 0.3)),
    ],
    ids=lambda transform: transform['type'],
)
def test_the_default_grey_is_in_the_range_of_the_image(make, transform):
    for image, grey in [(PHOTO / 255, 114 / 255), (PHOTO / 64 - 2, 114 / 255), (PHOTO.float(), 114), (PHOTO, 114)]:
        assert make([transform])(image)[:, -1, -1].tolist() == pytest.approx([grey] * 3)


@in_both_loops
def test_a_fill_of_your_own_stays_and_a_black_image_does_not_change_the_range(make):
    assert make([dict(LETTERBOX, pad_val=0.25)])(PHOTO / 255)[0, -1, -1] == 0.25
    module = make([LETTERBOX])
    module(PHOTO.float())
    assert module(PHOTO * 0.0)[0, -1, -1] == 114


@in_both_loops
@pytest.mark.parametrize('name', ['PhotoMetricDistortion', 'PPYOLOERandomDistort'])
def test_a_brightness_out_of_255_is_refused_for_floats_out_of_one(make, name):
    with pytest.raises(ValueError, match=r'brightness.*Divide it by 255'):
        make([step(name)])(PHOTO / 255)


@in_both_loops
@pytest.mark.parametrize('channels', [1, 3, 4])
def test_a_float_image_of_one_pixel(make, channels):
    image = torch.linspace(0.1, 0.9, channels).view(channels, 1, 1)
    assert torch.equal(make([FLIP])(image), image)


@pytest.mark.parametrize('channels_last', [False, True])
@pytest.mark.parametrize('sizes', [[(1, 1)], [(1, 1), (4, 1), (1, 4)]])
def test_the_preprocessor_takes_images_of_one_pixel(sizes, channels_last):
    images = [PHOTO[:, :height, :width] for height, width in sizes]
    inputs = BatchPreprocessor(channels_last=channels_last)(dict(inputs=images))['inputs']
    for padded, image in zip(inputs, images):
        assert torch.equal(padded[:, : image.shape[1], : image.shape[2]], image.float())


def boxes(count):
    return tv.BoundingBoxes(torch.tensor([[4.0, 6, 20, 18]]).repeat(count, 1), format='XYXY', canvas_size=(32, 64))


@in_both_loops
def test_both_loops_hold_fields_to_the_same_rules(make):
    with pytest.raises(ValueError, match="'boxes': 2, 'labels': 1"):
        make([FLIP])(PHOTO, dict(boxes=boxes(2), labels=torch.tensor([1])))
    with pytest.raises(ValueError, match="'bbox', which looks like coordinates"):
        make([FLIP])(PHOTO, dict(bbox=torch.ones(4)))

    module = make([FLIP])
    module(PHOTO, dict(boxes=boxes(2), tracks=torch.tensor([1, 2])))
    with pytest.raises(ValueError, match="'boxes': 1, 'tracks': 2"):
        module(PHOTO, dict(boxes=boxes(1), tracks=torch.tensor([1, 2])))

    _, target = make([FLIP], fixed_fields=['tags'])(PHOTO, dict(boxes=boxes(1), tags=Labels([5, 6])))
    assert target['tags'].tolist() == [5, 6]


def test_the_manuals_mosaic_is_mostly_image():
    page = (Path(__file__).parents[2] / 'docs/pytorch.md').read_text('utf-8')
    dataset, example = (code for _, code in BLOCK.findall(page)[:2])
    names = {}
    exec(dataset + example[: example.index('loader = ')], names)
    torch.manual_seed(0)
    images = [names['augment'](torch.zeros_like(image)) for image, _ in names['ragged'] * 10]
    assert (torch.stack(images) > 57).float().mean() < 0.2


def annotated(**more):
    labels = np.array([1])
    box = HorizontalBoxes([[2, 2, 10, 10]])
    return dict(img=np.zeros((32, 64, 3), np.uint8), img_path='a.jpg', gt_bboxes=box, gt_bboxes_labels=labels, **more)


@pytest.mark.parametrize('container', [HorizontalBoxes, np.array])
def test_boxes_to_ignore_follow_the_image(container):
    regions = container([[20.0, 4, 30, 8], [60, 4, 64, 8]])
    results = annotated(gt_bboxes_ignore=regions, gt_labels_ignore=np.array([7, 8]))
    results = fused([results], step('RandomCrop', crop_size=(32, 32)), FLIP, rng=Fixed(0.0))
    moved = results['gt_bboxes_ignore']
    assert type(moved) is type(regions)
    assert getattr(moved, 'tensor', moved).tolist() == [[2, 4, 12, 8]]
    assert results['gt_labels_ignore'].tolist() == [7]


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('heads', HorizontalBoxes([[2, 2, 4, 4]])),
        ('shadows', BitmapMasks(np.ones((1, 32, 64), np.uint8), 32, 64)),
        ('gt_visible_bboxes', np.ones((1, 4))),
    ],
)
def test_other_targets_beside_the_boxes_are_refused(key, value):
    with pytest.raises(ValueError, match=rf"a\.jpg.*'{key}'.*leave behind"):
        Fused([FLIP])(annotated(**{key: value}))


@pytest.mark.parametrize('arguments', [{}, dict(border_val=(1, 2, 3)), dict(border_val=(1, 2, 3, 4))])
@pytest.mark.parametrize('name', ['RandomAffine', 'YOLOv5RandomAffine'])
def test_an_affine_on_four_channels_has_stocks_border(name, arguments):
    arguments = dict(arguments, scaling_ratio_range=(0.5, 0.5))
    results = dict(annotated(gt_ignore_flags=np.zeros(1, bool)), img=np.full((32, 64, 4), 200, np.uint8))
    ours = fused([results], step(name, **arguments), rng=Fixed(0.5))
    with Fixed(0.5).patched():
        stock = original('RandomAffine', arguments)(results)
    assert ours['img'][-1, -1].tolist() == stock['img'][-1, -1].tolist()


def test_a_letterbox_in_a_pipeline_is_centred_only_beside_an_augmentation():
    """A validation pipeline may load its annotations first."""
    for transforms, top in [([LETTERBOX], 2), ([LETTERBOX, step('RandomFlip', prob=0.0)], 18)]:
        assert Fused(transforms)(annotated())['gt_bboxes'].tensor.tolist() == [[2, top, 10, top + 8]]


def build_head(config):
    pytest.importorskip('mmyolo')
    model = load_config(config).model
    with DefaultScope.overwrite_default_scope('mmyolo'):
        return MODELS.build(dict(model.bbox_head, test_cfg=model.test_cfg)).eval()


def letterboxed():
    """The metainfo of an image of 48 x 128, which shows in the top 24 rows of 64 x 64."""
    sample = DetDataSample(metainfo=dict(ori_shape=(48, 128)))
    batch = dict(inputs=[torch.zeros(3, 48, 128, dtype=torch.uint8)], data_samples=[sample])
    return BatchPreprocessor(transforms=[LETTERBOX])(batch)['data_samples'][0].metainfo


def test_yolov5_ins_maps_boxes_back_from_a_letterbox():
    head = build_head(YOLOV5_INS)
    head.bbox_coder.decode = lambda priors, *rest: torch.tensor([8.0, 4, 40, 20]).expand_as(priors)
    features = [torch.zeros(1, channels, 8 >> level, 8 >> level) for level, channels in enumerate((64, 128, 256))]
    scores, *others = head(features)
    scores = [torch.full_like(level, 9) for level in scores]
    with torch.no_grad():
        (found,) = head.predict_by_feat(scores, *others, batch_img_metas=[letterboxed()], rescale=True)
    assert found.bboxes[0].tolist() == [16, 8, 80, 40]


def test_mmyolos_rtmdet_ins_maps_masks_back_from_a_letterbox():
    head = build_head('mmyolo::rtmdet/rtmdet-ins_s_syncbn_fast_8xb32-300e_coco.py')
    logits = torch.full((1, 8, 8), -9.0)
    logits[:, :2] = 9  # The upper 16 of 24 rows.
    head._mask_predict_by_feat = lambda *arguments: logits
    features = [torch.zeros(1, 128, 8 >> level, 8 >> level) for level in range(3)]
    scores, *others = head(features)
    config = ConfigDict(head.test_cfg, score_thr=0, max_per_img=1)
    with torch.no_grad():
        (found,) = head.predict_by_feat(scores, *others, batch_img_metas=[letterboxed()], cfg=config)
    assert found.masks[0].sum(0).unique().tolist() == [32]


def test_a_run_stops_if_its_head_would_misplace_masks(tmp_path):
    yolov5_ins = build_head(YOLOV5_INS)
    solo = SOLOHead(num_classes=1, in_channels=32, feat_channels=32, stacked_convs=1)
    model = ColourDetector(dict(num_classes=1), {})
    runner = Runner(model, str(tmp_path), log_level='ERROR', experiment_name=tmp_path.name)

    def start(head, transforms=(), **config):
        model.bbox_head = head
        model.data_preprocessor = BatchPreprocessor(transforms=transforms)
        runner.cfg = Config(config)
        runner.call_hook('before_run')

    pad = step('Pad', size=(64, 64))
    in_pipeline = dict(dataset=dict(pipeline=[step('Fused', transforms=[LETTERBOX])]))
    for head, transform in [(yolov5_ins, LETTERBOX), (yolov5_ins, pad), (solo, pad)]:
        with pytest.raises(ValueError, match=r"can't undo the padding.*mmbatch\.Stage"):
            start(head, [transform])
        start(head, [step('Stage', transforms=[transform])], train_dataloader=in_pipeline)
        with pytest.raises(ValueError, match=r"can't undo the padding.*val_dataloader"):
            start(head, val_dataloader=in_pipeline)
    start(solo, [LETTERBOX])

    yolov5_ins.mask_overlap = False
    start(yolov5_ins, [FLIP], train_dataloader=dict(collate_fn=dict(type='flat_collate')))
    stock_collate = pytest.importorskip('mmyolo.datasets').yolov5_collate
    with pytest.raises(ValueError, match=r'overlap masks.*flat_collate'):
        start(yolov5_ins, [FLIP], train_dataloader=dict(collate_fn=dict(type=stock_collate)))
