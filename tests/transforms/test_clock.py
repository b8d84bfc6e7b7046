"""Stages and draws follow the Runner that trains the model, and stages agree with its hooks."""

import random
from contextlib import nullcontext

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmbatch._utils import InputError
from mmbatch.cli import main
from tests.helpers import step
from tests.recorder import LOAD, PACK, RESIZE, draw, recording_config, widths

OUR_PACK = dict(type='mmbatch.PackDetInputs')
STAGES = [
    step('Stage', end=1, transforms=[step('Resize', scale=8)]),
    step('Stage', begin=1, transforms=[step('Resize', scale=16)]),
]


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    return draw(tmp_path_factory.mktemp('data'))


def staged(data, folder, transforms=STAGES, **settings):
    cfg = recording_config(data, folder, [*LOAD, OUR_PACK], **settings)
    cfg.model.data_preprocessor = step('BatchPreprocessor', transforms=transforms)
    return cfg


def test_a_runner_that_was_built_later_does_not_stop_the_clock(data, tmp_path):
    first, _ = (Runner.from_cfg(staged(data, tmp_path, experiment_name=name)) for name in 'ab')
    assert widths(first.train()) == [8, 16, 16]


@pytest.mark.parametrize('flag', [1, True, False])
def test_ranks_agree_on_sizes_whatever_their_seeds(flag, data, tmp_path, monkeypatch):
    def sizes(rank):
        monkeypatch.setattr('mmengine.runner.utils.get_rank', lambda: rank)
        monkeypatch.setattr('mmengine.dist.broadcast_object_list', lambda values: values.__setitem__(0, 5))
        scales = [step('MultiScale', size_range=(8, 160), size_divisor=8, interval=1)]
        return widths(
            Runner.from_cfg(staged(data, tmp_path, scales, randomness=dict(seed=5, diff_rank_seed=flag))).train()
        )

    assert sizes(0) == sizes(1)


def test_a_stage_that_waits_for_an_epoch_that_never_comes_stops_the_run(data, tmp_path):
    cfg = staged(data, tmp_path, train_cfg=dict(by_epoch=False, max_iters=2))
    with pytest.raises(InputError, match='by_epoch=False'):
        Runner.from_cfg(cfg).train()


def converted(cfg, folder, options):
    cfg.dump(folder / 'mine.py')
    assert main(['convert', str(folder / 'mine.py'), '--to', 'device']) == 0
    cfg = Config.fromfile(folder / 'mine_fast.py')
    cfg.merge_from_dict(options)
    return Runner.from_cfg(cfg)


def switching(data, folder):
    hook = dict(type='PipelineSwitchHook', switch_epoch=2, switch_pipeline=[*LOAD, RESIZE, PACK])
    return recording_config(data, folder, [*LOAD, dict(type='SegRescale'), PACK], custom_hooks=[hook])


def skipping(data, folder):
    hook = dict(type='YOLOXModeSwitchHook', num_last_epochs=1, skip_type_keys=['Resize'])
    cfg = recording_config(data, folder, LOAD, custom_hooks=[hook], train_cfg=dict(by_epoch=True, max_epochs=4))
    loader = cfg.train_dataloader
    loader.dataset = dict(type='MultiImageMixDataset', dataset=loader.dataset, pipeline=[RESIZE, PACK])
    return cfg


@pytest.mark.parametrize(
    ('recipe', 'options', 'message'),
    [
        (switching, {'custom_hooks.0.switch_epoch': 1}, 'at epoch 1 .* switch at epoch 2'),
        (switching, {'custom_hooks.0.switch_epoch': 9}, 'at epoch 9 .* switch at epoch 2'),
        (switching, {'custom_hooks.0.switch_pipeline': [*LOAD, RESIZE, PACK]}, 'Resize would run twice'),
        (skipping, {'train_cfg.max_epochs': 1}, 'at epoch 0 .* switch at epoch 2'),
        (skipping, {'custom_hooks.0.num_last_epochs': 9}, 'at epoch 0 .* switch at epoch 2'),
        (skipping, {'train_cfg.max_epochs': 6}, 'at epoch 4 .* switch at epoch 2'),
        (skipping, {'custom_hooks.0.num_last_epochs': 2}, 'at epoch 1 .* switch at epoch 2'),
    ],
)
def test_a_stage_that_disagrees_with_its_hook_stops_the_run_before_its_first_step(
    recipe, options, message, data, tmp_path
):
    runner = converted(recipe(data, tmp_path), tmp_path, options)
    with pytest.raises(InputError, match=message):
        runner.train()
    assert not runner.model.seen


def test_a_switch_that_an_iteration_based_loop_never_reaches_gets_no_stage(data, tmp_path):
    cfg = switching(data, tmp_path)
    cfg.train_cfg = dict(by_epoch=False, max_iters=3)
    assert widths(converted(cfg, tmp_path, {}).train()) == [96] * 3


def test_the_change_that_the_error_asks_for_is_enough(data, tmp_path):
    options = {'custom_hooks.0.switch_epoch': 1, 'model.data_preprocessor.transforms.0.begin': 1}
    assert widths(converted(switching(data, tmp_path), tmp_path, options).train()) == [96, 48, 48]


def test_a_stage_that_has_nothing_to_do_with_the_hook_is_left_alone(data, tmp_path):
    cfg = switching(data, tmp_path)
    cfg.model.data_preprocessor = step('BatchPreprocessor', transforms=STAGES[:1])
    model = Runner.from_cfg(cfg).train()
    assert widths(model) == [8, 96, 48] and all(torch.isfinite(inputs).all() for inputs, _ in model.seen)


class RandomLoadText:
    """Acts as YOLO-World's does with a file of class names."""

    def __init__(self, class_texts):
        self.class_texts = class_texts

    def __call__(self, results):
        return dict(results, texts=[random.choice(names) for names in self.class_texts])


@pytest.mark.parametrize('synonyms', [[], ['disc']])
def test_mixing_after_a_pick_among_synonyms_is_refused_with_the_right_order(synonyms, data, tmp_path):
    cfg = staged(data, tmp_path, [step('Mosaic', img_scale=(32, 32)), step('PadTexts', count=4)])
    picker = dict(type=RandomLoadText, class_texts=[['circle', *synonyms], ['square'], ['triangle']])
    loader = cfg.train_dataloader
    loader.dataset.pipeline = [*LOAD, picker, dict(PACK, meta_keys=['texts'])]
    loader.dataset = dict(type='RepeatDataset', times=1, dataset=loader.dataset)
    runner = Runner.from_cfg(cfg)
    with pytest.raises(ValueError, match=r"\['disc'\].* before RandomLoadText") if synonyms else nullcontext():
        runner.train()
    assert len(runner.model.seen) == (0 if synonyms else 3)
