import json

import pytest

from mmbatch._shapes import write_shapes
from mmbatch._versions import zip_strict
from mmbatch.config import SMALL_RTMDET


@pytest.fixture(scope='session')
def shapes_folder(tmp_path_factory):
    """Four training images, of which one has no objects, and two for validation, with awkward class names."""
    root = tmp_path_factory.mktemp('shapes')
    for seed, (split, count) in enumerate([('train', 4), ('val', 2)]):
        path = write_shapes(root, split, count, seed, size=(72, 96), object_size=(24, 40))
        coco = json.loads(path.read_text())
        coco['annotations'] = [entry for entry in coco['annotations'] if entry['image_id'] != 4]
        for category, name in zip_strict(coco['categories'], ["it's 细胞", '{{$NO_SUCH_VARIABLE}}', '$a_$']):
            category['name'] = name
        path.write_text(json.dumps(coco))
    return root


@pytest.fixture(scope='session')
def brief_workers():
    # Persistent workers that are left to the garbage collector stall a later test for five seconds each.
    return {f'{split}_dataloader.persistent_workers': False for split in ('train', 'val', 'test')}


@pytest.fixture(scope='session')
def small_options(shapes_folder, brief_workers):
    """Options that make the config for a user's own data train on ``shapes_folder`` in moments."""
    return {
        **SMALL_RTMDET,
        **brief_workers,
        'coco_folder.root': str(shapes_folder),
        'train_dataloader.batch_size': 2,
        'train_cfg.max_epochs': 2,
        'train_cfg.val_interval': 2,
        'model.test_cfg.max_per_img': 5,
    }
