"""A whole recipe under ``--fast`` has stock's distribution, by a comparison that notices any one missing step.

Every image of the data set is the same picture. So it doesn't matter which partners a mosaic takes, and the samples are
all but independent. Only distributions are compared, so neither does the order in which random numbers are drawn.
"""

import json
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed

from mmbatch.bench._stock import STOCK, recipe_config
from mmbatch.config import build_loader
from mmbatch.config.convert import Options, make_fast
from mmbatch.structures import as_array
from tests.narrow import shrunk

IMAGES = 32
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


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """The picture has one hue, which shows a change of colour, and gets brighter to the right, which shows a flip."""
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
    pytest.importorskip(STOCK[name].partition('::')[0])
    cfg = recipe_config(name, data, albu=find_spec('albumentations') is not None)
    cfg.train_dataloader.dataset = frequent(shrunk(cfg.train_dataloader.dataset))
    if fast:
        make_fast(cfg, Options('workers'))
    return cfg


def features(item):
    """Each is a value, and the difference in it that rounding may cause."""
    image = item['inputs'].permute(1, 2, 0).contiguous().numpy().astype(np.uint8)
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
    coloured = saturation > 20
    usual_hue = np.median(hue[coloured]) if coloured.any() else -9
    full_saturation = np.percentile(saturation, 90)
    slope = value[:, 3:].astype(int) - value[:, :-3]
    rises = ((slope > 0) & (slope < 20)).sum()  # Larger changes are edges.
    falls = ((slope < 0) & (slope > -20)).sum()
    boxes = as_array(item['data_samples'].gt_instances.bboxes)
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = boxes[(sides > 0).all(axis=1)]  # Some of mmyolo's steps keep boxes without an area.
    return {
        'height': (image.shape[0], 0),
        'width': (image.shape[1], 0),
        'boxes': (len(boxes), 0),
        'longest side of a box': (sides.max(initial=0), 0.1),
        'middle of the boxes': (boxes.mean() if len(boxes) else 0, 0.1),
        'share of the picture': (coloured.mean(), 0.03),
        'hue': (usual_hue, 1),
        'change of hue': (abs(usual_hue - HUE), 0.5),
        'saturation': (full_saturation, 2),
        'change of saturation': (abs(full_saturation - SATURATION), 2),
        'brightness': (value.mean(), 1),
        'share that gets brighter to the right': (rises / max(rises + falls, 1), 0.03),
    }


def sampled(cfg):
    set_random_seed(0)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = build_loader(cfg).dataset
        items = [dataset[index % IMAGES] for index in range(WARM_UP + SAMPLES)]
    return [features(item) for item in items[WARM_UP:]]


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
