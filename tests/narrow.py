"""Real detectors, narrowed so that a step takes a moment."""

from mmengine.registry import MODELS, DefaultScope

from mmbatch.config import SMALL_RTMDET, load_config

RESNET = {'backbone.base_channels': 4, 'backbone.stem_channels': 4, 'backbone.init_cfg': None}
CSP = {
    'backbone.widen_factor': 0.125,
    'backbone.deepen_factor': 0.167,
    'backbone.init_cfg': None,
    'neck.in_channels': [32, 64, 128],
    'neck.out_channels': 32,
    'neck.num_csp_blocks': 1,
    'bbox_head.in_channels': 32,
    'bbox_head.feat_channels': 32,
}
RPN_AND_HEADS = [
    'neck.out_channels',
    'rpn_head.in_channels',
    'rpn_head.feat_channels',
    'roi_head.bbox_roi_extractor.out_channels',
    'roi_head.mask_roi_extractor.out_channels',
    'roi_head.bbox_head.in_channels',
    'roi_head.bbox_head.fc_out_channels',
    'roi_head.mask_head.in_channels',
    'roi_head.mask_head.conv_out_channels',
]
YOLO = dict.fromkeys(['backbone.widen_factor', 'neck.widen_factor', 'bbox_head.head_module.widen_factor'], 0.125)
RCNN = {**RESNET, 'neck.in_channels': [16, 32, 64, 128], **dict.fromkeys(RPN_AND_HEADS, 8)}
MODEL_OPTIONS = {
    'rtmdet': CSP,
    'yolox': CSP,
    'mask_rcnn': RCNN,
    'faster_rcnn': {key: value for key, value in RCNN.items() if 'mask' not in key},
    'detr': {**RESNET, 'neck.in_channels': [128], 'encoder.num_layers': 1, 'decoder.num_layers': 1},
    'yolov': YOLO,
}


def narrow_config(name, options=None):
    """Load a config by the name that ``mmbatch train`` takes."""
    (model,) = (value for family, value in MODEL_OPTIONS.items() if name.split('::')[-1].startswith(family))
    return load_config(name, {**{f'model.{key}': value for key, value in model.items()}, **(options or {})})


def build(config, scope='mmdet'):
    with DefaultScope.overwrite_default_scope(scope):
        return MODELS.build(config)


def shrunk(value):
    """A recipe with a tenth of every size, which switches stage after one epoch and size after each step."""
    if isinstance(value, dict):
        return {key: 1 if key in ('begin', 'end', 'interval') else shrunk(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(shrunk, value))
    return value // 10 if isinstance(value, int) and abs(value) >= 320 else value


NARROW_RESNET = {'model.backbone.base_channels': 4, 'model.backbone.stem_channels': 4, 'model.backbone.init_cfg': None}
NARROW = {
    'rtmdet': {key: value for key, value in SMALL_RTMDET.items() if key.startswith('model.')},
    'mask_rcnn': {
        **NARROW_RESNET,
        'model.neck.in_channels': [16, 32, 64, 128],
        'model.neck.out_channels': 8,
        'model.rpn_head.in_channels': 8,
        'model.rpn_head.feat_channels': 8,
        'model.roi_head.bbox_roi_extractor.out_channels': 8,
        'model.roi_head.mask_roi_extractor.out_channels': 8,
        'model.roi_head.bbox_head.in_channels': 8,
        'model.roi_head.bbox_head.fc_out_channels': 8,
        'model.roi_head.mask_head.in_channels': 8,
        'model.roi_head.mask_head.conv_out_channels': 8,
        'model.test_cfg.rcnn.score_thr': 0,
        'model.test_cfg.rcnn.max_per_img': 3,
        'model.test_cfg.rpn.max_per_img': 20,
    },
    'detr': {
        **NARROW_RESNET,
        'model.neck.in_channels': [128],
        'model.encoder.num_layers': 1,
        'model.decoder.num_layers': 1,
    },
    'yolov8': {
        'model.backbone.widen_factor': 0.125,
        'model.neck.widen_factor': 0.125,
        'model.bbox_head.head_module.widen_factor': 0.125,
    },
}
