from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, packed_collate
from tests.helpers import assert_same, make_item, step

RECIPE = [
    step('CachedMosaic', img_scale=(48, 48), max_cached_images=5),
    step('RandomAffine'),
    step('RandomCrop', crop_size=(40, 40)),
    step('YOLOXHSVRandomAug'),
    step('MixUp', img_scale=(48, 48)),
    step('MultiScale', sizes=[32, 40, 48], interval=2),
]


def test_one_seed_gives_the_same_batches(hub):
    items, runs = [make_item(masks='bitmap', seed=seed) for seed in range(16)], []
    for workers in (0, 1, 2):
        preprocessor, results = BatchPreprocessor(transforms=RECIPE), []
        for iteration, batch in enumerate(DataLoader(items, 2, num_workers=workers, collate_fn=packed_collate)):
            hub.update_info_dict(dict(seed=7, iter=iteration))
            results.append(preprocessor(batch, True))
        runs.append(results)
    assert_same(runs[1], runs[0])
    assert_same(runs[2], runs[0])
