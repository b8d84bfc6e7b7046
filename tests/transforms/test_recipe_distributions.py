"""Whole recipes have stock's distribution, both under ``--fast`` and as the shipped configs of batch transforms.

The close comparison notices any one missing step. All its images are the same, so it doesn't matter which partners a
mosaic takes, and the samples are all but independent. A looser one, on varied images, covers the choice of partners.
Only distributions are compared, so the order in which random numbers are drawn doesn't matter.
"""

import json
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import CLASSES, write_shapes, zip_strict
from mmbatch.bench._stock import STOCK, recipe_config
from mmbatch.config import build_loader
from mmbatch.config.convert import Options, make_fast
from mmbatch.structures import as_array
from tests.narrow import shrunk

IMAGES = 32
VARIED_IMAGES = 48
SAMPLES = 320
WARM_UP = 32  # The cached stock steps leave their first images unmixed.
# Two sets of 320 independent samples of one distribution are this far apart once in 100,000 times.
LARGEST_GAP = 0.2
COLOUR = (70, 150, 220)
HUE = 16
SATURATION = 174
BOXES = [(6, 6, 20, 16), (60, 10, 40, 30), (20, 50, 30, 36), (96, 64, 24, 24)]  # x, y, width, height
FUSED = {
    'RTMDet': ['CachedMosaic', 'RandomResize', 'RandomCrop', 'YOLOXHSVRandomAug', 'RandomFlip', 'Pad', 'CachedMixUp'],
    'YOLOv8-l': ['YOLOMosaic', 'YOLOv5RandomAffine', 'YOLOv5MixUp', 'Albu', 'YOLOv5HSVRandomAug', 'RandomFlip'],
}
SLOW = ['RTMDet-Ins', 'YOLOX', 'YOLOv5-s', 'YOLOv5-Ins', 'YOLOv6', 'YOLOv7', 'YOLOv8-refine', 'RTMDet-mmyolo']
SHIPPED = {'RTMDet': 'rtmdet_recipe', 'RTMDet-Ins': 'rtmdet_ins_recipe', 'YOLOX': 'yolox_recipe'}


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """The image has one hue, which shows a change of colour, and gets brighter to the right, which shows a flip."""
    folder = tmp_path_factory.mktemp('probe')
    brightness = np.linspace(0.3, 1, 128)[None, :, None]
    image = (np.full((96, 128, 3), COLOUR) * brightness).astype(np.uint8)
    images = []
    annotations = []
    for image_id in range(IMAGES):
        cv2.imencode('.png', image)[1].tofile(folder / f'{image_id}.png')
        images.append(dict(id=image_id, file_name=f'{image_id}.png', height=96, width=128))
        for x, y, width, height in BOXES:
            outline = [x, y, x + width, y, x + width, y + height, x, y + height]
            shape = dict(bbox=[x, y, width, height], segmentation=[outline], area=width * height)
            annotations.append(dict(id=len(annotations) + 1, image_id=image_id, category_id=1, iscrowd=0, **shape))
    coco = dict(images=images, annotations=annotations, categories=[dict(id=1, name='box')])
    (folder / 'probe.json').write_text(json.dumps(coco))
    return dict(data_root=str(folder), ann_file='probe.json', data_prefix=dict(img=''), metainfo=dict(classes=['box']))


@pytest.fixture(scope='module')
def varied_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp('varied')
    write_shapes(folder, 'shapes', VARIED_IMAGES, size=(96, 128), objects=(1, 4), object_size=(16, 60))
    return dict(
        data_root=str(folder), ann_file='shapes.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )


def frequent(value, key=''):
    """A recipe whose rare steps run often enough to be missed."""
    if isinstance(value, dict):
        return {name: frequent(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [frequent(each) for each in value]
    if key == 'p':  # of a part of an Albu step
        return 0.4
    return 0.8 if key == 'prob' and value < 0.5 else value


def recipe(name, data, fast):
    if STOCK.get(name, '').startswith('mmyolo'):
        pytest.importorskip('mmyolo')
    cfg = recipe_config(name, data, albu=find_spec('albumentations') is not None)
    cfg.train_dataloader.dataset = frequent(shrunk(cfg.train_dataloader.dataset))
    if fast:
        make_fast(cfg, Options('workers'))
    return cfg


def outputs(cfg, order):
    """Return an (H, W, 3) image and its instances for each index, after the recipe's batch transforms if it has any."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = build_loader(cfg).dataset
        items = [dataset[index] for index in order]
    pairs = [(item['inputs'], item['data_samples']) for item in items]
    if steps := cfg.model.data_preprocessor.get('transforms'):
        # Stock changes the size of whole batches in its preprocessor, which isn't run here either.
        preprocessor = BatchPreprocessor(transforms=shrunk([step for step in steps if 'MultiScale' not in step.type]))
        batches = [preprocessor(packed_collate(items[start : start + 8]), True) for start in range(0, len(items), 8)]
        pairs = [pair for batch in batches for pair in zip_strict(batch['inputs'], batch['data_samples'])]
    return [
        (image.permute(1, 2, 0).contiguous().numpy().round().astype(np.uint8), sample.gt_instances)
        for image, sample in pairs
    ]


def features(image, instances):
    """Describe a sample by named pairs of a value and the difference in it that rounding may cause."""
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    coloured = saturation > 20
    usual_hue = np.median(hue[coloured]) if coloured.any() else -9
    full_saturation = np.percentile(saturation, 90)
    slope = value[:, 3:].astype(int) - value[:, :-3]
    rises = ((slope > 0) & (slope < 20)).sum()  # Larger changes are edges.
    falls = ((slope < 0) & (slope > -20)).sum()
    boxes = as_array(instances.bboxes)
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = boxes[(sides > 0).all(axis=1)]  # Some of mmyolo's steps keep boxes without an area.
    return {
        'height': (image.shape[0], 0),
        'width': (image.shape[1], 0),
        'boxes': (len(boxes), 0),
        'longest side of a box': (sides.max(initial=0), 0.1),
        'middle of the boxes': (boxes.mean() if len(boxes) else 0, 0.1),
        'share that is coloured': (coloured.mean(), 0.03),
        'hue': (usual_hue, 1),
        'change of hue': (abs(usual_hue - HUE), 0.5),
        'saturation': (full_saturation, 2),
        'change of saturation': (abs(full_saturation - SATURATION), 2),
        'brightness': (value.mean(), 1),
        'share that gets brighter to the right': (rises / max(rises + falls, 1), 0.03),
    }


def sampled(cfg):
    set_random_seed(0)
    order = [index % IMAGES for index in range(WARM_UP + SAMPLES)]
    return [features(*output) for output in outputs(cfg, order)[WARM_UP:]]


def gap(one, other, slack):
    """Kolmogorov and Smirnov's distance of two samples, where values within ``slack`` count as equal."""
    if np.ptp(other) == 0:  # What never varies in stock, such as the size, must not vary in ours.
        return float(np.abs(one - other).max() > slack)
    one = np.sort(one)
    other = np.sort(other)
    places = np.arange(1, len(one) + 1)
    ahead = places - np.searchsorted(other, one + slack, side='right')
    behind = places - np.searchsorted(one, other + slack, side='right')
    return max(ahead.max(), behind.max()) / len(one)


def differences(ours, theirs):
    """The features whose distributions differ, each with its gap."""
    gaps = {}
    for name, (_, slack) in theirs[0].items():
        mine, other = (np.array([sample[name][0] for sample in side], float) for side in (ours, theirs))
        gaps[name] = gap(mine, other, slack)
    return {name: each for name, each in gaps.items() if each > LARGEST_GAP}


@pytest.fixture(scope='module')
def stock(data):
    """Gives the samples of a stock recipe, which are made once."""
    made = {}

    def samples(name):
        if name not in made:
            made[name] = sampled(recipe(name, data, fast=False))
        return made[name]

    return samples


def fused_lists(cfg):
    return [step.transforms for step in cfg.train_dataloader.dataset.pipeline if step.type == 'mmbatch.Fused']


@pytest.mark.parametrize('name', [*FUSED, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_the_distributions_match(name, data, stock):
    cfg = recipe(name, data, fast=True)
    assert fused_lists(cfg)
    assert differences(sampled(cfg), stock(name)) == {}


@pytest.mark.parametrize('name', SHIPPED)
def test_the_distributions_of_a_shipped_recipe_match(name, data, stock):
    assert differences(sampled(recipe(SHIPPED[name], data, fast=False)), stock(name)) == {}


@pytest.mark.parametrize(('name', 'deleted'), [(name, twin) for name, twins in FUSED.items() for twin in twins])
def test_a_missing_step_is_noticed(name, deleted, data, stock):
    if deleted == 'Albu':
        pytest.importorskip('albumentations')
    cfg = recipe(name, data, fast=True)
    (twins,) = fused_lists(cfg)
    names = [twin.type.rpartition('.')[2] for twin in twins]
    assert set(names) <= set(FUSED[name]), 'every step of the recipe needs a case'
    del twins[names.index(deleted)]
    if deleted == 'YOLOMosaic':  # The affine cuts a border off, and nothing is left of a single image.
        with pytest.raises(ValueError):
            sampled(cfg)
    else:
        assert differences(sampled(cfg), stock(name))


def statistics(cfg):
    """Describe ten epochs on varied images by named pairs of a value and the share by which it may differ."""
    order = [index for _ in range(10) for index in np.random.permutation(VARIED_IMAGES).tolist()]
    images, truths = zip(*outputs(cfg, order))
    counts = [len(truth) for truth in truths]
    boxes = np.concatenate([as_array(truth.bboxes) for truth in truths])
    labels = np.concatenate([truth.labels.numpy() for truth in truths])
    # Images that share partners aren't independent, which rules out the usual tests. The bounds for boxes are three
    # times the standard deviation between two runs of mmdet's own pipeline: 4% for the count, and 6% for a quartile.
    # Sharpness follows the random scale, as the sides do. test_fused.py compares it closely, at a fixed scale.
    return {
        'boxes an image': (np.mean(counts), 0.12),
        'spread of the boxes an image': (np.std(counts), 0.18),
        'sides': (np.percentile(boxes[:, 2:] - boxes[:, :2], (25, 50, 75), axis=0), 0.18),
        'classes': (np.bincount(labels) / len(labels), 0.15),
        'colour': (np.mean([cv2.meanStdDev(image) for image in images], axis=0), 0.08),
        'sharpness': (np.mean([np.abs(cv2.Laplacian(image, cv2.CV_32F)).mean() for image in images]), 0.18),
    }


@pytest.mark.slow
@pytest.mark.parametrize(('name', 'shipped'), [*SHIPPED.items(), *((name, None) for name in [*FUSED, *SLOW])])
def test_varied_images_give_the_boxes_classes_and_pixels_of_stock(name, shipped, varied_data):
    cfg = recipe(shipped or name, varied_data, fast=not shipped)
    assert shipped or fused_lists(cfg)
    set_random_seed(0)
    theirs = statistics(recipe(name, varied_data, fast=False))
    ours = statistics(cfg)
    if shipped:  # Batch transforms resample only once, so they are sharper than stock.
        del theirs['sharpness']
    for key, (expected, share) in theirs.items():
        np.testing.assert_allclose(ours[key][0], expected, rtol=share, err_msg=key)
