# RTMDet-Ins-l on COCO, with mmdet's whole recipe as batch transforms. The workers only decode.
_base_ = 'mmdet::rtmdet/rtmdet-ins_l_8xb32-300e_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
train_dataloader = dict(
    collate_fn=dict(type='packed_collate'),
    dataset=dict(pipeline=[*_base_.train_pipeline[:2], dict(type='mmbatch.PackDetInputs')]),
)
switch_epoch = 280
crop_to_size = [
    dict(type='mmbatch.RandomCrop', crop_size=(640, 640), recompute_bbox=True, allow_negative_crop=True),
    dict(type='mmbatch.YOLOXHSVRandomAug'),
    dict(type='mmbatch.RandomFlip', prob=0.5),
    dict(type='mmbatch.Pad', size=(640, 640), pad_val=dict(img=(114, 114, 114))),
]
with_mosaic = [
    dict(type='mmbatch.CachedMosaic', img_scale=(640, 640), pad_val=114.0),
    dict(type='mmbatch.RandomResize', scale=(1280, 1280), ratio_range=(0.1, 2.0), keep_ratio=True),
    *crop_to_size,
    dict(type='mmbatch.CachedMixUp', img_scale=(640, 640), ratio_range=(1.0, 1.0), pad_val=(114, 114, 114)),
]
without_mosaic = [
    dict(type='mmbatch.RandomResize', scale=(640, 640), ratio_range=(0.1, 2.0), keep_ratio=True),
    *crop_to_size,
]
model = dict(
    data_preprocessor=dict(
        type='mmbatch.BatchPreprocessor',
        transforms=[
            dict(type='mmbatch.Stage', end=switch_epoch, transforms=with_mosaic),
            dict(type='mmbatch.Stage', begin=switch_epoch, transforms=without_mosaic),
            dict(type='mmbatch.FilterAnnotations', min_gt_bbox_wh=(1, 1)),
        ],
    )
)
custom_hooks = [hook for hook in _base_.custom_hooks if hook['type'] != 'PipelineSwitchHook']
