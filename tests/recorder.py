"""A model that keeps what it is given, to compare whole runs."""

import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS

from mmbatch._utils import CLASSES, write_shapes

LOAD = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
RESIZE, PACK = dict(type='Resize', scale=(48, 32)), dict(type='PackDetInputs')


@MODELS.register_module()
class InputRecorder(BaseModel):
    def __init__(self, data_preprocessor):
        super().__init__(data_preprocessor)
        self.bbox_head = torch.nn.Linear(1, 1)
        self.seen = []

    def forward(self, inputs, data_samples, mode):
        flat = isinstance(data_samples, dict)
        boxes = data_samples['bboxes_labels'] if flat else torch.cat([s.gt_instances.bboxes for s in data_samples])
        self.seen.append((inputs.clone(), boxes.clone()))
        return dict(loss=self.bbox_head.bias.sum())


def draw(root, images=2, size=(64, 96)):
    """Return the arguments of a ``CocoDataset``."""
    write_shapes(root, 'train', images, size=size, object_size=(24, 40))
    return dict(
        data_root=str(root), ann_file='train.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )


def recording_config(data, folder, pipeline, **settings):
    """Three epochs, each of one step on two images."""
    dataset = dict(type='CocoDataset', pipeline=pipeline, **data)
    defaults = dict(
        model=dict(type='InputRecorder', data_preprocessor=dict(type='DetDataPreprocessor')),
        train_dataloader=dict(batch_size=2, sampler=dict(type='DefaultSampler', shuffle=False), dataset=dataset),
        train_cfg=dict(by_epoch=True, max_epochs=3),
        optim_wrapper=dict(optimizer=dict(type='SGD', lr=0.1)),
        default_hooks=dict(checkpoint=None),
        default_scope='mmdet',
        log_level='ERROR',
        work_dir=str(folder),
    )
    return Config({**defaults, **settings}, format_python_code=False)


def widths(model):
    return [inputs.shape[-1] for inputs, _ in model.seen]
