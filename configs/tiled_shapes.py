# The detector of `mmbatch demo`, trained and tested on tiles of the large scenes that `mmbatch draw` writes:
#     mmbatch test tiled_shapes work_dirs/demo/epoch_12.pth
_base_ = './coco_folder.py'

coco_folder = dict(root='work_dirs/scenes')

model = dict(
    type='mmbatch.TiledDetector',
    detector=_base_.model.type,
    tile_size=128,
    overlap=48,
    data_preprocessor=dict(
        transforms=[
            dict(type='mmbatch.Tile', tile_size=128, overlap=48, keep_empty=0.1, max_tiles=16),
            dict(type='mmbatch.RandomFlip', prob=0.5),
        ]
    ),
    # The rest makes RTMDet as narrow as the demo's.
    backbone=dict(widen_factor=0.125, channel_attention=False, init_cfg=None),
    neck=dict(in_channels=[32, 64, 128], out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32, exp_on_reg=True),
    test_cfg=dict(nms=dict(iou_threshold=0.5, class_agnostic=True), nms_pre=300, max_per_img=100),
)

# No Resize: the images reach the model at their own size.
load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
train_pipeline = [*load, dict(type='PackDetInputs')]
test_pipeline = [*load, dict(type='PackDetInputs')]
train_dataloader = dict(batch_size=1, num_workers=1, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(batch_size=1, num_workers=1, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

# For --tta. The inherited pipeline would shrink the scenes too, and keep 100 objects of each.
flips = [dict(type='RandomFlip', prob=prob) for prob in (1.0, 0.0)]
pack = dict(type='PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'flip', 'flip_direction'))
tta_pipeline = [load[0], dict(type='TestTimeAug', transforms=[flips, [load[1]], [pack]])]
tta_model = dict(tta_cfg=dict(nms=dict(iou_threshold=0.5), max_per_img=None))
