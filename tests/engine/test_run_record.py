"""A run remembers its data, takes only weights that fit, and writes over nothing of the user's."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner import CheckpointLoader

from mmbatch.cli import main
from tests.stand_in import BOX, ColourDetector, figures_in, write_coco, write_config

pytestmark = pytest.mark.quick

GREEN_FIRST = ((1, 'green'), (2, 'red'))
WORK = Path('work')
SAVED = ('work/mine.py', 'work/epoch_1.pth')


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with ``mine.py`` and its ``data``."""
    monkeypatch.chdir(tmp_path)
    write_coco(Path('data'))
    write_config(Path('mine.py'))


def train(*arguments, config='mine.py', **options):
    return main(['train', config, '--work-dir', 'work', *arguments, *flags(options)])


def flags(options):
    return ['--cfg-options', *(f'{key.replace("__", ".")}={value}' for key, value in options.items())] * bool(options)


def evaluated(*arguments, **options):
    """The names of the images that ``test`` evaluates."""
    assert main(['test', *arguments, '--work-dir', 'tested', '--out', 'out.pkl', *flags(options)]) == 0
    return {Path(sample['img_path']).name for sample in pickle.loads(Path('out.pkl').read_bytes())}


def measured(*arguments):
    evaluated(*arguments)
    return figures_in(Path('tested'))['coco/bbox_mAP']


def one_class(name):
    return str(write_coco(Path(name), [(1, name)], [(name, BOX)]))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.glob('*') if path.is_file()}


def holds(folder, files):
    """Whether one folder within ``folder`` has all these files."""
    return any(files.items() <= contents(each).items() for each in folder.glob('*') if each.is_dir())


def load(path):
    return CheckpointLoader.load_checkpoint(str(path))


def without_record(path):
    """As an earlier release saved it."""
    content = load(path)
    content['meta'].pop('mmbatch_data', None)
    torch.save(content, path)


def as_mmdets_script(config, **settings):
    cfg = Config.fromfile(config)
    cfg.merge_from_dict({'work_dir': 'work', 'launcher': 'none', **settings})
    return RUNNERS.build(cfg)


def test_a_new_run_moves_the_earlier_one_beside_its_log():
    best = {'default_hooks.checkpoint.save_best': 'auto'}
    assert train('--data', one_class('red'), train_cfg__max_epochs=2, **best) == 0
    (log_folder,) = WORK.glob('2*')
    earlier = contents(WORK)
    del earlier['last_checkpoint']
    assert len(earlier) == 6
    (WORK / 'pretrained.pth').write_text('mine')

    assert train('--data', one_class('green'), config=write_config(Path('other.py'))) == 0
    assert earlier.items() <= contents(log_folder).items()
    results = {'best_coco_bbox_mAP_epoch_1.pth', 'classes.csv', 'results.csv'}
    assert set(contents(WORK)) == {'epoch_1.pth', 'last_checkpoint', 'other.py', 'pretrained.pth', *results}
    assert load(SAVED[1])['meta']['dataset_meta']['classes'] == ('green',)


def test_fine_tuning_into_the_same_folder_keeps_what_it_starts_from(capsys):
    assert train('--data', 'data') == 0
    earlier = {name: contents(WORK)[name] for name in ('mine.py', 'epoch_1.pth')}
    assert train('--data', one_class('green'), load_from=SAVED[1]) == 0
    assert holds(WORK, earlier)
    assert Path(Config.fromfile(SAVED[0]).load_from).read_bytes() == earlier['epoch_1.pth']
    assert "gives 87.0% of the model's weights" in capsys.readouterr().out


def test_checkpoints_in_an_out_dir_are_kept_too():
    assert train(default_hooks__checkpoint__out_dir='store') == 0
    earlier = contents(Path('store/work'))
    assert train(default_hooks__checkpoint__out_dir='store', randomness__seed=1) == 0
    assert holds(Path('store/work'), earlier)


@pytest.mark.parametrize('is_base', [False, True])
def test_a_config_in_the_work_folder_is_never_written_over(is_base):
    config = write_config(WORK / 'mine.py')
    written = Path(config).read_bytes()
    if is_base:
        Path(config := 'mine.py').write_text("_base_ = 'work/mine.py'")
    assert train('--fast', config=config) == 0
    assert (WORK / 'mine.py').read_bytes() == written
    (saved,) = WORK.glob('*/mine.py')
    assert 'Fused' in saved.read_text()


@pytest.mark.slow
def test_two_ranks_fine_tune_into_the_folder_of_their_checkpoint():
    assert train('--data', 'data') == 0
    earlier = {name: contents(WORK)[name] for name in ('mine.py', 'epoch_1.pth')}
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        port = probe.getsockname()[1]
    root = Path(__file__).parents[2]
    environment = dict(os.environ, PYTHON=sys.executable, PYTHONPATH=str(root), PORT=str(port), GLOO_SOCKET_IFNAME='lo')
    arguments = ['mine.py', '2', '--data', 'data', '--work-dir', 'work', *flags(dict(load_from=SAVED[1]))]
    subprocess.run(['bash', root / 'tools/dist_train.sh', *arguments], env=environment, check=True, timeout=400)
    assert holds(WORK, earlier)
    assert load(SAVED[1])['meta']['mmbatch_data']['classes'] == ('red', 'green')


def test_a_run_that_fails_to_start_changes_nothing():
    assert train() == 0
    earlier = contents(WORK)
    assert train(load_from='absent.pth') == 1
    assert contents(WORK) == earlier


def test_resuming_from_an_earlier_epoch_keeps_the_later_ones():
    assert train(train_cfg__max_epochs=3) == 0
    earlier = contents(WORK)
    assert train('--resume', SAVED[1], train_cfg__max_epochs=2) == 0
    assert holds(WORK, {name: earlier[name] for name in ('epoch_2.pth', 'epoch_3.pth', 'mine.py')})
    results = {'best_coco_bbox_mAP_epoch_2.pth', 'classes.csv', 'results.csv'}
    assert set(contents(WORK)) == {'epoch_1.pth', 'epoch_2.pth', 'last_checkpoint', 'mine.py', *results}
    assert not Config.fromfile(SAVED[0]).resume


def test_resuming_in_a_copy_leaves_the_originals_best_checkpoint():
    options = {'default_hooks.checkpoint.save_best': 'coco/bbox_mAP', 'default_hooks.checkpoint.rule': 'greater'}
    assert train(model__test_cfg__max_per_img=1, **options) == 0
    earlier = contents(WORK)
    shutil.copytree(WORK, 'copy')
    assert train('--work-dir', 'copy', '--resume', train_cfg__max_epochs=2, **options) == 0
    assert contents(WORK) == earlier
    assert [path.name for path in Path('copy').glob('best*')] == ['best_coco_bbox_mAP_epoch_2.pth']


def test_test_and_demo_write_over_no_input(capsys):
    assert train() == 0
    images = contents(Path('data/images'))
    hook = flags({'default_hooks.visualization.type': 'DetVisualizationHook', 'visualizer.type': 'DetLocalVisualizer'})
    assert main(['test', *SAVED, '--show-dir', str(Path('data/images').absolute()), *hook]) == 1
    assert 'Choose another --show-dir' in capsys.readouterr().err
    assert contents(Path('data/images')) == images

    shutil.copy('data/val.json', 'data/val.bbox.json')
    options = dict(test_evaluator__ann_file='data/val.bbox.json', test_evaluator__outfile_prefix='data/val')
    assert main(['test', *SAVED, *flags(options)]) == 1
    assert 'is an input' in capsys.readouterr().err

    shutil.copytree('data', 'demo/shapes')
    assert main(['demo', '--work-dir', 'demo', '--images', '1', '--epochs', '1']) == 1
    assert contents(Path('demo/shapes')) == contents(Path('data'))


def test_test_and_resume_keep_to_the_images_that_were_set_aside():
    write_coco(Path('all'), train=50)
    assert train('--data', 'all', coco_folder__val_share=0.1, train_dataloader__batch_size=64) == 0
    validated = evaluated(*SAVED)
    assert len(validated) == 5
    assert evaluated(*SAVED, '--data', 'all') == validated

    write_coco(Path('all'), train=62)
    assert evaluated(*SAVED) == validated
    assert evaluated(*SAVED, '--data', 'all', coco_folder__val_share=0.2) == validated
    runner = as_mmdets_script(SAVED[0], resume=True, **{'train_cfg.max_epochs': 2})
    runner.train()
    dataset = runner.train_dataloader.dataset
    trained = {Path(dataset.get_data_info(index)['img_path']).name for index in range(len(dataset))}
    assert len(trained) == 57 and trained.isdisjoint(validated)
    assert evaluated(SAVED[0], 'work/epoch_2.pth') == validated


def test_a_checkpoint_without_a_record_keeps_its_share():
    write_coco(Path('all'), train=10)
    assert train('--data', 'all', coco_folder__val_share=0.1) == 0
    validated = evaluated(*SAVED)
    without_record(SAVED[1])
    assert evaluated(*SAVED, '--data', 'all', coco_folder__val_share=0.2) == validated


def test_images_that_were_trained_on_are_not_evaluated_after_a_new_split(capsys):
    assert train('--data', 'data') == 0
    labels = Path('data/val.json')
    labels.write_text(labels.read_text().replace('val0.png', 'train0.png'))
    assert main(['test', *SAVED]) == 1
    assert 'was trained on 1 of the 2 test images' in capsys.readouterr().err


def test_the_config_from_before_data_predicts_as_many_objects_as_the_run_did():
    write_config(Path('mine.py'), more="model['test_cfg']['max_per_img'] = 1")
    assert train('--data', 'data') == 0
    for output, options, count in (('all', {}, 2), ('one', dict(model__test_cfg__max_per_img=1), 1)):
        assert main(['predict', 'mine.py', SAVED[1], 'data/images/val0.png', '-o', output, *flags(options)]) == 0
        assert Path(output, 'detections.json').read_text().count('"score"') == count


def test_labels_are_named_in_the_order_in_which_they_were_learnt():
    write_config(Path('mine.py'), classes=('green', 'red'))
    assert train('--fast') == 0
    assert main(['predict', *SAVED, str(one_class('red')) + '/images/val0.png', '-o', 'found']) == 0
    assert 'green' not in json.dumps(json.loads(Path('found/detections.json').read_text())['images'])
    assert load(SAVED[1])['meta']['dataset_meta']['classes'] == ('red', 'green')


@pytest.mark.parametrize('data', [['--data', 'data'], []], ids=['folder', 'stock dataset'])
def test_labels_that_were_exported_in_another_order_are_tested_by_name(data):
    assert train(*data) == 0
    write_coco(Path('data'), GREEN_FIRST)
    assert measured(*SAVED) == 1


def test_a_validation_file_in_another_order_is_measured_by_name():
    write_coco(Path('data'), GREEN_FIRST, val=2)
    assert train() == 0
    assert figures_in(WORK)['coco/bbox_mAP'] == 1


def test_a_resumed_run_keeps_the_order_of_its_labels(capsys):
    assert train() == 0
    write_coco(Path('data'), GREEN_FIRST)
    assert train('--resume', train_cfg__max_epochs=2) == 1
    assert "in the order 'red', 'green'" in capsys.readouterr().err
    assert train('--resume', '--data', 'data', train_cfg__max_epochs=2) == 0
    votes = load('work/epoch_2.pth')['state_dict']['bbox_head.conv_cls.weight']
    assert votes.tolist() == [[0, 0, 4], [0, 4, 0]]


@pytest.mark.parametrize('has_record', [True, False])
def test_a_run_does_not_resume_on_other_classes(has_record, capsys):
    assert train('--data', one_class('red'), '--resume') == 0
    if not has_record:
        without_record(SAVED[1])
    earlier = contents(WORK)
    assert train('--data', one_class('green'), '--resume') == 1
    assert "classes 'red', and this data has 'green'" in capsys.readouterr().err
    assert contents(WORK) == earlier


def test_a_run_does_not_resume_on_other_images_of_the_same_classes(capsys):
    assert train('--data', 'data') == 0
    assert train('--data', str(write_coco(Path('larger'), size=(200, 200))), '--resume') == 1
    assert 'trained on none of these training images' in capsys.readouterr().err


def test_test_sizes_the_heads_for_the_checkpoint(capsys):
    assert train('--data', one_class('red')) == 0
    config = write_config(Path('large.py'), 'red', ['red'], "model['bbox_head']['num_classes'] = 80")
    evaluated(config, SAVED[1])
    assert 'size mismatch' not in capsys.readouterr().out
    assert figures_in(Path('tested'))['coco/bbox_mAP'] == 1

    assert main(['test', write_config(Path('green.py'), one_class('green'), ['green']), SAVED[1]]) == 1
    assert "has learnt only 'red'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ('weights', 'cause'),
    [
        ({'stem.weight': (4, 4)}, 'it lacks 3 weights'),
        ({'backbone.weight': (8, 4), 'backbone.bias': (8,), 'bbox_head.conv_cls.weight': (2, 3)}, 'another shape'),
        ({'backbone.weight': (4, 4), 'backbone.bias': (4,), 'roi_head.weight': (2, 3)}, 'it lacks 1 weights'),
    ],
    ids=['other names', 'wider', 'other head'],
)
def test_another_models_weights_are_refused(weights, cause, capsys):
    torch.save(dict(state_dict={name: torch.ones(shape) for name, shape in weights.items()}), 'other.pth')
    assert train(load_from='other.pth') == 1
    assert cause in capsys.readouterr().err
    assert main(['test', 'mine.py', 'other.pth']) == 1
    assert cause in capsys.readouterr().err


def test_the_way_on_takes_the_weights_that_fit(capsys, monkeypatch):
    def with_init_cfg(model, init_cfg=None, **settings):
        build(model, **settings)
        model.init_cfg = init_cfg

    build = ColourDetector.__init__
    monkeypatch.setattr(ColourDetector, '__init__', with_init_cfg)
    torch.save({'backbone.bias': torch.ones(4), 'other.weight': torch.ones(9)}, 'other.pth')
    assert train(load_from='other.pth') == 1
    assert train('--cfg-options', *capsys.readouterr().err.split(' set ')[-1].split()) == 0
    assert load(SAVED[1])['state_dict']['backbone.bias'].tolist() == [1] * 4


def test_a_class_layer_may_have_its_classes_in_any_dimension(monkeypatch):
    def with_a_bias_like_yolov7s(model, **settings):
        build(model, **settings)
        model.bbox_head.implicit = torch.nn.Parameter(torch.ones(1, settings['bbox_head']['num_classes'], 1, 1))

    build = ColourDetector.__init__
    monkeypatch.setattr(ColourDetector, '__init__', with_a_bias_like_yolov7s)
    assert train('--data', one_class('red')) == 0
    assert train(load_from=SAVED[1]) == 0
    assert load(SAVED[1])['state_dict']['bbox_head.implicit'].shape == (1, 2, 1, 1)


def test_fine_tuning_may_add_a_head():
    torch.save({'backbone.weight': torch.ones(4, 4), 'backbone.bias': torch.ones(4)}, 'backbone.pth')
    assert train(load_from='backbone.pth') == 0
    assert load(SAVED[1])['state_dict']['backbone.bias'].tolist() == [1] * 4


@pytest.mark.parametrize(
    ('classes', 'options'),
    [
        (['Red'], {}),
        (['Red'], dict(train_dataloader__dataset__filter_cfg__filter_empty_gt=True)),
        (['Red', 'green'], {}),
    ],
    ids=['none left', 'no image left', 'some left'],
)
def test_a_misspelt_class_stops_the_run(classes, options, capsys):
    write_config(Path('mine.py'), classes=classes)
    assert train(**options) == 1
    assert 'metainfo' in capsys.readouterr().err


def test_mmdets_own_scripts_keep_the_rules():
    write_config(Path('mine.py'), more="runner_type = 'mmbatch.CocoFolderRunner'\ncoco_folder = dict(root='data')")
    as_mmdets_script('mine.py').train()
    earlier = {name: contents(WORK)[name] for name in ('mine.py', 'epoch_1.pth')}
    write_coco(Path('data'), GREEN_FIRST)
    assert as_mmdets_script('mine.py', load_from=SAVED[1]).test()['coco/bbox_mAP'] == 1
    as_mmdets_script('mine.py').train()
    assert holds(WORK, earlier)
