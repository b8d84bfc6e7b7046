"""On varied images, a whole recipe under ``--fast`` gives boxes, classes and pixels like the stock pipeline's.

The bounds are wide. test_recipes_step_by_step.py has the close comparison, on one picture.
"""

import cv2
import numpy as np
import pytest
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed

from mmbatch._utils import CLASSES, write_shapes
from mmbatch.bench._stock import STOCK, recipe_config
from mmbatch.config import build_loader
from mmbatch.config.convert import Options, make_fast
from mmbatch.structures import as_array
from tests.narrow import shrunk

IMAGES, EPOCHS = 48, 10
RECIPES = [
    'RTMDet',
    'YOLOv8-l',
    'RTMDet-Ins',
    'YOLOX',
    'YOLOv5-s',
    'YOLOv5-Ins',
    'YOLOv6',
    'YOLOv7',
    'YOLOv8-refine',
    'RTMDet-mmyolo',
]


def statistics(name, folder, fast):
    data = dict(
        data_root=str(folder), ann_file='shapes.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )
    cfg = recipe_config(name, data)
    cfg.train_dataloader.dataset = shrunk(cfg.train_dataloader.dataset)
    if fast:
        make_fast(cfg, Options('workers'))
        assert 'mmbatch.Fused' in repr(cfg.train_dataloader.dataset)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = build_loader(cfg).dataset
        items = [dataset[index] for _ in range(EPOCHS) for index in np.random.permutation(IMAGES).tolist()]
    truths = [item['data_samples'].gt_instances for item in items]
    boxes = np.concatenate([as_array(truth.bboxes) for truth in truths])
    labels = np.concatenate([truth.labels.numpy() for truth in truths])
    images = [item['inputs'].permute(1, 2, 0).contiguous().numpy() for item in items]
    # Shared partners make images depend on each other, so the bounds are wide. Sides and sharpness both follow the
    # random scale. test_fused.py holds the sharpness closely, at a fixed one.
    return {
        'boxes an image': (len(boxes) / len(items), 0.12),
        'sides': (np.percentile(boxes[:, 2:] - boxes[:, :2], (25, 50, 75)), 0.18),
        'classes': (np.bincount(labels) / len(labels), 0.15),
        'colour': (np.mean([cv2.meanStdDev(image) for image in images], axis=0), 0.08),
        'sharpness': (np.mean([np.abs(cv2.Laplacian(image, cv2.CV_32F)).mean() for image in images]), 0.18),
    }


@pytest.mark.slow
@pytest.mark.parametrize('name', RECIPES)
def test_the_distributions_match(name, tmp_path):
    pytest.importorskip(STOCK[name].partition('::')[0])
    write_shapes(tmp_path, 'shapes', IMAGES, size=(96, 128), objects=(1, 4), object_size=(16, 60))
    set_random_seed(0)
    stock, fast = (statistics(name, tmp_path, fast) for fast in (False, True))
    for key, (expected, share) in stock.items():
        np.testing.assert_allclose(fast[key][0], expected, rtol=share, err_msg=key)
