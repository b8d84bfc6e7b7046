"""A detector that finds coloured rectangles perfectly, so that its right mAP is 1, and data for it."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmengine.structures import InstanceData

COLOURS = ('blue', 'green', 'red')  # The order of the channels.
BOX = (20, 30, 60, 70)
RED_AND_GREEN = [('red', BOX), ('green', (70, 10, 90, 25))]


@MODELS.register_module(force=True)
class ColourDetector(BaseDetector):
    """One step of training teaches it the label of each colour in the batch."""

    def __init__(self, bbox_head, test_cfg, data_preprocessor=None):
        super().__init__(data_preprocessor)
        self.test_cfg = test_cfg
        self.backbone = torch.nn.Linear(4, 4)
        self.bbox_head = torch.nn.Module()
        self.bbox_head.conv_cls = torch.nn.Linear(len(COLOURS), bbox_head['num_classes'], bias=False)
        torch.nn.init.zeros_(self.bbox_head.conv_cls.weight)

    def loss(self, images, samples):
        votes = self.bbox_head.conv_cls.weight
        loss = 0 * (votes.sum() + self.backbone(torch.zeros(4)).sum())
        for image, sample in zip(images, samples):
            truth = sample.gt_instances
            for box, label in zip(truth.bboxes.long().tolist(), truth.labels):
                colour = image[:, (box[1] + box[3]) // 2, (box[0] + box[2]) // 2].argmax()
                loss = loss - votes[label, colour]
        return dict(loss=loss)

    def predict(self, images, samples):
        for image, sample in zip(images, samples):
            boxes = []
            labels = []
            for colour, plane in enumerate(image):
                _, _, regions, _ = cv2.connectedComponentsWithStats((plane > 127).byte().numpy())
                boxes += [(x, y, x + width, y + height) for x, y, width, height, _ in regions[1:].tolist()]
                labels += [int(self.bbox_head.conv_cls.weight[:, colour].argmax())] * (len(regions) - 1)
            scale = torch.tensor(tuple(sample.get('scale_factor', (1, 1))) * 2)
            found = InstanceData(
                bboxes=torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4) / scale,
                labels=torch.tensor(labels, dtype=torch.int64),
                scores=torch.full((len(labels),), self.test_cfg.get('score', 0.9)),
            )
            sample.pred_instances = found[found.scores > self.test_cfg['score_thr']][: self.test_cfg['max_per_img']]
        return samples

    def extract_feat(self, images):
        return images

    def _forward(self, images, samples=None):
        return images


_CONFIG = """
default_scope = 'mmdet'
custom_imports = dict(imports=['tests.stand_in'])
model = dict(
    type='ColourDetector',
    data_preprocessor=dict(type='DetDataPreprocessor'),
    bbox_head=dict(num_classes={count}),
    test_cfg=dict(score_thr=0.05, max_per_img=100),
)
load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
data = dict(type='CocoDataset', data_root={root!r}, data_prefix=dict(img='images'), metainfo=dict(classes={classes!r}))
train_pipeline = [*load, dict(type='RandomFlip', prob=0.5), dict(type='PackDetInputs')]
test_pipeline = [load[0], dict(type='Resize', scale_factor=1.0), load[1], dict(type='PackDetInputs')]
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(data, ann_file='train.json', pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(data, ann_file='val.json', pipeline=test_pipeline, test_mode=True),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='CocoMetric', ann_file={root!r} + '/val.json', metric='bbox')
test_evaluator = val_evaluator
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=1)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(optimizer=dict(type='SGD', lr=1))
default_hooks = dict(checkpoint=dict(type='CheckpointHook', interval=1))
randomness = dict(seed=0)
"""


def write_config(path, root='data', classes=('red', 'green'), more=''):
    """A stock config that trains the detector for one epoch on ``write_coco(root)``. ``more`` is added to its text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = _CONFIG.format(root=Path(root).as_posix(), classes=tuple(classes), count=len(classes))
    path.write_text(text + more, encoding='utf-8')
    return str(path)


def paint(path, objects=RED_AND_GREEN, size=(100, 100), shade=0):
    """Write a dark image of (h, w) ``size``. Each object is a colour's name and ``x1, y1, x2, y2``."""
    image = np.full((*size, 3), shade, np.uint8)
    for colour, (left, top, right, bottom) in objects:
        image[top:bottom, left:right, COLOURS.index(colour)] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
    return path


def write_coco(root, categories=((1, 'red'), (2, 'green')), objects=RED_AND_GREEN, size=(100, 100), **counts):
    """Write ``SPLIT.json`` and ``images/SPLIT0.png`` for each split in ``counts``: by default ``train=2, val=2``."""
    ids = {name: number for number, name in categories}
    for place, (split, count) in enumerate((counts or dict(train=2, val=2)).items()):
        images = []
        annotations = []
        for number in range(count):
            file = paint(root / 'images' / f'{split}{number}.png', objects, size, shade=(40 * place + number) % 120)
            images.append(dict(id=number + 1, file_name=file.name, height=size[0], width=size[1]))
            for colour, (left, top, right, bottom) in objects:
                box = [left, top, right - left, bottom - top]
                entry = dict(image_id=number + 1, category_id=ids[colour], bbox=box, area=box[2] * box[3], iscrowd=0)
                annotations.append(dict(entry, id=len(annotations) + 1))
        listed = [dict(id=number, name=name) for number, name in categories]
        content = dict(info={}, images=images, annotations=annotations, categories=listed)
        (root / f'{split}.json').write_text(json.dumps(content))
    return root


def figures_in(work_dir):
    """Those of the newest validation or test in a work folder."""
    files = [*work_dir.glob('*/vis_data/scalars.json'), *work_dir.glob('[0-9]*/[0-9]*.json')]
    newest = max(files, key=lambda file: file.stat().st_mtime_ns)
    return json.loads(newest.read_text().splitlines()[-1])


def run_capped(function, megabytes=500, seconds=60):
    """Call ``function`` in a fork that may take only so much more memory. Return the text of what it raises, or ''."""
    if sys.platform != 'linux':
        pytest.skip('needs fork and RLIMIT_AS')
    import multiprocessing
    import resource

    def call():
        pages = int(Path('/proc/self/statm').read_text().split()[0])
        cap = pages * resource.getpagesize() + megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        torch.set_num_threads(1)
        try:
            function()
        except BaseException as error:
            sender.send(f'{type(error).__name__}: {error}')
        else:
            sender.send('')

    context = multiprocessing.get_context('fork')
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=call)
    child.start()
    sender.close()
    try:
        assert receiver.poll(seconds), f'no answer within {seconds} seconds'
        return receiver.recv()
    finally:
        child.kill()
        child.join()
