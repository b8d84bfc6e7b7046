"""LabelMe's and X-AnyLabeling's files: their shapes, their folders, and what the summary says is left out."""

import base64
import io
import json

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.registry import DATASETS
from PIL import Image
from pycocotools import mask as run_length

from mmbatch._utils import InputError
from mmbatch.cli import main
from mmbatch.config.data import expand_coco_folder
from tests import stand_in
from tests.labels import STORING, labelme_text, shape, voc_text, write, write_image

pytestmark = pytest.mark.portable

SIZE = (40, 80)
BOX = [10, 5, 30, 25]
CAT = shape('cat', [[10, 5], [30, 25]])
TILTED = [[20, 5], [36, 17], [27, 29], [11, 17]]
TRIANGLE = [[10, 5], [30, 5], [10, 25]]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path_factory.mktemp('cache')))


def photo(root, name='a', shapes=(CAT,), **fields):
    write_image(root / f'{name}.png', SIZE)
    write(root / f'{name}.json', labelme_text(SIZE, shapes, **fields))
    return root


def built(root, masks=False, split='train', **settings):
    pipeline = [dict(type='LoadImageFromFile'), dict(type='mmdet.LoadAnnotations', with_mask=masks)]
    dataset = dict(type='mmdet.CocoDataset', ann_file='coco.json', pipeline=pipeline)
    folder = dict(root=str(root), override=True, **settings)
    cfg = Config({f'{split}_dataloader': dict(dataset=dataset), 'coco_folder': folder})
    expand_coco_folder(cfg)
    return DATASETS.build(cfg[f'{split}_dataloader'].dataset)


def boxes(dataset):
    """The class and the box of each object, by the image's id."""
    classes = dataset.metainfo['classes']
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {
        info['img_id']: [(classes[each['bbox_label']], each['bbox']) for each in info['instances']] for info in infos
    }


def summary(dataset):
    return dataset._messages[-1][1]


def encoded(pixels):
    return base64.b64encode(cv2.imencode('.png', pixels)[1].tobytes()).decode()


@pytest.mark.parametrize(
    ('kind', 'points', 'box'),
    [
        ('rectangle', [[30, 25], [10, 5]], BOX),
        ('rectangle', [[30, 5], [10, 25]], BOX),
        ('rectangle', [[10, 5], [30, 25], [30, 5], [10, 25]], BOX),
        ('polygon', TRIANGLE, BOX),
        (None, TRIANGLE, BOX),
        ('circle', [[20, 15], [26, 23]], BOX),
        ('rotation', TILTED, [11, 5, 36, 29]),
        ('oriented_rectangle', TILTED, [11, 5, 36, 29]),
    ],
)
def test_each_shape_has_its_box(kind, points, box, tmp_path):
    assert boxes(built(photo(tmp_path, shapes=[shape('cat', points, kind)]))) == {'a.png': [('cat', box)]}


def test_masks_are_the_pixels_that_were_drawn(tmp_path):
    ring = np.ones((7, 9), np.uint8)
    ring[2:4, 3:6] = 0
    ring[0, 0] = 0
    shapes = [
        shape('cat', [[50, 20], [58, 26]], 'mask', mask=encoded(ring)),
        shape('cat', [[20, 15], [30, 15]], 'circle'),
        shape('cat', [TILTED[index] for index in (0, 2, 1, 3)], 'rotation'),
    ]
    with pytest.raises(InputError, match=r'no usable outline: shapes\[2\] of a\.json'):
        built(photo(tmp_path, shapes=shapes), masks=True)
    loaded = built(tmp_path, masks=True, box_masks=True)[0]
    drawn, circle, tilted = loaded['gt_masks'].masks
    assert np.array_equal(drawn, np.pad(ring, [(20, 13), (50, 21)]))
    assert loaded['gt_bboxes'].tensor[0].tolist() == [50, 20, 59, 27]
    assert (circle.sum(), tilted.sum()) == pytest.approx((100 * np.pi, 20 * 15), rel=0.03)


def test_a_group_joins_the_parts_that_have_one_label(tmp_path):
    far = [[50, 10], [70, 10], [70, 30]]
    shapes = [
        shape('cat', TRIANGLE, 'polygon', group_id=0),
        shape('dog', TRIANGLE, 'polygon', group_id=0),
        shape('cat', far, 'polygon', group_id=0),
        shape('cat', far, 'polygon'),
        shape('cat', far, 'polygon'),
        shape('dog', [[8, 4], [32, 26]], group_id=0),
        shape('cat', [[0, 30], [5, 35]], group_id=0),
    ]
    dataset = built(photo(tmp_path, shapes=shapes), masks=True)
    lone = ('cat', [50, 10, 70, 30])
    assert boxes(dataset) == {'a.png': [('cat', [0, 5, 70, 35]), ('dog', [8, 4, 32, 26]), lone, lone]}
    outlines = [each['mask'] for each in dataset.get_data_info(0)['instances']]
    areas = [run_length.area(run_length.merge(run_length.frPyObjects(each, *SIZE))) for each in outlines]
    assert areas == pytest.approx([425, 200, 200, 200], rel=0.06)


def test_labels_that_look_the_same_are_one_class(tmp_path):
    photo(tmp_path, shapes=[dict(CAT, label=label) for label in ('caf\xe9 cup', 'cafe\u0301\xa0cup', ' caf\xe9  cup ')])
    assert built(tmp_path).metainfo['classes'] == ('caf\xe9 cup',)
    write(tmp_path / 'classes.txt', '__ignore__\ndog\ncaf\xe9\xa0cup\n')
    assert built(tmp_path)[0]['gt_bboxes_labels'].tolist() == [1, 1, 1]


def test_difficult_objects_are_ignored(tmp_path):
    marks = [dict(difficult=True), dict(flags=dict(difficult=True)), dict(difficult='false'), dict(flags=None)]
    photo(tmp_path, shapes=[dict(CAT, **mark) for mark in marks])
    assert built(tmp_path)[0]['gt_ignore_flags'].tolist() == [True, True, False, False]
    assert not built(tmp_path, use_difficult=True)[0]['gt_ignore_flags'].any()


def test_lines_and_points_are_counted_and_are_no_classes(tmp_path):
    shapes = [
        dict(CAT, group_id=1),
        shape('nose', [[12, 8]], 'point', group_id=1),
        shape('spot', [[12, 8]], 'point'),
        shape('lane', TRIANGLE, 'linestrip'),
        shape('__ignore__', TRIANGLE, 'polygon'),
        shape('cat', TRIANGLE[:2], 'polygon'),
        shape('cat', TILTED, 'rotation'),
    ]
    dataset = built(photo(photo(tmp_path, shapes=shapes), 'b', []))
    assert dataset.metainfo['classes'] == ('cat',)
    for words in ['2 images (1 without objects), 2 objects', '2 points', '1 lines', '1 shapes named __ignore__']:
        assert words in summary(dataset)
    for words in ['1 shapes that enclose nothing', 'the keypoints of 1 objects', 'the angle of 1 rotated']:
        assert words in summary(dataset)


def coco_text(**fields):
    objects = [dict(id=1, image_id=1, category_id=1, bbox=[10, 5, 20, 20], **fields)]
    images = [dict(id=1, file_name='a.png')]
    return json.dumps(dict(images=images, annotations=objects, categories=[dict(id=1, name='cat')]))


VOC = voc_text(SIZE, [(0, *BOX)], ['cat'])
ROTATION = '<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes></object>'
ORIENTED_ROW = ' '.join(map(str, ['0', *(np.array(TILTED) / SIZE[::-1]).ravel()]))


@pytest.mark.parametrize(
    ('name', 'text', 'settings', 'words'),
    [
        ('train.json', coco_text(keypoints=[12, 8, 2]), {}, 'the keypoints of 1'),
        ('train.json', coco_text(keypoints=[0, 0, 0]), {}, 'nothing is ignored or left out'),
        ('train.json', coco_text(attributes=dict(rotation=30)), {}, 'the angle of 1'),
        ('train.json', coco_text(segmentation=[[10, 5, 30, 5, 30, 25, 10, 25]]), {}, 'nothing is ignored or left out'),
        ('a.xml', VOC.replace('</object>', ROTATION), {}, 'the angle of 1'),
        ('a.xml', VOC.replace('</object>', '<keypoints/></object>'), {}, 'the keypoints of 1'),
        ('a.txt', '0 .5 .5 .2 .2 .5 .5 2', dict(kpt_shape=[1, 3]), 'the keypoints of 1'),
        ('a.txt', '0 .5 .5 .2 .2 .9', dict(yolo_rows='boxes'), 'the further columns of 1'),
        ('a.txt', ORIENTED_ROW, {}, 'the angle of 1'),
    ],
)
def test_the_summary_says_what_a_box_lacks_in_every_format(name, text, settings, words, tmp_path):
    write_image(tmp_path / 'a.png', SIZE)
    write(tmp_path / name, text)
    assert words in summary(built(tmp_path, **settings))


@pytest.mark.parametrize('name', ['a', 'train', 'test'])
def test_a_file_belongs_to_the_image_of_its_name(name, tmp_path):
    photo(tmp_path, name, imagePath='..\\..\\Users\\me\\b.png', imageData=encoded(np.zeros(SIZE, np.uint8)))
    dataset = built(tmp_path)
    assert boxes(dataset) == {f'{name}.png': [('cat', BOX)]}
    assert dataset[0]['img'].any()


def test_an_image_may_lie_only_within_its_file(tmp_path):
    rng = np.random.default_rng(0)
    pixels = {name: rng.integers(256, size=(*SIZE, 3), dtype=np.uint8) for name in ('train/a', 'train/b', 'val/c')}
    pixels['val/copy'] = pixels['train/a']
    for name, image in pixels.items():
        write(tmp_path / f'{name}.json', labelme_text(SIZE, [CAT], imageData=encoded(image)))
    files = sorted(tmp_path.rglob('*'))
    assert np.array_equal(built(tmp_path)[1]['img'], pixels['train/b'])
    assert list(boxes(built(tmp_path, split='val'))) == ['val/c.json']
    assert sorted(tmp_path.rglob('*')) == files

    photo(tmp_path, 'train/d')
    write(tmp_path / 'train/old/d.json', (tmp_path / 'train/a.json').read_bytes())
    write(tmp_path / 'train/lost.json', labelme_text(SIZE, [CAT]))
    write(tmp_path / 'train/b.json', labelme_text(SIZE, [CAT], imageData=encoded(pixels['val/c'])))
    dataset = built(tmp_path, check_images=False)
    assert list(boxes(dataset)) == ['train/d.png', 'train/a.json', 'train/b.json']
    assert np.array_equal(dataset[2]['img'], pixels['val/c'])
    assert 'are not read: train/lost.json, train/old/d.json' in dataset._messages[0][1]


def turned_photo(root, orientation, size, shapes, version):
    upright = np.zeros((*SIZE, 3), np.uint8)
    upright[5:25, 10:30] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = io.BytesIO()
    Image.fromarray(upright).transpose(STORING[orientation]).save(content, 'JPEG', exif=exif.tobytes())
    write(root / 'a.jpg', content.getvalue())
    write(root / 'a.json', labelme_text(size, shapes, version=version))
    return root


@pytest.mark.parametrize('orientation', [3, 6, 8])
def test_labelme_shows_a_photo_upright(orientation, tmp_path):
    assert boxes(built(turned_photo(tmp_path, orientation, SIZE, [CAT], '5.4.1'))) == {'a.jpg': [('cat', BOX)]}


def test_another_tool_shows_what_it_states_or_else_the_run_stops(tmp_path):
    stored = shape('cat', [[15, 10], [35, 30]], difficult=False)
    assert boxes(built(turned_photo(tmp_path, 8, SIZE[::-1], [stored], '2.4.0'))) == {'a.jpg': [('cat', BOX)]}
    with pytest.raises(InputError, match='label_frame'):
        built(turned_photo(tmp_path, 3, SIZE, [stored], '2.4.0'))


def test_other_json_files_are_no_labels_but_a_damaged_one_stops(tmp_path):
    write_image(photo(tmp_path) / 'b.png', SIZE)
    for name in ('a.png.json', 'b.json', 'settings.json'):
        write(tmp_path / name, '{"title": "shapes"}')
    assert boxes(built(tmp_path)) == {'a.png': [('cat', BOX)], 'b.png': []}
    for content in ('', '\0' * 70_000, labelme_text(SIZE, [CAT])[:70]):
        write(tmp_path / 'b.json', content)
        with pytest.raises(InputError, match=r'b\.json is not valid JSON'):
            built(tmp_path)


@pytest.mark.parametrize('made', ['images/a.txt', 'labels/a.txt', 'images/yolo/a.txt'])
def test_labels_that_were_made_from_labelmes_are_read_as_before(made, tmp_path):
    photo(photo(photo(tmp_path, 'images/a'), 'images/b', []), 'images/c', [])
    write(tmp_path / made, '1 .25 .375 .25 .5')
    write(tmp_path / 'classes.txt', 'dog\ncat\n')
    dataset = built(tmp_path)
    assert dataset.get_data_info(0)['instances'][0]['bbox_label'] == 1
    assert '3 images (2 without objects)' in summary(dataset)
    assert 'have no label file' in dataset._messages[0][1]

    photo(tmp_path, 'images/b')
    with pytest.raises(InputError, match=r'only a file in another format: images/b\.json.*format=labelme'):
        built(tmp_path)
    assert '2 objects' in summary(built(tmp_path, format='labelme'))


@pytest.mark.parametrize(
    ('faulty', 'words'),
    [
        (shape('cat', TRIANGLE), 'a rectangle has 2 or 4 points'),
        (shape('cat', [[1, 2, 3], [4, 5, 6]]), 'its points must be'),
        (shape('cat', [[1, None], [4, 5]]), 'its points must be'),
        (shape('cat', TRIANGLE, 'spline'), "the shape_type 'spline'"),
        (shape('', TRIANGLE, 'polygon'), 'it has no label'),
        (shape('cow', TRIANGLE, 'polygon'), "the class 'cow' is not in"),
        (shape('cat', [[1, 2], [4, 5]], 'mask', mask='abcd'), 'its mask is no PNG'),
        (shape('cat', [[1, 2], [4, 5]], 'mask', mask=encoded(np.ones(SIZE, np.uint8))), 'its mask is 80x40'),
        ('cat', "it has no list of 'points'"),
    ],
)
def test_a_fault_names_the_file_and_the_shape(faulty, words, tmp_path):
    write(tmp_path / 'classes.txt', 'cat\n')
    with pytest.raises(InputError, match=rf'a\.json, shapes\[1\]: {words}'):
        built(photo(tmp_path, shapes=[CAT, faulty]))


def test_the_commands_train_and_test_on_a_folder_that_has_only_json(tmp_path):
    shapes = [shape(colour, [box[:2], box[2:]]) for colour, box in stand_in.RED_AND_GREEN]
    for number in range(5):
        stand_in.paint(tmp_path / 'photo.png', shade=number)
        content = base64.b64encode((tmp_path / 'photo.png').read_bytes()).decode()
        write(tmp_path / 'photos' / f'{number}.json', labelme_text((100, 100), shapes, imageData=content))
    stand_in.write_config(config := tmp_path / 'config.py')
    run = tmp_path / 'run'
    data = ['--data', str(tmp_path / 'photos'), '--cfg-options', 'coco_folder.val_share=0.2']
    assert main(['train', str(config), '--work-dir', str(run), *data]) == 0
    assert main(['test', str(run)]) == 0
    assert stand_in.figures_in(run)['coco/bbox_mAP'] == 1
