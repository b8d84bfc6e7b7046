"""The shipped recipes train in a real Runner, and switch when they should."""

import math

import pytest
from mmengine.hooks import Hook

from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli._runner import build_runner
from mmbatch.config import load_config
from tests.narrow import narrow_config, shrunk


def train(cfg, folder, epochs):
    """Return the shape of the inputs, the most boxes in an image and the loss of each step."""
    write_shapes(folder, 'shapes', 4, size=(72, 96), objects=(2, 2), object_size=(30, 40))
    dataset = cfg.train_dataloader.dataset
    dataset.get('dataset', dataset).update(
        data_root=str(folder), ann_file='shapes.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )
    cfg.train_dataloader.update(batch_size=2, num_workers=2, persistent_workers=True, pin_memory=False)
    cfg.model.data_preprocessor.transforms = shrunk(cfg.model.data_preprocessor.transforms)
    cfg.update(work_dir=str(folder), randomness=dict(seed=0), load_from=None, param_scheduler=None)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.train_cfg.max_epochs = epochs
    cfg.default_hooks.update(checkpoint=None, param_scheduler=None)
    cfg.optim_wrapper = dict(optimizer=dict(type='SGD', lr=1e-5))
    runner, steps = build_runner(cfg, ['train']), []

    def record(module, arguments, result):
        targets = result['data_samples']
        boxes = None if isinstance(targets, dict) else max(len(sample.gt_instances) for sample in targets)
        steps.append(dict(size=tuple(result['inputs'].shape[2:]), boxes=boxes))

    class Losses(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            steps[-1]['loss'] = outputs['loss'].item()

    runner.model.data_preprocessor.register_forward_hook(record)
    runner.register_hook(Losses())
    runner.train()
    assert len(steps) == 2 * epochs and all(0 < step['loss'] < math.inf for step in steps)
    return steps


@pytest.mark.parametrize('name', ['rtmdet_recipe', 'rtmdet_ins_recipe', 'yolox_recipe'])
def test_a_recipe_drops_its_mixing_for_the_last_epoch(name, tmp_path):
    cfg = narrow_config(name)
    if name == 'yolox_recipe':
        cfg.model.data_preprocessor.transforms[-1].size_range = (640, 960)
        cfg.custom_hooks[0].num_last_epochs = 0
    boxes = [step['boxes'] for step in train(cfg, tmp_path, 2)]
    assert max(boxes[:2]) > 2 >= max(boxes[2:])


def test_yolov8_changes_size_each_step_with_persistent_workers(tmp_path):
    pytest.importorskip('mmyolo')
    cfg = narrow_config('yolov8_multiscale', {'custom_hooks': []})
    cfg.model.data_preprocessor.transforms[0].size_range = (640, 1600)
    assert sorted(step['size'] for step in train(cfg, tmp_path, 2)) == [(side, side) for side in (64, 96, 128, 160)]


@pytest.mark.slow
def test_grounding_dino_takes_real_steps(tmp_path):
    """It downloads bert-base-uncased."""
    pytest.importorskip('transformers')
    pytest.importorskip('fairscale')
    steps = train(load_config('grounding_dino', {'model.num_queries': 30}), tmp_path, 1)
    assert max(step['boxes'] for step in steps) == 2
