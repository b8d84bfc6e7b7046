"""Small configs to convert, and classes such as a user writes."""

from mmdet.datasets import CocoDataset
from mmdet.datasets.transforms import Resize
from mmdet.engine import PipelineSwitchHook
from mmdet.models import DetDataPreprocessor
from mmengine.config import Config
from mmengine.hooks import Hook

from mmbatch._utils import remove_prefix, type_name
from mmbatch.config.convert import Options, make_fast

LOAD = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
PACK, FLIP = dict(type='PackDetInputs'), dict(type='RandomFlip', prob=0.5)
RESIZE, HSV = dict(type='Resize', scale=(64, 48)), dict(type='YOLOXHSVRandomAug')
MOSAIC, CACHED = dict(type='Mosaic'), dict(type='CachedMosaic')
NO_TWIN = dict(type='RandomShift')


def coco(*steps, load=LOAD, pack=PACK):
    return dict(type='CocoDataset', pipeline=[*load, *steps, pack])


def mix(*steps):
    return dict(type='MultiImageMixDataset', dataset=dict(type='CocoDataset', pipeline=LOAD), pipeline=[*steps, PACK])


def config(dataset, preprocessor=None, collate=None, **more):
    loader = {'dataset': dataset, **(dict(collate_fn=collate) if collate else {})}
    model = dict(type='RetinaNet', data_preprocessor=preprocessor or dict(type='mmdet.DetDataPreprocessor'))
    return Config({'default_scope': 'mmdet', 'model': model, 'train_dataloader': loader, **more})


class OwnResize(Resize):
    pass


class OwnPreprocessor(DetDataPreprocessor):
    def forward(self, data, training=False):
        return super().forward(data, False)


class OwnDataset(CocoDataset):
    def __getitem__(self, index):
        return super().__getitem__(0)


class OwnSwitch(Hook):
    def before_train_epoch(self, runner):
        runner.train_dataloader.dataset.pipeline.transforms.pop(2)


class LaterSwitch(PipelineSwitchHook):
    pass


def stop_flipping(dataset):
    for step in dataset.pipeline.transforms:
        if type(step).__name__ == 'RandomFlip':
            step.prob = 0.0


def loading(image=None, **annotations):
    return [dict(LOAD[0], **(image or {})), dict(LOAD[1], **annotations)]


def packing(*keys):
    return dict(PACK, meta_keys=('img_id', *keys))


def fuse(cfg, to='workers', **options):
    """The report, on one line."""
    return ' '.join(make_fast(cfg, Options(to, **options)).split())


def outline(steps):
    """The steps between loading and packing, with a list for each Fused."""
    names = [
        [remove_prefix(twin['type'], 'mmbatch.') for twin in step['transforms']]
        if step['type'] == 'mmbatch.Fused'
        else type_name(step)
        for step in steps
    ]
    return [name for name in names if isinstance(name, list) or not ('Load' in name or 'Pack' in name)]
