# Mask R-CNN with ResNet-50 on COCO, with mmdet's recipe.
_base_ = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
train_dataloader = dict(collate_fn=dict(type='packed_collate'))
model = dict(data_preprocessor=dict(type='mmbatch.BatchPreprocessor'))
