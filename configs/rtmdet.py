# RTMDet-tiny on COCO, with mmdet's recipe.
_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
train_dataloader = dict(collate_fn=dict(type='packed_collate'))
model = dict(data_preprocessor=dict(type='mmbatch.BatchPreprocessor'))
