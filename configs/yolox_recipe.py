# YOLOX-s on COCO, with mmdet's whole recipe as batch transforms. The workers decode one image a sample instead of five.
_base_ = 'mmdet::yolox/yolox_s_8xb8-300e_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
# The dataset keeps its MultiImageMixDataset wrapper, which YOLOXModeSwitchHook talks to. It deep-copies each sample,
# which is far cheaper after packing.
pipeline = [*_base_.train_dataset.dataset.pipeline, dict(type='mmbatch.PackDetInputs')]
train_dataloader = dict(
    collate_fn=dict(type='packed_collate'), dataset=dict(pipeline=[], dataset=dict(pipeline=pipeline))
)
switch_epoch = _base_.max_epochs - _base_.num_last_epochs - 1  # When that hook turns the L1 loss on.
mixing = [
    dict(type='mmbatch.Mosaic', img_scale=(640, 640), pad_val=114.0),
    dict(type='mmbatch.RandomAffine', scaling_ratio_range=(0.1, 2), border=(-320, -320)),
    dict(type='mmbatch.MixUp', img_scale=(640, 640), ratio_range=(0.8, 1.6), pad_val=114.0),
]
always = [
    dict(type='mmbatch.YOLOXHSVRandomAug'),
    dict(type='mmbatch.RandomFlip', prob=0.5),
    dict(type='mmbatch.Resize', scale=(640, 640), keep_ratio=True),
    dict(type='mmbatch.Pad', pad_to_square=True, pad_val=dict(img=(114.0, 114.0, 114.0))),
    dict(type='mmbatch.FilterAnnotations', min_gt_bbox_wh=(1, 1), keep_empty=False),
]
model = dict(
    data_preprocessor=dict(
        type='mmbatch.BatchPreprocessor',
        batch_augments=None,  # MultiScale takes the place of BatchSyncRandomResize.
        transforms=[
            dict(type='mmbatch.Stage', end=switch_epoch, transforms=mixing),
            dict(type='mmbatch.Stage', transforms=always),
            dict(type='mmbatch.MultiScale', size_range=(480, 800), interval=10),
        ],
    )
)
