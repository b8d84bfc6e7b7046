# YOLOv8-s on COCO, with mmyolo's recipe less its Albu step (blur, grey and CLAHE, each for 1% of the images), which
# needs an old release of albumentations.
_base_ = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
train_dataloader = dict(
    collate_fn=dict(type='packed_collate'),
    dataset=dict(pipeline=[step for step in _base_.train_pipeline if step['type'] != 'mmdet.Albu']),
)
model = dict(data_preprocessor=dict(type='mmbatch.BatchPreprocessor', output='flat'))
_base_.custom_hooks[1].switch_pipeline = [step for step in _base_.train_pipeline_stage2 if step['type'] != 'mmdet.Albu']
