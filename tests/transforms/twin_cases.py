"""mmdet's steps that have twins, each with arguments to compare the two with."""

# No factor is 1.5, which puts pixel centres right on the edges of masks, where they may fall to either side.
SINGLE = [
    ('Resize', dict(scale=(160, 98))),
    ('Resize', dict(scale=(133, 80), keep_ratio=True)),
    ('Resize', dict(scale_factor=(1.4, 0.7))),
    ('Resize', dict(scale_factor=(1.4, 0.7), keep_ratio=True)),
    ('RandomResize', dict(scale=(128, 128), ratio_range=(0.5, 2.0), keep_ratio=True)),
    ('RandomResize', dict(scale=[(133, 60), (150, 90)])),
    ('RandomChoiceResize', dict(scales=[(48, 133), (80, 133), (100, 100)], keep_ratio=True)),
    ('RandomFlip', dict(prob=0.5)),
    ('RandomFlip', dict(prob=[0.3, 0.3, 0.3], direction=['diagonal', 'vertical', 'horizontal'])),
    ('RandomCrop', dict(crop_size=(50, 40), allow_negative_crop=True)),
    ('RandomCrop', dict(crop_size=(50, 400), recompute_bbox=True)),
    ('RandomCrop', dict(crop_size=(40, 80), crop_type='absolute_range', bbox_clip_border=False)),
    ('RandomCrop', dict(crop_size=(0.5, 0.8), crop_type='relative')),
    ('RandomCrop', dict(crop_size=(0.5, 0.8), crop_type='relative_range')),
    ('Pad', dict(size=(128, 80), pad_val=dict(img=(114, 50, 3), seg=7))),
    ('Pad', dict(size_divisor=32, pad_val=9)),
    ('Pad', dict(pad_to_square=True)),
    ('YOLOXHSVRandomAug', dict(hue_delta=40)),
    ('FilterAnnotations', dict(min_gt_bbox_wh=(15, 8))),
    ('FilterAnnotations', dict(by_box=False, by_mask=True, min_gt_mask_area=300)),
]
AFFINE = [dict(), dict(border=(-10, 6), max_shear_degree=9), dict(bbox_clip_border=False, max_translate_ratio=0.6)]
