"""A hook stops the fusing if its code may get at the steps of a pipeline, and the report then says where."""

import importlib
import inspect

import pytest
from mmcv.transforms import Compose
from mmengine.config import Config
from mmengine.hooks import EMAHook, Hook, LoggerHook
from mmengine.model import BaseModel

from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.transforms import find_step_access
from tests.config.configs import FLIP, MOSAIC, RESIZE, coco, config, fuse, mix, outline
from tests.toolboxes import require


class Documented(Hook):
    """Logs how long the data pipeline takes, and leaves pipeline[0] and its .transforms alone."""

    def before_train(self, runner):
        # The pipeline is not touched.
        runner.logger.info('pipeline')


class OwnPipeline(Hook):
    def before_train(self, runner):
        self.pipeline = [runner.model]
        self.pipeline.append(None)
        self.report_pipeline()

    def report_pipeline(self):
        print(self.pipeline)


class PrintsTheSteps(Hook):
    def before_train(self, runner):
        runner.logger.info(runner.train_dataloader.dataset.pipeline)  # here


class Reporter:
    def __init__(self, runner):
        self.size = len(runner.train_dataloader.dataset)


class UsesHelpers(Hook):
    def before_train(self, runner):
        from pprint import pprint

        pprint(Reporter(runner).size)


class Reads(Hook):
    def before_train(self, runner):
        self.hooks = []
        self.count(runner)

    def count(self, runner):
        loader = runner.train_loop.dataloader
        if self.every_n_epochs(runner, 2):
            runner.logger.info(len(loader) * loader.batch_size, loader.dataset.metainfo['classes'])


def note(text, trainer=None):
    trainer.logger.info(f'{text} at {trainer.iter} of {len(trainer.train_dataloader)}')


class Logs(LoggerHook):
    def before_run(self, runner):
        LoggerHook.before_run(self, runner)
        self._runner = runner

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        _, text = runner.log_processor.get_log_after_iter(runner, batch_idx, 'train')
        note(text, trainer=self._runner)
        note(getattr(runner, 'experiment_name', None), runner)
        note(runner.cfg.train_dataloader.get('batch_size'), runner)


class Saves(Hook):
    def after_train_epoch(self, runner):
        for hook in runner.hooks:
            if isinstance(hook, EMAHook):
                self.save(runner, hook.ema_model)

    @staticmethod
    def save(trainer, model):
        classes = getattr(trainer.train_dataloader.dataset, 'metainfo', {}).get('classes')
        trainer.save_checkpoint(trainer.work_dir, 'ema.pth', meta=dict(classes=classes))


class Shows(Hook):
    def after_train_epoch(self, runner):
        self.show(runner, self.dataset[0])
        for index, batch in enumerate(runner.train_dataloader):
            self.show(runner, batch, index)

    def before_train(self, runner):
        dataset = runner.train_dataloader.dataset
        while hasattr(dataset, 'dataset'):
            dataset = dataset.dataset
        self.dataset = dataset

    def show(self, runner, item, step=0):
        runner.visualizer.add_image('input', item['inputs'], step)


class EditsWhatItStored(Hook):
    def after_train_epoch(self, runner):
        self.data.pipeline.transforms.pop(2)  # here

    def before_train(self, runner):
        self.data = runner.train_dataloader.dataset


class AdaptingModel(BaseModel):
    def adapt(self, trainer):
        trainer.train_dataloader.dataset.pipeline.transforms.pop(2)  # here


class HandsOnItsStoredRunner(Hook):
    def before_run(self, runner):
        self.trainer = runner

    def after_train_epoch(self, runner):
        runner.model.adapt(self.trainer)


class EditsAnotherHook(Hook):
    def before_train(self, runner):
        for hook in runner.hooks:
            hook.switch_pipeline[2]['prob'] = 0  # here


class GoesByKeys(Hook):
    def before_train(self, runner):
        runner.cfg['train_dataloader']['dataset']['pipeline'].pop(2)  # here


def shorten_any(*datasets):
    shorten(datasets[0])


class CallsAHelperWithStars(Hook):
    def before_train(self, runner):
        shorten_any(runner.train_dataloader.dataset)


class Pops(Hook):
    def before_train_epoch(self, runner):
        runner.train_dataloader.dataset.pipeline.transforms.pop(2)  # here


class EditsThroughVariables(Hook):
    def before_train(self, runner):
        self.steps = getattr(runner.train_dataloader.dataset, 'pipeline').transforms  # noqa: B009  # here

    def before_train_epoch(self, runner):
        for step in [each for each in self.steps if hasattr(each, 'prob')]:
            step.prob = 0


class EditsWhatAMethodFinds(Hook):
    def steps(self, runner):
        return runner.train_dataloader.dataset.pipeline.transforms  # here

    def before_train_epoch(self, runner):
        del self.steps(runner)[2]


class EditsTheConfig(Hook):
    def before_train_epoch(self, runner):
        runner.cfg.train_dataloader.dataset['pipeline'][2]['prob'] = 0  # here


class HandsOn(Hook):
    def before_train_epoch(self, runner):
        runner.model.adapt(steps=runner.train_dataloader.dataset.pipeline.transforms)  # here


class GoesByTheSampler(Hook):
    def before_train_epoch(self, runner):
        runner.train_dataloader.sampler.dataset.pipeline.transforms.pop(2)  # here


def shorten(dataset):
    dataset.pipeline = Compose(dataset.pipeline.transforms[:2])  # here


class CallsAHelper(Hook):
    def before_train_epoch(self, runner):
        shorten(runner.train_dataloader.dataset)


class Inherits(Pops):
    pass


class Switches(Hook):
    def __init__(self, late_pipeline):
        self.steps = late_pipeline

    def before_train_epoch(self, runner):
        runner.train_dataloader.dataset.pipeline = Compose(self.steps)


class EditsWhatItIsGiven(Switches):
    def before_train(self, runner):
        self.steps[2]['scale'] = (8, 8)


def with_hook(hook, **arguments):
    return config(coco(FLIP), custom_hooks=[dict(type=hook, **arguments)])


def place_of_the_change(owner):
    lines, first = inspect.getsourcelines(owner)
    (offset,) = (index for index, line in enumerate(lines) if line.endswith('# here\n'))
    return f'test_convert_hooks.py:{first + offset}.'


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize('hook', [Documented, OwnPipeline, Reads, Logs, Saves, Shows, UsesHelpers])
def test_a_hook_that_leaves_the_steps_alone_changes_nothing(hook, to):
    said = fuse(with_hook(hook), to)
    assert 'may change' not in said
    assert ('fused RandomFlip' if to == 'workers' else 'moves RandomFlip') in said


def test_a_hook_without_source_is_read_all_the_same():
    space = {'Hook': Hook}
    exec('class Logs(Hook):\n def before_train(self, runner): print("pipeline")', space)
    exec(
        'class Edits(Hook):\n def before_train(self, runner): runner.train_loop.dataloader.dataset.pipeline.pop()',
        space,
    )
    assert 'fused RandomFlip' in fuse(with_hook(space['Logs']))
    assert 'Edits may change single steps' in fuse(with_hook(space['Edits']))


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize(
    ('hook', 'owner'),
    [
        *((each, each) for each in (Pops, EditsThroughVariables, EditsWhatAMethodFinds, EditsTheConfig, HandsOn)),
        *((each, each) for each in (GoesByTheSampler, GoesByKeys, EditsWhatItStored, EditsAnotherHook)),
        (PrintsTheSteps, PrintsTheSteps),
        (CallsAHelper, shorten),
        (CallsAHelperWithStars, shorten),
        (HandsOnItsStoredRunner, AdaptingModel),
        (Inherits, Pops),
    ],
)
def test_the_report_names_the_line_that_edits_and_the_flag_that_overrides_it(hook, owner, to):
    cfg = with_hook(hook)
    said = fuse(cfg, to)
    assert place_of_the_change(owner) in said and f'--trust-hook {hook.__name__}' in said
    assert outline(cfg.train_dataloader.dataset.pipeline) == ['RandomFlip']
    assert 'may change' not in fuse(cfg, to, trust_hook=(hook.__name__,))
    assert 'RandomFlip' not in outline(cfg.train_dataloader.dataset.pipeline)


@pytest.mark.parametrize('hook', [Switches, EditsWhatItIsGiven])
def test_a_hook_may_put_a_pipeline_in_place_which_is_fused_only_on_trust(hook):
    late = coco(RESIZE)['pipeline']
    cfg = with_hook(hook, late_pipeline=late)
    fuse(cfg)
    assert outline(cfg.train_dataloader.dataset.pipeline) == [['RandomFlip']]
    assert cfg.custom_hooks[0].late_pipeline == late
    fuse(cfg, trust_hook=(hook.__name__,))
    assert outline(cfg.custom_hooks[0].late_pipeline) == [['Resize']]
    assert 'may change' in fuse(with_hook(hook, late_pipeline=late), 'device')


def test_no_resolution_is_dropped_for_a_wrapper_whose_later_steps_are_unknown():
    def loader(*hooks):
        cfg = config(mix(MOSAIC, RESIZE), custom_hooks=list(hooks))
        fuse(cfg, no_cache=True)
        return cfg.train_dataloader.dataset.dataset.pipeline[0].type

    assert loader() == 'mmbatch.LoadShrunkImage'
    assert loader(dict(type=Switches, late_pipeline=[RESIZE])) == 'LoadImageFromFile'


@pytest.mark.parametrize('package', ['mmdet', 'mmyolo', 'mmseg', 'mmpose', 'mmpretrain'])
def test_no_stock_hook_or_dataset_gets_at_the_steps(package):
    require(package)
    importlib.import_module(f'{package}.engine')
    registry = importlib.import_module(f'{package}.registry')
    hooks = registry.HOOKS.module_dict.values()
    datasets = registry.DATASETS.module_dict.values()
    lines = [find_step_access(kind) for kind in hooks if kind.__module__.startswith(package)]
    lines += [find_step_access(kind, {'pipeline'}, True) for kind in datasets if kind.__module__.startswith(package)]
    assert lines and not any(lines)


class EditsAugments(Hook):
    def before_train_epoch(self, runner):
        runner.model.data_preprocessor.batch_augments[0].interval = 1


@pytest.mark.parametrize(('hook', 'stays'), [(EditsAugments, True), (Reads, False)])
def test_a_batch_resize_that_a_hook_may_edit_stays(hook, stays):
    pytest.importorskip('mmyolo')
    augments = [dict(type='mmyolo.PPYOLOEBatchRandomResize', random_size_range=(32, 64), keep_ratio=False)]
    preprocessor = dict(type='mmyolo.PPYOLOEDetDataPreprocessor', batch_augments=augments)
    cfg = config(coco(FLIP), preprocessor, dict(type='flat_collate'), custom_hooks=[dict(type=hook)])
    fuse(cfg)
    assert (cfg.model.data_preprocessor.batch_augments == augments) == stays


def test_a_misspelt_hook_to_trust_is_refused():
    with pytest.raises(InputError, match=r'--trust-hook names Pop, .*: Pops'):
        fuse(with_hook(Pops), trust_hook=('Pop',))


def test_convert_fast_is_convert_to_workers(tmp_path):
    config(coco(FLIP), custom_hooks=[dict(type='NumClassCheckHook')]).dump(tmp_path / 'mine.py')
    for name, flags in (('a.py', ['--fast']), ('b.py', ['--to', 'workers'])):
        flags += ['--trust-hook', 'NumClassCheckHook', '--cache', str(tmp_path)]
        assert main(['convert', str(tmp_path / 'mine.py'), '-o', str(tmp_path / name), *flags]) == 0
    assert (tmp_path / 'a.py').read_text() == (tmp_path / 'b.py').read_text()
    assert outline(Config.fromfile(tmp_path / 'a.py').train_dataloader.dataset.pipeline) == [['RandomFlip']]
