"""Behind our padding, a head's predictions map back to the image, or the run stops."""

import pytest
import torch
from mmdet.models import SOLOHead
from mmdet.structures import DetDataSample
from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import Runner

from mmbatch import BatchPreprocessor
from mmbatch.config import load_config
from tests.helpers import step
from tests.stand_in import ColourDetector

FLIP = step('RandomFlip', prob=1.0)
LETTERBOX = step('Letterbox', size=64)
YOLOV5_INS = 'mmyolo::yolov5/ins_seg/yolov5_ins_n-v61_syncbn_fast_8xb16-300e_coco_instance.py'


def build_head(config):
    pytest.importorskip('mmyolo')
    model = load_config(config).model
    with DefaultScope.overwrite_default_scope('mmyolo'):
        return MODELS.build(dict(model.bbox_head, test_cfg=model.test_cfg)).eval()


def letterboxed():
    """The metainfo of an image of 48 x 128, which shows in the top 24 rows of 64 x 64."""
    sample = DetDataSample(metainfo=dict(ori_shape=(48, 128)))
    batch = dict(inputs=[torch.zeros(3, 48, 128, dtype=torch.uint8)], data_samples=[sample])
    return BatchPreprocessor(transforms=[LETTERBOX])(batch)['data_samples'][0].metainfo


def test_yolov5_ins_maps_boxes_back_from_a_letterbox():
    head = build_head(YOLOV5_INS)
    head.bbox_coder.decode = lambda priors, *rest: torch.tensor([8.0, 4, 40, 20]).expand_as(priors)
    features = [torch.zeros(1, channels, 8 >> level, 8 >> level) for level, channels in enumerate((64, 128, 256))]
    scores, *others = head(features)
    scores = [torch.full_like(level, 9) for level in scores]
    with torch.no_grad():
        (found,) = head.predict_by_feat(scores, *others, batch_img_metas=[letterboxed()], rescale=True)
    assert found.bboxes[0].tolist() == [16, 8, 80, 40]


def test_mmyolos_rtmdet_ins_maps_masks_back_from_a_letterbox():
    head = build_head('mmyolo::rtmdet/rtmdet-ins_s_syncbn_fast_8xb32-300e_coco.py')
    logits = torch.full((1, 8, 8), -9.0)
    logits[:, :2] = 9  # The upper 16 of 24 rows.
    head._mask_predict_by_feat = lambda *arguments: logits
    features = [torch.zeros(1, 128, 8 >> level, 8 >> level) for level in range(3)]
    scores, *others = head(features)
    config = ConfigDict(head.test_cfg, score_thr=0, max_per_img=1)
    with torch.no_grad():
        (found,) = head.predict_by_feat(scores, *others, batch_img_metas=[letterboxed()], cfg=config)
    assert found.masks[0].sum(0).unique().tolist() == [32]


def test_a_run_stops_if_its_head_would_misplace_masks(tmp_path):
    yolov5_ins = build_head(YOLOV5_INS)
    solo = SOLOHead(num_classes=1, in_channels=32, feat_channels=32, stacked_convs=1)
    model = ColourDetector(dict(num_classes=1), {})
    runner = Runner(model, str(tmp_path), log_level='ERROR', experiment_name=tmp_path.name)

    def start(head, transforms=(), **config):
        model.bbox_head = head
        model.data_preprocessor = BatchPreprocessor(transforms=transforms)
        runner.cfg = Config(config)
        runner.call_hook('before_run')

    pad = step('Pad', size=(64, 64))
    in_pipeline = dict(dataset=dict(pipeline=[step('Fused', transforms=[LETTERBOX])]))
    for head, transform in [(yolov5_ins, LETTERBOX), (yolov5_ins, pad), (solo, pad)]:
        with pytest.raises(ValueError, match=r"can't undo the padding.*mmbatch\.Stage"):
            start(head, [transform])
        start(head, [step('Stage', transforms=[transform])], train_dataloader=in_pipeline)
        with pytest.raises(ValueError, match=r"can't undo the padding.*val_dataloader"):
            start(head, val_dataloader=in_pipeline)
    start(solo, [LETTERBOX])

    yolov5_ins.mask_overlap = False
    start(yolov5_ins, [FLIP], train_dataloader=dict(collate_fn=dict(type='flat_collate')))
    stock_collate = 'mmyolo.datasets.yolov5_collate'  # The short name may be an alias of ours.
    with pytest.raises(ValueError, match=r'overlap masks.*flat_collate'):
        start(yolov5_ins, [FLIP], train_dataloader=dict(collate_fn=dict(type=stock_collate)))
