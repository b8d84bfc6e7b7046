"""Small configs to convert, and classes such as a user writes."""

from mmdet.datasets import CocoDataset
from mmdet.datasets.transforms import Resize
from mmdet.engine import PipelineSwitchHook
from mmdet.models import DetDataPreprocessor
from mmengine.config import Config
from mmengine.hooks import Hook

from mmbatch._utils import remove_prefix, type_name
from mmbatch.config.convert import Options, make_fast

LOAD = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
PACK, FLIP = dict(type='PackDetInputs'), dict(type='RandomFlip', prob=0.5)
RESIZE, HSV = dict(type='Resize', scale=(64, 48)), dict(type='YOLOXHSVRandomAug')
MOSAIC, CACHED = dict(type='Mosaic'), dict(type='CachedMosaic')
NO_TWIN = dict(type='RandomShift')
FAMILIES = [
    'mmdet::atss/atss_r50_fpn_1x_coco.py',
    'mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py',
    'mmdet::centernet/centernet-update_r50_fpn_8xb8-amp-lsj-200e_coco.py',
    'mmdet::conditional_detr/conditional-detr_r50_8xb2-50e_coco.py',
    'mmdet::detr/detr_r50_8xb2-150e_coco.py',
    'mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py',
    'mmdet::faster_rcnn/faster-rcnn_r50_fpn_ms-3x_coco.py',
    'mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    'mmdet::gfl/gfl_r50_fpn_ms-2x_coco.py',
    'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
    'mmdet::retinanet/retinanet_r50_fpn_1x_coco.py',
    'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py',
    'mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py',
    'mmdet::solov2/solov2_r50_fpn_ms-3x_coco.py',
    'mmdet::sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py',
    'mmdet::ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py',
    'mmdet::yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py',
    'mmdet::yolox/yolox_nano_8xb8-300e_coco.py',
    'mmyolo::ppyoloe/ppyoloe_plus_s_fast_8xb8-80e_coco.py',
    'mmyolo::rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py',
    'mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py',
    'mmyolo::yolov5/ins_seg/yolov5_ins_n-v61_syncbn_fast_8xb16-300e_coco_instance.py',
    'mmyolo::yolov6/yolov6_n_syncbn_fast_8xb32-400e_coco.py',
    'mmyolo::yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py',
    'mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py',
    'mmyolo::yolox/yolox_nano_fast_8xb8-300e_coco.py',
]


def coco(*steps, load=LOAD, pack=PACK):
    return dict(type='CocoDataset', pipeline=[*load, *steps, pack])


def mix(*steps):
    return dict(type='MultiImageMixDataset', dataset=dict(type='CocoDataset', pipeline=LOAD), pipeline=[*steps, PACK])


def config(dataset, preprocessor=None, collate=None, **more):
    loader = {'dataset': dataset, **(dict(collate_fn=collate) if collate else {})}
    model = dict(type='RetinaNet', data_preprocessor=preprocessor or dict(type='mmdet.DetDataPreprocessor'))
    return Config({'default_scope': 'mmdet', 'model': model, 'train_dataloader': loader, **more})


class OwnResize(Resize):
    pass


class OwnPreprocessor(DetDataPreprocessor):
    def forward(self, data, training=False):
        return super().forward(data, False)


class OwnDataset(CocoDataset):
    def __getitem__(self, index):
        return super().__getitem__(0)


class OwnSwitch(Hook):
    def before_train_epoch(self, runner):
        runner.train_dataloader.dataset.pipeline.transforms.pop(2)


class LaterSwitch(PipelineSwitchHook):
    pass


def stop_flipping(dataset):
    for step in dataset.pipeline.transforms:
        if type(step).__name__ == 'RandomFlip':
            step.prob = 0.0


def loading(image=None, **annotations):
    return [dict(LOAD[0], **(image or {})), dict(LOAD[1], **annotations)]


def packing(*keys):
    return dict(PACK, meta_keys=('img_id', *keys))


def fuse(cfg, to='workers', **options):
    """The report, on one line."""
    return ' '.join(make_fast(cfg, Options(to, **options)).split())


def outline(steps):
    """The steps between loading and packing, with a list for each Fused."""
    names = [
        [remove_prefix(twin['type'], 'mmbatch.') for twin in step['transforms']]
        if step['type'] == 'mmbatch.Fused'
        else type_name(step)
        for step in steps
    ]
    return [name for name in names if isinstance(name, list) or not ('Load' in name or 'Pack' in name)]
