# Written by mmbatch convert.
_base_ = 'tiny.py'

# The edits below were made for these settings, and would undo a later change to them.
if int.from_bytes(repr([
    _base_.get('custom_hooks'),
    _base_.train_dataloader.dataset.get('pipeline'),
    _base_.model.get('data_preprocessor'),
    _base_.train_dataloader.get('collate_fn'),
]).encode(), 'big') % 999983 != 18813:
    raise ValueError('The recipe in the base config, tiny.py, has changed. Run mmbatch convert --force --to device on it.')

_base_.train_dataloader.collate_fn = dict(type='packed_collate')
_base_.train_dataloader.dataset.pipeline = [
    *_base_.train_dataloader.dataset.pipeline[:2],
    dict(type='mmbatch.Fused', transforms=[dict(type='mmbatch.Shrink', scale=(64, 64), fit='box')]),
    dict(type='mmbatch.PackDetInputs'),
]
_base_.custom_hooks[0].switch_pipeline = [
    *_base_.custom_hooks[0].switch_pipeline[:2],
    dict(type='mmbatch.Fused', transforms=[dict(type='mmbatch.Shrink', scale=(128, 128), fit='edges')]),
    dict(type='mmbatch.PackDetInputs'),
]
_base_.model.data_preprocessor.type = 'mmbatch.BatchPreprocessor'
_base_.model.data_preprocessor.transforms = [
    dict(type='mmbatch.Stage', end=1, transforms=[dict(type='mmbatch.CachedMosaic', img_scale=(64, 64))]),
    dict(
        type='mmbatch.Stage',
        transforms=[
            dict(type='mmbatch.RandomResize', scale=(64, 64), ratio_range=(1.0, 2.0), keep_ratio=True),
            dict(type='mmbatch.RandomCrop', crop_size=(64, 64)),
            dict(type='mmbatch.YOLOXHSVRandomAug'),
            dict(type='mmbatch.RandomFlip', prob=0.5),
            dict(type='mmbatch.Pad', size=(64, 64), pad_val=dict(img=(114, 114, 114))),
        ],
    ),
]
