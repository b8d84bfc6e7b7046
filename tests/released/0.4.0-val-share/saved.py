auto_scale_lr = dict(base_batch_size=16, enable=False)
backend_args = None
base_lr = 0.004
checkpoint = 'https://download.openmmlab.com/mmdetection/v3.0/rtmdet/cspnext_rsb_pretrain/cspnext-tiny_imagenet_600e.pth'
custom_hooks = [
    dict(
        switch_epoch=1,
        switch_pipeline=[
            dict(
                backend_args=None,
                cache=True,
                enlarge=False,
                exact=False,
                fit='edges',
                scale=(
                    128,
                    128,
                ),
                transforms=[
                    dict(type='mmbatch.LoadAnnotations', with_bbox=True),
                ],
                type='mmbatch.LoadShrunkImage'),
            dict(
                transforms=[
                    dict(
                        keep_ratio=True,
                        ratio_range=(
                            1.0,
                            2.0,
                        ),
                        scale=(
                            64,
                            64,
                        ),
                        type='mmbatch.RandomResize'),
                    dict(crop_size=(
                        64,
                        64,
                    ), type='mmbatch.RandomCrop'),
                    dict(type='mmbatch.YOLOXHSVRandomAug'),
                    dict(prob=0.5, type='mmbatch.RandomFlip'),
                    dict(
                        pad_val=dict(img=(
                            114,
                            114,
                            114,
                        )),
                        size=(
                            64,
                            64,
                        ),
                        type='mmbatch.Pad'),
                ],
                type='mmbatch.Fused'),
            dict(type='mmbatch.PackDetInputs'),
        ],
        type='PipelineSwitchHook'),
]
custom_imports = dict(imports=[
    'mmbatch',
])
data_root = 'data/coco/'
dataset_type = 'CocoDataset'
default_hooks = dict(
    checkpoint=dict(
        _scope_='mmdet', interval=1, max_keep_ckpts=3, type='CheckpointHook'),
    logger=dict(_scope_='mmdet', interval=50, type='LoggerHook'),
    param_scheduler=dict(_scope_='mmdet', type='ParamSchedulerHook'),
    sampler_seed=dict(_scope_='mmdet', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmdet', type='IterTimerHook'),
    visualization=dict(_scope_='mmdet', type='DetVisualizationHook'))
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
img_scales = [
    (
        640,
        640,
    ),
    (
        320,
        320,
    ),
    (
        960,
        960,
    ),
]
interval = 10
launcher = 'none'
load = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
]
load_from = None
log_level = 'INFO'
log_processor = dict(
    _scope_='mmdet', by_epoch=True, type='LogProcessor', window_size=50)
max_epochs = 300
model = dict(
    _scope_='mmdet',
    backbone=dict(
        act_cfg=dict(inplace=True, type='SiLU'),
        arch='P5',
        channel_attention=False,
        deepen_factor=0.01,
        expand_ratio=0.5,
        init_cfg=None,
        norm_cfg=dict(type='SyncBN'),
        type='CSPNeXt',
        use_depthwise=True,
        widen_factor=0.0625),
    bbox_head=dict(
        act_cfg=dict(inplace=True, type='SiLU'),
        anchor_generator=dict(
            offset=0, strides=[
                8,
                16,
                32,
            ], type='MlvlPointGenerator'),
        bbox_coder=dict(type='DistancePointBBoxCoder'),
        exp_on_reg=False,
        feat_channels=4,
        in_channels=4,
        loss_bbox=dict(loss_weight=2.0, type='GIoULoss'),
        loss_cls=dict(
            beta=2.0,
            loss_weight=1.0,
            type='QualityFocalLoss',
            use_sigmoid=True),
        norm_cfg=dict(type='SyncBN'),
        num_classes=3,
        pred_kernel_size=1,
        share_conv=True,
        stacked_convs=1,
        type='RTMDetSepBNHead',
        with_objectness=False),
    data_preprocessor=dict(
        batch_augments=None,
        bgr_to_rgb=False,
        mean=[
            103.53,
            116.28,
            123.675,
        ],
        std=[
            57.375,
            57.12,
            58.395,
        ],
        type='mmbatch.BatchPreprocessor'),
    neck=dict(
        in_channels=[
            16,
            32,
            64,
        ],
        kernel_size=1,
        out_channels=4,
        type='ChannelMapper'),
    test_cfg=dict(
        max_per_img=5,
        min_bbox_size=0,
        nms=dict(iou_threshold=0.65, type='nms'),
        nms_pre=30000,
        score_thr=0.001),
    train_cfg=dict(
        allowed_border=-1,
        assigner=dict(topk=13, type='DynamicSoftLabelAssigner'),
        debug=False,
        pos_weight=-1),
    type='RTMDet')
optim_wrapper = dict(
    _scope_='mmdet',
    optimizer=dict(lr=0.01, type='SGD', weight_decay=0.0001),
    paramwise_cfg=dict(
        bias_decay_mult=0, bypass_duplicate=True, norm_decay_mult=0),
    type='OptimWrapper')
pack = dict(_scope_='mmdet', type='PackDetInputs')
param_scheduler = [
    dict(
        _scope_='mmdet',
        begin=0,
        by_epoch=False,
        end=1000,
        start_factor=1e-05,
        type='LinearLR'),
    dict(
        T_max=150,
        _scope_='mmdet',
        begin=150,
        by_epoch=True,
        convert_to_iter_based=True,
        end=300,
        eta_min=0.0002,
        type='CosineAnnealingLR'),
]
randomness = dict(seed=0)
resume = False
runner_type = 'mmbatch.CocoFolderRunner'
size = (
    64,
    64,
)
stage2_num_epochs = 20
tail = [
    dict(
        keep_ratio=True,
        ratio_range=(
            1.0,
            2.0,
        ),
        scale=(
            64,
            64,
        ),
        type='RandomResize'),
    dict(crop_size=(
        64,
        64,
    ), type='RandomCrop'),
    dict(type='YOLOXHSVRandomAug'),
    dict(prob=0.5, type='RandomFlip'),
    dict(pad_val=dict(img=(
        114,
        114,
        114,
    )), size=(
        64,
        64,
    ), type='Pad'),
    dict(_scope_='mmdet', type='PackDetInputs'),
]
test_cfg = dict(_scope_='mmdet', type='TestLoop')
test_dataloader = dict(
    batch_size=2,
    dataset=dict(
        _scope_='mmdet',
        ann_file='train.json',
        classes_file='train.json',
        data_prefix=dict(img='images'),
        data_root='scenes',
        images_setting='coco_folder.train_images',
        part=(
            0,
            0.3,
        ),
        pipeline=[
            dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
            dict(keep_ratio=True, scale=(
                64,
                64,
            ), type='Resize'),
            dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
            dict(
                _scope_='mmdet',
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='PackDetInputs'),
        ],
        test_mode=True,
        type='mmbatch.CocoFolderDataset'),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'))
test_evaluator = dict(
    _scope_='mmdet',
    ann_file=None,
    backend_args=None,
    format_only=False,
    metric='bbox',
    proposal_nums=(
        100,
        1,
        10,
    ),
    type='mmbatch.CocoFolderMetric')
test_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', keep_ratio=True, scale=(
        640,
        640,
    ), type='Resize'),
    dict(
        _scope_='mmdet',
        pad_val=dict(img=(
            114,
            114,
            114,
        )),
        size=(
            640,
            640,
        ),
        type='Pad'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
    dict(
        _scope_='mmdet',
        meta_keys=(
            'img_id',
            'img_path',
            'ori_shape',
            'img_shape',
            'scale_factor',
        ),
        type='PackDetInputs'),
]
train_cfg = dict(
    _scope_='mmdet',
    dynamic_intervals=None,
    max_epochs=2,
    type='EpochBasedTrainLoop',
    val_interval=10)
train_dataloader = dict(
    batch_sampler=None,
    batch_size=2,
    collate_fn=dict(type='packed_collate'),
    dataset=dict(
        _scope_='mmdet',
        ann_file='train.json',
        classes_file='train.json',
        data_prefix=dict(img='images'),
        data_root='scenes',
        images_setting='coco_folder.train_images',
        part=(
            0.3,
            1,
        ),
        pipeline=[
            dict(
                backend_args=None,
                cache=True,
                enlarge=False,
                exact=True,
                fit='box',
                scale=(
                    64,
                    64,
                ),
                transforms=[
                    dict(type='mmbatch.LoadAnnotations', with_bbox=True),
                ],
                type='mmbatch.LoadShrunkImage'),
            dict(
                transforms=[
                    dict(img_scale=(
                        64,
                        64,
                    ), type='mmbatch.CachedMosaic'),
                    dict(
                        keep_ratio=True,
                        ratio_range=(
                            1.0,
                            2.0,
                        ),
                        scale=(
                            64,
                            64,
                        ),
                        type='mmbatch.RandomResize'),
                    dict(crop_size=(
                        64,
                        64,
                    ), type='mmbatch.RandomCrop'),
                    dict(type='mmbatch.YOLOXHSVRandomAug'),
                    dict(prob=0.5, type='mmbatch.RandomFlip'),
                    dict(
                        pad_val=dict(img=(
                            114,
                            114,
                            114,
                        )),
                        size=(
                            64,
                            64,
                        ),
                        type='mmbatch.Pad'),
                ],
                type='mmbatch.Fused'),
            dict(type='mmbatch.PackDetInputs'),
        ],
        type='mmbatch.CocoFolderDataset'),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(_scope_='mmdet', shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
    dict(
        _scope_='mmdet',
        img_scale=(
            640,
            640,
        ),
        max_cached_images=20,
        pad_val=114.0,
        random_pop=False,
        type='CachedMosaic'),
    dict(
        _scope_='mmdet',
        keep_ratio=True,
        ratio_range=(
            0.5,
            2.0,
        ),
        scale=(
            1280,
            1280,
        ),
        type='RandomResize'),
    dict(_scope_='mmdet', crop_size=(
        640,
        640,
    ), type='RandomCrop'),
    dict(_scope_='mmdet', type='YOLOXHSVRandomAug'),
    dict(_scope_='mmdet', prob=0.5, type='RandomFlip'),
    dict(
        _scope_='mmdet',
        pad_val=dict(img=(
            114,
            114,
            114,
        )),
        size=(
            640,
            640,
        ),
        type='Pad'),
    dict(
        _scope_='mmdet',
        img_scale=(
            640,
            640,
        ),
        max_cached_images=10,
        pad_val=(
            114,
            114,
            114,
        ),
        prob=0.5,
        random_pop=False,
        ratio_range=(
            1.0,
            1.0,
        ),
        type='CachedMixUp'),
    dict(_scope_='mmdet', type='PackDetInputs'),
]
train_pipeline_stage2 = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
    dict(
        _scope_='mmdet',
        keep_ratio=True,
        ratio_range=(
            0.5,
            2.0,
        ),
        scale=(
            640,
            640,
        ),
        type='RandomResize'),
    dict(_scope_='mmdet', crop_size=(
        640,
        640,
    ), type='RandomCrop'),
    dict(_scope_='mmdet', type='YOLOXHSVRandomAug'),
    dict(_scope_='mmdet', prob=0.5, type='RandomFlip'),
    dict(
        _scope_='mmdet',
        pad_val=dict(img=(
            114,
            114,
            114,
        )),
        size=(
            640,
            640,
        ),
        type='Pad'),
    dict(_scope_='mmdet', type='PackDetInputs'),
]
tta_model = dict(
    _scope_='mmdet',
    tta_cfg=dict(max_per_img=100, nms=dict(iou_threshold=0.6, type='nms')),
    type='DetTTAModel')
tta_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(
        _scope_='mmdet',
        transforms=[
            [
                dict(keep_ratio=True, scale=(
                    640,
                    640,
                ), type='Resize'),
                dict(keep_ratio=True, scale=(
                    320,
                    320,
                ), type='Resize'),
                dict(keep_ratio=True, scale=(
                    960,
                    960,
                ), type='Resize'),
            ],
            [
                dict(prob=1.0, type='RandomFlip'),
                dict(prob=0.0, type='RandomFlip'),
            ],
            [
                dict(
                    pad_val=dict(img=(
                        114,
                        114,
                        114,
                    )),
                    size=(
                        960,
                        960,
                    ),
                    type='Pad'),
            ],
            [
                dict(type='LoadAnnotations', with_bbox=True),
            ],
            [
                dict(
                    meta_keys=(
                        'img_id',
                        'img_path',
                        'ori_shape',
                        'img_shape',
                        'scale_factor',
                        'flip',
                        'flip_direction',
                    ),
                    type='PackDetInputs'),
            ],
        ],
        type='TestTimeAug'),
]
val_cfg = dict(_scope_='mmdet', type='ValLoop')
val_dataloader = dict(
    batch_size=2,
    collate_fn=dict(type='packed_collate'),
    dataset=dict(
        _scope_='mmdet',
        ann_file='train.json',
        classes_file='train.json',
        data_prefix=dict(img='images'),
        data_root='scenes',
        images_setting='coco_folder.train_images',
        part=(
            0,
            0.3,
        ),
        pipeline=[
            dict(
                backend_args=None,
                cache=True,
                transforms=[
                    dict(
                        keep_ratio=True, scale=(
                            64,
                            64,
                        ), type='mmdet.Resize'),
                ],
                type='mmbatch.LoadResizedImage'),
            dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True),
            dict(
                meta_keys=(
                    'img_id',
                    'img_path',
                    'ori_shape',
                    'img_shape',
                    'scale_factor',
                ),
                type='mmbatch.PackDetInputs'),
        ],
        test_mode=True,
        type='mmbatch.CocoFolderDataset'),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'))
val_evaluator = dict(
    _scope_='mmdet',
    ann_file=None,
    backend_args=None,
    format_only=False,
    metric='bbox',
    proposal_nums=(
        100,
        1,
        10,
    ),
    type='mmbatch.CocoFolderMetric')
vis_backends = [
    dict(_scope_='mmdet', type='LocalVisBackend'),
]
visualizer = dict(
    _scope_='mmdet',
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = 'run'
