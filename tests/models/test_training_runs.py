"""Real runs with the Runner's options. ``make gpu`` runs those for a card, and a CPU shows them sound."""

import functools
import math
from pathlib import Path

import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.model import BaseModel
from mmengine.runner import Runner

import mmbatch
from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import main
from tests.helpers import NORMALISE, make_item, step
from tests.narrow import narrow_config, shrunk

RTMDET = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
YOLO = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'
MASK_RCNN = 'mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py'
ON_A_CPU, ON_A_GPU = pytest.mark.slow, pytest.mark.cuda


def train(name, folder, *flags, **settings):
    """Run ``mmbatch train`` for two steps on small images, and return the losses."""
    pytest.importorskip(name.partition('::')[0])
    write_shapes(folder, 'train', 4, size=(72, 96), object_size=(24, 40))
    cfg = narrow_config(name)
    loader = cfg.train_dataloader
    loader.update(batch_size=2, num_workers=1, persistent_workers=False)
    loader.dataset.update(data_root=str(folder), ann_file='train.json', data_prefix=dict(img='images/'))
    loader.dataset.update(metainfo=dict(classes=CLASSES), pipeline=shrunk(loader.dataset.pipeline))
    loader.dataset.pipeline = [each for each in loader.dataset.pipeline if each['type'] != 'mmdet.Albu']
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, custom_hooks=[], param_scheduler=None)
    cfg.update(train_cfg=dict(max_epochs=1), default_hooks=dict(checkpoint=None), **settings)
    cfg.optim_wrapper.optimizer.lr = 1e-4
    cfg.dump(str(folder / 'config.py'))
    try:
        assert not main(['train', str(folder / 'config.py'), '--work-dir', str(folder / 'work'), *flags])
    finally:
        torch.use_deterministic_algorithms(False)
    losses = MessageHub.get_current_instance().get_scalar('train/loss').data[0].tolist()
    assert len(losses) == 2 and all(0 <= loss < math.inf for loss in losses) and any(losses)
    return losses


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize('name', [RTMDET, YOLO, MASK_RCNN], ids=['rtmdet', 'yolov8', 'mask_rcnn'])
@pytest.mark.parametrize(
    'flags',
    [pytest.param([], marks=ON_A_CPU), pytest.param([], marks=ON_A_GPU), pytest.param(['--amp'], marks=ON_A_GPU)],
    ids=['cpu', 'cuda', 'amp'],
)
def test_fast_runs(name, to, flags, tmp_path):
    train(name, tmp_path, '--fast', '--to', to, *flags)


@pytest.mark.parametrize('device', [pytest.param('cpu', marks=ON_A_CPU), pytest.param('cuda', marks=ON_A_GPU)])
def test_a_deterministic_r_cnn_repeats_itself(device, tmp_path_factory):
    settings = dict(randomness=dict(seed=0, deterministic=True))
    runs = []
    for _ in range(2):
        MessageHub._instance_dict.clear()
        runs.append(train(MASK_RCNN, tmp_path_factory.mktemp(device), '--fast', **settings))
    assert runs[0] == runs[1]


@pytest.mark.parametrize('renderer', ['cpu', 'torch'])
def test_the_compile_option_traces_the_model_and_not_the_preprocessor(renderer, tmp_path, monkeypatch):
    class Model(BaseModel):
        def __init__(self):
            chain = [step('CachedMosaic', img_scale=(24, 16)), step('RandomAffine'), step('RandomFlip', prob=0.5)]
            super().__init__(BatchPreprocessor(**NORMALISE, transforms=chain, renderer=renderer))
            self.weight = torch.nn.Parameter(torch.ones(()))

        def forward(self, inputs, data_samples, mode):
            return dict(loss=(inputs * self.weight).square().mean())

    traces = []

    def backend(graph, inputs):
        traces.extend(node.meta.get('stack_trace') or '' for node in graph.graph.nodes)
        return graph.forward

    items = [make_item(masks='bitmap', seed=seed) for seed in range(4)]
    runner = Runner(
        Model(),
        str(tmp_path),
        train_dataloader=torch.utils.data.DataLoader(items, 2, collate_fn=packed_collate),
        train_cfg=dict(by_epoch=True, max_epochs=1),
        optim_wrapper=dict(optimizer=dict(type='SGD', lr=0.01)),
        default_hooks=dict(checkpoint=None),
        log_level='ERROR',
    )
    runner.cfg.compile = True
    monkeypatch.setattr(torch, 'compile', functools.partial(torch.compile, backend=backend))
    try:
        model = runner.train()
    finally:
        torch._dynamo.reset()
    assert model.weight < 1
    assert any('square' in trace for trace in traces)
    assert not [trace for trace in traces if str(Path(mmbatch.__file__).parent) in trace]
