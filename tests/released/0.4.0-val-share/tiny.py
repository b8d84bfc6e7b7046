# A user's config: RTMDet with its whole recipe, at a size that makes a small checkpoint.
_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'

custom_imports = dict(imports=['mmbatch'])

size = (64, 64)
load, pack = _base_.train_pipeline[:2], _base_.train_pipeline[-1]
tail = [
    dict(type='RandomResize', scale=size, ratio_range=(1.0, 2.0), keep_ratio=True),
    dict(type='RandomCrop', crop_size=size),
    dict(type='YOLOXHSVRandomAug'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='Pad', size=size, pad_val=dict(img=(114, 114, 114))),
    pack,
]
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    dataset=dict(
        pipeline=[*load, dict(type='CachedMosaic', img_scale=size), *tail],
    ),
)
custom_hooks = [dict(type='PipelineSwitchHook', switch_epoch=1, switch_pipeline=[*load, *tail])]
val_dataloader = dict(
    batch_size=2,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(pipeline=[load[0], dict(type='Resize', scale=size, keep_ratio=True), *_base_.test_pipeline[-2:]]),
)
test_dataloader = val_dataloader
model = dict(
    backbone=dict(widen_factor=0.0625, deepen_factor=0.01, channel_attention=False, use_depthwise=True, init_cfg=None),
    neck=dict(_delete_=True, type='ChannelMapper', in_channels=[16, 32, 64], out_channels=4, kernel_size=1),
    bbox_head=dict(in_channels=4, feat_channels=4, stacked_convs=1),
    test_cfg=dict(max_per_img=5),
)
optim_wrapper = dict(optimizer=dict(_delete_=True, type='SGD', lr=0.01, weight_decay=0.0001))
train_cfg = dict(max_epochs=2, dynamic_intervals=None)
default_hooks = dict(checkpoint=dict(interval=1))
randomness = dict(seed=0)
