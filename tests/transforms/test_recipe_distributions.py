"""A whole recipe gives as many boxes, of the same sizes, as mmdet's pipeline does."""

import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine.registry import DefaultScope
from mmengine.runner import set_random_seed
from scipy.stats import ks_2samp

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch.cli._config import load_config
from mmbatch.cli._shapes import CLASSES, write_shapes
from mmbatch.cli.bench._recipes import RECIPES
from tests.narrow import shrunk

IMAGES = 48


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
    order = np.concatenate([np.random.permutation(IMAGES) for _ in range(10)]).reshape(-1, 8)
    batches = [preprocessor(packed_collate([dataset[index] for index in batch]), True) for batch in order]
    return [sample.gt_instances.bboxes.numpy() for batch in batches for sample in batch['data_samples']]


@pytest.mark.parametrize('recipe', RECIPES)
def test_box_counts_and_sizes(recipe, tmp_path):
    write_shapes(tmp_path, 'shapes', IMAGES, size=(48, 64), objects=(1, 4), object_size=(8, 30))
    set_random_seed(0)
    runs = [boxes_of(name, tmp_path) for name in RECIPES[recipe]]
    counts = [[len(image) for image in run] for run in runs]
    # The boxes of one image aren't independent, so take one of each.
    sizes = [
        [np.diff(image[np.random.randint(len(image))].reshape(2, 2), axis=0)[0] for image in run if len(image)]
        for run in runs
    ]
    assert np.mean(counts[1]) == pytest.approx(np.mean(counts[0]), rel=0.1)
    assert ks_2samp(*counts, method='asymp').pvalue > 0.01
    assert ks_2samp(*sizes, method='asymp').pvalue.min() > 0.01
