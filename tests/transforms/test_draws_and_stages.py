"""Where random numbers come from, and when transforms run."""

import itertools

import pytest
import torch

from mmbatch import BatchPreprocessor, flat_collate, packed_collate
from tests.helpers import make_item, step, transform


def test_identical_images_get_draws_of_their_own():
    images, samples = transform([make_item()] * 2, step('RandomAffine'))
    assert not torch.equal(*images)
    assert not torch.equal(*(sample.gt_instances.bboxes for sample in samples))


def test_draws_follow_the_runs_seed_and_iteration(hub):
    def image(preprocessor, seed, iteration):
        hub.update_info_dict(dict(seed=seed, iter=iteration))
        return preprocessor(packed_collate([make_item()]), True)['inputs']

    first, resumed = (BatchPreprocessor(transforms=[step('RandomAffine')]) for _ in range(2))
    images = [image(first, *moment) for moment in [(1, 0), (1, 1), (1, 1), (2, 0)]]
    assert not any(torch.equal(*pair) for pair in itertools.combinations(images, 2))
    assert torch.equal(image(resumed, 1, 1), images[1])


def test_random_transforms_stay_out_of_evaluation():
    item = make_item()
    chain = [step('CachedMosaic'), step('RandomFlip', prob=1.0), step('MultiScale', sizes=[64]), step('RandomAffine')]
    images, _ = transform([item], *chain, step('FilterAnnotations', min_gt_bbox_wh=(99, 99)), training=False)
    assert torch.equal(images[0], item['inputs'].float())


@pytest.mark.parametrize(('clock', 'by_epoch'), [('epoch', True), ('iter', False)])
def test_stages_switch(hub, clock, by_epoch):
    stages = [
        step('Stage', end=2, by_epoch=by_epoch, transforms=[step('Resize', scale=8)]),
        step('Stage', begin=2, end=3, by_epoch=by_epoch, transforms=[step('Resize', scale=16)]),
    ]
    preprocessor, heights = BatchPreprocessor(transforms=stages), []
    for now in range(4):
        hub.update_info_dict({'seed': 0, 'iter': 99, 'epoch': 99, clock: now})
        heights.append(preprocessor(packed_collate([make_item()]), True)['inputs'].shape[2])
    assert heights == [8, 8, 16, 32]


def test_multi_scale_resizes_a_list_to_a_non_square_size():
    items = [make_item((64, 128), [[8, 4, 40, 20]]), make_item((48, 40), [[1, 2, 3, 4]])]
    preprocessor = BatchPreprocessor(output='flat', transforms=[step('MultiScale', sizes=[(96, 160)])])
    images, flat = preprocessor(flat_collate(items, use_ms_training=True), True).values()
    assert images.shape == (2, 3, 96, 160)
    assert flat['bboxes_labels'][:, 2:].tolist() == [[10, 6, 50, 30], [4, 4, 12, 8]]
    assert flat['img_metas'][0]['batch_input_shape'] == (96, 160)


@pytest.mark.parametrize('interval', [1, 3])
@pytest.mark.parametrize('largest', [16, 24, 40])
def test_multi_scale_changes_size_at_every_interval(interval, largest):
    preprocessor = BatchPreprocessor(
        transforms=[step('MultiScale', size_range=(5, largest), size_divisor=8, interval=interval)]
    )
    batch = packed_collate([make_item((8, 8))])
    sizes = [preprocessor(batch, True)['inputs'].shape[2] for _ in range(30 * interval)]
    assert {len(list(run)) for _, run in itertools.groupby(sizes)} == {interval}
    assert set(sizes) == set(range(8, largest + 1, 8))


def test_letterbox():
    images, (sample,) = transform([make_item((20, 40), [[0, 0, 40, 20]])], step('Letterbox', size=(64, 80), pad_val=7))
    assert sample.gt_instances.bboxes.tolist() == [[0, 12, 80, 52]]
    assert (images[..., :12, :] == 7).all() and (images[..., 52:, :] == 7).all()
    _, (sample,) = transform([make_item((20, 40), [[0, 0, 40, 20]])], step('Letterbox', size=64, allow_scale_up=False))
    assert sample.gt_instances.bboxes.tolist() == [[12, 22, 52, 42]]


def test_random_choice_keeps_the_batchs_order():
    choice = step('RandomChoice', transforms=[step('Resize', scale=8), [step('Resize', scale=16)]], prob=[0.25, 0.75])
    _, samples = transform([make_item(seed=seed) for seed in range(200)], choice)
    assert [sample.img_id for sample in samples] == list(range(200))
    assert sum(sample.img_shape == (8, 8) for sample in samples) == pytest.approx(50, abs=18)


def test_a_crop_without_objects_is_drawn_again_and_no_image_is_lost():
    items = [make_item((32, 64), [[0, 0, 20, 32]], seed=seed) for seed in range(20)] + [make_item((32, 64), 0, seed=20)]
    _, samples = transform(items, step('RandomCrop', crop_size=(32, 32)))
    assert [(sample.img_id, len(sample.gt_instances)) for sample in samples] == [(n, n < 20) for n in range(21)]
    _, samples = transform(items, step('RandomCrop', crop_size=(32, 32), allow_negative_crop=True))
    assert sum(len(sample.gt_instances) for sample in samples) < 20


def test_flips_add_up_in_the_metainfo():
    item = make_item(meta=dict(flip=True, flip_direction='horizontal'))
    _, (sample,) = transform([item], step('RandomFlip', prob=1.0))
    assert (sample.flip, sample.flip_direction) == (False, None)
    assert sample.homography_matrix.tolist() == torch.eye(3).tolist()
