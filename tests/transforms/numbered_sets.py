"""Training sets whose every image has one object, labelled with the image's number, and configs that mix them."""

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets import BaseDetDataset
from mmengine.config import Config
from mmengine.dataset import Compose, DefaultSampler
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import Runner

from mmbatch.config.convert import Options, make_fast
from mmbatch.structures import as_array

SIDE = 16
SCALE = dict(img_scale=(SIDE, SIDE))
RARE = 10
"""The images below this number have the rare class."""


class Numbered(BaseDetDataset):
    METAINFO = dict(classes=('common', 'rare'))  # noqa: RUF012

    def __init__(self, file, numbers, **kwargs):
        self.file = file
        self.numbers = numbers
        super().__init__(**kwargs)

    def load_data_list(self):
        outline = [[0.0, 0, SIDE, 0, SIDE, SIDE, 0, SIDE]]
        return [
            dict(
                img_path=f'{self.file}/{number}.png',
                img_id=number,
                height=SIDE,
                width=SIDE,
                instances=[dict(bbox=[0, 0, SIDE, SIDE], bbox_label=number, ignore_flag=0, mask=outline)],
            )
            for number in range(*self.numbers)
        ]

    def get_cat_ids(self, index):
        return [int(self.numbers[0] + index < RARE)]


def mmyolo_numbered():
    base = pytest.importorskip('mmyolo.datasets.yolov5_coco').BatchShapePolicyDataset
    return type('YOLONumbered', (Numbered, base), {})


class WithTexts:
    """As YOLO-World wraps a dataset: it has a pipeline of its own, and gives each image the names of all classes."""

    def __init__(self, dataset, pipeline):
        self.dataset = DATASETS.build(dataset)
        self.pipeline = Compose(pipeline)
        self.metainfo = self.dataset.metainfo
        self.texts = [[str(number)] for number in range(len(self))]

    def __len__(self):
        return len(self.dataset)

    def full_init(self):
        pass

    def get_data_info(self, index):
        return dict(self.dataset.get_data_info(index), texts=self.texts)

    def __getitem__(self, index):
        return self.pipeline(dict(self.get_data_info(index), dataset=self))

    __getitem__.__module__ = 'yolo_world.datasets'


class FavoursTheRare(DefaultSampler):
    """A sampler of a user's own: half of its images are rare."""

    def __iter__(self):
        return iter([index % RARE if place % 2 else index for place, index in enumerate(super().__iter__())])


def write_images(folder, count):
    content = cv2.imencode('.png', np.zeros((SIDE, SIDE, 3), np.uint8))[1].tobytes()
    for number in range(count):
        (folder / f'{number}.png').write_bytes(content)
    return str(folder)


def _steps(host, kind, load):
    """The mixing steps of each host, as its recipes write them."""
    if host == 'mmdet':
        mosaic = dict(type='Mosaic', **SCALE)
        mixup = dict(type='MixUp', ratio_range=(1, 1), **SCALE)
        paste = dict(type='CopyPaste', selected=False, bbox_occluded_thr=99)
        return dict(mosaic=[mosaic], mixup=[mixup], both=[mosaic, mixup], paste=[paste])[kind]
    mosaic = dict(type='Mosaic', pre_transform=load, **SCALE)
    mixup = dict(type='YOLOXMixUp', pre_transform=load, ratio_range=(1, 1), **SCALE)
    of_mosaics = dict(type='YOLOv5MixUp', pre_transform=[*load, mosaic], prob=0.5)
    return dict(mosaic=[mosaic], mixup=[mixup], both=[mosaic, of_mosaics])[kind]


def mixing_config(folder, host, kind, count, batch_size=16, rebalance=None, **loader):
    """``rebalance`` is ``'repeat'`` inside mmdet's wrapper, ``'classes'`` around the dataset, or ``'sampler'``."""
    load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations', with_mask=kind == 'paste')]
    steps = [*_steps(host, kind, load), dict(type='mmdet.PackDetInputs', meta_keys=('img_id',))]
    dataset = dict(type=Numbered, file=folder, numbers=(0, count))
    if host == 'mmdet':
        dataset['pipeline'] = load
        if rebalance == 'repeat':
            rare = dict(type='RepeatDataset', times=count // RARE, dataset=dict(dataset, numbers=(0, RARE)))
            dataset = dict(type='ConcatDataset', datasets=[rare, dict(dataset, numbers=(RARE, count))])
        dataset = dict(type='MultiImageMixDataset', dataset=dataset, pipeline=steps)
    elif host == 'mmyolo':
        dataset.update(type=mmyolo_numbered(), pipeline=[*load, *steps])
    else:
        pytest.importorskip('mmyolo')
        dataset = dict(type=WithTexts, dataset=dataset, pipeline=[*load, *steps])
    if rebalance == 'classes':
        dataset = dict(type='ClassBalancedDataset', dataset=dataset, oversample_thr=10.0)
    sampler = dict(type=FavoursTheRare if rebalance == 'sampler' else 'DefaultSampler', shuffle=True)
    return Config(
        dict(
            default_scope='mmdet' if host == 'mmdet' else 'mmyolo',
            model=dict(type='mmdet.RetinaNet', data_preprocessor=dict(type='mmdet.DetDataPreprocessor')),
            train_dataloader={**dict(dataset=dataset, sampler=sampler, batch_size=batch_size, num_workers=2), **loader},
        )
    )


def numbers_of(items):
    """Collate no more than the numbers of the images in each sample. Stock's tensors are slow to send."""
    numbers = []
    for sample in (item['data_samples'] for item in items):
        labels = as_array(sample.gt_instances.labels).tolist()
        # A pasted object covers the image's own, which stock keeps with an empty mask.
        numbers.append([sample.img_id, labels[-1]] if 'masks' in sample.gt_instances else labels)
    return numbers


def mixed_numbers(cfg, fast, epochs=1):
    """For each batch from real workers, the numbers of the images in each of its samples."""
    if fast:
        make_fast(cfg, Options('workers'))
        assert 'mmbatch.Fused' in repr(cfg.train_dataloader.dataset)
    np.random.seed(0)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        loader = Runner.build_dataloader(dict(cfg.train_dataloader, collate_fn=numbers_of), seed=0)
        batches = []
        for epoch in range(epochs):
            loader.sampler.set_epoch(epoch)
            batches += loader
    return batches
