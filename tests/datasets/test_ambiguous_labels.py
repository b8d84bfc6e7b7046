"""Labels that can be read in two ways: evidence in the files decides, or the error names the setting that does."""

import json
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image
from pycocotools import mask as run_length

from mmbatch._utils import InputError
from mmbatch.config.data import expand_coco_folder
from mmbatch.datasets import CocoFolderDataset
from mmbatch.registry import DATASETS
from tests.stand_in import paint, run_capped

BOX = [20, 30, 60, 70]
ROW = '0 .4 .5 .4 .4'
POSE = ROW + ' .3 .35 .5 .35 .4 .65'
SQUARE = [50, 50, 90, 50, 90, 90, 50, 90]
SPLITS = ('train', 'val')
CVAT_SOURCE = '<source><database>Unknown</database><annotation>Unknown</annotation><image>Unknown</image></source>'


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding='utf-8')


def paired(root, text, files=None, suffix='txt'):
    """One image in each split, both with the label file ``text``, and any other ``files``."""
    for shade, split in enumerate(SPLITS):
        paint(root / 'images' / split / f'{split}.png', shade=shade)
        write(root / 'labels' / split / f'{split}.{suffix}', text)
    for name, content in (files or {}).items():
        write(root / name, content)
    return root


def coco(root, *annotations, categories=('red',)):
    for shade, split in enumerate(SPLITS):
        paint(root / 'images' / f'{split}.png', shade=shade)
        content = dict(
            images=[dict(id=1, file_name=f'{split}.png', height=100, width=100)],
            categories=[dict(id=number, name=name) for number, name in enumerate(categories)],
            annotations=[{'id': n + 1, 'image_id': 1, 'category_id': 0, **each} for n, each in enumerate(annotations)],
        )
        write(root / f'{split}.json', json.dumps(content))
    return root


def voc(*boxes, head='', more=''):
    objects = [
        f'<object><name>red</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>'
        f'<ymax>{bottom}</ymax></bndbox>{more}</object>'
        for left, top, right, bottom in boxes
    ]
    return f'<annotation>{head}<size><width>100</width><height>100</height></size>{"".join(objects)}</annotation>'


def dataset(root, split='train', masks=False, **settings):
    """The split as ``--data`` builds it."""
    pipeline = [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations', with_mask=masks)]
    loaders = {
        f'{name}_dataloader': dict(dataset=dict(type='mmbatch.CocoFolderDataset', pipeline=pipeline)) for name in SPLITS
    }
    cfg = Config(dict(loaders, coco_folder=dict(root=str(root), **settings)))
    expand_coco_folder(cfg)
    return DATASETS.build(cfg[f'{split}_dataloader'].dataset)


def objects(root, split='train', **settings):
    """The class and the box of each object that is trained on in the first image."""
    built = dataset(root, split, **settings)
    instances = built.get_data_info(0)['instances']
    classes = built.metainfo['classes']
    return [(classes[each['bbox_label']], each['bbox']) for each in instances if not each['ignore_flag']]


@pytest.mark.parametrize(
    ('row', 'shape'),
    [(POSE, [3, 2]), (ROW + ' .3 .35', [1, 2]), (ROW + ' .3 .35 2 .5 .65 2', [2, 3]), (ROW + ' .3 .35 1', [1, 3])],
)
def test_a_box_with_keypoints_asks_for_their_shape(row, shape, tmp_path):
    with pytest.raises(InputError, match=r'coco_folder\.kpt_shape='):
        dataset(paired(tmp_path, row))
    assert objects(tmp_path, kpt_shape=shape) == [('0', BOX)]


@pytest.mark.parametrize(('files', 'name'), [({}, '0'), ({'classes.txt': 'red'}, 'red')])
def test_kpt_shape_holds_wherever_the_names_come_from(files, name, tmp_path):
    data_yaml = 'train: images/train\nval: images/val\nkpt_shape: [3, 2]'
    assert objects(paired(tmp_path, POSE, {'data.yaml': data_yaml, **files})) == [(name, BOX)]


@pytest.mark.parametrize('columns', ['.93 1', '.93 12', '7', '.93'])
def test_scores_and_track_ids_are_no_corners(columns, tmp_path):
    with pytest.raises(InputError, match=r'track id.*yolo_rows=boxes'):
        dataset(paired(tmp_path, f'{ROW} {columns}'))
    assert objects(tmp_path, yolo_rows='boxes') == [('0', BOX)]


def test_polygons_that_look_like_boxes_can_be_declared(tmp_path):
    assert objects(paired(tmp_path, POSE), yolo_rows='polygons') == [('0', [30, 35, 50, 65])]


@pytest.mark.parametrize(
    'settings', [dict(kpt_shape=17), dict(yolo_rows='box'), dict(box_format='ltrb'), dict(max_pixels='many')], ids=str
)
def test_a_mistyped_setting_is_named(settings, tmp_path):
    with pytest.raises(InputError, match=f'{next(iter(settings))} must be'):
        dataset(paired(tmp_path, ROW), **settings)


@pytest.mark.parametrize(
    ('entry', 'box'),
    [
        (dict(bbox=[50, 50, 90, 90], area=1600, segmentation=[SQUARE]), [50, 50, 90, 90]),
        (dict(bbox=[50, 50, 90, 90]), [50, 50, 90, 90]),
        (dict(bbox=[10, 10, 30, 40], area=600), [10, 10, 30, 40]),
        (dict(bbox=[10, 10, 30, 40], area=1200, segmentation=[[10, 10, 30, 10, 20, 40]]), [10, 10, 30, 40]),
    ],
    ids=['all three', 'overhang', 'area', 'outline'],
)
def test_corners_in_the_place_of_a_size_in_coco(entry, box, tmp_path):
    with pytest.raises(InputError, match=r'are two corners: annotations\[0\].*box_format=xyxy'):
        dataset(coco(tmp_path, entry))
    assert objects(tmp_path, box_format='xyxy') == [('red', box)]


def test_an_outline_gives_away_one_box_of_corners_among_others(tmp_path):
    coco(tmp_path, dict(bbox=[70, 70, 10, 10]), dict(bbox=[50, 50, 90, 90], segmentation=[SQUARE]))
    with pytest.raises(InputError, match=r'are two corners: annotations\[1\]'):
        dataset(tmp_path)


@pytest.mark.parametrize(
    'entries',
    [
        [dict(bbox=[50, 50, 60, 60], area=3600)],
        [dict(bbox=[50, 50, 60, 60], segmentation=[[50, 50, 110, 50, 110, 110]])],
        [dict(bbox=[50, 50, 60, 60]), dict(bbox=[70, 70, 10, 10])],
    ],
)
def test_a_box_that_only_reaches_out_of_its_image_is_kept(entries, tmp_path):
    assert objects(coco(tmp_path, *entries))[0] == ('red', [50, 50, 110, 110])


def test_corners_in_the_place_of_a_centre_in_yolo(tmp_path):
    with pytest.raises(InputError, match=r'are two corners: line 1 of train\.txt.*box_format=xyxy'):
        dataset(paired(tmp_path, '0 .2 .3 .6 .7'))
    assert objects(tmp_path, box_format='xyxy') == [('0', BOX)]
    assert objects(tmp_path, box_format='cxcywh') == [('0', [-10, -5, 50, 65])]


def test_a_corner_and_a_centre_are_not_taken_for_each_other(tmp_path):
    yolo = paired(tmp_path / 'yolo', ''.join(f'0 0 .{tenths} .2 .1\n' for tenths in range(2, 8)))
    with pytest.raises(InputError, match='box_format=xywh'):
        dataset(yolo)
    assert objects(yolo, box_format='xywh')[0] == ('0', [0, 20, 20, 30])

    centred = coco(tmp_path / 'coco', *(dict(bbox=[90, y, 20, 10]) for y in range(20, 80, 10)))
    with pytest.raises(InputError, match='box_format=cxcywh'):
        dataset(centred)
    assert objects(centred, box_format='cxcywh')[0] == ('red', [80, 15, 100, 25])


def test_boxes_that_mostly_miss_their_image_are_refused(tmp_path):
    fractions = dict(bbox=[0.5, 0.5, 0.2, 0.2])
    with pytest.raises(InputError, match='in pixels, not fractions'):
        dataset(coco(tmp_path, fractions, fractions, dict(bbox=[0, 0, 1, 1])))


def notes(*names, as_id=int):
    categories = [dict(id=as_id(number), name=name) for number, name in enumerate(names)]
    return json.dumps(dict(categories=categories, info=dict(contributor='Label Studio')))


@pytest.mark.parametrize(
    'files',
    [
        {'classes.txt': 'dog\ncat', 'notes.json': notes('cat', 'dog')},
        {'classes.txt': 'dog\ncat', 'notes.json': notes('cat', 'dog', as_id=str)},
        {'notes.json': notes('cat', 'dog')},
        {'classes.txt': 'cat\ndog', 'notes.json': notes('Katze', 'dog')},
        {'classes.txt': 'cat\ndog', 'notes.json': 'to do'},
    ],
    ids=['other order', 'ids as text', 'alone', 'renamed', 'other notes'],
)
def test_label_studio_numbers_its_classes_in_its_notes(files, tmp_path):
    assert objects(paired(tmp_path, ROW, files)) == [('cat', BOX)]


def test_notes_that_were_saved_as_utf_16_still_count(tmp_path):
    paired(tmp_path, ROW, {'classes.txt': 'dog\ncat'})
    (tmp_path / 'notes.json').write_text(notes('cat', 'dog'), encoding='utf-16')
    assert objects(tmp_path) == [('cat', BOX)]


def test_a_data_yaml_that_contradicts_the_notes_is_refused(tmp_path):
    files = {'classes.txt': 'dog\ncat', 'notes.json': notes('cat', 'dog'), 'data.yaml': 'names: [dog, cat]'}
    with pytest.raises(InputError, match=r'data\.yaml and .*notes\.json differ'):
        dataset(paired(tmp_path, ROW, files))
    assert objects(tmp_path, names='notes.json') == [('cat', BOX)]


@pytest.mark.parametrize('files', [{'data.yaml': 'names: [crane, crane]'}, {'classes.txt': 'crane\ncrane'}], ids=str)
def test_two_class_numbers_with_one_name_are_refused(files, tmp_path):
    with pytest.raises(InputError, match="0 and 1 share the name 'crane'"):
        dataset(paired(tmp_path, ROW, files))


def test_two_categories_with_one_name_are_refused(tmp_path):
    box = dict(bbox=[20, 30, 40, 40])
    with pytest.raises(InputError, match="0 and 1 are both named 'crane'"):
        dataset(coco(tmp_path, box, dict(box, category_id=1), categories=('crane', 'crane')))


def test_placeholders_among_the_names_may_repeat(tmp_path):
    assert objects(paired(tmp_path, ROW, {'classes.txt': 'cat\nN/A\nN/A'})) == [('cat', BOX)]


@pytest.mark.parametrize('place', ['labels.txt', 'labels/labels.txt', 'names.txt'])
def test_names_in_labels_txt_are_used(place, tmp_path):
    assert dataset(paired(tmp_path, ROW, {place: 'cat\ndog'})).metainfo['classes'] == ('cat', 'dog')


@pytest.mark.parametrize(
    ('files', 'name'),
    [
        ({'labels.txt': ROW}, '0'),
        ({'labels.txt': 'train.png 0'}, '0'),
        ({'labels.txt': '__ignore__\n\ncat', 'classes.txt': 'cat'}, 'cat'),
    ],
)
def test_a_labels_txt_that_holds_something_else_names_nothing(files, name, tmp_path):
    assert objects(paired(tmp_path, ROW, files)) == [(name, BOX)]


def test_masks_of_cvats_brush_are_trained_on(tmp_path):
    pixels = np.zeros((100, 100), np.uint8, order='F')
    pixels[30:70, 20:60] = 1
    code = dict(size=[100, 100], counts=run_length.encode(pixels)['counts'].decode())
    crowd = dict(bbox=[20, 30, 40, 40], iscrowd=1, segmentation=code)
    others = [dict(bbox=[50, 50, 40, 40], segmentation=[SQUARE])] * 30
    coco(tmp_path, dict(crowd, attributes=dict(occluded=False)), crowd, *others)

    def ignore_flags(**settings):
        return [each['ignore_flag'] for each in dataset(tmp_path, **settings).get_data_info(0)['instances'][:2]]

    assert ignore_flags(masks=True) == ignore_flags() == [0, 1]
    assert ignore_flags(use_crowds=False) == [1, 1]


def test_an_object_without_an_outline_stops_a_run_with_masks(tmp_path):
    paired(tmp_path, f'0 .1 .1 .9 .2 .8 .9 .1 .8\n{ROW}')
    with pytest.raises(InputError, match=r'no usable outline: line 2 of train\.txt.*box_masks=True.*box_masks=False'):
        dataset(tmp_path, masks=True)
    assert len(objects(tmp_path, masks=True, box_masks=True)) == len(objects(tmp_path)) == 2
    assert len(objects(tmp_path, masks=True, box_masks=False)) == 1


@pytest.mark.parametrize('tag', [6, 3])
def test_a_rotated_photo_whose_boxes_fit_both_frames_asks_for_the_frame(tag, tmp_path):
    coco(tmp_path, dict(bbox=[8, 8, 24, 32]))
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.new('RGB', (160, 120)).save(tmp_path / 'images/photo.jpg', exif=exif)
    content = json.loads((tmp_path / 'train.json').read_text())
    content['images'][0].update(file_name='photo.jpg', height=120, width=160)
    write(tmp_path / 'train.json', json.dumps(content))
    with pytest.raises(InputError, match=r'photo\.jpg have an EXIF rotation.*label_frame=upright'):
        dataset(tmp_path)
    assert objects(tmp_path, label_frame='upright') == [('red', [8, 8, 32, 40])]


@pytest.mark.parametrize('witness', SPLITS)
@pytest.mark.parametrize(
    'text',
    [voc(BOX, [0, 5, 10, 15]), voc(BOX, head='<owner><name>Label Studio</name></owner>'), voc(BOX, head=CVAT_SOURCE)],
    ids=['0', 'Label Studio', 'CVAT'],
)
def test_voc_that_counts_from_zero_does_so_in_all_splits(witness, text, tmp_path):
    paired(tmp_path, voc(BOX), {f'labels/{witness}/{witness}.xml': text}, 'xml')
    assert [objects(tmp_path, split)[0] for split in SPLITS] == [('red', BOX)] * 2
    assert objects(tmp_path, voc_origin=1)[0] == ('red', [19, 29, 59, 69])


def test_a_stray_zero_does_not_move_voc_that_counts_from_one(tmp_path):
    paired(tmp_path, voc([21, 31, 61, 71], [0, 5, 10, 15], [90, 90, 101, 101]), suffix='xml')
    assert objects(tmp_path)[0] == ('red', BOX)


@pytest.mark.parametrize(
    'point', ['<x{n}>{x}</x{n}><y{n}>{y}</y{n}>', '<pt><x>{x}</x><y>{y}</y></pt>'], ids=['Roboflow', 'LabelMe']
)
def test_polygons_in_voc_are_masks(point, tmp_path):
    points = ''.join(point.format(n=n, x=x, y=y) for n, (x, y) in enumerate([(21, 31), (61, 31), (41, 71)], 1))
    paired(tmp_path, voc([21, 31, 61, 71], more=f'<polygon>{points}</polygon>'), suffix='xml')
    assert dataset(tmp_path, masks=True).get_data_info(0)['instances'][0]['mask'] == [[20, 30, 60, 30, 40, 70]]


def checked(root, images, **options):
    """The dataset of a folder of PNG files, which are given by their content."""
    for number, content in enumerate(images):
        (root / f'{number}.png').write_bytes(content)
        write(root / f'{number}.txt', ROW)
    pipeline = [dict(type='LoadImageFromFile')]
    return CocoFolderDataset(data_root=str(root), ann_file='.', labels={}, pipeline=pipeline, **options)


def black_png(side):
    """One bit a pixel, so that it is quick to make at any size."""

    def chunk(kind, data):
        return struct.pack('>I', len(data)) + kind + data + struct.pack('>I', zlib.crc32(kind + data))

    header = chunk(b'IHDR', struct.pack('>IIBBBBB', side, side, 1, 0, 0, 0, 0))
    rows = zlib.compress(bytes(side * (1 + side // 8)), 1)
    return b'\x89PNG\r\n\x1a\n' + header + chunk(b'IDAT', rows) + chunk(b'IEND', b'')


def test_the_image_check_decodes_each_image_once_and_few_at_a_time(tmp_path, monkeypatch):
    decodes = []
    decode = cv2.imdecode
    monkeypatch.setattr(cv2, 'imdecode', lambda *arguments: decodes.append(1) or decode(*arguments))
    monkeypatch.setattr(Image.Image, 'load', lambda image: decodes.append(1))
    images = [black_png(4000)] * 8
    tracemalloc.start()
    try:
        assert len(checked(tmp_path, images)) == 8
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(decodes) == 8
    assert peak < 3 * (4000 * 4000 * 3)


def test_an_image_past_the_limit_on_pixels_is_refused_at_once(tmp_path):
    images = [black_png(16400)]
    said = run_capped(lambda: checked(tmp_path, images), megabytes=300)
    assert '0.png (it has 16400 x 16400 pixels, and the limit is 268,435,456' in said and 'max_pixels=' in said


def test_the_limit_on_pixels_can_be_set(tmp_path):
    assert len(checked(tmp_path, [black_png(16), black_png(24)], max_pixels=16 * 16, skip_missing=True)) == 1
