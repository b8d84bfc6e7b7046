"""What a conversion can't be sure of stays stock, and a run that would ignore a hook stops."""

import copy
from pathlib import Path

import pytest
import torch
from mmcv.transforms import Compose
from mmdet.datasets import CocoDataset
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, HOOKS
from mmengine.runner import Runner

from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.config import load_config
from tests.config.configs import outline, stop_flipping
from tests.recorder import LOAD, PACK, RESIZE, draw, recording_config, widths

FLIP = dict(type='RandomFlip', prob=1.0)


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    return draw(tmp_path_factory.mktemp('data'))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Helper:
    def __init__(self, runner):
        self.dataset = runner.train_dataloader.dataset

    def run(self):
        stop_flipping(self.dataset)


@DATASETS.register_module()
class CalmingDataset(CocoDataset):
    def calm_down(self):
        stop_flipping(self)


@DATASETS.register_module()
class SelfCalmingDataset(CocoDataset):
    def __getitem__(self, index):
        self.pipeline.transforms[2].prob = 0.0
        return super().__getitem__(index)


@HOOKS.register_module()
class ByHelperClass(Hook):
    def after_train_epoch(self, trainer):
        Helper(trainer).run()


@HOOKS.register_module()
class ByLocalImport(Hook):
    def after_train_epoch(self, runner):
        from tests.config.configs import stop_flipping as imported

        loader = runner.train_loop.dataloader
        imported(loader.dataset)


@HOOKS.register_module()
class ByDatasetMethod(Hook):
    def after_train_epoch(self, runner):
        runner.train_dataloader.dataset.calm_down()


@HOOKS.register_module()
class BuildsTestPipeline(Hook):
    def __init__(self, pipeline=()):
        self.given = Compose(pipeline)

    def before_train(self, runner):
        self.steps = Compose(runner.cfg.test_dataloader.dataset.pipeline)


@HOOKS.register_module()
class EnlargesValidation(Hook):
    def before_val(self, runner):
        runner.val_dataloader.dataset.pipeline.transforms[1].scale = (96, 64)


@HOOKS.register_module()
class KeepsSamples(Hook):
    def before_train(self, runner):
        self.runner = runner
        runner.model.kept = [runner.train_dataloader.dataset[0], next(iter(runner.train_dataloader))]


EDITING_HOOKS = ['ByHelperClass', 'ByLocalImport', 'ByDatasetMethod']


def write(data, *hooks, dataset='CalmingDataset', **settings):
    settings = {'train_cfg': dict(by_epoch=True, max_epochs=2), **settings}
    cfg = recording_config(data, 'run', [*LOAD, FLIP, PACK], custom_hooks=list(hooks), **settings)
    cfg.train_dataloader.dataset.type = dataset
    cfg.dump('mine.py')


def runner_of(path):
    cfg = load_config(path)
    object.__setattr__(cfg, '_format_python_code', False)  # It takes longer than the run.
    return Runner.from_cfg(cfg)


def converted(*flags):
    assert main(['convert', 'mine.py', *flags]) == 0
    return load_config('mine_fast.py')


@pytest.mark.parametrize('hook', EDITING_HOOKS)
def test_a_hook_that_stops_the_flipping_still_does(hook, data):
    write(data, dict(type=hook))
    converted('--fast')
    (first, _), (second, _) = runner_of('mine_fast.py').train().seen
    assert torch.equal(second, first.flip(-1)) and not torch.equal(second, first)


@pytest.mark.parametrize(('hook', 'to'), list(zip(EDITING_HOOKS, ['workers', 'workers', 'device'])))
def test_a_hook_that_is_added_after_the_conversion_stops_the_run(hook, to, data):
    write(data)
    converted('--to', to)
    Path('later.py').write_text(f"_base_ = 'mine_fast.py'\ncustom_hooks = [dict(type={hook!r})]")
    runner = runner_of('later.py')
    with pytest.raises(InputError, match=rf"{hook} may change .*configs.py:\d+.* trusted_hooks = \['{hook}'\]"):
        runner.train()
    assert not runner.model.seen


def test_a_hook_that_looks_at_samples_runs_with_a_converted_config_and_sees_stocks(data):
    write(data, dict(type='KeepsSamples'))
    assert outline(converted().train_dataloader.dataset.pipeline) == [['RandomFlip']]
    (sample, batch), (stock_sample, stock_batch) = (
        runner_of(name).train().kept for name in ('mine_fast.py', 'mine.py')
    )
    assert torch.equal(sample['inputs'], stock_sample['inputs'])
    assert torch.equal(batch['inputs'][0], stock_batch['inputs'][0])


def test_the_run_knows_which_hook_the_conversion_was_told_to_trust(data):
    write(data, dict(type='ByHelperClass'))
    cfg = converted('--fast', '--trust-hook', 'ByHelperClass')
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['RandomFlip']]
    assert len(runner_of('mine_fast.py').train().seen) == 2


@pytest.mark.parametrize('is_given', [False, True])
def test_a_hook_that_only_builds_the_test_pipeline_is_fused_and_keeps_its_steps(is_given, data):
    steps = [*LOAD, RESIZE, PACK]
    hook = dict(type='BuildsTestPipeline', **(dict(pipeline=steps) if is_given else {}))
    write(data, hook, test_dataloader=dict(dataset=dict(pipeline=steps)))
    cfg = converted('--fast')
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['RandomFlip']]
    assert cfg.custom_hooks == [hook]


def test_a_dataset_that_edits_its_own_steps_keeps_them(data, capsys):
    write(data, dataset='SelfCalmingDataset')
    assert outline(converted('--fast').train_dataloader.dataset.pipeline) == ['RandomFlip']
    assert 'SelfCalmingDataset may change' in capsys.readouterr().out
    trusting = converted('--fast', '--force', '--trust-hook', 'SelfCalmingDataset')
    assert outline(trusting.train_dataloader.dataset.pipeline) == [['RandomFlip']]


def test_the_cache_hides_no_resize_from_a_hook_that_edits_validation(data):
    steps = [LOAD[0], RESIZE, PACK]
    write(data, dict(type='EnlargesValidation'), val_dataloader=dict(dataset=dict(type='CocoDataset', pipeline=steps)))
    cfg = converted('--fast', '--cache', 'cache')
    assert cfg.val_dataloader.dataset.pipeline[:2] == steps[:2]
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['RandomFlip']]


@pytest.mark.parametrize('by_hook', [True, False])
def test_a_mosaic_that_mmdets_wrapper_could_not_end_stops_the_run(by_hook, data):
    hooks = [dict(type='YOLOXModeSwitchHook', num_last_epochs=0)] * by_hook
    cfg = recording_config(data, 'run', LOAD, custom_hooks=hooks)
    fused = dict(type='mmbatch.Fused', transforms=[dict(type='mmbatch.Mosaic', img_scale=(16, 16))])
    loader = cfg.train_dataloader
    loader.dataset = dict(type='MultiImageMixDataset', dataset=loader.dataset, pipeline=[fused, PACK])
    loader.dataset.skip_type_keys = None if by_hook else ['Mosaic']
    with pytest.raises(InputError, match=r"names Mosaic.* 'mmbatch.MultiImageMixDataset'"):
        Runner.from_cfg(copy.deepcopy(cfg)).train()
    loader.dataset.type = 'mmbatch.MultiImageMixDataset'
    assert widths(Runner.from_cfg(cfg).train()) == ([32, 32, 96] if by_hook else [96] * 3)


def test_convert_without_a_flag_is_convert_fast(data):
    write(data)
    assert outline(converted().train_dataloader.dataset.pipeline) == [['RandomFlip']]
    assert main(['convert', 'mine.py', '--fast', '-o', 'flagged.py']) == 0
    assert Path('mine_fast.py').read_text() == Path('flagged.py').read_text()


@pytest.mark.parametrize(
    'inherit',
    ["_base_ = '{}.py'", 'from mmengine.config import read_base\nwith read_base():\n    from .{} import *'],
    ids=['plain', 'lazy'],
)
def test_convert_never_writes_over_a_base_of_its_config(inherit, data, capsys):
    write(data)
    before = Path('mine.py').read_text()
    Path('child.py').write_text(inherit.format('mine'))
    Path('grandchild.py').write_text(inherit.format('child'))
    assert main(['convert', 'grandchild.py', '--fast', '-o', 'mine.py', '--force']) == 1
    assert 'is an input' in capsys.readouterr().err
    assert Path('mine.py').read_text() == before
