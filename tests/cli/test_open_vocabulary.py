"""An open-vocabulary model's route, from a data folder to a prompt and an export."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from mmengine.config import Config
from mmengine.registry import DATASETS, init_default_scope

from mmbatch._utils import InputError, configs_in, innermost_datasets
from mmbatch.cli import main
from mmbatch.config import load_config
from mmbatch.datasets import class_texts
from tests.cli.trained import predicted
from tests.stand_in import BOX, figures_in, paint, write_coco, write_config

TEXTS = [['crimson', 'cherry'], ['lime', 'grass']]
CLASSES = ('red_cell', 'platelet')


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def world(monkeypatch):
    """The stand-ins, with their config in ``world.py``, a folder in ``data`` and its phrases in ``texts.json``."""
    pytest.importorskip('mmyolo')
    from tests import open_vocabulary

    open_vocabulary.install(monkeypatch)
    Path('world.py').write_text(open_vocabulary.CONFIG)
    Path('texts.json').write_text(json.dumps(TEXTS))
    write_coco(Path('data'), train=8, val=2)
    return open_vocabulary


def train(*flags):
    assert main(['train', 'world.py', '--data', 'data', '--work-dir', 'run', *flags]) == 0
    return 'run/world.py', 'run/epoch_2.pth'


def with_data(root='data', **options):
    return load_config('world.py', {'coco_folder.root': root, 'coco_folder.override': True, **options})


def shown(batches):
    return {text for batch in batches for texts in batch['texts'] for text in texts}


def found(content):
    return {each['class']: each['box'] for each in content['images'][0]['detections']}


@pytest.mark.parametrize('flags', [[], ['--fast']])
def test_each_box_has_the_text_of_its_class(world, flags):
    """The stand-in checks that in each step, through mosaic and mixup and after the switch of pipelines."""
    config, _ = train('--texts', 'texts.json', *flags)
    assert ('YOLOMosaic' in Path(config).read_text()) == bool(flags)
    assert shown(world.BATCHES) == {'crimson', 'cherry', 'lime', 'grass'}
    assert max(len(batch['bboxes_labels']) for batch in world.BATCHES) > 16  # More than two mosaics have.
    assert all(batch['is_detection'].tolist() == [1, 1] for batch in world.BATCHES)
    assert figures_in(Path('run'))['coco/bbox_mAP'] == 1


def test_the_texts_travel_with_the_run(world):
    run = train('--texts', 'texts.json', '--fast')
    Path('texts.json').write_text(json.dumps([['lime'], ['ruby']]))  # For another run.
    assert main(['test', *run, '--work-dir', 'kept']) == 0
    assert figures_in(Path('kept'))['coco/bbox_mAP'] == 1
    assert main(['test', *run, '--data', 'data', '--texts', 'texts.json', '--work-dir', 'swapped']) == 0
    assert figures_in(Path('swapped'))['coco/bbox_mAP'] == 0
    world.BATCHES.clear()
    assert main(['train', run[0], '--resume', '--cfg-options', 'train_cfg.max_epochs=3']) == 0
    assert shown(world.BATCHES) == {'crimson', 'cherry', 'lime', 'grass'}

    shutil.move('data', 'moved')
    Path('texts.json').unlink()
    image = paint(Path('new.png'), [('red', BOX), ('blue', (70, 10, 90, 25))])
    for config in (run[0], 'world.py'):
        content = predicted((config, run[1]), image, Path('out'))
        assert content['prompt'] == ['crimson', 'lime']
        assert found(content) == {'red': list(BOX)}
    content = predicted(run, image, Path('out'), '--prompt', ' blue,ruby . green, blue,')
    assert content['classes'] == ['blue', 'ruby', 'green']
    assert found(content) == {'blue': [70, 10, 90, 25], 'ruby': list(BOX)}

    assert main(['export', *run, '-o', 'first']) == 0
    shutil.move('first', 'export')
    assert 'mmbatch' not in Path('export/config.py').read_text()
    assert predicted(('export/config.py', 'export/weights.pth'), image, Path('out'))['prompt'] == ['crimson', 'lime']
    shutil.move('moved', 'data')
    init_default_scope('mmyolo')
    cfg = Config.fromfile('export/config.py')
    assert DATASETS.build(cfg.test_dataloader.dataset)[0]['data_samples'].texts == ['crimson', 'lime']
    training_set = DATASETS.build(cfg.train_dataloader.dataset)
    assert training_set.class_texts == TEXTS
    assert training_set[0]['data_samples'].is_detection == 1


def test_a_converted_config_keeps_the_texts(world):
    assert main(['convert', 'world.py', '--data', 'data', '--texts', 'texts.json', '-o', 'fast.py']) == 0
    assert main(['preview', 'fast.py', '-o', 'preview.jpg']) == 0
    assert main(['train', 'fast.py', '--epochs', '1', '--work-dir', 'run']) == 0
    assert shown(world.BATCHES) == {'crimson', 'cherry', 'lime', 'grass'}


def test_a_phrase_that_the_model_would_skip_is_refused(world, monkeypatch, capsys):
    run = train()
    detector = world.YOLOWorldDetector
    tokens = {1: [1], 2: []}  # As Grounding DINO gives them, where the second phrase lies past its limit.
    monkeypatch.setattr(detector, 'get_tokens_positive_and_prompts', lambda *_: [tokens], raising=False)
    monkeypatch.setattr(detector, 'language_model', SimpleNamespace(max_tokens=256), raising=False)
    assert main(['predict', *run, 'data/images', '--prompt', 'red, blue']) != 0
    assert "would read no word of the phrase 'blue'" in capsys.readouterr().err


def test_the_names_are_the_texts_and_a_test_may_have_other_classes(world):
    run = train()
    assert shown(world.BATCHES) == {'red', 'green'}
    write_coco(Path('other'), [(1, 'blue')], [('blue', BOX)], size=(90, 100), val=2)
    assert main(['test', *run, '--data', 'other', '--work-dir', 'tested']) == 0
    assert figures_in(Path('tested'))['coco/bbox_mAP'] == 1


@pytest.mark.parametrize(
    ('count', 'options', 'per_image'), [(2, {}, 2), (100, {}, 80), (100, {'num_training_classes': 30}, 30)]
)
def test_the_counts_of_texts_follow(world, count, options, per_image):
    others = [(number, f'class {number}') for number in range(3, count + 1)]
    write_coco(Path('many'), [(1, 'red'), (2, 'green'), *others])
    cfg = with_data('many', **options)
    assert (cfg.model.num_train_classes, cfg.model.num_test_classes) == (per_image, count)
    assert cfg.model.bbox_head.head_module.num_classes == per_image
    steps = [step for step in configs_in([cfg.train_dataloader, cfg.custom_hooks]) if step['type'] == 'RandomLoadText']
    assert [(step['max_num_samples'], step['num_neg_samples']) for step in steps] == [(per_image, (count, count))] * 2


def test_stored_embeddings_of_other_classes_are_refused(world):
    with pytest.raises(InputError, match='stored embeddings of 1203 texts, and the data has 2 classes'):
        with_data(**{'model.backbone.text_model': None, 'model.embedding_path': 'coco.npy'})


def test_grounding_dino_is_prompted_with_the_first_phrases():
    write_coco(Path('data'))
    Path('texts.json').write_text(json.dumps(TEXTS))
    options = {'coco_folder.root': 'data', 'coco_folder.override': True, 'coco_folder.texts': 'texts.json'}
    cfg = load_config('grounding_dino', options)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        (dataset,) = innermost_datasets(loader.dataset)
        assert DATASETS.build({**dataset, 'pipeline': []})[0]['text'] == ('crimson', 'lime')


@pytest.mark.parametrize(
    ('command', 'message'),
    [
        (['predict', 'closed.py', 'absent.pth', 'data/images', '--prompt', 'red'], 'ColourDetector .* no text encoder'),
        (['predict', 'closed.py', 'absent.pth', 'data/images', '--prompt', ' , '], '--prompt has no phrase'),
        (['train', 'closed.py', '--data', 'data', '--texts', 'texts.json'], '--texts needs an open-vocabulary model'),
        (['train', 'closed.py', '--texts', 'texts.json'], '--texts needs --data'),
    ],
)
def test_refusals_come_at_the_start(command, message, capsys):
    write_coco(Path('data'))
    write_config(Path('closed.py'))
    assert main(command) != 0
    assert re.search(message, capsys.readouterr().err)
    assert {path.name for path in Path().iterdir()} == {'data', 'closed.py'}


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
@pytest.mark.parametrize(
    ('content', 'expected'),
    [
        ([['红细胞', 'disc'], 'speck'], [('红细胞', 'disc'), ('speck',)]),
        ([['Platelet'], ['disc', 'red cell']], [('disc', 'red cell'), ('Platelet',)]),
        ({'platelet': ['speck']}, [('red_cell',), ('speck',)]),
    ],
)
def test_a_file_of_texts(content, expected, encoding):
    Path('texts.json').write_text(json.dumps(content, ensure_ascii=False), encoding)
    assert list(class_texts(CLASSES, 'texts.json').items()) == list(zip(CLASSES, expected))


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('red cell\nplatelet', 'must be JSON'),
        ('3', 'must hold a list'),
        ('[["disc"]]', 'has 1 entries, and the data has 2 classes'),
        ('[["disc"], []]', r'has \[\] in the place'),
        ('[["disc"], [" "]]', 'in the place of the phrases'),
        ('[["platelet"], ["disc"]]', "entry 1 .* names the class 'platelet', but stands in the place of 'red_cell'"),
        ('[["disc"], ["disc"]]', 'the same phrases'),
        ('{"RBC": ["disc"]}', "has texts for 'RBC', but the classes are"),
    ],
)
def test_a_faulty_file_of_texts(text, message):
    Path('texts.json').write_text(text)
    with pytest.raises(InputError, match=message):
        class_texts(CLASSES, 'texts.json')
