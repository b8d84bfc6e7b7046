import re

import pytest
import torch.hub
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope

from mmbatch import LoadShrunkImage
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import _profile_timing as _clock
from mmbatch.cli import main
from mmbatch.cli._profile import Machine, advice, cache_advice
from mmbatch.cli._profile_timing import CacheTrial, Timing, summarise, try_cache, without_weights
from mmbatch.config import build_loader, load_config
from mmbatch.config.convert import Options, make_fast
from tests.narrow import CSP

STEPS = """[
    dict(type='Mosaic', img_scale=(64, 64)),
    dict(type='Resize', scale=(64, 64)),
    dict(type='PackDetInputs'),
]"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A narrow YOLOX whose config names weights on the web."""
    write_shapes(tmp_path, 'train', 5, size=(64, 96), object_size=(24, 40))
    data = dict(data_root='.', ann_file='train.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES))
    (tmp_path / 'mine.py').write_text(
        "_base_ = 'mmdet::yolox/yolox_s_8xb8-300e_coco.py'\n"
        + ''.join(f'_base_.model.{key} = {value}\n' for key, value in CSP.items())
        + "_base_.model.backbone.init_cfg = dict(type='Pretrained', checkpoint='torchvision://resnet18')\n"
        "_base_.train_dataloader.collate_fn = dict(type='pseudo_collate', _scope_='mmdet')\n"
        f'train_dataloader = dict(batch_size=3, dataset=dict(dataset={data}, pipeline={STEPS}))'
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('COLUMNS', '200')
    monkeypatch.setenv('HF_HUB_OFFLINE', '0')
    monkeypatch.setattr(torch.hub, 'download_url_to_file', lambda *args, **kwargs: pytest.fail('a download'))
    logger = MMLogger.get_current_instance()
    level = logger.level
    yield 'mine.py'
    logger.setLevel(level)


def rows(output):
    cells = ([cell.strip() for cell in re.split('[│┃]', line)[1:-1]] for line in output.splitlines())
    return {row[0]: row[1:] for row in cells if row}


def test_every_stage_is_timed_before_and_after(mine, tmp_path, capsys):
    assert main(['profile', mine, '--seconds', '0.1']) == 0
    output = capsys.readouterr()
    table = rows(output.out)
    assert table.pop('milliseconds per batch') == ['stock', 'workers', 'device']
    assert {name for name, (_, *converted) in table.items() if converted == ['-', '-']} == {'Mosaic', 'Resize'}
    assert table['Fused'][0] == '-' and float(table['Fused'][1]) > 0
    for column in range(3):
        parts = float(table['transfer, receiving'][column]) + float(table['preprocess'][column])
        assert float(table['on the training thread'][column]) == pytest.approx(parts, abs=0.11)
        assert any(name.startswith('Load') and 'Image' in name and row[column] != '-' for name, row in table.items())
    assert float(table['LoadImageFromFile'][0]) > 0
    for name in ('transfer, sending', 'transfer, receiving', 'preprocess', 'the model'):
        assert min(map(float, table[name])) > 0
    in_worker = list(table)[: list(table).index('in one worker')]
    assert sum(float(table[name][0].replace('-', '0')) for name in in_worker) == pytest.approx(
        float(table['in one worker'][0]), abs=0.6
    )
    assert 'measured on 2 images and scaled' in output.out and '100%' in output.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ['images', 'mine.py', 'train.json']


def test_a_converted_config_is_timed_as_it_is(mine, capsys):
    assert main(['convert', mine]) == main(['profile', 'mine_fast.py', '--seconds', '0.1']) == 0
    output = capsys.readouterr().out
    assert rows(output)['milliseconds per batch'] == ['as it is'] and 'converted already' in output


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--cfg-options', 'train_dataloader.dataset.dataset.ann_file=absent.json'], 'absent.json'),
        (
            [
                '--cfg-options',
                'train_dataloader.dataset.dataset.metainfo.classes=[cat]',
                'train_dataloader.dataset.dataset.filter_cfg.filter_empty_gt=True',
            ],
            'gives no batch',
        ),
        (['--cfg-options', 'train_dataloader=None'], 'sets no train_dataloader'),
        (['--seconds', '0'], 'must be positive'),
    ],
)
def test_errors(mine, arguments, message, capsys):
    assert main(['profile', mine, *arguments]) == 1
    assert message in capsys.readouterr().err


def test_mixed_precision_without_a_gpu_is_refused_at_once(mine, monkeypatch, capsys):
    monkeypatch.setattr('mmbatch.cli._profile.get_device', lambda: 'cpu')
    assert main(['profile', mine, '--cfg-options', 'optim_wrapper.type=AmpOptimWrapper']) == 1
    assert 'trains in mixed precision' in capsys.readouterr().err


def test_no_setting_that_loads_weights_is_left():
    normal = dict(type='Normal', std=0.1)
    model = dict(
        teacher_ckpt='teacher.pth',
        parts=[dict(pretrained=True), dict(pretrained='a.pth', init_cfg=[dict(type='Pretrained', checkpoint='b.pth')])],
        head=dict(init_cfg=normal),
    )
    assert without_weights(model) == dict(
        teacher_ckpt=None,
        parts=[dict(pretrained=False), dict(pretrained=None, init_cfg=None)],
        head=dict(init_cfg=normal),
    )


def test_a_nested_stage_is_not_counted_twice(monkeypatch):
    monkeypatch.setattr(_clock.time, 'perf_counter', iter([0, 1, 4, 10]).__next__)
    stopwatch = _clock._Stopwatch()
    with stopwatch('outer'), stopwatch('inner'):
        pass
    monkeypatch.undo()
    assert list(stopwatch.seconds.items()) == [('outer', 7), ('inner', 3)]


def timing(worker, trainer, noise=0):
    return Timing({'Albu': worker}, {'preprocess': trainer}, 3, (noise, 0))


@pytest.mark.parametrize(
    ('machine', 'stock', 'converted', 'said'),
    [
        (Machine(4, 8, 100), timing(40, 2), timing(4, 1), 'The model is the bottleneck'),
        (Machine(4, 8, 10), timing(400, 2), timing(4, 10), '5.00 times as fast'),
        (Machine(16, 2, 10), timing(68, 2), timing(4, 10), '2.00 times as fast'),
        (Machine(0, 8, 10), timing(20, 0), timing(5, 5), '1.50 times as fast'),
        (Machine(4, 8, 10), timing(20, 0), timing(4, 10), '2.00 times as long'),
        (Machine(4, 8, 10), timing(20, 0), timing(4, 10), 'nothing to gain'),
        (Machine(4, 8, 10), timing(20, 2), timing(4, 14), '2.00 times as long. Keep your pipeline'),
        (Machine(4, 8, 10), timing(400, 2), timing(399, 1), 'The slowest stage before the model is Albu'),
        (Machine(4, 8, 10), timing(400, 2, noise=60), timing(300, 1, noise=60), 'within the noise'),
        (Machine(4, 8, 10), timing(300, 2, noise=60), timing(400, 1, noise=60), 'within the noise'),
        (Machine(4, 8, 10), timing(400, 2, noise=40), timing(300, 1, noise=40), '1.33 times as fast'),
    ],
)
def test_advice(machine, stock, converted, said):
    assert said in advice([stock, converted], machine)


@pytest.mark.parametrize(('noise', 'place'), [(0, 'device'), (30, 'workers')])
def test_the_device_is_advised_only_if_it_clearly_beats_the_workers(noise, place):
    timings = [timing(800, 2), timing(200, 1, noise), timing(160, 8, noise)]
    assert f'convert --to {place}' in advice(timings, Machine(4, 8, 10), ['workers', 'device'])


def test_a_slow_spell_counts_as_noise_although_its_batches_agree():
    turns = [[({'load': seconds}, {'preprocess': 1})] * 50 for seconds in (1, 3)]
    assert summarise(turns) == Timing({'load': 2}, {'preprocess': 1}, 100, (pytest.approx(2), 0))


@pytest.mark.slow
def test_validation_start_up_and_the_cache_are_shown(mine, capsys):
    options = ['val_dataloader.dataset.data_root=.', 'val_dataloader.dataset.ann_file=train.json']
    options += ['val_dataloader.dataset.data_prefix.img=images']
    assert main(['profile', mine, '--seconds', '0.1', '--to', 'workers', '--cfg-options', *options]) == 0
    output = capsys.readouterr().out
    table = rows(output)
    assert table['the run'] == ['stock', 'workers']
    for column in range(2):
        rate = 3 / float(table['one iteration, estimated'][column]) * 1e3
        assert float(table['training: images a second, estimated'][column]) == pytest.approx(rate, rel=0.02, abs=0.06)
        assert float(table['validation: images a second that one core loads'][column]) > 0
    assert len(table['start-up: seconds to build the datasets']) == 2
    assert 'All images take about' in ' '.join(output.split())


def test_the_trial_of_the_cache_tells_its_size(mine, tmp_path, monkeypatch):
    decode, decoded = LoadShrunkImage.decode, []
    monkeypatch.setattr(LoadShrunkImage, 'decode', lambda *arguments: decoded.append(1) or decode(*arguments))
    cfg = load_config(mine)
    make_fast(cfg, Options('workers', cache=str(tmp_path / 'unused')))
    with DefaultScope.overwrite_default_scope('mmdet'):
        trial = try_cache(cfg.train_dataloader.dataset, build_loader(load_config(mine)).dataset)
    assert trial.gigabytes * 1e9 == pytest.approx(5 * 64 * 96 * 3, rel=0.05)  # The last epochs use every row.
    assert not (tmp_path / 'unused').exists()
    assert len(decoded) == 5 * (3 + 1)  # In each pass of the side without a cache, and in the first of the other.


@pytest.mark.parametrize(
    ('model', 'trials', 'said'),
    [
        (0.01, dict(train=CacheTrial(0.02, 3)), '2.00 times as fast again. All images take about 3.00 GB, so --fast'),
        (0.01, dict(train=CacheTrial(0.02, 30)), 'keep 20% in memory. --cache FOLDER --cache-size 33 keeps them all'),
        (1.0, dict(train=CacheTrial(0.02, 30)), 'gains little here, and --no-cache saves its memory. All images take'),
        (1.0, dict(train=CacheTrial(0.02, 3), val=CacheTrial(0.04, 1)), 'load each image about 40 ms sooner'),
    ],
)
def test_advice_on_the_cache(model, trials, said):
    assert said in cache_advice(timing(0.4, 0), Machine(4, 8, model), 10, 0.05, trials, room=6)
