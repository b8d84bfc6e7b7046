# DETR with ResNet-50 on COCO. mmdet's recipe pads to the largest image; this one pads on to the backbone's stride.
_base_ = 'mmdet::detr/detr_r50_8xb2-150e_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
train_dataloader = dict(collate_fn=dict(type='packed_collate'))
model = dict(
    data_preprocessor=dict(
        type='mmbatch.BatchPreprocessor', transforms=[dict(type='mmbatch.PadToBlock', block_size=32)]
    )
)
