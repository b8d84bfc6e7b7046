"""``--epochs``, ``--imgsz``, ``--batch``, ``--weights`` and the names of models."""

import functools
import re
import shutil
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.optim import LinearLR
from mmengine.registry import HOOKS, METRICS, MODELS, PARAM_SCHEDULERS, TRANSFORMS

from mmbatch._utils import InputError, configs_in, dicts_in, write_shapes
from mmbatch.cli import main
from mmbatch.cli._runner import build_runner
from mmbatch.config import Tuning, _model_index, find_config, load_config, remove_steps, settings_of, tune
from mmbatch.config._edits import differences, run_settings
from mmbatch.config.convert import make_fast
from tests.config.configs import FAMILIES
from tests.stand_in import figures_in, write_coco, write_config

RTMDET = 'rtmdet_tiny_8xb32-300e_coco'
RECIPE = """
train_pipeline.insert(2, dict(type='Resize', scale=(128, 128)))
test_pipeline[1] = dict(type='Resize', scale=(128, 128), keep_ratio=True)
custom_imports = dict(imports=['tests.stand_in', 'tests.config.test_tuning'])
custom_hooks = [
    dict(type='Watcher'),
    dict(type='PipelineSwitchHook', switch_epoch=80,
        switch_pipeline=[*load, dict(type='Resize', scale=(64, 64)), dict(type='PackDetInputs')]),
]
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=100, val_interval=50)
default_hooks['checkpoint']['interval'] = 50
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=1000),
    dict(type='MultiStepLR', milestones=[60], end=100),
]
"""
BY_ITERATIONS = """
train_dataloader['sampler']['type'] = 'InfiniteSampler'
train_cfg = dict(type='IterBasedTrainLoop', max_iters=90000, val_interval=45000)
default_hooks['checkpoint'].update(interval=45000, by_epoch=False)
param_scheduler[1].update(milestones=[54000], end=90000, by_epoch=False)
log_processor = dict(by_epoch=False)
custom_hooks.pop()
"""
FLAGS = ['--epochs', '5', '--imgsz', '64', '--batch', '1']
RATES = [0.01, *[1] * 11, *[0.1] * 8]


@HOOKS.register_module(force=True)
class Watcher(Hook):
    """Notes the rate and the size of each iteration."""

    priority = 'LOWEST'

    def before_run(self, runner):
        runner.rates = []
        runner.sizes = []
        model = runner.model
        model.data_preprocessor.register_forward_hook(lambda _, __, batch: runner.sizes.append(size_of(model, batch)))

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        runner.rates.append(runner.optim_wrapper.optimizer.param_groups[0]['lr'])


def size_of(model, batch):
    return model.training, max(batch['inputs'].shape[-2:])


def trained_sizes(runner):
    return [size for training, size in runner.sizes if training]


def evaluated_sizes(runner):
    return {size for training, size in runner.sizes if not training}


@TRANSFORMS.register_module(force=True)
class Patchwork:
    def __init__(self, patch=32, share=0.5):
        pass

    def __call__(self, results):
        return results


@TRANSFORMS.register_module(force=True)
class DeclaredPatchwork(Patchwork):
    lengths = ('patch',)


@HOOKS.register_module(force=True)
class Unfreeze(Hook):
    def __init__(self, after, interval=50):
        pass


@PARAM_SCHEDULERS.register_module(force=True)
class Sawtooth(LinearLR):
    pass


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Writes ``mine.py``, a recipe of 100 epochs at 128 pixels, on four images."""
    monkeypatch.chdir(tmp_path)
    write_coco(Path('data'), train=4, val=1)
    return lambda more='': write_config(Path('mine.py'), more=RECIPE + more)


@pytest.mark.parametrize(
    'name',
    [
        'yolov5/yolov5_s-v61_syncbn_8xb16-300e_coco.py',
        'yolov7/yolov7_l_syncbn_fast_8x16b-300e_coco.py',
        'yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py',
        'rtmdet/rtmdet_l_syncbn_fast_8xb32-300e_coco.py',
    ],
)
def test_the_flags_give_what_a_copy_with_edited_variables_has(name, tmp_path, monkeypatch):
    pytest.importorskip('mmyolo')
    monkeypatch.chdir(tmp_path)
    source = find_config(f'mmyolo::{name}')
    shutil.copytree(source.parents[1] / '_base_', '_base_')
    text = source.read_text()
    for variable, value in dict(img_scale=(416, 416), max_epochs=50, train_batch_size_per_gpu=4).items():
        text = re.sub(rf'^{variable} = .*', f'{variable} = {value}', text, flags=re.MULTILINE)
    Path('copy').mkdir()
    Path('copy/edited.py').write_text(text)
    oracle = run_settings(Config.fromfile('copy/edited.py'))

    original = load_config(str(source))
    without_formulas = Config(settings_of(original))
    for cfg in (original, without_formulas):
        tune(cfg, Tuning(epochs=50, imgsz=416, batch=4))
        ours = run_settings(cfg)
        # The copy keeps its warm-up, its intervals and the length of its last stage, and the sizes of --tta.
        for key_path in differences(oracle, ours):
            if key_path[-1] == 'loss_weight':
                assert ours[key_path] == pytest.approx(oracle[key_path], rel=1e-12)
                continue
            is_in_the_warm_up = key_path[:2] == ('param_scheduler', 0) or 'warmup' in key_path[-1]
            is_moved = 'interval' in key_path[-1] or key_path[-1] == 'switch_epoch'
            assert is_in_the_warm_up or is_moved or key_path[0] == 'tta_pipeline', key_path
        assert cfg.train_cfg.max_epochs == 50 and cfg.val_dataloader.dataset.pipeline[1].scale == (416, 416)


@pytest.mark.parametrize('more', [[], ['--fast', '--data', 'data'], ['--to', 'device']])
def test_a_run_has_the_size_and_the_schedule(more, recipe, runners, capsys):
    assert main(['train', recipe(), *FLAGS, *more]) == 0
    assert runners[0].rates == pytest.approx(RATES)
    assert trained_sizes(runners[0])[-20:] == [64] * 16 + [32] * 4
    assert evaluated_sizes(runners[0]) == {64}
    assert {'epoch_2.pth', 'epoch_5.pth'} <= {path.name for path in Path('work_dirs/mine').iterdir()}
    printed = capsys.readouterr().out
    assert 'Resize.scale: (128, 128) -> (64, 64)' in printed and 'MultiStepLR.milestones: [60] -> [3]' in printed


def test_a_run_by_iterations_has_the_schedule(recipe, runners):
    assert main(['train', recipe(BY_ITERATIONS), *FLAGS]) == 0
    assert runners[0].rates == pytest.approx(RATES)
    assert runners[0].train_loop.val_interval == 8 and Path('work_dirs/mine/iter_20.pth').exists()
    shutil.rmtree('data')
    with pytest.raises(InputError, match='has to count the training set'):
        tune(load_config('mine.py'), Tuning(epochs=5))


def test_nothing_is_scaled_twice(recipe, runners, capsys):
    assert main(['train', recipe(), *FLAGS, '--fast']) == 0
    shutil.copy('work_dirs/mine/mine.py', 'saved.py')
    shutil.copy('work_dirs/mine/epoch_2.pth', 'second.pth')
    for command in (['mine.py', *FLAGS, '--fast'], ['saved.py', *FLAGS], ['saved.py']):
        assert main(['train', *command, '--resume', 'second.pth']) == 0
        assert runners[-1].rates == pytest.approx(RATES[8:])
        assert trained_sizes(runners[-1])[-12:] == [64] * 8 + [32] * 4

    for command in (['mine.py'], ['saved.py', '--epochs', '9']):
        assert main(['train', *command, '--resume', 'second.pth']) == 1
        assert 'is from a run with --batch 1 --epochs 5 --imgsz 64' in capsys.readouterr().err

    for more, size in (([], 64), (['--imgsz', '96'], 96)):
        assert main(['test', 'saved.py', 'second.pth', '--work-dir', 'tested', *more]) == 0
        assert evaluated_sizes(runners[-1]) == {size}
        assert figures_in(Path('tested'))['coco/bbox_mAP_50'] == 1
    assert main(['predict', 'saved.py', 'second.pth', 'data/images/val0.png', '--imgsz', '96']) == 0
    assert 'Resize.scale: (64, 64) -> (96, 96)' in capsys.readouterr().out


@pytest.mark.parametrize('to', ['workers', 'device'])
@pytest.mark.parametrize('when', ['convert', 'train'])
def test_a_converted_config_has_the_flags_or_takes_them(when, to, recipe, runners):
    assert main(['convert', recipe(), '--to', to, '--data', 'data', *(FLAGS if when == 'convert' else ())]) == 0
    assert main(['train', 'mine_fast.py', *(FLAGS if when == 'train' else ())]) == 0
    assert runners[0].rates == pytest.approx(RATES)
    assert trained_sizes(runners[0])[-20:] == [64] * 16 + [32] * 4
    assert evaluated_sizes(runners[0]) == {64}


def test_the_original_config_follows_the_size_of_a_checkpoint(recipe, runners, capsys):
    assert main(['train', recipe(), '--epochs', '1', '--imgsz', '64']) == 0
    pair = ['mine.py', 'work_dirs/mine/epoch_1.pth']
    own = ['--cfg-options', 'test_dataloader.dataset.pipeline.1.scale=(32,32)']
    for more, size in (([], 64), (['--imgsz', '96'], 96), (own, 32)):
        assert main(['test', *pair, *more]) == 0
        assert evaluated_sizes(runners[-1]) == {size}
    capsys.readouterr()
    assert main(['predict', *pair, 'data/images/val0.png']) == 0
    assert 'trained with --imgsz 64\n    Resize.scale: (128, 128) -> (64, 64)' in capsys.readouterr().out
    assert main(['export', *pair, '-o', 'out']) == 0
    assert Config.fromfile('out/config.py').test_pipeline[1].scale == (64, 64)


def test_moved_checkpoints_lie_beside_the_config_of_their_size(recipe):
    saved = 'work_dirs/mine/mine.py'
    for config, size in ((recipe(), 64), (saved, 96), (saved, 32), ('mine.py', 160)):
        assert main(['train', config, '--epochs', '1', '--imgsz', str(size)]) == 0
        time.sleep(1 - time.time() % 1)  # A log folder is named by the second.
    sizes = []
    for checkpoint in sorted(Path('work_dirs/mine').glob('*/epoch_1.pth')):
        sizes.append(Config.fromfile(checkpoint.with_name('mine.py')).test_pipeline[1].scale[0])
    assert sizes == [64, 96, 32]


def test_a_run_from_weights_in_its_own_folder_resumes_and_remembers_them(recipe, capsys):
    assert main(['train', recipe(), '--epochs', '3']) == 0
    first = Path('work_dirs/mine/epoch_3.pth').read_bytes()
    command = ['train', 'mine.py', '--epochs', '2', '--weights', 'work_dirs/mine/epoch_3.pth']
    assert main(command) == 0
    for _ in range(2):
        assert main([*command, '--resume', 'work_dirs/mine/epoch_1.pth']) == 0
        assert Path(Config.fromfile('work_dirs/mine/mine.py').load_from).read_bytes() == first

    (best,) = Path('work_dirs/mine').glob('best_*.pth')
    assert main([*command, '--resume', str(best)]) == 1
    assert 'the learning rate would start over' in capsys.readouterr().err


def test_a_lazy_config_takes_the_flags(recipe, runners):
    lazy = (
        'from mmdet.datasets.transforms import Resize\n'
        'from mmengine.optim import MultiStepLR\n'
        "train_pipeline[2]['type'] = test_pipeline[1]['type'] = Resize\n"
        "param_scheduler[1]['type'] = MultiStepLR\n"
    )
    assert main(['convert', recipe(lazy), *FLAGS]) == 0
    assert main(['train', 'mine_fast.py', *FLAGS]) == 0
    assert runners[0].rates == pytest.approx(RATES) and evaluated_sizes(runners[0]) == {64}


def test_without_its_data_a_config_warms_up_for_a_tenth_of_its_epochs(recipe, runners):
    Path('data').rename('elsewhere')
    assert main(['convert', recipe(), *FLAGS]) == 0
    assert main(['train', 'mine_fast.py', '--data', 'elsewhere']) == 0
    assert runners[0].rates == pytest.approx(RATES)


def test_a_run_of_a_few_iterations_has_no_warm_up(recipe, runners):
    assert main(['train', recipe(), '--epochs', '1']) == 0
    assert runners[0].rates == [1, 1]


def test_a_single_split_previews_at_the_size(recipe, capsys):
    Path('data/val.json').unlink()
    assert main(['preview', recipe(), '--data', 'data', *FLAGS, '--images', '1', '-o', 'sheet.png']) == 0
    assert '(128, 128) -> (64, 64)' in capsys.readouterr().out


@pytest.mark.parametrize(
    ('more', 'option'),
    [
        ("train_pipeline.insert(3, dict(type='Patchwork'))", 'train_dataloader.dataset.pipeline.3.patch=32'),
        (
            "train_pipeline.insert(3, dict(type='CutOut', n_holes=1, cutout_shape=(8, 8)))",
            'train_dataloader.dataset.pipeline.3.cutout_shape=(8,8)',
        ),
        ("custom_hooks.append(dict(type='Unfreeze', after=90))", 'custom_hooks.2.after=90'),
        ("param_scheduler[1] = dict(type='Sawtooth', end=100)", 'param_scheduler.1.end=100'),
        ("param_scheduler[1] = dict(type='StepLR', step_size=900, by_epoch=False)", 'param_scheduler.1.step_size=900'),
        ("model['test_cfg']['img_size'] = 128", 'model.test_cfg.img_size=128'),
    ],
)
def test_what_may_depend_on_a_flag_stops_it_until_it_is_given(more, option, recipe, capsys):
    assert main(['train', recipe(more), *FLAGS]) == 1
    (line,) = capsys.readouterr().err.splitlines()[1:]
    assert line.split()[0] == option
    assert main(['convert', 'mine.py', *FLAGS, '--cfg-options', option]) == 0
    assert Config.fromfile('mine_fast.py').train_cfg.max_epochs == 5


def test_a_removed_step_stops_nothing_and_shifts_no_key(recipe, capsys):
    recipe("train_pipeline[3:3] = [dict(type='CutOut', n_holes=1, cutout_shape=(8, 8)), dict(type='Patchwork')]")
    command = ['train', 'mine.py', '--imgsz', '64', '--epochs', '1', '--without', 'CutOut']
    assert main(command) == 1
    option = capsys.readouterr().err.splitlines()[-1].split()[0]
    assert main([*command, '--cfg-options', option]) == 0
    steps = Config.fromfile('work_dirs/mine/mine.py').train_dataloader.dataset.pipeline
    assert steps[3] == dict(type='Patchwork', patch=32) and len(steps) == 6


def test_another_batch_fits_the_warm_up_again(recipe):
    cfg = load_config(recipe())
    tune(cfg, Tuning(epochs=30, batch=1))
    tune(cfg, Tuning(batch=4))
    assert cfg.param_scheduler[0].end == 3


def test_a_declaration_or_a_formula_tells_what_follows_the_size(recipe):
    cfg = load_config(
        recipe(
            'img_scale = (128, 128)\n'
            "train_pipeline[3:3] = [dict(type='DeclaredPatchwork'), dict(type='Patchwork', patch=img_scale[0] // 4)]\n"
            "model['test_cfg']['radius'] = img_scale[0] / 16"
        )
    )
    tune(cfg, Tuning(imgsz=256))
    assert [step.patch for step in cfg.train_dataloader.dataset.pipeline[3:5]] == [64, 64]
    assert cfg.model.test_cfg.radius == 16


def test_options_stay_in_force_or_stop_the_flag(recipe):
    cfg = load_config(recipe(), {'custom_hooks.1.switch_epoch': 2})
    assert 'switch_epoch: stays 2' in tune(cfg, Tuning(epochs=5))
    assert cfg.custom_hooks[1].switch_epoch == 2
    for key, value in {
        'train_cfg.max_epochs': 7,
        'train_dataloader.batch_size': 7,
        'val_dataloader.dataset.pipeline.1.scale': (96, 96),
    }.items():
        with pytest.raises(InputError, match=f'both set {key}'):
            tune(load_config('mine.py', {key: value}), Tuning(epochs=5, imgsz=64, batch=1))


def test_a_variable_and_its_flag_exclude_each_other(recipe):
    cfg = load_config(
        recipe(
            "max_epochs = 100\ntrain_cfg['max_epochs'] = param_scheduler[1]['end'] = max_epochs\n"
            "custom_hooks.pop()\nparam_scheduler[1]['milestones'] = [10]"
        ),
        {'max_epochs': 50},
    )
    with pytest.raises(InputError, match='both set max_epochs'):
        tune(cfg, Tuning(epochs=5))


def test_a_plain_average_of_the_weights_keeps_up_with_a_short_run(recipe):
    cfg = load_config(recipe("custom_hooks = [dict(type='EMAHook'), dict(type='EMAHook', ema_type='ExpMomentumEMA')]"))
    tune(cfg, Tuning(epochs=45))
    assert [hook.get('momentum') for hook in cfg.custom_hooks] == [0.1, None]


def test_the_ranks_share_an_epoch(recipe, monkeypatch):
    monkeypatch.setenv('WORLD_SIZE', '2')
    cfg = load_config(recipe(BY_ITERATIONS))
    tune(cfg, Tuning(epochs=30, batch=1))
    assert (cfg.train_cfg.max_iters, cfg.param_scheduler[0].end) == (60, 6)


def test_sizes_respect_the_stride():
    pytest.importorskip('mmyolo')
    cfg = load_config('mmyolo::yolov5/yolov5_s-p6-v62_syncbn_fast_8xb16-300e_coco.py')
    assert "448, the next multiple of the model's stride, 64" in tune(cfg, Tuning(imgsz=416))
    mosaic, affine = cfg.train_dataloader.dataset.pipeline[2:4]
    assert (mosaic.img_scale, affine.border) == ((448, 448), (-224, -224))
    cfg = load_config('detr')
    tune(cfg, Tuning(imgsz=128))
    (crop,) = (step for step in configs_in(cfg.train_dataloader) if 'crop_size' in step)
    assert crop.crop_size == (37, 58)  # It is a range, and padding follows.
    with pytest.raises(InputError, match=r'anchor_generator\.input_size=512'):
        tune(load_config('ssd512_coco'), Tuning(imgsz=320))


def test_a_batch_far_from_the_recipes_leaves_the_rate_and_says_so(recipe):
    cfg = load_config(recipe())
    assert '--auto-scale-lr' not in tune(cfg, Tuning(batch=4))
    assert '--auto-scale-lr' in tune(cfg, Tuning(batch=32))
    assert cfg.optim_wrapper.optimizer.lr == 1


def test_a_model_goes_by_its_name():
    assert find_config(RTMDET) == find_config(f'mmdet::rtmdet/{RTMDET}.py')
    for wrong in ('rtmdet_tiny', 'rtmdet_tiny_8xb32_300e_cocoo', f'configs/rtmdet/{RTMDET}.py'):
        with pytest.raises(InputError, match=rf'nearest are {RTMDET},'):
            find_config(wrong)


def test_pretrained_names_the_published_weights_and_no_other_download(tmp_path):
    for name in (RTMDET, 'coco_folder'):
        cfg = Config.fromfile(find_config(name))
        tune(cfg, Tuning(weights='pretrained'))
        assert re.fullmatch(rf'https://.*/{RTMDET}_\w+-\w+\.pth', cfg.load_from)
        assert not any(part.get('init_cfg') for part in dicts_in(cfg.model))
    for weights, message in (('pretrained', 'list no weights for mine'), ('absent.pth', 'is no file')):
        with pytest.raises(InputError, match=message):
            tune(load_config(write_config(tmp_path / 'mine.py')), Tuning(weights=weights))


def test_a_run_starts_from_a_file_or_from_the_published_weights(recipe, monkeypatch, runners, capsys):
    assert main(['train', recipe(), '--epochs', '1', '--work-dir', 'published']) == 0
    frozen = ['--epochs', '1', '--cfg-options', 'optim_wrapper.optimizer.lr=0']
    learnt = runners[0].model.bbox_head.conv_cls.weight
    monkeypatch.setenv('TORCH_HOME', str(Path('hub').absolute()))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    with HTTPServer(('127.0.0.1', 0), functools.partial(SimpleHTTPRequestHandler, directory='published')) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f'http://127.0.0.1:{server.server_port}/epoch_1.pth'
        monkeypatch.setattr(_model_index, 'listed_models', lambda: [_model_index.Model(('m', 'mine'), 'mine.py', url)])
        try:
            for model, weights, source in (
                ('mine.py', 'published/epoch_1.pth', 'epoch_1.pth'),
                ('m', 'pretrained', url),
            ):
                assert main(['train', model, '--weights', weights, *frozen]) == 0
                assert f"{source} gives 100.0% of the model's weights" in capsys.readouterr().out
                assert learnt.any() and torch.equal(runners[-1].model.bbox_head.conv_cls.weight, learnt)
        finally:
            server.shutdown()
    assert Config.fromfile('work_dirs/m/mine.py').load_from == url


@MODELS.register_module(force=True)
class Idler(BaseModel):
    """Takes any recipe's batches, and keeps those of evaluation."""

    def __init__(self, data_preprocessor):
        super().__init__(data_preprocessor)
        self.bbox_head = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1))
        self.evaluated = None

    def forward(self, inputs, data_samples, mode):
        if mode == 'loss':
            return dict(loss=0 * sum(each.sum() for each in self.parameters()))
        self.evaluated = inputs.clone()
        return data_samples


@METRICS.register_module(force=True)
class NoMetric(BaseMetric):
    default_prefix = 'coco'

    def process(self, data_batch, data_samples):
        self.results.append(0)

    def compute_metrics(self, results):
        return {}


# The least and the greatest longer side in training, where the recipe varies it or trains at another than it evaluates.
SIDES = {
    'centernet': (256, 256),
    'detr': (100, 320),
    'gfl': (256, 320),
    'dino': (100, 320),
    'yolox_nano_8': (256, 512),
    'yolox_nano_fast': (256, 512),
    'ppyoloe': (160, 416),
}


@pytest.mark.slow
@pytest.mark.parametrize('name', FAMILIES)
def test_a_family_runs_at_the_size_and_for_the_length(name, tmp_path):
    pytest.importorskip(name.partition('::')[0])
    for split, count in (('train', 2), ('val', 1)):
        write_shapes(tmp_path, split, count, seed=count, size=(200, 400), object_size=(80, 160))

    def edit(cfg):
        if any(step['type'] == 'mmdet.Albu' for step in configs_in(cfg.train_dataloader)):
            remove_steps(cfg, ['Albu'])
        return tune(cfg, Tuning(epochs=20, imgsz=320, batch=1))

    cfg = load_config(name, {'coco_folder.root': str(tmp_path), 'coco_folder.override': True}, edit=edit)
    make_fast(cfg)
    cfg.model = dict(type='Idler', data_preprocessor=cfg.model.data_preprocessor)
    cfg.custom_hooks = [*cfg.get('custom_hooks', []), dict(type='Watcher')]
    cfg.default_hooks.checkpoint = None
    cfg.optim_wrapper.update(type='OptimWrapper')
    cfg.optim_wrapper.pop('loss_scale', None)
    cfg.update(work_dir=str(tmp_path / 'run'), load_from=None, randomness=dict(seed=0), log_level='ERROR')
    cfg.val_evaluator = cfg.test_evaluator = dict(type='NoMetric')
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].update(num_workers=0, persistent_workers=False, pin_memory=False)
    runner = build_runner(cfg, ['train', 'val'])
    runner.train()

    least, greatest = next((sides for family, sides in SIDES.items() if family in name), (320, 320))
    assert least <= min(trained_sizes(runner)) and max(trained_sizes(runner)) <= greatest
    rates = [rate / runner.optim_wrapper.optimizer.param_groups[0]['initial_lr'] for rate in runner.rates]
    assert len(rates) == 20 * len(runner.train_dataloader)
    assert max(rates[: len(rates) // 10 + 1]) >= 0.9 and rates[-1] < 0.25
    # mmyolo's batch shapes add half a stride around the image.
    assert evaluated_sizes(runner) == {352 if cfg.val_dataloader.dataset.get('batch_shapes_cfg') else 320}
    validated = runner.model.evaluated
    runner.test()
    assert torch.equal(runner.model.evaluated, validated) and runner.model.evaluated is not validated
