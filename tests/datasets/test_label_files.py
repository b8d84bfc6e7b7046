"""Single files of YOLO's text and VOC's XML, as people save them."""

import codecs
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.datasets import VOCDataset
from PIL import Image

from mmbatch import CocoFolderDataset
from mmbatch._utils import InputError
from tests.labels import CLASSES, voc_text, write, write_image, yolo_text

pytestmark = pytest.mark.portable

SIZE = (40, 80)
OBJECTS = [(0, 8, 4, 40, 20), (2, 20, 10, 60, 30)]
YOLO = yolo_text(SIZE, OBJECTS)
VOC = voc_text(SIZE, OBJECTS)


def instances_of(root, files, size=SIZE, **arguments):
    """Those of the image ``a``, which lies beside ``files``."""
    if size:
        write_image(root / 'a.png', size)
    for name, content in {'classes.txt': '\n'.join(CLASSES), **files}.items():
        write(root / name, content)
    arguments = dict(dict(labels={}, pipeline=[dict(type='LoadImageFromFile')]), **arguments)
    return CocoFolderDataset(data_root=str(root), ann_file='.', **arguments).get_data_info(0)['instances']


def rows(instances):
    return [(each['bbox_label'], *each['bbox']) for each in instances]


@pytest.mark.parametrize(
    'files',
    [
        {'a.txt': codecs.BOM_UTF8 + YOLO.replace('\n', '\r\n').encode()},
        {'a.txt': YOLO.encode('utf-16')},
        {'a.txt': '\n  ' + YOLO.replace(' ', ' \t').replace('\n', ' \r\r')},
        {'a.txt': '0.0e+00 3e-01 .3 0.4 0.4\n2.0 0.5 0.5 0.5 0.5'},
        {'a.txt': YOLO + YOLO},
        {'A.TXT': YOLO, '._a.txt': b'\0\5\26\7', '._a.png': b'\0\5\26\7'},
        {'a.png.txt': YOLO},
        {'a.txt': YOLO, 'classes.txt': codecs.BOM_UTF8 + ' \r\n'.join([*CLASSES, '', '']).encode()},
        {'a.txt': YOLO.replace('\n', ' 0.3 0.3 2\n'), 'data.yaml': 'kpt_shape: [1, 3]\nnc: 3'},
        {'a.txt': YOLO.replace('\n', ' 0 0 1 1\n'), 'data.yaml': 'kpt_shape: [2, 2]\nnames: [a, b, c]'},
        {'a.xml': codecs.BOM_UTF8 + VOC.replace('\n', '\r\n').encode()},
        {'a.xml': ('<?xml version="1.0" encoding="GBK"?><!-- 细胞 -->' + VOC).encode()},
        {'a.xml': re.sub(r'>(\d+)</([xy])', r'> \1.0 </\2', VOC)},
        {'a.xml': re.sub('<size>.*</size>|<difficult>0</difficult>', '', VOC)},
        {'a.xml': VOC.replace('>80<', '>0<').replace('<size>', '<filename>other.jpg</filename><size>')},
        {'a.xml': VOC.replace('<difficult>', '<part><name>hand</name><bndbox/></part><difficult>')},
    ],
)
def test_files_as_they_are_saved_give_the_same_objects(files, tmp_path):
    assert rows(instances_of(tmp_path, files)) == OBJECTS


@pytest.mark.parametrize(
    ('name', 'content', 'message'),
    [
        ('a.txt', YOLO + '0 24 12 32 16', 'line 3: 32 is no fraction'),
        ('a.txt', YOLO + '0 0,5 0,5 0,2 0,2', 'line 3: .* decimal points'),
        ('a.txt', '\ncat 0.5 0.5 0.2 0.2', "line 2: 'cat .* not a row of numbers"),
        ('a.txt', '0 nan 0.5 0.2 0.2', 'line 1: .* not a row of numbers'),
        ('a.txt', '0 0.5 0.5 0.2 0.2 0.9', 'line 1: it has 5 numbers.* score'),
        ('a.txt', '0.5 0.5 0.2 0.2 1', 'line 1: it begins with 0.5'),
        ('a.txt', '3 0.5 0.5 0.2 0.2', r'line 1: it has the class 3, but .*classes\.txt names only 0 to 2'),
        ('a.txt', '0 0.5 0.5 -0.2 0.2', 'line 1: .* negative'),
        ('a.xml', VOC[:-5], 'line 5: this is not XML'),
        ('a.xml', ('<?xml version="1.0" encoding="GBK"?><!-- 细胞 -->' + VOC).encode('gbk'), 'line 1: .* as UTF-8'),
        ('a.xml', '<annotations/>', 'line 1: <annotations> is not'),
        ('a.xml', VOC.replace('>no<', '>No<'), "line 4: the class 'No' is not in"),
        ('a.xml', VOC.replace('<xmax>41', '<xmax>4'), 'line 3: the box ends before it begins'),
        ('a.xml', VOC.replace('<ymin>11</ymin>', ''), 'line 4: <ymin> in <bndbox> must be a number'),
        ('a.xml', VOC.replace('<difficult>0', '<difficult>maybe'), 'line 3: <difficult> must be 0 or 1'),
        ('classes.txt', 'a\n\nb\nc', 'line 2: it is blank'),
        ('classes.txt', 'a\ncafé\nc'.encode('cp1252'), 'line 2: this is not UTF-8'),
        ('data.yaml', 'nc: 3\nnames: [a, b', 'line 2: this is not YAML'),
    ],
)
def test_a_fault_is_named_by_its_file_and_line(name, content, message, tmp_path):
    labels = {} if name == 'a.xml' else {'a.txt': YOLO}
    with pytest.raises(InputError, match=f'{re.escape(name)}, {message}'):
        instances_of(tmp_path, {**labels, name: content})


def test_xml_that_states_another_size_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'a\.png'):
        instances_of(tmp_path, {'a.xml': VOC}, size=(80, 160))


def test_an_entity_from_outside_the_file_is_not_read(tmp_path):
    other = write(tmp_path / 'other', 'no')
    text = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{other.as_uri()}">]>' + VOC.replace('>no<', '>&e;<')
    with pytest.raises(InputError, match='declares an entity'):
        instances_of(tmp_path, {'a.xml': text})


def test_a_polygon_gives_its_box_and_its_mask(tmp_path):
    (found,) = instances_of(tmp_path, {'a.txt': '1 0.1 0.1 0.9 0.25 0.5 1'}, with_masks=True)
    assert rows([found]) == [(1, 8, 4, 72, 40)]
    assert np.ravel(found['mask']).tolist() == [8, 4, 72, 10, 40, 40]


def test_keypoints_are_no_polygon_whichever_file_names_the_classes(tmp_path):
    files = {'a.txt': YOLO.replace('\n', ' 0 0 1 1\n'), 'data.yaml': 'kpt_shape: [2, 2]\nnames: [a, b, c]'}
    assert rows(instances_of(tmp_path, files, labels=dict(names='classes.txt'))) == OBJECTS


@pytest.mark.parametrize(
    ('row', 'is_refused'),
    [
        ('0 0.5 0.5 0.4 0.4  0.35 0.4  0 0  0.65 0.6', True),
        ('0 0.5 0.5 0.4 0.4  0.35 0.4 1  0.65 0.6 1', True),
        ('0 0.7 0.7 0.2 0.2  0.68 0.65  0.72 0.65', True),
        ('0 0.5 0.5  0.6 0.5  0.6 0.6  0.5 0.6', False),
        ('0 0.1 0.1  0.9 0.2  0.8 0.9  0.1 0.8', False),
    ],
)
def test_polygons_that_look_like_keypoints_are_refused(row, is_refused, tmp_path):
    if is_refused:
        with pytest.raises(InputError, match=r'a box followed by other numbers: line 1 of a\.txt'):
            instances_of(tmp_path, {'a.txt': row})
    else:
        assert 'mask' in instances_of(tmp_path, {'a.txt': row})[0]


@pytest.mark.parametrize(
    ('shape', 'message'),
    [('[17, 3]', r'a\.txt, line 1: it has 6 numbers.* make 55'), ('17', r'data\.yaml: kpt_shape must be')],
)
def test_a_polygon_is_not_cut_to_a_box_by_a_wrong_kpt_shape(shape, message, tmp_path):
    files = {'a.txt': '1 0.1 0.1 0.9 0.25 0.5 1', 'data.yaml': f'kpt_shape: {shape}\nnc: 3'}
    with pytest.raises(InputError, match=message):
        instances_of(tmp_path, files)


def test_fractions_are_of_the_upright_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new('RGB', SIZE).save(tmp_path / 'a.jpg', exif=exif)  # Stored 80 high, and shown 80 wide.
    assert rows(instances_of(tmp_path, {'a.txt': YOLO}, size=None)) == OBJECTS


def test_voc_is_read_as_mmdet_reads_it(tmp_path):
    classes = VOCDataset.METAINFO['classes']
    root = tmp_path / 'VOC2007'
    write_image(root / 'JPEGImages/a.jpg', SIZE)
    write(root / 'Annotations/a.xml', voc_text(SIZE, [*OBJECTS, (7, 0, 0, 79, 39)], classes, difficult=[1]))
    write(root / 'ImageSets/Main/train.txt', 'a\n')
    common = dict(data_root=str(root), ann_file='ImageSets/Main/train.txt', pipeline=[dict(type='LoadImageFromFile')])
    stock = VOCDataset(data_prefix=dict(sub_data_root=str(root)), **common).get_data_info(0)['instances']

    def ours(**arguments):
        dataset = CocoFolderDataset(**{'labels': {}, 'metainfo': dict(classes=classes), **common, **arguments})
        return [{key: each[key] for key in stock[0]} for each in dataset.get_data_info(0)['instances']]

    assert ours() == stock and [each['ignore_flag'] for each in stock] == [0, 1, 0]
    assert not any(each['ignore_flag'] for each in ours(use_difficult=True))
    assert ours(labels=dict(origin=0))[0]['bbox'] == [9, 5, 41, 21]


@st.composite
def labelled_images(draw):
    size = draw(st.tuples(st.integers(2, 300), st.integers(2, 300)))
    rows, columns = (st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted) for side in size)
    objects = st.builds(lambda label, y, x: (label, x[0], y[0], x[1], y[1]), st.integers(0, 2), rows, columns)
    return size, draw(st.lists(objects, min_size=1, max_size=5, unique=True))


@settings(max_examples=25)
@given(labelled_images())
def test_any_box_comes_back_on_its_pixels(tmp_path_factory, image):
    size, objects = image
    for name, text in [('a.txt', yolo_text), ('a.xml', voc_text)]:
        assert rows(instances_of(tmp_path_factory.mktemp('any'), {name: text(size, objects)}, size)) == objects
