"""Stand-ins under YOLO-World's registry names, with a detector that knows the colours by several words."""

import json
import random
import sys
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
import torch
from mmdet.models import BaseDetector, DetDataPreprocessor
from mmengine.dataset import Compose
from mmengine.registry import FUNCTIONS
from mmengine.structures import InstanceData
from mmyolo.datasets import transforms, yolov5_collate
from mmyolo.registry import DATASETS, MODELS, TRANSFORMS

CHANNELS = dict(blue=0, green=1, lime=1, grass=1, red=2, crimson=2, cherry=2, ruby=2)
BATCHES = []
"""The targets of each training step."""


class MultiModalDataset:
    def __init__(self, dataset, class_text_path, pipeline, lazy_init=False):
        self.dataset = DATASETS.build(dataset)
        self.class_texts = json.loads(Path(class_text_path).read_text())
        self.pipeline = Compose(pipeline)
        self.metainfo = self.dataset.metainfo

    def __len__(self):
        return len(self.dataset)

    def get_data_info(self, index):
        return dict(self.dataset.get_data_info(index), texts=self.class_texts)

    def __getitem__(self, index):
        return self.pipeline(dict(self.get_data_info(index), dataset=self))


class MultiModalMixedDataset(MultiModalDataset):
    def get_data_info(self, index):
        return dict(super().get_data_info(index), is_detection=1)


class MultiModalMosaic(transforms.Mosaic):
    pass


class YOLOv5MultiModalMixUp(transforms.YOLOv5MixUp):
    pass


class RandomLoadText:
    """Shows the classes of an image and some others, in a random order, each by one of its phrases."""

    def __init__(self, num_neg_samples, max_num_samples, padding_to_max):
        self.most_absent = max(num_neg_samples)
        self.count = max_num_samples

    def __call__(self, results):
        labels = results['gt_bboxes_labels'].tolist()
        absent = [label for label in range(len(results['texts'])) if label not in labels]
        shown = [*set(labels), *absent[: self.most_absent]][: self.count]
        random.shuffle(shown)
        texts = [random.choice(results['texts'][label]) for label in shown]
        results['texts'] = texts + [''] * (self.count - len(texts))
        results['gt_bboxes_labels'] = np.array([shown.index(label) for label in labels], np.int64)
        return results


class LoadText:
    def __init__(self, text_path=None):
        assert text_path is None or Path(text_path).exists()

    def __call__(self, results):
        return dict(results, texts=[phrases[0] for phrases in results['texts']])


def yolow_collate(items):
    batch = yolov5_collate(items)
    samples = [item['data_samples'] for item in items]
    batch['data_samples']['texts'] = [sample.texts for sample in samples]
    batch['data_samples']['is_detection'] = torch.tensor([sample.is_detection for sample in samples])
    return batch


class YOLOWDetDataPreprocessor(DetDataPreprocessor):
    def forward(self, data, training=False):
        return self.cast_data(data) if training else super().forward(data)


class YOLOWorldDetector(BaseDetector):
    """In training, it checks the number of texts, and that each box has the colour of its text."""

    def __init__(self, num_train_classes, num_test_classes, backbone, bbox_head, test_cfg, data_preprocessor):
        super().__init__(data_preprocessor)
        assert bbox_head['head_module']['num_classes'] == num_train_classes
        self.num_train_classes = num_train_classes
        self.num_test_classes = num_test_classes
        self.text_model = torch.nn.Linear(1, 1)

    def loss(self, images, targets):
        BATCHES.append(targets)
        assert {len(texts) for texts in targets['texts']} == {self.num_train_classes}
        for index, label, left, top, right, bottom in targets['bboxes_labels'].long().tolist():
            channel = CHANNELS[targets['texts'][index][label]]
            is_cut_away = min(right - left, bottom - top) < 3
            assert is_cut_away or images[index, channel, top:bottom, left:right].float().mean() > 40
        return dict(loss=0 * self.text_model(torch.zeros(1)).sum())

    def predict(self, images, samples):
        for image, sample in zip(images, samples):
            assert len(sample.texts) == self.num_test_classes
            rows = []
            for label, text in enumerate(sample.texts):
                regions = cv2.connectedComponentsWithStats((image[CHANNELS[text]] > 127).byte().numpy())[2]
                rows += [(x, y, x + width, y + height, label) for x, y, width, height, _ in regions[1:].tolist()]
            found = torch.tensor(rows).reshape(-1, 5)
            boxes = found[:, :4] / torch.tensor(tuple(sample.scale_factor) * 2)
            sample.pred_instances = InstanceData(bboxes=boxes, labels=found[:, 4].long(), scores=torch.ones(len(rows)))
        return samples

    def extract_feat(self, images):
        return images

    def _forward(self, images, samples=None):
        return images


def install(monkeypatch):
    """Make the stand-ins the package ``yolo_world``, for one test."""
    monkeypatch.setitem(sys.modules, 'yolo_world', ModuleType('yolo_world'))
    parts = [
        (DATASETS, [MultiModalDataset, MultiModalMixedDataset]),
        (TRANSFORMS, [MultiModalMosaic, YOLOv5MultiModalMixUp, RandomLoadText, LoadText]),
        (MODELS, [YOLOWorldDetector, YOLOWDetDataPreprocessor]),
        (FUNCTIONS, [yolow_collate]),
    ]
    for registry, kinds in parts:
        for kind in kinds:
            monkeypatch.setattr(kind, '__module__', 'yolo_world')
            monkeypatch.setattr(sys.modules['yolo_world'], kind.__name__, kind, raising=False)
            monkeypatch.setitem(registry.module_dict, kind.__name__, kind)
    BATCHES.clear()


# As a pretraining config: several datasets, more classes than texts, and LVIS for validation.
CONFIG = """
default_scope = 'mmyolo'
custom_imports = dict(imports=['yolo_world'])
num_classes = 1203
num_training_classes = 80
model = dict(
    type='YOLOWorldDetector',
    num_train_classes=num_training_classes,
    num_test_classes=num_classes,
    data_preprocessor=dict(type='YOLOWDetDataPreprocessor'),
    backbone=dict(text_model=dict(model_name='colours')),
    bbox_head=dict(head_module=dict(num_classes=num_training_classes)),
    test_cfg=dict(score_thr=0.05),
)
load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
mosaic = [*load, dict(type='MultiModalMosaic', img_scale=(64, 64), pad_val=0, pre_transform=load)]
pick = [
    dict(
        type='RandomLoadText',
        num_neg_samples=(num_classes, num_classes),
        max_num_samples=num_training_classes,
        padding_to_max=True,
    ),
    dict(type='mmdet.PackDetInputs', meta_keys=('img_id', 'img_path', 'img_shape', 'texts', 'is_detection')),
]
train_pipeline = [*mosaic, dict(type='YOLOv5MultiModalMixUp', prob=0.5, pre_transform=mosaic), *pick]
test_pipeline = [
    load[0],
    dict(type='mmdet.Resize', scale=(100, 100), keep_ratio=True),
    load[1],
    dict(type='LoadText', text_path='data/texts/lvis.json'),
    dict(type='mmdet.PackDetInputs', meta_keys=('img_id', 'img_path', 'ori_shape', 'scale_factor', 'texts')),
]
stock = dict(type='YOLOv5CocoDataset', data_root='nowhere', ann_file='labels.json')
wrapper = dict(type='MultiModalDataset', dataset=stock, class_text_path='data/texts/others.json')
captions = dict(stock, type='YOLOv5MixedGroundingDataset', pipeline=train_pipeline)
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='DefaultSampler', shuffle=True),
    collate_fn=dict(type='yolow_collate'),
    dataset=dict(type='ConcatDataset', datasets=[dict(wrapper, pipeline=train_pipeline), captions]),
)
val_dataloader = dict(
    batch_size=1, sampler=dict(type='DefaultSampler', shuffle=False), dataset=dict(wrapper, pipeline=test_pipeline)
)
test_dataloader = val_dataloader
val_evaluator = dict(type='mmdet.LVISMetric', ann_file='nowhere/lvis.json', metric='bbox')
test_evaluator = val_evaluator
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=2)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
custom_hooks = [dict(type='mmdet.PipelineSwitchHook', switch_epoch=1, switch_pipeline=[*load, *pick])]
optim_wrapper = dict(optimizer=dict(type='SGD', lr=1))
default_hooks = dict(checkpoint=dict(type='CheckpointHook', interval=1))
randomness = dict(seed=0)
"""
