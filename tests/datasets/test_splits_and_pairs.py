"""Which images are in which split, and which label file each has. Evidence decides, or the reading stops."""

import json
import os
import shutil
import tracemalloc
from pathlib import Path

import pytest
from mmengine.config import Config
from mmengine.registry import DATASETS
from PIL import Image

from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.config.data import expand_coco_folder
from mmbatch.datasets.labels import FORMATS, LabelledObject, images_under
from mmbatch.datasets.labels.formats._reader import LabelFile, Reader
from tests import stand_in
from tests.labels import voc_text, write, write_image

ROW = '0 0.5 0.5 0.5 0.5\n'
TWO_ROWS = ROW + '0 0.2 0.2 0.2 0.2\n'
YAML = 'train: images/train\nval: images/val\nnames: [red]\n'
SPLIT = 'images/train/a.png labels/train/a.txt images/val/b.png labels/val/b.txt'
TEST = 'images/test/c.png labels/test/c.txt'
DEVKIT = ' '.join(f'JPEGImages/{name}.png Annotations/{name}.xml' for name in 'abcd')
SIZE = (8, 8)

needs_links = pytest.mark.skipif(os.name == 'nt', reason='Windows needs a privilege to make links.')


def lay_out(root, names, contents=None):
    """Write an image, or a label file of one object, for each of the paths in ``names``."""
    for name in names.split():
        if name.endswith('.png'):
            write_image(root / name, SIZE)
        else:
            write(root / name, ROW if name.endswith('.txt') else voc_text(SIZE, [(0, 2, 2, 6, 6)], ['red']))
    for name, content in (contents or {}).items():
        write(root / name, content)
    return root


def coco(*file_names):
    images = [dict(id=number, file_name=str(name)) for number, name in enumerate(file_names)]
    objects = [dict(id=each['id'] + 1, image_id=each['id'], category_id=1, bbox=[2, 2, 4, 4]) for each in images]
    return json.dumps(dict(images=images, annotations=objects, categories=[dict(id=1, name='red')]))


def read(root, split='train', **settings):
    """How many objects each image of a split has, by its path within ``root``, when a command needs only that split."""
    dataset = dict(type='mmdet.CocoDataset', ann_file='coco.json', pipeline=[dict(type='LoadImageFromFile')])
    folder = dict(root=str(root), override=True, **settings)
    cfg = Config({f'{split}_dataloader': dict(dataset=dataset), 'coco_folder': folder})
    expand_coco_folder(cfg)
    built = DATASETS.build(cfg[f'{split}_dataloader'].dataset)
    samples = map(built.get_data_info, range(len(built)))
    return {Path(os.path.relpath(each['img_path'], root)).as_posix(): len(each['instances']) for each in samples}


def stems(root, split, **settings):
    return ''.join(sorted(Path(name).stem for name in read(root, split, **settings)))


@pytest.mark.parametrize(('training', 'test'), [('trainval', 'test'), ('default', 'Test')])
def test_a_test_list_is_the_test_split_and_is_never_trained_on(training, test, tmp_path):
    lay_out(tmp_path, DEVKIT, {f'ImageSets/Main/{training}.txt': 'a\nb\nc', f'ImageSets/Main/{test}.txt': 'd'})
    train, val, tested = (stems(tmp_path, split, val_share=0.3) for split in ('train', 'val', 'test'))
    assert (sorted(train + val), tested) == (['a', 'b', 'c'], 'd')


def test_without_a_training_list_training_has_what_no_other_list_has(tmp_path):
    names = ' '.join(f'images/{name}.png labels/{name}.txt' for name in 'abcd')
    lay_out(tmp_path, names, {'val.txt': 'images/c.png', 'test.txt': 'images/d.png'})
    assert [stems(tmp_path, split) for split in ('train', 'val', 'test')] == ['ab', 'c', 'd']


def test_cvats_default_subset_in_coco_is_for_training(tmp_path):
    files = {'annotations/instances_default.json': coco('a.png'), 'annotations/instances_Test.json': coco('b.png')}
    lay_out(tmp_path, 'images/default/a.png images/Test/b.png', files)
    assert (stems(tmp_path, 'train'), stems(tmp_path, 'test')) == ('a', 'b')


@pytest.mark.parametrize('folder', ['.', 'dataset'])
def test_a_labelled_test_folder_needs_no_line_in_the_yaml(folder, tmp_path):
    lay_out(tmp_path / folder, f'{SPLIT} {TEST}')
    write(tmp_path / 'data.yaml', f'path: {folder}\n{YAML}')
    assert stems(tmp_path, 'test') == 'c'

    write(tmp_path / 'data.yaml', f'path: {folder}\n' + YAML.replace('images/train', '[images/train, images/test]'))
    assert stems(tmp_path, 'test') == 'b'


@pytest.mark.parametrize(
    ('names', 'message'),
    [
        ('images/test/c.png', r'test has 1 images, but no labels.*\.txt files in labels/train'),
        ('labels/test/c.txt', r'gives test: images/test, which does not exist.*labels/test'),
        ('testing/c.png testing/c.txt', r'gives test: images/test, which does not exist.*images in .*testing'),
    ],
)
def test_a_lost_test_split_stops_a_test_and_nothing_else(names, message, tmp_path):
    lay_out(tmp_path, f'{SPLIT} {names}', {'data.yaml': f'{YAML}test: images/test'})
    assert stems(tmp_path, 'train') == 'a'
    with pytest.raises(InputError, match=message):
        read(tmp_path, 'test')


def test_the_commands_train_beside_a_lost_test_split_and_refuse_to_test(tmp_path, capsys):
    data = lay_out(tmp_path / 'data', f'{SPLIT} images/test/c.png', {'data.yaml': f'{YAML}test: images/test'})
    config = stand_in.write_config(tmp_path / 'mine.py')
    work = ['--work-dir', str(tmp_path / 'run')]
    assert main(['train', config, '--data', str(data), *work]) == 0
    for more in ([], ['--data', str(data)]):
        assert main(['test', str(tmp_path / 'run/mine.py'), str(tmp_path / 'run/epoch_1.pth'), *work, *more]) == 1
        assert 'has 1 images, but no labels' in capsys.readouterr().err


def test_a_test_split_of_which_there_is_no_trace_was_left_out(tmp_path):
    assert stems(lay_out(tmp_path, SPLIT, {'data.yaml': f'{YAML}test: images/test'}), 'test') == 'b'
    (tmp_path / 'images/test').mkdir()
    assert stems(tmp_path, 'test') == 'b'


def test_a_lost_validation_path_is_named_beside_what_exists(tmp_path):
    names = 'train/images/a.png train/labels/a.txt val/images/b.png val/labels/b.txt'
    lay_out(tmp_path, names, {'data.yaml': 'train: train/images\nval: valid/images\nnames: [red]'})
    with pytest.raises(InputError, match='val: valid/images, which has no images, but val/images has'):
        read(tmp_path, 'val')


@pytest.mark.parametrize(
    ('split', 'names', 'files'),
    [
        ('val', 'images/a.png images/b.png', {'train.json': coco('a.png', 'b.png'), 'val.json': coco('b.png')}),
        ('test', 'images/a.png images/b.png', {'train.json': coco('a.png', 'b.png'), 'test.json': coco('b.png')}),
        ('val', DEVKIT, {'ImageSets/Main/train.txt': 'a\nb', 'ImageSets/Main/val.txt': 'b\nc'}),
        ('val', SPLIT, {'data.yaml': YAML.replace('images/train', 'images')}),
        ('val', 'images/train/b.png images/val/b.png labels/b.txt', {}),
    ],
)
def test_splits_that_share_files_are_refused(split, names, files, tmp_path):
    with pytest.raises(InputError, match=r'share 1 files.*/b\.'):
        read(lay_out(tmp_path, names, files), split)


def test_one_place_may_be_named_for_both(tmp_path):
    lay_out(tmp_path / 'yolo', SPLIT, {'data.yaml': YAML.replace('images/val', 'images/train')})
    assert stems(tmp_path / 'yolo', 'val') == 'a'
    lay_out(tmp_path / 'coco', 'images/a.png', {'train.json': coco('a.png')})
    assert stems(tmp_path / 'coco', 'val', val='train.json') == 'a'


@pytest.mark.parametrize('absolute', ['path', 'entries', 'list', 'coco'])
def test_a_copy_of_a_folder_has_its_own_files(absolute, tmp_path):
    first = lay_out(tmp_path / 'v1', SPLIT).as_posix()
    files = {
        'path': {'data.yaml': f'path: {first}\n{YAML}test: images/test'},
        'entries': {'data.yaml': YAML.replace('images/', f'{first}/images/')},
        'list': {'data.yaml': 'train: all.txt\nnames: [red]', 'all.txt': f'{first}/images/train/a.png'},
        'coco': {'train.json': coco(f'{first}/images/train/a.png')},
    }
    shutil.copytree(lay_out(tmp_path / 'v1', '', files[absolute]), tmp_path / 'v2')
    lay_out(tmp_path / 'v2', TEST, {'labels/train/a.txt': TWO_ROWS})
    assert read(tmp_path / 'v2') == {'images/train/a.png': 1 if absolute == 'coco' else 2}
    assert read(tmp_path / 'v1') == {'images/train/a.png': 1}


def test_a_yaml_may_lead_elsewhere_unless_its_own_folder_has_the_same_files(tmp_path):
    first = lay_out(tmp_path / 'data', SPLIT).as_posix()
    project = lay_out(tmp_path / 'project', 'train/plot.png', {'data.yaml': f'path: {first}\n{YAML}'})
    assert read(project) == {'../data/images/train/a.png': 1}
    with pytest.raises(InputError, match=r'has files of the same names.*"path: \."'):
        read(lay_out(project, SPLIT))


@pytest.mark.parametrize('folder', ['val', 'valid', 'val/images', 'images/val'])
def test_a_coco_file_has_the_images_in_its_splits_folder(folder, tmp_path):
    lay_out(tmp_path, f'images/0.png {folder}/0.png', {'train.json': coco('0.png'), 'val.json': coco('0.png')})
    assert (read(tmp_path), read(tmp_path, 'val')) == ({'images/0.png': 1}, {f'{folder}/0.png': 1})


@pytest.mark.parametrize(
    ('pattern', 'misnamed'), [('{:03}.txt', 9), ('{:03}.xml', 9), ('{:03}.txt', 10), ('img_{}.txt', 1), ('x{}x.txt', 3)]
)
def test_label_files_of_other_names_are_refused(pattern, misnamed, tmp_path):
    for number in range(1, 11):
        label = pattern.format(number) if number <= misnamed else f'{number}{pattern[-4:]}'
        lay_out(tmp_path, f'images/{number}.png labels/{label}')
    with pytest.raises(InputError, match=rf'images/1\.png.*labels/{pattern.format(1)}'):
        read(tmp_path)


@pytest.mark.parametrize(
    'names',
    [
        'images/a.png labels/a.txt images/b.png labels/b.txt images/c.png images/c.txt',
        'images/train/seq1/img/b.png labels/train/seq1/img/b.txt images/train/a.png labels/train/a.txt',
        'my_images/a.png labels/a.txt',
        'my_images/a.png my_labels/a.xml',
        'my_images/train/a.png labels/train/a.txt',
        'images/train/day/a.png images/train/night/b.png labels/train/a.txt labels/train/b.txt',
        'images/a.png a.txt',
    ],
)
def test_a_label_file_is_found_by_its_name(names, tmp_path):
    assert read(lay_out(tmp_path, names)) == {name: 1 for name in names.split() if name.endswith('.png')}


def test_splits_under_folders_of_any_name_may_reuse_their_names(tmp_path):
    lay_out(tmp_path, 'photos/train/0.png photos/val/0.png drawn/train/0.txt', {'drawn/val/0.txt': TWO_ROWS})
    assert (read(tmp_path), read(tmp_path, 'val')) == ({'photos/train/0.png': 1}, {'photos/val/0.png': 2})


def test_captions_do_not_hide_a_coco_file(tmp_path):
    lay_out(tmp_path, 'images/a.png', {'result.json': coco('a.png'), 'captions/a.txt': 'A cat'})
    assert read(tmp_path) == {'images/a.png': 1}


def test_a_coco_file_finds_images_under_another_name(tmp_path):
    assert read(lay_out(tmp_path, 'my_images/a.png', {'train.json': coco('a.png')})) == {'my_images/a.png': 1}


@pytest.mark.parametrize(
    'others',
    [
        '',
        'labels/train/lost.txt',
        'images/val/c.png labels/val/c.txt',
        'labels/val/a.txt labels/val/b.txt labels/val/c.txt',
        'labels_old/train/a.txt labels_old/train/b.txt labels_old/train/c.txt',
        'runs/detect/val/labels/a.txt runs/detect/val/labels/c.txt',
        'voc/train/a.xml voc/train/b.xml voc/train/c.xml',
    ],
)
def test_background_takes_no_labels_from_a_namesake(others, tmp_path):
    names = 'images/train/a.png labels/train/a.txt images/train/b.png labels/train/b.txt images/train/c.png'
    assert list(read(lay_out(tmp_path, f'{names} {others}')).values()) == [1, 1, 0]


@pytest.mark.parametrize(
    ('names', 'files', 'message'),
    [
        ('images/a.png labels/a.txt', {'images/a.txt': TWO_ROWS}, 'two label files that differ'),
        ('photos/a.png first/a.txt', {'second/a.txt': TWO_ROWS}, 'two label files that differ'),
        ('photos/a.png masks/a.png labels/a.txt', {}, r'name of both masks/a\.png and photos/a\.png'),
        ('a.png a.txt', {'a.jpg': ''}, r'name of both a\.jpg and a\.png'),
        ('images/1/a.png labels/1/a.txt images/2/b.png labels/3/b.txt', {}, r'images/2/b\.png.*labels/3/b\.txt'),
    ],
)
def test_a_pair_that_is_in_doubt_is_refused(names, files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(lay_out(tmp_path, names, files))


@pytest.mark.parametrize(
    ('names', 'files'),
    [
        (SPLIT, {'data.yaml': YAML}),
        ('images/a.png images/b.png', {'train.json': coco('a.png'), 'val.json': coco('b.png')}),
        ('obj/a.png obj/a.txt obj/b.png obj/b.txt', {'train.txt': 'data/obj/a.png', 'valid.txt': 'data/obj/b.png'}),
    ],
)
def test_the_data_may_be_the_only_subfolder(names, files, tmp_path):
    lay_out(tmp_path / 'pets' / 'export', names, files)
    lay_out(tmp_path, 'work_dirs/run/preview.png', {'pets.zip': ''})
    assert (stems(tmp_path, 'train'), stems(tmp_path, 'val')) == ('a', 'b')


def test_what_runs_wrote_is_never_data(tmp_path):
    lay_out(tmp_path, 'a.png a.txt work_dirs/mine/preview.png runs/1/vis_data/vis_image/a_0.png runs/1/shown/a.png')
    exif = Image.Exif()
    exif[0x0131] = 'Drawn by mmbatch'
    (tmp_path / 'test').mkdir()
    for name in ('sheet.png', 'test/a.jpg'):
        Image.new('RGB', SIZE).save(tmp_path / name, exif=exif.tobytes())
    assert read(tmp_path) == {'a.png': 1}


def test_a_folder_may_be_named_like_a_file(tmp_path):
    lay_out(tmp_path, 'slide.tif/tile.png slide.tif/tile.txt scan.xml/b.png scan.xml/b.txt')
    assert read(tmp_path) == {'scan.xml/b.png': 1, 'slide.tif/tile.png': 1}


@needs_links
def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    for number in range(11):
        lay_out(tmp_path, f'{number}/a.png {number}/a.txt')
        for other in {*range(11)} - {number}:
            (tmp_path / f'{number}/to{other}').symlink_to(tmp_path / str(other))

    def check():
        assert len(list(images_under(str(tmp_path)))) == 11
        assert read(tmp_path) == {f'{number}/a.png': 1 for number in range(11)}

    assert stand_in.run_capped(check, seconds=20) == ''


ALIASES = 'a0: &a0 [x]\n' + ''.join(f'a{n + 1}: &a{n + 1} [{f"*a{n}, " * 9}]\n' for n in range(11))
ENTITIES = '<!ENTITY a0 "x">' + ''.join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(11))
PAST_A_LIMIT = {
    'classes': ('data.yaml', 'train: images\nnc: 1000000000', 'at most 100,000 classes'),
    'digits': ('data.yaml', f'train: images\nnc: {"9" * 5000}', 'at most 100,000 classes'),
    'aliases as names': ('data.yaml', f'{ALIASES}train: images\nnames: *a11', 'aliases'),
    'aliases as a path': ('data.yaml', f'{ALIASES}train: images\nnames: [a]\npath: *a11', 'aliases'),
    'nested YAML': ('data.yaml', f'train: images\nnames: {"[" * 2000}{"]" * 2000}', 'nested'),
    'nested JSON': ('train.json', '[' * 200_000 + ']' * 200_000, ''),
    'nested XML': ('labels/a.xml', f'<annotation><object>{"<a>" * 2000}{"</a>" * 2000}</object></annotation>', ''),
    'entities': ('labels/a.xml', f'<!DOCTYPE annotation [{ENTITIES}]><annotation>&a11;</annotation>', 'entity'),
}


@pytest.mark.parametrize('case', PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_at_once(case, tmp_path):
    name, content, cause = PAST_A_LIMIT[case]
    lay_out(tmp_path, 'images/a.png labels/a.xml', {name: content})
    message = stand_in.run_capped(lambda: read(tmp_path), megabytes=200, seconds=20)
    assert message.startswith(('InputError', 'BadLine')) and name in message and cause in message
    assert len(message) < 500


def test_labels_that_wait_for_their_dataset_take_no_memory(tmp_path):
    content = json.loads(coco('a.png'))
    content['annotations'][0]['segmentation'] = [[0.5] * 100_000]
    lay_out(tmp_path, 'a.png', {'train.json': json.dumps(content)})
    loader = dict(dataset=dict(type='mmdet.CocoDataset', pipeline=[]))
    cfg = Config(dict(train_dataloader=loader, coco_folder=dict(root=str(tmp_path))))
    tracemalloc.start()
    try:
        expand_coco_folder(cfg)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 300_000 and peak > 900_000


def test_a_yaml_file_may_use_aliases(tmp_path):
    lay_out(tmp_path, SPLIT, {'data.yaml': 'all: &all [images/train]\ntrain: *all\nnames: [red]'})
    assert stems(tmp_path, 'train') == 'a'


TWO_EACH = f'{SPLIT} images/val/c.png labels/val/c.txt images/test/d.png labels/test/d.txt'


@pytest.mark.parametrize('split', ['val', 'test'])
@pytest.mark.parametrize('place', [shutil.copy, pytest.param(os.symlink, marks=needs_links)])
def test_a_copy_of_a_training_image_is_not_evaluated(place, split, tmp_path):
    lay_out(tmp_path, f'{TWO_EACH} labels/{split}/x.txt')
    place(tmp_path / 'images/train/a.png', tmp_path / f'images/{split}/x.png')
    assert [stems(tmp_path, each) for each in ('train', 'val', 'test')] == ['a', 'bc', 'd']
    assert 'x' in stems(tmp_path, split, check_images=False)


def test_a_copy_is_not_evaluated_in_roboflows_coco_layout(tmp_path):
    files = {'train/_annotations.coco.json': coco('a.png'), 'valid/_annotations.coco.json': coco('b.png', 'x.png')}
    lay_out(tmp_path, 'train/a.png valid/b.png', files)
    shutil.copy(tmp_path / 'train/a.png', tmp_path / 'valid/x.png')
    assert stems(tmp_path, 'val') == 'b'


def test_val_share_evaluates_no_copy_and_trains_on_the_same_images(tmp_path):
    lay_out(tmp_path, ' '.join(f'{name}.png {name}.txt' for name in 'abcd'))
    train, val = (stems(tmp_path, split, val_share=0.5) for split in ('train', 'val'))
    shutil.copy(tmp_path / f'{train[0]}.png', tmp_path / f'{val[0]}.png')
    assert [stems(tmp_path, split, val_share=0.5) for split in ('train', 'val')] == [train, val[1]]


def test_a_split_that_has_only_copies_is_refused(tmp_path):
    lay_out(tmp_path, SPLIT)
    shutil.copy(tmp_path / 'images/train/a.png', tmp_path / 'images/val/b.png')
    with pytest.raises(InputError, match=r'is a copy of a training image: images/val/b\.png.*coco_folder\.val='):
        read(tmp_path, 'val')
    assert stems(tmp_path, 'val', val='images/train') == 'a'


def test_images_that_differ_in_one_pixel_are_no_copies(tmp_path):
    lay_out(tmp_path, 'train/a.txt val/b.txt')
    image = Image.new('RGB', (100, 100))
    image.save(tmp_path / 'train/a.bmp')
    image.putpixel((0, 0), (1, 1, 1))
    image.save(tmp_path / 'val/b.bmp')
    assert stems(tmp_path, 'val') == 'b'


def test_a_stray_copy_of_a_labelled_image_is_no_background(tmp_path):
    lay_out(tmp_path, 'a.png a.txt b.png')
    shutil.copy(tmp_path / 'a.png', tmp_path / 'a (1).png')
    assert read(tmp_path) == {'a.png': 1, 'b.png': 0}


JUNK = {'images/train/Thumbs.db': '', 'labels/train/desktop.ini': '', 'labels/train.cache': '', 'LICENSE.txt': 'MIT'}
ULTRALYTICS_RUN = 'runs/detect/train/train_batch0.png runs/detect/predict/a.png runs/detect/predict/labels/a.txt'
FOLDERS = {
    'CVAT, YOLO 1.1': (
        'obj_Train_data/a.png obj_Train_data/a.txt obj_Validation_data/b.png obj_Validation_data/b.txt',
        {
            'Train.txt': 'data/obj_Train_data/a.png',
            'Validation.txt': 'data/obj_Validation_data/b.png',
            'obj.names': 'red',
        },
    ),
    'CVAT, ultralytics': (
        'images/Train/a.png labels/Train/a.txt images/Validation/b.png labels/Validation/b.txt',
        {
            'data.yaml': 'Train: Train.txt\nValidation: Validation.txt\nnames: {0: red}\npath: .',
            'Train.txt': 'data/images/Train/a.png',
            'Validation.txt': 'data/images/Validation/b.png',
        },
    ),
    'FiftyOne, YOLO': (
        SPLIT,
        {'dataset.yaml': 'path: /gone\ntrain: ./images/train/\nval: ./images/val/\nnames: [red]'},
    ),
    'paths of Windows': (
        SPLIT,
        {'data.yaml': 'train: C:\\me\\images\\train\r\nval: C:\\me\\images\\val\r\nnames: [red]'},
    ),
    'files of Windows': (SPLIT, JUNK),
    'unpacked twice': (' '.join(f'pets/pets/{name}' for name in SPLIT.split()), {'__MACOSX/pets/._a.png': ''}),
    'a backup of the labels': (SPLIT, {'labels - Copy/train/a.txt': TWO_ROWS, 'labels/train/a.txt.bak': TWO_ROWS}),
    'a run of ultralytics': (f'{SPLIT} {ULTRALYTICS_RUN}', {}),
    'mmyolo': (
        'images/a.png images/b.png',
        {'annotations/trainval.json': coco('a.png'), 'annotations/val.json': coco('b.png')},
    ),
}


@pytest.mark.parametrize('case', FOLDERS)
def test_folders_as_tools_write_them_and_people_keep_them(case, tmp_path):
    lay_out(tmp_path, *FOLDERS[case])
    for split, stem in (('train', 'a'), ('val', 'b')):
        assert [(Path(name).stem, count) for name, count in read(tmp_path, split).items()] == [(stem, 1)]


def test_an_unknown_layout_is_refused_and_read_once_its_files_are_named(tmp_path):
    files = {'train/labels.json': coco('a.png'), 'validation/labels.json': coco('b.png')}  # as FiftyOne writes COCO
    lay_out(tmp_path, 'train/data/a.png validation/data/b.png', files)
    with pytest.raises(InputError, match=r'It has train/labels\.json.*coco_folder\.train=PATH'):
        read(tmp_path)
    assert stems(tmp_path, 'val', train='train/labels.json', val='validation/labels.json') == 'b'


@pytest.mark.parametrize('run', [ULTRALYTICS_RUN, 'runs/detect/predict/a.png', 'runs/segment/exp2/c.png'])
def test_what_ultralytics_drew_is_no_data_in_a_flat_folder(run, tmp_path):
    assert read(lay_out(tmp_path, f'a.png a.txt {run}')) == {'a.png': 1}


class JsonReader(Reader):
    title = 'some JSON'
    suffix = '.boxes'

    def read_file(self, path):
        boxes = json.loads(Path(path).read_text())
        return LabelFile(None, [LabelledObject(number, 'red', box, path) for number, box in enumerate(boxes)])


@pytest.mark.parametrize(
    ('image', 'label'),
    [('', ''), ('train/', 'train/'), ('images/train/', 'labels/train/'), ('images/', 'annotations/')],
)
def test_a_new_format_needs_only_a_reader_and_a_line_in_the_table(image, label, tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, 'json', JsonReader)
    lay_out(tmp_path, f'{image}a.png', {f'{label}a.boxes': '[[1, 1, 5, 5], [2, 2, 6, 6]]'})
    assert read(tmp_path) == read(tmp_path, format='json') == {f'{image}a.png': 2}


def test_a_coco_file_is_still_found_beside_a_format_of_json_files(tmp_path):
    assert read(lay_out(tmp_path, 'images/a.png', {'annotations/all.json': coco('a.png')})) == {'images/a.png': 1}
