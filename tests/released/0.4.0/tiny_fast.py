# Written by mmbatch convert.
_base_ = 'tiny.py'

# The edits below were made for these settings, and would undo a later change to them.
if int.from_bytes(repr([
    _base_.train_dataloader.dataset.get('pipeline'),
    _base_.custom_hooks[0].get('switch_pipeline'),
    _base_.train_dataloader.get('collate_fn'),
    _base_.train_dataloader.dataset.get('type'),
    _base_.val_dataloader.dataset.get('type'),
    _base_.val_evaluator.get('type'),
    _base_.test_evaluator.get('type'),
    _base_.val_dataloader.get('collate_fn'),
    _base_.val_dataloader.dataset.get('pipeline'),
    _base_.model.data_preprocessor.get('type'),
]).encode(), 'big') % 999983 != 785117:
    raise ValueError('The recipe in the base config, tiny.py, has changed. Run mmbatch convert --force --to workers on it.')

_base_.train_dataloader.collate_fn = dict(type='packed_collate')
_base_.train_dataloader.dataset.pipeline = [
    dict(
        type='mmbatch.LoadShrunkImage',
        backend_args=None,
        transforms=[dict(type='mmbatch.LoadAnnotations', with_bbox=True)],
        scale=(64, 64),
        fit='box',
        exact=True,
        enlarge=False,
        cache=True,
    ),
    dict(
        type='mmbatch.Fused',
        transforms=[
            dict(type='mmbatch.CachedMosaic', img_scale=(64, 64)),
            dict(type='mmbatch.RandomResize', scale=(64, 64), ratio_range=(1.0, 2.0), keep_ratio=True),
            dict(type='mmbatch.RandomCrop', crop_size=(64, 64)),
            dict(type='mmbatch.YOLOXHSVRandomAug'),
            dict(type='mmbatch.RandomFlip', prob=0.5),
            dict(type='mmbatch.Pad', size=(64, 64), pad_val=dict(img=(114, 114, 114))),
        ],
    ),
    dict(type='mmbatch.PackDetInputs'),
]
_base_.custom_hooks[0].switch_pipeline = [
    dict(
        type='mmbatch.LoadShrunkImage',
        backend_args=None,
        transforms=[dict(type='mmbatch.LoadAnnotations', with_bbox=True)],
        scale=(128, 128),
        fit='edges',
        exact=False,
        enlarge=False,
        cache=True,
    ),
    dict(
        type='mmbatch.Fused',
        transforms=[
            dict(type='mmbatch.RandomResize', scale=(64, 64), ratio_range=(1.0, 2.0), keep_ratio=True),
            dict(type='mmbatch.RandomCrop', crop_size=(64, 64)),
            dict(type='mmbatch.YOLOXHSVRandomAug'),
            dict(type='mmbatch.RandomFlip', prob=0.5),
            dict(type='mmbatch.Pad', size=(64, 64), pad_val=dict(img=(114, 114, 114))),
        ],
    ),
    dict(type='mmbatch.PackDetInputs'),
]
_base_.train_dataloader.dataset.type = 'mmbatch.CocoDataset'
_base_.val_dataloader.dataset.type = 'mmbatch.CocoDataset'
_base_.val_evaluator.type = 'mmbatch.CocoMetric'
_base_.test_evaluator.type = 'mmbatch.CocoMetric'
_base_.val_dataloader.collate_fn = dict(type='packed_collate')
_base_.val_dataloader.dataset.pipeline = [
    dict(
        type='mmbatch.LoadResizedImage',
        backend_args=None,
        transforms=[dict(type='mmdet.Resize', scale=(64, 64), keep_ratio=True)],
        cache=True,
    ),
    *_base_.val_dataloader.dataset.pipeline[2:3],
    dict(type='mmbatch.PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor')),
]
_base_.model.data_preprocessor.type = 'mmbatch.BatchPreprocessor'
