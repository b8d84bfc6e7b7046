"""The tiled detector gives right boxes, or stops: behind a pipeline that resizes, and at its limits."""

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from mmbatch import packed_collate
from tests.helpers import make_item, step
from tests.stand_in import BOX, ColourDetector, paint, run_capped

PACK = dict(type='PackDetInputs')
PACK_NO_SCALE = dict(PACK, meta_keys=('img_path', 'ori_shape'))
PAD = dict(type='Pad', size_divisor=64)


def resize(factor):
    return dict(type='Resize', scale_factor=factor)


def tiled(tile_size=64, overlap=16, detector='ColourDetector', **options):
    init_default_scope('mmdet')
    settings = dict(
        data_preprocessor=dict(type='DetDataPreprocessor'),
        bbox_head=dict(num_classes=1),
        test_cfg=dict(score_thr=0, max_per_img=100),
    )
    own = dict(detector=detector, tile_size=tile_size, overlap=overlap, **options)
    return MODELS.build(step('TiledDetector', **own, **settings))


def boxes_behind(steps, folder, tile_size):
    model = tiled(tile_size, 8)
    path = paint(folder / 'scene.png', [('red', BOX)])
    item = Compose([dict(type='LoadImageFromFile'), *steps])(dict(img_path=str(path)))
    return model.test_step(pseudo_collate([item]))[0].pred_instances.bboxes.tolist()


@pytest.mark.parametrize(
    ('steps', 'tile_size'),
    [
        ([PACK_NO_SCALE], 64),
        ([resize(2.0), PAD, PACK], 64),
        ([resize(0.5), PACK], 32),
        ([resize(0.5), PACK], 128),
        ([resize(0.5), dict(type='RandomFlip', prob=0.0), PACK], 64),
    ],
)
def test_a_resize_that_the_sample_tells_is_undone(steps, tile_size, tmp_path):
    assert boxes_behind(steps, tmp_path, tile_size) == [list(BOX)]


@pytest.mark.parametrize(
    ('steps', 'cause'),
    [
        ([resize(2.0), PACK_NO_SCALE], 'no scale_factor'),
        ([resize(0.8), PACK_NO_SCALE], 'no scale_factor'),
        ([resize(0.5), dict(type='Resize', scale=(80, 80)), PACK], 'no scale_factor'),
        ([resize(2.0), dict(type='Resize', scale=(300, 300)), PACK], 'no scale_factor'),
        ([resize(0.6), PACK], 'has shrunk'),
        ([resize(0.2), PACK], 'has shrunk'),
    ],
)
def test_any_other_resize_stops(steps, cause, tmp_path):
    with pytest.raises(ValueError, match=f'{cause}.*Remove Resize and Pad'):
        boxes_behind(steps, tmp_path, 64)


def blank(side):
    """An image that takes no memory."""
    return torch.zeros(3, 1, 1, dtype=torch.uint8).expand(3, side, side)


class ManyMasks(ColourDetector):
    def predict(self, images, samples):
        for sample in samples:
            pixels = torch.arange(300)
            corners = torch.stack([pixels % 32, pixels // 32], 1).float()
            found = InstanceData(bboxes=torch.cat([corners, corners + 1], 1), scores=torch.ones(300), labels=pixels)
            found.masks = torch.eye(300, 32 * 32, dtype=torch.bool).view(300, 32, 32)
            sample.pred_instances = found
        return samples


def test_too_many_tiles_are_refused_at_once():
    model = tiled(8, 7)
    batch = dict(inputs=[blank(40_000)], data_samples=[DetDataSample()])
    assert 'the limit is 1,000,000' in run_capped(lambda: model.test_step(batch))


def test_too_large_masks_are_refused_at_once():
    model = tiled(8000, 0, ManyMasks, input_size=32)
    batch = dict(inputs=[blank(8000)], data_samples=[DetDataSample()])
    assert 'the limit is 16' in run_capped(lambda: model.test_step(batch))


def test_too_large_a_batch_of_tiles_is_refused_at_once():
    preprocessor = MODELS.build(step('BatchPreprocessor', transforms=[step('Tile', tile_size=128, overlap=127)]))
    batch = packed_collate([make_item((512, 512))])
    assert 'the limit is 65,536' in run_capped(lambda: preprocessor(batch, True))
