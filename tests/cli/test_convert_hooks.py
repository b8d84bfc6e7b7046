"""A hook stops the fusing only if its code may change a pipeline, and the report then says where."""

import inspect

import pytest
from mmcv.transforms import Compose
from mmengine.config import Config
from mmengine.hooks import Hook

from mmbatch._errors import InputError
from mmbatch.cli import main
from tests.cli.configs import FLIP, RESIZE, coco, config, fuse, outline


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


class Reads(Hook):
    def before_train(self, runner):
        pipeline = runner.train_dataloader.dataset.pipeline
        for index, step in enumerate(pipeline.transforms):
            runner.logger.info(f'{index} of {len(pipeline.transforms)}: {step}', type(step).__name__)
        runner.logger.info(pipeline)


class Pops(Hook):
    def before_train_epoch(self, runner):
        runner.train_dataloader.dataset.pipeline.transforms.pop(2)  # here


class EditsThroughVariables(Hook):
    def before_train(self, runner):
        self.steps = getattr(runner.train_dataloader.dataset, 'pipeline').transforms  # noqa: B009

    def before_train_epoch(self, runner):
        for step in [each for each in self.steps if hasattr(each, 'prob')]:
            step.prob = 0  # here


class EditsWhatAMethodFinds(Hook):
    def steps(self, runner):
        return runner.train_dataloader.dataset.pipeline.transforms

    def before_train_epoch(self, runner):
        del self.steps(runner)[2]  # here


class EditsTheConfig(Hook):
    def before_train_epoch(self, runner):
        runner.cfg.train_dataloader.dataset['pipeline'][2]['prob'] = 0  # here


class HandsOn(Hook):
    def before_train_epoch(self, runner):
        runner.model.adapt(steps=runner.train_dataloader.dataset.pipeline.transforms)  # here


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
        self.steps[2]['scale'] = (8, 8)  # here


def with_hook(hook, **arguments):
    return config(coco(FLIP), custom_hooks=[dict(type=hook, **arguments)])


def place_of_the_change(holder):
    lines, first = inspect.getsourcelines(holder)
    (offset,) = (index for index, line in enumerate(lines) if line.endswith('# here\n'))
    return f'test_convert_hooks.py:{first + offset}.'


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize('hook', [Documented, OwnPipeline, Reads])
def test_a_hook_that_only_speaks_of_the_pipeline_or_reads_it_changes_nothing(hook, to):
    said = fuse(with_hook(hook), to)
    assert 'may change' not in said
    assert ('fused RandomFlip' if to == 'workers' else 'moves RandomFlip') in said


def test_a_hook_without_source_is_judged_by_the_names_that_its_code_uses():
    space = {'Hook': Hook}
    exec('class Logs(Hook):\n def before_train(self, runner): print("pipeline")', space)
    exec('class Edits(Hook):\n def before_train(self, runner): runner.dataset.pipeline.pop()', space)
    assert 'fused RandomFlip' in fuse(with_hook(space['Logs']))
    assert 'Edits may change single steps' in fuse(with_hook(space['Edits']))


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize(
    ('hook', 'holder'),
    [
        *((each, each) for each in (Pops, EditsThroughVariables, EditsWhatAMethodFinds, EditsTheConfig, HandsOn)),
        (CallsAHelper, shorten),
        (Inherits, Pops),
    ],
)
def test_the_report_names_the_line_that_edits_and_the_flag_that_overrides_it(hook, holder, to):
    cfg = with_hook(hook)
    said = fuse(cfg, to)
    assert place_of_the_change(holder) in said and f'--trust-hook {hook.__name__}' in said
    assert outline(cfg.train_dataloader.dataset.pipeline) == ['RandomFlip']
    assert 'may change' not in fuse(cfg, to, trust_hook=(hook.__name__,))
    assert 'RandomFlip' not in outline(cfg.train_dataloader.dataset.pipeline)


def test_a_hook_may_put_the_pipeline_that_it_is_given_in_place_but_not_edit_it():
    cfg = with_hook(Switches, late_pipeline=coco(RESIZE)['pipeline'])
    fuse(cfg)
    assert outline(cfg.custom_hooks[0].late_pipeline) == [['Resize']]
    said = fuse(with_hook(EditsWhatItIsGiven, late_pipeline=coco(RESIZE)['pipeline']))
    assert place_of_the_change(EditsWhatItIsGiven) in said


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
