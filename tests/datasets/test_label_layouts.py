"""YOLO's, VOC's and LabelMe's labels give what the same labels give as COCO, in every layout."""

import json
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS

from mmbatch._utils import InputError
from mmbatch.config.data import expand_coco_folder
from tests.labels import CLASSES, IMAGES, write, write_coco, write_image, write_paired

pytestmark = pytest.mark.quick

NAMES = 'names: [007, a <b> & 细胞, no]\n'
NAME_MAP = 'names:\n  2: no\n  0: 007\n  1: a <b> & 细胞\n'
NAME_LINES = '\n'.join(CLASSES)
ULTRALYTICS = ('images/{split}/{stem}.png', 'labels/{split}/{stem}.txt')
DEVKIT = ('JPEGImages/{stem}.png', 'Annotations/{stem}.xml')
ROBOFLOW_FOLDERS = ('train', 'valid')
ROBOFLOW_YAML = f'train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 3\n{NAMES}'
LAYOUTS = {
    'ultralytics': (ULTRALYTICS, dict(files={'data.yaml': f'train: images/train\nval: images/val\n{NAME_MAP}'})),
    'the path of another machine': (
        ULTRALYTICS,
        dict(files={'pets.yml': f'path: C:\\Users\\me\\pets\ntrain: images\\train\nval: /content/images/val\n{NAMES}'}),
    ),
    'Roboflow': (
        ('{split}/images/{stem}.png', '{split}/labels/{stem}.txt'),
        dict(files={'data.yaml': ROBOFLOW_YAML, 'README.roboflow.txt': 'Hello'}, folders=ROBOFLOW_FOLDERS),
    ),
    'LabelMe': (('{split}/{stem}.png', '{split}/{stem}.json'), {}),
    'LabelMe with a folder for its output': (('images/{split}/{stem}.png', 'annotations/{split}/{stem}.json'), {}),
    'lists of files': (
        ('images/{stem}.png', 'labels/{stem}.txt'),
        dict(
            files={'data.yaml': f'train: [train.txt]\nval: val.txt\n{NAMES}'},
            lists='{split}.txt',
            entry='./images/{stem}.png',
        ),
    ),
    'classes.txt': (ULTRALYTICS, dict(files={'classes.txt': NAME_LINES})),
    'labelImg': (
        ('{split}/{stem}.PNG', '{split}/{stem}.txt'),
        dict(files={'train/classes.txt': NAME_LINES, 'val/classes.txt': NAME_LINES}),
    ),
    'Darknet': (
        ('obj_{split}_data/{stem}.png', 'obj_{split}_data/{stem}.txt'),
        dict(files={'obj.names': NAME_LINES}, lists='{split}.txt', entry='data/obj_{split}_data/{stem}.png'),
    ),
    'the devkit': (
        tuple(f'VOCdevkit/VOC2007/{path}' for path in DEVKIT),
        dict(lists='VOCdevkit/VOC2007/ImageSets/Main/{split}.txt'),
    ),
    'a year of the devkit': (DEVKIT, dict(lists='ImageSets/Main/{split}.txt')),
    'XML beside the images': (('{split}/{stem}.png', '{split}/{stem}.xml'), dict(folders=ROBOFLOW_FOLDERS)),
    'XML in a folder of its own': (('{split}/images/{stem}.png', '{split}/annotations/{stem}.xml'), {}),
}
PIPELINE = [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations'), dict(type='mmdet.PackDetInputs')]


def laid_out(name, root):
    paths, options = LAYOUTS[name]
    return write_paired(root, *paths, **options)


def expanded(root, **settings):
    """The least config that has datasets and a metric, and what ``--data`` says of it."""
    dataset = dict(type='mmdet.CocoDataset', ann_file='coco.json', pipeline=PIPELINE)
    loaders = {f'{split}_dataloader': dict(dataset=dict(dataset)) for split in IMAGES}
    folder = dict(root=str(root), override=True, **settings)
    cfg = Config(dict(loaders, coco_folder=folder, val_evaluator=dict(type='mmdet.CocoMetric')))
    return cfg, expand_coco_folder(cfg)


def datasets_in(root, **settings):
    cfg, _ = expanded(root, **settings)
    return [DATASETS.build(cfg[f'{split}_dataloader'].dataset) for split in IMAGES]


def contents(dataset):
    """All that the model gets."""
    samples = [dataset[index] for index in range(len(dataset))]
    truths = [sample['data_samples'].gt_instances for sample in samples]
    pixels = [(sample['inputs'].shape, sample['inputs'].numpy().tobytes()) for sample in samples]
    targets = [(truth.bboxes.tensor.tolist(), truth.labels.tolist()) for truth in truths]
    return dataset.metainfo['classes'], pixels, targets


@pytest.fixture(scope='module')
def as_coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp('coco'))


@pytest.mark.parametrize('layout', LAYOUTS)
def test_the_samples_are_those_of_coco(layout, as_coco, tmp_path):
    found = list(map(contents, datasets_in(laid_out(layout, tmp_path / '[my] photos'))))
    assert found == list(map(contents, datasets_in(as_coco)))
    assert found[0][0] == CLASSES
    assert found[0][2][0] == ([[10, 12, 40, 50], [50, 0, 96, 31]], [0, 2])


def scores_in(root):
    """Those of the true boxes, each moved by more than the one before."""
    cfg, _ = expanded(root)
    dataset = DATASETS.build(cfg.val_dataloader.dataset)
    metric = METRICS.build(dict(cfg.val_evaluator, classwise=True))
    metric.dataset_meta = dataset.metainfo
    for index, (_, objects) in enumerate(IMAGES['val']):
        rows = torch.tensor(objects)
        steps = torch.arange(1, len(rows) + 1)
        found = dict(bboxes=rows[:, 1:] + 1.5 * steps[:, None], labels=rows[:, 0], scores=1 / (steps + index + 0.5))
        metric.process({}, [dict(dataset[index]['data_samples'].metainfo, pred_instances=found)])
    return metric.evaluate(len(dataset))


@pytest.mark.parametrize('layout', ['ultralytics', 'the devkit', 'LabelMe'])
def test_the_map_is_that_of_coco(layout, as_coco, tmp_path):
    scores = scores_in(laid_out(layout, tmp_path))
    assert scores == scores_in(as_coco)
    assert 0.2 < scores['coco/bbox_mAP'] < 0.8


def test_a_yaml_file_may_be_named_and_its_download_is_never_run(tmp_path):
    mark = tmp_path / 'downloaded'
    script = json.dumps(f'open({str(mark)!r}, "w")')
    swapped = f'train: images/val\nval: images/train\ndownload: {script}\n{NAMES}'
    file = write(laid_out('ultralytics', tmp_path) / 'swapped.yaml', swapped)
    assert list(map(len, datasets_in(file))) == [2, 3]

    write(file, swapped.replace('images/', 'absent/a_'))
    with pytest.raises(InputError, match=r'swapped\.yaml gives train: absent/a_val, which does not exist'):
        expanded(file)
    assert not mark.exists()


def test_labels_elsewhere_are_named(as_coco, tmp_path):
    write_paired(tmp_path, 'photos/{split}/{stem}.png', 'drawn/june/{split}/{stem}.txt', {'my.names': NAME_LINES})
    with pytest.raises(
        InputError, match=r'It has 5 images in photos/train.*5 \.txt files in drawn/june/train.*_images'
    ):
        expanded(tmp_path)
    settings = dict(
        train='drawn/june/train', train_images='photos/train', val='drawn/june/val', val_images='photos/val'
    )
    assert list(map(contents, datasets_in(tmp_path, **settings))) == list(map(contents, datasets_in(as_coco)))


def test_an_image_without_a_label_file_is_background_but_a_split_needs_labels(tmp_path, capsys):
    root = laid_out('ultralytics', tmp_path)
    write_image(root / 'images/train/zero.png')
    write(root / 'labels/train/lost.txt', '0 0.5 0.5 0.2 0.2')
    assert contents(datasets_in(root)[0])[2][-1] == ([], [])
    said = capsys.readouterr().out
    assert 'count as background: images/train/zero.png' in said and 'not read: labels/train/lost.txt' in said

    for file in (root / 'labels/val').iterdir():
        file.write_text('')
    with pytest.raises(InputError, match=r'2 label files of .*val have not one object'):
        expanded(root)
    (root / 'labels/val').rename(root / 'labels/other')
    with pytest.raises(InputError, match=r'val has 2 images, but no labels.*val0\.txt'):
        expanded(root)


@pytest.mark.parametrize('suffix', ['txt', 'xml'])
def test_one_split_is_divided_only_on_request(suffix, tmp_path):
    write_paired(tmp_path, 'images/{stem}.png', f'labels/{{stem}}.{suffix}', {'classes.txt': NAME_LINES})
    with pytest.raises(InputError, match=r'no val annotations.*val_share=0\.2'):
        expanded(tmp_path)
    parts = datasets_in(tmp_path, val_share=0.4)
    train, val = ({Path(each.get_data_info(i)['img_path']).stem for i in range(len(each))} for each in parts)
    assert (len(train), len(val), len(train | val)) == (3, 2, 5)


def test_folders_that_number_their_classes_differently_are_matched_by_name(tmp_path):
    root = laid_out('labelImg', tmp_path)
    write(root / 'val/classes.txt', '\n'.join(reversed(CLASSES)))
    assert contents(datasets_in(root)[1])[2][0][1] == [0, 1, 2]


def test_an_export_within_another_has_its_own_images(tmp_path):
    write_paired(tmp_path, *LAYOUTS['Roboflow'][0], folders=('valid', 'train'))
    assert list(map(len, datasets_in(laid_out('Roboflow', tmp_path / 'inner')))) == [3, 2]


def test_the_yaml_keeps_its_splits_and_a_count_gives_way_to_names(tmp_path):
    write(laid_out('classes.txt', tmp_path) / 'data.yaml', 'train: images/train\nval: images/val\nnc: 3')
    found = datasets_in(tmp_path, images='images')
    assert list(map(len, found)) == [3, 2] and found[0].metainfo['classes'] == CLASSES


@pytest.mark.parametrize(
    ('layout', 'files', 'message'),
    [
        ('ultralytics', {'labels/val/classes.txt': 'no\n007'}, r'data\.yaml and .*classes\.txt differ'),
        (
            'XML beside the images',
            {'train/b.png': '', 'train/b.txt': ''},
            'only a file in another format: train/b.txt',
        ),
        ('XML beside the images', {'data.yaml': 'names: [a]'}, "'007' is not in"),
    ],
)
def test_files_that_contradict_each_other_are_refused(layout, files, message, tmp_path):
    root = laid_out(layout, tmp_path)
    for name, content in files.items():
        write(root / name, content)
    with pytest.raises(InputError, match=message):
        expanded(root)


def test_a_folder_without_names_does_not_add_classes(tmp_path):
    write_paired(tmp_path, '{split}/{stem}/a.png', '{split}/{stem}/a.txt', {'train/train0/classes.txt': NAME_LINES})
    with pytest.raises(InputError, match='nothing names those of train/train1'):
        expanded(tmp_path)


@pytest.mark.parametrize('folder', ['{stem}/images/{split}', '{split}_set/images'])
def test_splits_that_are_not_recognised_are_never_joined(folder, tmp_path):
    write_paired(tmp_path, folder + '/{stem}.png', folder.replace('images', 'labels') + '/{stem}.txt')
    with pytest.raises(InputError, match=r'no train annotations.* 5 images in .*subfolder'):
        expanded(tmp_path, val_share=0.2)


def test_labels_without_their_images_are_told(tmp_path):
    write(tmp_path / 'labels/a.txt', '0 0.5 0.5 1 1')
    write(tmp_path / 'notes.json', '{"categories": []}')
    with pytest.raises(InputError, match=r'1 \.txt files in labels; no images'):
        expanded(tmp_path)


def test_validating_on_the_training_images_is_pointed_out(tmp_path):
    write(laid_out('ultralytics', tmp_path) / 'data.yaml', f'train: images/train\nval: images/train\n{NAMES}')
    assert 'has images that are trained on' in expanded(tmp_path)[1]


@pytest.mark.parametrize(
    ('file', 'content', 'expected'),
    [
        ('labels/train/train1.txt', '2 0.5 0.5 1 1', ([[0, 0, 67, 91]], [2])),
        ('data.yaml', 'train: images/train\nval: images/val\nnames: [a, b, c]', None),
    ],
)
def test_the_cache_follows_an_edit(file, content, expected, tmp_path):
    def read():
        cfg, _ = expanded(root)
        return contents(DATASETS.build(dict(cfg.train_dataloader.dataset, cache=str(tmp_path / 'cache'))))

    root = laid_out('ultralytics', tmp_path / 'data')
    assert read() == read() and any((tmp_path / 'cache').iterdir())
    write(root / file, content)
    classes, _, targets = read()
    assert targets[1] == expected if expected else classes == ('a', 'b', 'c')
