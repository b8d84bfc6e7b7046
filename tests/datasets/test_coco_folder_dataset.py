import json

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from PIL import Image
from pycocotools import mask as run_length

from mmbatch._utils import CLASSES, InputError, write_shapes, zip_strict
from mmbatch.datasets import CocoFolderDataset

PIPELINE = [
    dict(type='LoadImageFromFile'),
    dict(type='mmdet.LoadAnnotations', with_mask=True),
    dict(type='mmdet.PackDetInputs', meta_keys=('img_id', 'ori_shape', 'instances')),
]


@pytest.fixture
def coco(tmp_path):
    return json.loads(write_shapes(tmp_path, 'train', 3, size=(64, 96), object_size=(16, 24)).read_text())


def build(root, coco, encoding='utf-8', cls=CocoFolderDataset, **options):
    (root / 'mine.json').write_text(json.dumps(coco, ensure_ascii=False), encoding=encoding)
    return cls(data_root=str(root), ann_file='mine.json', data_prefix=dict(img='images'), pipeline=PIPELINE, **options)


def instances(dataset):
    return [dataset.get_data_info(index)['instances'] for index in range(len(dataset))]


def map_of_perfect_predictions(dataset):
    metric = CocoMetric(classwise=True)
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        sample = dataset[index]['data_samples']
        truth = sample.gt_instances
        found = dict(bboxes=truth.bboxes.tensor, labels=truth.labels, scores=torch.ones(len(truth)))
        metric.process({}, [dict(sample.metainfo, pred_instances=found)])
    return metric.evaluate(len(dataset))['coco/bbox_mAP']


def test_a_clean_file_reads_as_in_mmdet(tmp_path, coco):
    coco['annotations'][0]['iscrowd'] = 1
    ours = build(tmp_path, coco)
    assert ours.metainfo['classes'] == CLASSES
    assert instances(ours) == instances(build(tmp_path, coco, cls=CocoDataset, metainfo=dict(classes=CLASSES)))


def ids_from_zero(coco):
    for entry in coco['images'] + coco['categories'] + coco['annotations']:
        for key in {'id', 'image_id', 'category_id'} & entry.keys():
            entry[key] -= 1


def bare(coco):
    del coco['info']
    for entry in coco['images'] + coco['annotations']:
        for key in ('area', 'iscrowd', 'height', 'width'):
            entry.pop(key, None)


def numbers_as_text(coco):
    for entry in coco['annotations']:
        entry.update(image_id=str(entry['image_id']), bbox=[str(x) for x in entry['bbox']], iscrowd='0', id='1')


def one_id_is_a_word(coco):
    coco['images'][0]['id'] = 'first'
    for entry in coco['annotations']:
        entry['image_id'] = 'first' if entry['image_id'] == 1 else entry['image_id']


def repeated_name(coco):
    """Roboflow lists the parent of the classes first, and it may have the name of one."""
    coco['categories'].insert(0, dict(id=0, name=CLASSES[0]))


def unused_category(coco):
    coco['categories'].append(dict(id=0, name='shapes'))


def windows_paths(coco):
    for image in coco['images']:
        image['file_name'] = '..\\images\\' + image['file_name']


@pytest.mark.parametrize(
    'quirk', [ids_from_zero, bare, numbers_as_text, one_id_is_a_word, repeated_name, unused_category, windows_paths]
)
def test_quirks_of_exports_change_nothing(tmp_path, coco, quirk):
    clean = instances(build(tmp_path, coco))
    quirk(coco)
    dataset = build(tmp_path, coco)
    assert instances(dataset) == clean
    assert map_of_perfect_predictions(dataset) == 1


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_names_survive_any_encoding(tmp_path, coco, encoding):
    names = ('细胞 é', 'it\'s "a"\\\n', '{{$HOME}} $_$')
    for category, name in zip_strict(coco['categories'], names):
        category['name'] = name
    dataset = build(tmp_path, coco, encoding)
    assert dataset.metainfo['classes'] == names
    assert map_of_perfect_predictions(dataset) == 1


def test_splits_may_number_their_categories_differently(tmp_path, coco):
    clean = instances(build(tmp_path, coco))
    coco['categories'] = [dict(id=9 - entry['id'], name=entry['name']) for entry in reversed(coco['categories'])]
    for entry in coco['annotations']:
        entry['category_id'] = 9 - entry['category_id']
    assert instances(build(tmp_path, coco, classes_file='train.json')) == clean


def test_a_grey_image_without_objects_is_kept(tmp_path, coco):
    Image.new('L', (40, 30), 77).save(tmp_path / 'images' / 'grey.jpg')
    coco['images'].append(dict(id=50, file_name='grey.jpg', width=40, height=30))
    dataset = build(tmp_path, coco)
    assert torch.equal(dataset[3]['inputs'], torch.full((3, 30, 40), 77, dtype=torch.uint8))
    assert len(dataset[3]['data_samples'].gt_instances) == 0
    assert map_of_perfect_predictions(dataset) == 1


def photo(root, code, as_stored, mask='polygon'):
    """COCO entries of a JPEG with one white block, labelled as the pixels are stored or as OpenCV shows them."""
    pixels, exif = np.zeros((32, 48), np.uint8), Image.Exif()
    pixels[8:16, 8:24] = 255
    exif[0x0112] = code
    Image.fromarray(pixels).save(path := root / 'images' / f'{code}.jpg', exif=exif)
    block = (pixels if as_stored else cv2.imread(str(path))[..., 0]) > 127
    x, y, w, h = cv2.boundingRect(block.view(np.uint8))
    runs = np.diff(np.flatnonzero(np.diff(block.ravel('F'), prepend=True, append=True)).tolist()).tolist()
    segmentation = {
        'polygon': [[x, y, x + w, y, x + w, y + h, x, y + h]],
        'runs': dict(size=block.shape, counts=runs),
        'text': dict(size=block.shape, counts=run_length.encode(np.asfortranarray(block))['counts'].decode()),
    }[mask]
    image = dict(id=code, file_name=path.name, height=block.shape[0], width=block.shape[1])
    return image, dict(image_id=code, category_id=1, bbox=[x, y, w, h], segmentation=segmentation)


@pytest.mark.parametrize(('as_stored', 'mask'), [(False, 'polygon'), (True, 'polygon'), (True, 'runs'), (True, 'text')])
def test_labels_land_on_the_object_under_every_exif_orientation(tmp_path, coco, as_stored, mask):
    coco['images'], coco['annotations'] = zip_strict(*[photo(tmp_path, code, as_stored, mask) for code in range(1, 9)])
    dataset = build(tmp_path, coco, label_frame='stored' if as_stored and mask == 'polygon' else None)
    for index in range(8):
        sample = dataset[index]
        block, truth = sample['inputs'][0] > 127, sample['data_samples'].gt_instances
        ys, xs = torch.where(block)
        assert truth.bboxes.tensor.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
        np.testing.assert_array_equal(truth.masks.masks[0], block)


def test_what_is_left_out_is_logged(tmp_path, coco, monkeypatch):
    logged = []
    monkeypatch.setattr('mmbatch.datasets._folder_dataset.print_log', lambda message, **_: logged.append(message))
    image, annotation = photo(tmp_path, 1, as_stored=False)
    coco.update(images=[image], annotations=[annotation, dict(annotation, bbox=[5, 5, 0, 0])])
    assert len(instances(build(tmp_path, coco))[0]) == 1
    assert 'left out 1 boxes' in logged[0]


@pytest.mark.parametrize(
    ('section', 'change', 'message'),
    [
        ('images', dict(file_name='gone.jpg'), r'1 of the 3 images .* are missing: .*gone\.jpg'),
        ('images', dict(file_name='../train.json'), r'cannot be read: .*train\.json'),
        ('images', dict(width=192, height=128), r'train_0001\.png .*\(128, 192\), but the image has \(64, 96\)'),
        ('images', dict(id=2), 'both have the id 2'),
        ('categories', dict(id=2), "'circle' and 'square' both have the id 2"),
        ('annotations', dict(image_id=99), r'annotations\[0\] \(id 1\) has image_id 99'),
        ('annotations', dict(category_id=0), 'has category_id 0'),
        ('annotations', dict(bbox=None), r"annotations\[0\] has no 'bbox'"),
        ('annotations', dict(bbox=[1, 2, -3, 4]), r'not \[x, y, width, height\]'),
        ('annotations', dict(bbox=[1, 2, 3]), r'not \[x, y, width, height\]'),
        ('annotations', dict(bbox=[1, 2, float('nan'), 4]), 'finite numbers'),
    ],
)
def test_a_faulty_entry_is_named(tmp_path, coco, section, change, message):
    coco[section][0].update(change)
    with pytest.raises(InputError, match=message):
        build(tmp_path, coco)


def test_faults_of_the_whole_file(tmp_path, coco):
    with pytest.raises(InputError, match="has no list 'categories'"):
        build(tmp_path, coco['annotations'])
    with pytest.raises(InputError, match="has no list 'annotations'"):
        build(tmp_path, {key: coco[key] for key in ('images', 'categories')})
    with pytest.raises(InputError, match='not valid JSON in UTF-8'):
        build(tmp_path, dict(coco, info='é'), 'cp1252')
    with pytest.raises(InputError, match="but the classes are 'cat'"):
        build(tmp_path, coco, metainfo=dict(classes=('cat',)))
    with pytest.raises(InputError, match='in pixels, not fractions'):
        build(tmp_path, dict(coco, annotations=[dict(coco['annotations'][0], bbox=[0.1, 0.1, 0.5, 0.5])]))
