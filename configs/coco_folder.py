# RTMDet-tiny on your own COCO-format folder:
#     mmbatch train coco_folder --data PATH
_base_ = './rtmdet.py'

# Paths are relative to root, and those left at None are found. The classes are the category names in the training file.
coco_folder = dict(root='data', train=None, val=None, images=None, val_images=None)
runner_type = 'mmbatch.CocoFolderRunner'

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomResize', scale=(640, 640), ratio_range=(0.7, 1.4), keep_ratio=True),
    dict(type='RandomCrop', crop_size=(640, 640), allow_negative_crop=True),
    dict(type='YOLOXHSVRandomAug'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(640, 640), keep_ratio=True),
    dict(type='LoadAnnotations'),
    dict(type='PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'instances')),
]

model = dict(data_preprocessor=dict(pad_size_divisor=32))
train_dataloader = dict(
    batch_size=8, num_workers=2, dataset=dict(_delete_=True, type='mmbatch.CocoFolderDataset', pipeline=train_pipeline)
)
val_dataloader = dict(
    num_workers=2, dataset=dict(_delete_=True, type='mmbatch.CocoFolderDataset', test_mode=True, pipeline=test_pipeline)
)
test_dataloader = val_dataloader
val_evaluator = dict(type='mmbatch.CocoFolderMetric', ann_file=None, classwise=True)
test_evaluator = val_evaluator

# The cosine ends with the last epoch, so max_epochs alone sets the length of the run.
train_cfg = dict(max_epochs=50, val_interval=5, dynamic_intervals=None)
optim_wrapper = dict(optimizer=dict(lr=0.002))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=30),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.02, by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=8)
default_hooks = dict(checkpoint=dict(interval=1), logger=dict(interval=10))
custom_hooks = []
