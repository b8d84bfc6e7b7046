# Grounding DINO (Swin-T, bert-base-uncased) on COCO, prompted with the class names.
# As mmdet's config, it needs: pip install 'transformers<4.47' fairscale
_base_ = 'mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py'

custom_imports = dict(imports=['mmbatch', *_base_.get('custom_imports', {}).get('imports', [])])
pack = dict(type='mmbatch.PackDetInputs', meta_keys=_base_.train_pipeline[-1].meta_keys)
train_dataloader = dict(
    collate_fn=dict(type='packed_collate'), dataset=dict(pipeline=[*_base_.train_pipeline[:2], pack])
)
resize = dict(type='mmbatch.RandomChoiceResize', scales=[(side, 1333) for side in range(480, 801, 32)], keep_ratio=True)
zoom_in = [
    dict(type='mmbatch.RandomChoiceResize', scales=[(400, 4200), (500, 4200), (600, 4200)], keep_ratio=True),
    dict(type='mmbatch.RandomCrop', crop_type='absolute_range', crop_size=(384, 600), allow_negative_crop=True),
    resize,
]
model = dict(
    data_preprocessor=dict(
        type='mmbatch.BatchPreprocessor',
        transforms=[
            dict(type='mmbatch.RandomFlip', prob=0.5),
            dict(type='mmbatch.RandomChoice', transforms=[resize, zoom_in]),
        ],
    )
)
