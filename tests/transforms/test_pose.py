"""mmyolo's YOLOX-Pose recipes under ``--fast``, from the files to the packed sample, against stock's."""

import copy
import json

import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import LoadAnnotations
from mmengine.logging import MessageHub
from mmengine.registry import MODELS, TRANSFORMS, DefaultScope
from mmengine.runner import set_random_seed
from scipy.stats import ks_2samp

from mmbatch._utils import configs_in, short_type_name
from mmbatch.config import build_loader, build_preprocessor, load_config
from mmbatch.config.convert import Options, make_fast
from mmbatch.transforms import LoadShrunkImage, PackDetInputs
from tests.narrow import shrunk
from tests.toolboxes import require

pytestmark = pytest.mark.filterwarnings('ignore:The metainfo config file')

IMAGES = 8
LEFT = np.arange(1, 17, 2)  # The nose comes first, and then each left part before its right one.
RIGHT = LEFT + 1
# A person faces the camera, so the left parts are on the image's right.
POINTS = np.array([(0.5, 0.5), *((x, y) for y in np.linspace(0.2, 0.8, 8) for x in (0.8, 0.2))])
DOT = 0.12  # The half side of the white square at the nose, as a share of the image's width.


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """Black photos, several times as large as the recipe needs, each with one person and a white nose."""
    require('mmpose')
    pytest.importorskip('mmyolo')
    folder = tmp_path_factory.mktemp('people')
    rng = np.random.default_rng(0)
    images = []
    people = []
    for index in range(IMAGES):
        width, height = [(400, 300), (302, 398)][index % 2]
        corner = rng.uniform(0.05, 0.3, 2) * (width, height)
        size = rng.uniform(0.4, 0.65, 2) * (width, height)
        points = corner + POINTS * size
        image = np.zeros((height, width, 3), np.uint8)
        cv2.rectangle(
            image, *((points[0] + side * DOT * width).astype(int).tolist() for side in (-1, 1)), [255] * 3, -1
        )
        cv2.imencode('.jpg', image)[1].tofile(folder / f'{index}.jpg')
        keypoints = np.column_stack([points, [2] * 17])
        keypoints[LEFT[-1]] = 0
        fields = dict(bbox=[*corner, *size], area=size.prod(), num_keypoints=16, keypoints=keypoints.ravel().tolist())
        people.append(dict(fields, id=index + 1, image_id=index, category_id=1, iscrowd=0))
        images.append(dict(id=index, file_name=f'{index}.jpg', height=height, width=width))
    coco = dict(images=images, annotations=people, categories=[dict(id=1, name='person')])
    (folder / 'people.json').write_text(json.dumps(coco))
    return dict(data_root=str(folder), ann_file='people.json', data_prefix=dict(img=''))


@pytest.fixture(scope='module')
def stock(data):
    cfg = load_config('mmyolo::yolox/pose/yolox-pose_s_8xb32-300e-rtmdet-hyp_coco.py')
    cfg.train_dataloader.dataset = dict(shrunk(cfg.train_dataloader.dataset), **data)
    cfg.custom_hooks = shrunk(cfg.custom_hooks)
    return cfg


@pytest.fixture(scope='module')
def fast(stock):
    cfg = copy.deepcopy(stock)
    make_fast(cfg, Options())
    return cfg


def steps_of(cfg, stage):
    return cfg.train_dataloader.dataset.pipeline if stage == 1 else cfg.custom_hooks[0].new_train_pipeline


def samples(cfg, stage, count):
    cfg = copy.deepcopy(cfg)
    cfg.train_dataloader.dataset.pipeline = steps_of(cfg, stage)
    set_random_seed(0)
    with DefaultScope.overwrite_default_scope('mmyolo'):
        dataset = build_loader(cfg).dataset
        items = [dataset[index % IMAGES] for index in range(count)]
    return [(item['inputs'].numpy(), item['data_samples'].gt_instances) for item in items]


@pytest.mark.parametrize('stage', [1, 2])
def test_the_recipe_is_fused_whole_behind_a_loader_that_shrinks_and_caches(stage, fast):
    loader, _, _ = steps = steps_of(fast, stage)
    assert [step['type'] for step in steps] == ['mmbatch.LoadShrunkImage', 'mmbatch.Fused', 'mmbatch.PackDetInputs']
    assert loader['cache'] and max(loader['scale']) < 300
    assert 'YOLORandomFlip' in map(short_type_name, configs_in(steps))


@pytest.mark.parametrize('stage', [1, 2])
def test_keypoints_lie_on_their_pixels_and_swap_sides_in_a_mirror(stage, fast):
    noses = 0
    mirrored = []
    for image, people in samples(fast, stage, 40):
        for points, visible in zip(people.keypoints.numpy(), people.keypoints_visible.numpy() > 0):
            assert ((points[visible] > -0.01) & (points[visible] < len(image[0]) + 0.01)).all()
            x, y = points[0].astype(int)
            if visible[0] and min(x, y) > 0 and max(x, y) < len(image[0]) - 1:
                noses += 1
                assert image[:, y, x].max() > 90  # Mixup may halve it, and the hue step darken it.
            assert (points[LEFT[:-1], 0] > points[RIGHT[:-1], 0]).all()
            assert not (visible[LEFT[-1]] and visible[RIGHT[-1]])
            mirrored += [False] * int(visible[RIGHT[-1]]) + [True] * int(visible[LEFT[-1]])
    assert noses >= 40 and 0.25 < np.mean(mirrored) < 0.75


def test_the_nose_is_at_the_centre_of_its_square_to_a_fraction_of_a_pixel(fast):
    for image, people in samples(fast, 2, IMAGES):
        rows, columns = np.nonzero(image.max(axis=0) > 170)
        assert people.keypoints[0, 0].tolist() == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=0.7)


@pytest.mark.parametrize('epoch', [0, 299])
def test_sides_swap_in_the_preprocessor_too(epoch, stock):
    cfg = copy.deepcopy(stock)
    make_fast(cfg, Options('device'))
    cfg.train_dataloader.update(batch_size=IMAGES, num_workers=0, persistent_workers=False)
    MessageHub.get_current_instance().update_info_dict(dict(iter=0, epoch=epoch, seed=0))
    with DefaultScope.overwrite_default_scope('mmyolo'):
        people = build_preprocessor(cfg)(next(iter(build_loader(cfg))), True)['data_samples']
    assert (people['keypoints'][:, 1, 0] > people['keypoints'][:, 2, 0]).all()
    assert people['keypoints_visible'][:, LEFT[-1]].any() and people['keypoints_visible'][:, RIGHT[-1]].any()


def statistics(pairs):
    """One value of each kind from each image, so that the values are independent."""
    rows = []
    for image, people in pairs:
        points = people.keypoints[people.keypoints_visible > 0].numpy()
        if len(points):
            sides = people.bboxes.areas.sqrt().mean()
            spread = *points.mean(axis=0), *points.std(axis=0)
            rows.append([len(people), len(points), sides, *spread, people.keypoints_visible[:, -1].sum(), image.mean()])
    return np.array(rows, float).T


@pytest.mark.slow
def test_the_distribution_is_stocks(stock, fast):
    ours, theirs = (statistics(samples(cfg, 1, 500)) for cfg in (fast, stock))
    assert ours.shape[1] == pytest.approx(theirs.shape[1], rel=0.05)
    assert min(ks_2samp(one, other).pvalue for one, other in zip(ours, theirs)) > 0.001


def test_the_last_epochs_give_stocks_keypoints(stock, fast):
    def unflipped(cfg):
        cfg = copy.deepcopy(cfg)
        for step in configs_in(cfg.custom_hooks):
            if short_type_name(step).endswith('RandomFlip'):
                step['prob'] = 0.0
        return samples(cfg, 2, 2)

    for (image, ours), (stock_image, theirs) in zip(unflipped(fast), unflipped(stock)):
        assert image.shape == stock_image.shape
        torch.testing.assert_close(ours.bboxes.tensor, theirs.bboxes.tensor)
        for name in ('keypoints', 'keypoints_visible', 'labels'):
            torch.testing.assert_close(ours[name], theirs[name])


def test_the_packer_gives_mmyolos_fields(data):
    from mmdet.structures.bbox import HorizontalBoxes
    from mmyolo.datasets.transforms.keypoint_structure import Keypoints

    results = dict(gt_bboxes=HorizontalBoxes(torch.rand(3, 4)), gt_bboxes_labels=np.arange(3))
    results.update(gt_ignore_flags=np.array([False, True, False]))
    results.update(gt_keypoints=Keypoints(torch.rand(3, 2, 2), torch.rand(3, 2)))
    ours = PackDetInputs('mmyolo.PackDetInputs', meta_keys=())(dict(results))['data_samples']
    theirs = TRANSFORMS.build(dict(type='mmyolo.PackDetInputs', meta_keys=()))(dict(results))['data_samples']
    for group in ('gt_instances', 'ignored_instances'):
        assert set(ours.get(group).keys()) == set(theirs.get(group).keys())
        for name in ('keypoints', 'keypoints_visible', 'labels'):
            assert torch.equal(ours.get(group)[name], theirs.get(group)[name])


def test_the_loader_shrinks_the_keypoints_of_instances(data):
    loader = LoadShrunkImage([LoadAnnotations(with_bbox=False, with_label=False, with_keypoints=True)], (100, 100))
    loaded = loader(dict(img_path=f'{data["data_root"]}/0.jpg', instances=[dict(keypoints=[40, 80, 2])]))
    assert loaded['gt_keypoints'].tolist() == [[[10, 20, 2]]]


@pytest.mark.parametrize('side', [32, 64, 96])
def test_the_batch_resize_gives_stocks_pixels_and_keypoints(side, stock):
    people = dict(keypoints=torch.rand(1, 17, 2) * 64, keypoints_visible=torch.ones(1, 17))
    targets = dict(people, bboxes_labels=torch.tensor([[0.0, 0, 4, 8, 40, 50]]))
    batch = dict(inputs=torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8), data_samples=targets)
    augments = [dict(type='mmyolo.YOLOXBatchSyncRandomResize', random_size_range=(side, side), interval=1)]
    MessageHub.get_current_instance().update_info('iter', 0)
    results = []
    for kind in (dict(type='mmyolo.YOLOv5DetDataPreprocessor'), dict(type='mmbatch.BatchPreprocessor', output='flat')):
        preprocessor = MODELS.build(dict(kind, batch_augments=augments))
        preprocessor(copy.deepcopy(batch), True)  # The first batch keeps its size.
        results.append(preprocessor(copy.deepcopy(batch), True))
    theirs, ours = results
    assert ours['inputs'].shape == (2, 3, side, side)
    torch.testing.assert_close(ours['inputs'], theirs['inputs'], atol=0.01, rtol=0)
    assert torch.equal(ours['data_samples']['keypoints'], theirs['data_samples']['keypoints'])
