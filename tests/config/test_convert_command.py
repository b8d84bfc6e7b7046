"""The file that ``mmbatch convert`` writes."""

import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config

from mmbatch.cli import main
from mmbatch.config import load_config
from mmbatch.config.convert import Options, make_fast
from mmbatch.config.convert._text import _literal

AWKWARD = ["it's", '"细胞"', 'C:\\new\\table', '{{$HOME:x}}', '{{fileDirname}}', '{{_base_.model}}', '{{{', 'a\nb']

SETTINGS = """
default_scope = 'mmdet'
model = dict(type='RetinaNet', data_preprocessor=dict(type='DetDataPreprocessor'))
pipeline = [dict(type='LoadImageFromFile'), dict(type='RandomFlip', prob=0.5), dict(type='PackDetInputs')]
train_dataloader = dict(batch_size=2, dataset=dict(type='CocoDataset', pipeline=pipeline))
val_dataloader = train_dataloader
"""
LAZY = 'from mmcv.transforms import LoadImageFromFile\nfrom mmdet.datasets.transforms import RandomFlip\n' + (
    SETTINGS.replace("'RandomFlip'", 'RandomFlip').replace("'LoadImageFromFile'", 'LoadImageFromFile')
)
SWITCH = "custom_hooks = (dict(type='PipelineSwitchHook', switch_epoch=2, switch_pipeline=tuple(pipeline[::2])),)\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=SETTINGS):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding='utf-8')
    return name


def in_memory(name, to='workers'):
    cfg = load_config(name)
    make_fast(cfg, Options(to))
    return cfg.to_dict()


@pytest.mark.parametrize(
    'text',
    [
        SETTINGS,
        LAZY,
        SETTINGS + SWITCH,
        LAZY + SWITCH,
        SETTINGS + 'train_dataloader["dataset"]["pipeline"] = tuple(pipeline)',
        SETTINGS + 'custom_imports = None',
    ],
)
def test_the_file_loads_as_fast_does_from_any_folder(text, tmp_path, monkeypatch):
    write('project/mine.py', text)
    meant = in_memory('project/mine.py', 'device')
    for output in ([], ['-o', 'out/deep/x.py']):
        assert main(['convert', 'project/mine.py', '--to', 'device', *output]) == 0
    assert sorted(path.name for path in Path('project').iterdir()) == ['mine.py', 'mine_fast.py']
    monkeypatch.chdir('out')
    for path in (tmp_path / 'project' / 'mine_fast.py', Path('deep/x.py')):
        assert Config.fromfile(path).to_dict() == meant
        assert ('read_base' in path.read_text()) == text.startswith('from')
    assert meant['val_dataloader'] == load_config('../project/mine.py').to_dict()['val_dataloader']
    assert len(meant['train_dataloader']['dataset']['pipeline']) == 2


def test_it_finds_its_base_from_behind_a_link(tmp_path):
    (tmp_path / 'far' / 'away').mkdir(parents=True)
    Path('link').symlink_to(tmp_path / 'far' / 'away')
    assert main(['convert', write('mine.py'), '-o', 'link/x.py']) == 0
    assert Config.fromfile('link/x.py').to_dict() == Config.fromfile('far/away/x.py').to_dict() == in_memory('mine.py')


def test_a_yaml_config_and_a_config_of_a_package():
    load_config(write('mine.py')).dump('theirs.yaml')
    assert main(['convert', 'theirs.yaml']) == 0
    assert Config.fromfile('theirs_fast.py').to_dict() == in_memory('theirs.yaml')

    name = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'
    assert main(['convert', name]) == 0
    written = Path('rtmdet_tiny_8xb32-300e_coco_fast.py')
    assert f'_base_ = {name!r}' in written.read_text()
    assert repr(Config.fromfile(written).to_dict()).replace(", '_scope_': 'mmdet'", '') == repr(in_memory(name))


@pytest.mark.parametrize(
    ('theirs', 'ours'),
    [("['json', 'csv']", ['json', 'csv']), ("'json'", ['json']), ("['mmbatch']", [])],
)
def test_custom_imports_are_kept(theirs, ours):
    write('mine.py', f'{SETTINGS}custom_imports = dict(imports={theirs}, allow_failed_imports=True)')
    assert main(['convert', 'mine.py']) == 0
    assert Config.fromfile('mine_fast.py').custom_imports == dict(imports=['mmbatch', *ours], allow_failed_imports=True)


def test_strings_stay_text():
    keys = repr(AWKWARD).replace('{', r'\x7b')
    name = write(
        "it's {{fileExtname}} 细胞.py", SETTINGS.replace("'PackDetInputs'", f"'PackDetInputs', meta_keys={keys}")
    )
    assert main(['convert', name, '-o', 'out.py']) == 0
    assert Config.fromfile('out.py').train_dataloader.dataset.pipeline[-1].meta_keys == AWKWARD
    assert '细胞' in Path('out.py').read_text(encoding='utf-8')


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('{}\\\'"a é\n', max_size=40),
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text('a1 {'), inner),
        max_leaves=25,
    )
)
def test_any_plain_value_is_written_as_itself(value):
    code = _literal(value)
    assert repr(eval(code)) == repr(value)
    assert '{{' not in code


@pytest.mark.parametrize('text', [SETTINGS, LAZY])
def test_a_later_change_to_the_recipe_is_not_undone_in_silence(text):
    assert main(['convert', write('mine.py', text), '--to', 'device']) == 0
    write('mine.py', text.replace('batch_size=2', 'batch_size=3'))
    assert Config.fromfile('mine_fast.py').train_dataloader.batch_size == 3
    for changed in (text.replace('0.5', '0.25'), text + SWITCH):
        write('mine.py', changed)
        with pytest.raises(ValueError, match='convert --force'):
            Config.fromfile('mine_fast.py')


DATASET = "coco = train_dataloader['dataset']\ntrain_dataloader['dataset'] = "


@pytest.mark.parametrize('text', [SETTINGS, LAZY], ids=['plain', 'lazy'])
@pytest.mark.parametrize(
    ('before', 'change'),
    [
        ('', "train_dataloader['collate_fn'] = dict(type='default_collate')"),
        ('', "custom_imports = dict(imports=['json'])"),
        ('', DATASET + "dict(type='RepeatDataset', times=2, dataset=coco)"),
        (DATASET + "dict(type='ConcatDataset', datasets=[coco])", "train_dataloader['dataset']['datasets'] *= 2"),
        (
            DATASET + "dict(type='MultiImageMixDataset', dataset=dict(coco, pipeline=[]), pipeline=pipeline)",
            "train_dataloader['dataset']['skip_type_keys'] = ['RandomFlip']",
        ),
        (SWITCH + 'default_hooks = dict(switch=custom_hooks[0])\ncustom_hooks = []', 'default_hooks["switch"].clear()'),
        ("custom_hooks = [dict(type='Unknown')]", "model['data_preprocessor']['type'] = 'BoxInstDataPreprocessor'"),
    ],
)
def test_it_refuses_to_load_after_a_change_that_its_edits_would_undo_or_miss(text, before, change):
    assert main(['convert', write('mine.py', text + before), '--to', 'device']) == 0
    write('mine.py', f'{text}{before}\n{change}')
    with pytest.raises(ValueError, match='convert --force'):
        Config.fromfile('mine_fast.py')


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['mine.py'], 'mine_fast.py exists. Pass --force'),
        (['mine.py', '-o', './mine.py', '--force'], 'is an input of this command'),
        (['mine.py', '-o', 'new.yaml'], 'must name a .py file'),
        (['absent.py'], 'neither a file nor'),
        (['broken.py', '-o', 'mine_fast.py', '--force'], 'cannot read broken.py: SyntaxError'),
        (
            ['own.py', '--to', 'device', '-o', 'mine_fast.py', '--force'],
            'cannot convert own.py: the preprocessor BoxInst',
        ),
        (['lazy-1.py'], 'lazy-1.py is no module path'),
    ],
)
def test_an_error_says_why_and_touches_no_file(arguments, message, capsys):
    files = {
        'mine.py': SETTINGS,
        'mine_fast.py': '# my notes',
        'broken.py': 'model = (',
        'own.py': SETTINGS.replace('DetDataPre', 'BoxInstDataPre'),
        'lazy-1.py': LAZY,
    }
    for name, text in files.items():
        write(name, text)
    assert main(['convert', *arguments]) == 1
    assert message in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_force_overwrites_and_a_converted_config_needs_nothing_more(capsys):
    write('mine_fast.py', '# my notes')
    assert main(['convert', write('mine.py'), '--force']) == main(['convert', 'mine_fast.py']) == 0
    assert capsys.readouterr().out.endswith('Nothing is left to convert.\n')
    assert not Path('mine_fast_fast.py').exists()


def survey(monkeypatch, capsys, *flags):
    monkeypatch.setattr(sys, 'argv', ['survey_configs.py', '--match', '[by]o[xl][io][nf]*/*r50*.py', *flags])
    runpy.run_path(str(Path(__file__).parents[2] / 'tools' / 'survey_configs.py'), run_name='__main__')
    return capsys.readouterr().out


def test_the_survey_counts_each_file(monkeypatch, capsys):
    table = survey(monkeypatch, capsys, '--to', 'device')
    assert '| converted | collate and preprocessor | 2 |' in table
    assert 'BoxInstDataPreprocessor has behaviour of its own' in table
    assert '2 of 3 detection configs convert' in table


def test_the_survey_says_how_much_is_fused(monkeypatch, capsys):
    table = survey(monkeypatch, capsys)
    assert '| converted | collate, preprocessor and half of the steps or more | 2 |' in table
    assert '| converted | only half of the steps or more | 1 |' in table
    assert 'Twins replace 5 of their 8 steps' in table and 'RandomShift 2' in table


@pytest.mark.parametrize('text', [SETTINGS, LAZY], ids=['plain', 'lazy'])
@pytest.mark.parametrize(
    'flags', [['--to', 'device'], ['--to', 'workers', '--keep', 'PackDetInputs']], ids=['device', 'workers']
)
@pytest.mark.parametrize('change', ["pipeline[1]['prob'] = 1.0", "del train_dataloader['dataset']"])
def test_a_file_that_is_out_of_date_names_its_base(text, flags, change, capsys):
    assert main(['convert', write('project/mine.py', text), *flags]) == 0
    write('project/mine.py', text + change)
    for command in ('convert', 'train'):
        assert main([command, 'project/mine_fast.py']) == 1
        said = capsys.readouterr().err
        assert ' '.join(['convert --force', *flags]) in said and said.endswith('project/mine.py.\n')


@pytest.mark.parametrize('text', [SETTINGS, LAZY], ids=['plain', 'lazy'])
def test_a_file_for_the_workers_follows_the_schedule_of_its_base(text):
    hook = SWITCH.replace('pipeline[::2]', 'pipeline')
    assert main(['convert', write('mine.py', text + hook), '--to', 'workers']) == 0
    write('mine.py', text + hook.replace('switch_epoch=2', 'switch_epoch=7'))
    cfg = Config.fromfile('mine_fast.py')
    assert cfg.custom_hooks[0].switch_epoch == 7 and cfg.custom_hooks[0].switch_pipeline[1].type == 'mmbatch.Fused'
    assert cfg.to_dict() == in_memory('mine.py', 'workers')


def test_a_config_of_mmdet_2_is_told_apart(capsys):
    write('old.py', "model = dict(type='RetinaNet')\ndata = dict(train=dict(type='CocoDataset'))")
    assert main(['convert', 'old.py']) == 1
    assert 'format of mmdet 2.x' in capsys.readouterr().err


@pytest.mark.parametrize(('wrapper', 'moves'), [('mmbatch.TiledDetector', True), ('SemiBaseDetector', False)])
def test_a_preprocessor_inside_a_wrapped_detector_is_found(wrapper, moves):
    write('mine.py', f'{SETTINGS}model = dict(type={wrapper!r}, detector=model)')
    assert main(['convert', 'mine.py', '--to', 'device']) == 0
    preprocessor = Config.fromfile('mine_fast.py').model.detector.data_preprocessor
    assert preprocessor.type == 'mmbatch.BatchPreprocessor' and ('transforms' in preprocessor) == moves
