"""A run that resumes draws new numbers, and loads its checkpoint whatever its scheduler."""

import pickle

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.optim import OneCycleParamScheduler, OptimWrapper
from mmengine.registry import HOOKS, PARAM_SCHEDULERS, TRANSFORMS
from mmengine.runner import CheckpointLoader
from mmengine.utils import digit_version

from mmbatch.cli import main
from tests.helpers import Call
from tests.stand_in import figures_in, write_coco, write_config

DRAWING = """
train_dataloader['dataset']['pipeline'] = [
    *load,
    dict(type='DrawNumber'),
    dict(type='RandomResize', scale=[(20, 20), (200, 200)]),
    dict(type='PackDetInputs', meta_keys=('img_shape', 'drawn')),
]
custom_hooks = [dict(type='NoteDraws')]
val_cfg = val_dataloader = val_evaluator = None
"""
BY_ITERATION = """
train_dataloader['sampler'] = dict(type='InfiniteSampler')
train_cfg = dict(type='IterBasedTrainLoop', max_iters=6)
default_hooks['checkpoint'].update(by_epoch=False, interval=6)
log_processor = dict(by_epoch=False)
"""
DRAWS = []


@TRANSFORMS.register_module(force=True)
class DrawNumber:
    def __call__(self, results):
        results['drawn'] = np.random.random()
        return results


@HOOKS.register_module(force=True)
class NoteDraws(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        samples = runner.model.data_preprocessor(data_batch, True)['data_samples']
        DRAWS.append(([each.drawn for each in samples], [each.img_shape for each in samples]))


@pytest.mark.parametrize(
    ('by_epoch', 'workers', 'flags'),
    [(False, 0, ['--fast']), (False, 1, ['--fast']), (True, 1, ['--fast']), (True, 0, [])],
)
def test_a_resumed_run_draws_new_numbers(tmp_path, by_epoch, workers, flags):
    data = write_coco(tmp_path / 'data', train=12, val=1)
    config = write_config(tmp_path / 'mine.py', data, more=DRAWING + ('' if by_epoch else BY_ITERATION))
    command = ['train', config, '--work-dir', str(tmp_path / 'run'), *flags]
    options = ['--cfg-options', f'train_dataloader.num_workers={workers}']
    longer = 'train_cfg.max_epochs=2' if by_epoch else 'train_cfg.max_iters=12'
    DRAWS.clear()
    assert main([*command, *options]) == 0
    assert main([*command, '--resume', *options, longer]) == 0
    assert len(DRAWS) == 12
    for kind in zip(*DRAWS):  # A step of the user's, and one that --fast replaces.
        assert not [batch for batch in kind[6:] if batch in kind[:6]]


def test_a_run_that_resumes_after_mmyolos_switch_has_the_last_pipeline(tmp_path):
    pytest.importorskip('mmyolo')
    more = """
last_pipeline = [*load, dict(type='DrawNumber'), dict(type='PackDetInputs', meta_keys=('img_shape', 'drawn'))]
custom_hooks.append(dict(type='mmyolo.YOLOXModeSwitchHook', num_last_epochs=1, new_train_pipeline=last_pipeline))
train_cfg['max_epochs'] = 3
"""
    config = write_config(tmp_path / 'mine.py', write_coco(tmp_path / 'data'), more=DRAWING + more)
    command = ['train', config, '--work-dir', str(tmp_path / 'run')]
    DRAWS.clear()
    assert main(command) == 0
    assert main([*command, '--resume', str(tmp_path / 'run' / 'epoch_2.pth')]) == 0
    assert [shapes == [(100, 100)] * 2 for _, shapes in DRAWS] == [False, True, True, True]


def test_a_run_with_one_cycle_resumes_and_is_tested(tmp_path):
    more = "param_scheduler = dict(type='OneCycleLR', eta_max=1.0, total_steps=10, by_epoch=False)"
    config = write_config(tmp_path / 'mine.py', write_coco(tmp_path / 'data'), more=more)
    run = tmp_path / 'run'
    assert main(['train', config, '--work-dir', str(run)]) == 0
    assert main(['train', config, '--work-dir', str(run), '--resume', '--cfg-options', 'train_cfg.max_epochs=2']) == 0
    assert main(['test', config, str(run / 'epoch_2.pth'), '--work-dir', str(tmp_path / 'test')]) == 0
    assert figures_in(tmp_path / 'test')['coco/bbox_mAP'] == 1


ARGUMENTS = dict(
    Step=dict(step_size=2),
    MultiStep=dict(milestones=[2, 2, 4]),
    Exponential=dict(gamma=0.9),
    CosineRestart=dict(periods=[4, 8], restart_weights=[1, 0.5], eta_min=0),
    OneCycle=dict(eta_max=0.5, anneal_strategy='linear', three_phase=True),
)


def test_the_state_of_every_scheduler_loads(tmp_path):
    import mmdet.engine  # noqa: F401
    from mmdet.registry import PARAM_SCHEDULERS as MMDET_SCHEDULERS

    kinds = {**PARAM_SCHEDULERS.module_dict, **MMDET_SCHEDULERS.module_dict}
    states = {}
    for name, kind in kinds.items():
        family = name.replace('LR', '').replace('Momentum', '').replace('ParamScheduler', '')
        arguments = dict(ARGUMENTS.get(family, {}), end=10)
        if name.endswith('ParamScheduler'):
            arguments['param_name'] = 'lr'
        optimizer = OptimWrapper(torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), lr=0.1, momentum=0.9))
        scheduler = kind(optimizer, **arguments)
        optimizer.step()
        scheduler.step(*([dict(loss=np.float64(1))] if family == 'ReduceOnPlateau' else []))
        states[name] = scheduler.state_dict()
    assert len(states) > 25
    torch.save(states, tmp_path / 'states.pth')
    assert CheckpointLoader.load_checkpoint(str(tmp_path / 'states.pth')) == states


@pytest.mark.skipif(digit_version(torch.__version__)[:2] < (2, 6), reason='torch has no allowlist')
@pytest.mark.parametrize('name', ['__init__', 'step', 'mean'])
def test_the_scheduler_gives_a_file_nothing_but_its_curves(tmp_path, name):
    torch.save(dict(meta=Call(getattr, OneCycleParamScheduler, name)), tmp_path / 'model.pth')
    with pytest.raises(pickle.UnpicklingError, match='could run code'):
        CheckpointLoader.load_checkpoint(str(tmp_path / 'model.pth'))
