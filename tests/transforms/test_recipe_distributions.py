"""A whole recipe gives as many boxes, of the same sizes, as mmdet's pipeline does."""

import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.bench._stock import STOCK
from mmbatch.config import load_config
from tests.narrow import shrunk

IMAGES = 48
BY_HAND = {'RTMDet': 'rtmdet_recipe', 'RTMDet-Ins': 'rtmdet_ins_recipe', 'YOLOX': 'yolox_recipe'}
RECIPES = {name: (STOCK[name], ours) for name, ours in BY_HAND.items()}


def boxes_of(name, folder):
    cfg = load_config(name)
    config = shrunk(cfg.train_dataloader.dataset)
    config.get('dataset', config).update(
        data_root=str(folder), ann_file='shapes.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )
    steps = [each for each in cfg.model.data_preprocessor.get('transforms', []) if 'MultiScale' not in each['type']]
    preprocessor = BatchPreprocessor(transforms=shrunk(steps))
    with DefaultScope.overwrite_default_scope('mmdet'):
        dataset = DATASETS.build(config)
    order = np.concatenate([np.random.permutation(IMAGES) for _ in range(20)]).reshape(-1, 8)
    batches = [preprocessor(packed_collate([dataset[index] for index in batch]), True) for batch in order]
    return [sample.gt_instances.bboxes.numpy() for batch in batches for sample in batch['data_samples']]


@pytest.mark.parametrize('recipe', RECIPES)
def test_box_counts_and_sizes(recipe, tmp_path):
    write_shapes(tmp_path, 'shapes', IMAGES, size=(48, 64), objects=(1, 4), object_size=(8, 30))
    set_random_seed(0)
    runs = [boxes_of(name, tmp_path) for name in RECIPES[recipe]]
    counts = [np.array([len(image) for image in run]) for run in runs]
    sizes = [
        np.percentile(np.diff(np.concatenate(run).reshape(-1, 2, 2), axis=1), (25, 50, 75), axis=0) for run in runs
    ]
    # Images that share cached partners aren't independent, which rules out the usual tests. The bounds are three times
    # the standard deviation between two runs of mmdet's own pipeline: 4% for the count, and 6% for a quartile.
    assert counts[1].mean() == pytest.approx(counts[0].mean(), rel=0.12)
    assert counts[1].std() == pytest.approx(counts[0].std(), rel=0.18)
    np.testing.assert_allclose(sizes[1], sizes[0], rtol=0.18)
