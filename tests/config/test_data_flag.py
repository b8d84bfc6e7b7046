"""``--data`` on exports in COCO's format."""

import json
import re
import shlex
import shutil

import pytest
import torch
from mmdet.apis import DetInferencer, init_detector
from mmengine.registry import DATASETS, METRICS, MODELS

from mmbatch._utils import CLASSES, InputError, write_shapes
from mmbatch.cli import main
from mmbatch.config import load_config, remove_steps
from tests.narrow import MODEL_OPTIONS
from tests.pointed import MASK_RCNN, RTMDET, SPLITS, built, datasets, narrowed, pointed

IDS = (30, 10, 20)
ROBOFLOW = ('{}/_annotations.coco.json', '{}', '', ('train', 'valid', 'test'))
LAYOUTS = {
    'COCO': ('annotations/instances_{}2017.json', '{}2017', '', SPLITS),
    'Roboflow': ROBOFLOW,
    'CVAT project': ('annotations/instances_{}.json', 'images/{}', '', ('Train', 'Validation', 'Test')),
    'CVAT tasks': ('{}/annotations/instances_default.json', '{}/images/default', '', SPLITS),
    'Label Studio': ('{}/result.json', '{}/images', 'images\\', SPLITS),
    'Label Studio server': ('{}/result.json', '{}/images', '/label-studio/data/media/upload/1/', SPLITS),
}


def export(root, file, folder, prefix, splits):
    """Splits of 4, 3 and 2 images, which reuse their file names. Each numbers its categories in a way of its own."""
    for number, split in enumerate(splits):
        path = write_shapes(root / 'draft', 'a', 4 - number, number, size=(72, 96 + number), object_size=(24, 40))
        coco = json.loads(path.read_text())
        for entry, key in [(each, 'id') for each in coco['categories']] + [
            (e, 'category_id') for e in coco['annotations']
        ]:
            entry[key] = IDS[entry[key] - 1] + number
        coco['categories'].sort(key=lambda entry: entry['id'] * bool(number))
        for image in coco['images']:
            image['file_name'] = prefix + image['file_name']
        shutil.copytree(root / 'draft' / 'images', root / folder.format(split))
        shutil.rmtree(root / 'draft')
        (root / file.format(split)).parent.mkdir(exist_ok=True)
        (root / file.format(split)).write_text(json.dumps(coco))
    return root


@pytest.fixture(scope='module')
def photos(tmp_path_factory):
    return export(tmp_path_factory.mktemp('export') / 'my photos', *ROBOFLOW)


@pytest.mark.parametrize('layout', LAYOUTS)
def test_the_layouts_of_labelling_tools(layout, tmp_path):
    said = []
    found = datasets(pointed(RTMDET, export(tmp_path / '[my] photos', *LAYOUTS[layout]), said.append))
    assert [(len(each), each.get_data_info(0)['width']) for each in found] == [(4, 96), (3, 97), (2, 98)]
    assert {each.metainfo['classes'] for each in found} == {CLASSES}
    assert layout.split()[0] in said[0]


def test_drawn_shapes_are_the_same_in_both_formats_and_one_split_previews(tmp_path, capsys):
    found = []
    for name in ('coco', 'yolo'):
        assert main(['draw', str(tmp_path / name), '--size', '220', '--format', name]) == 0
        train = datasets(pointed(MASK_RCNN, tmp_path / name))[0]
        objects = [each for index in range(len(train)) for each in train.get_data_info(index)['instances']]
        found.append([value for each in objects for value in (each['bbox_label'], *each['bbox'], *each['mask'][0])])
    assert found[1] == pytest.approx(found[0], abs=1e-4)

    shutil.rmtree(tmp_path / 'yolo' / 'images' / 'val')
    arguments = [RTMDET, '--data', str(tmp_path / 'yolo'), '--fast']
    assert main(['preview', *arguments, '--images', '1', '-o', str(tmp_path / 'sheet.png')]) == 0
    assert main(['train', *arguments]) == 1
    command = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert command == ['mmbatch', 'train', *arguments, '--cfg-options', 'coco_folder.val_share=0.2']


def test_a_test_split_without_labels_gives_way_to_validation(tmp_path):
    path = export(tmp_path, *ROBOFLOW) / 'test' / '_annotations.coco.json'
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != 'annotations'})
    )
    said = []
    assert len(datasets(pointed(RTMDET, tmp_path, said.append))[2]) == 3
    assert 'no labelled test split' in said[0]


def test_a_single_file_is_split_only_on_request(tmp_path):
    export(tmp_path, 'result.json', 'images', 'images/', ['all'])
    with pytest.raises(InputError, match=r'no val annotations.* result\.json are for training.*val_share=0\.2'):
        pointed(RTMDET, tmp_path)
    with pytest.raises(InputError, match='found no val annotations'):
        pointed(RTMDET, tmp_path, train='result.json')
    found = datasets(pointed(RTMDET, tmp_path, train='result.json', val_share=0.25))
    train, val, test = ([each.get_data_info(index)['img_id'] for index in range(len(each))] for each in found)
    assert sorted(train + val) == [1, 2, 3, 4] and len(val) == 1 and test == val


@pytest.mark.parametrize(
    'name',
    [
        'mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py',
        'mmdet::yolox/yolox_tiny_8xb8-300e_coco.py',
        'mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py',
        'mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py',
        'mmdet::pascal_voc/retinanet_r50_fpn_1x_voc0712.py',
        'mmyolo::yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py',
    ],
    ids=lambda name: name.split('/')[1][:16],
)
def test_any_recipe_gives_samples_and_counts_our_classes(name, photos):
    cfg = pointed(name, photos)
    assert set(re.findall(r"num_(?:things_)?classes': (\d+)", str(cfg.model))) == {'3'}
    assert len(cfg.model.get('panoptic_head', {}).get('loss_cls', {}).get('class_weight', 'four')) == 4
    remove_steps(cfg, ['Albu'] if 'yolov5' in name else [])
    train, val, _ = datasets(cfg)
    assert set(train[0]['data_samples'].gt_instances.labels.tolist()) <= {0, 1, 2}
    assert val[0]['data_samples'].instances == val.get_data_info(0)['instances']
    assert ('segm' in built(cfg, METRICS, cfg.val_evaluator).metrics) == bool(re.search('ins_|mask', name))


def test_a_config_that_needs_more_than_a_folder_has_is_refused(photos):
    with pytest.raises(InputError, match='needs semantic maps'):
        pointed('mmdet::htc/htc_r50_fpn_1x_coco.py', photos)


def test_result_files_carry_the_folders_ids_and_each_class_its_own_score(photos, tmp_path):
    cfg = pointed(RTMDET, photos)
    metric = built(cfg, METRICS, dict(cfg.val_evaluator, outfile_prefix=str(tmp_path / 'out'), classwise=True))
    metric.dataset_meta = (dataset := datasets(cfg)[1]).metainfo
    exported = json.loads((photos / 'valid' / '_annotations.coco.json').read_text())['annotations']
    for _ in range(2):
        for index in range(len(dataset)):
            sample = dataset[index]['data_samples']
            boxes, labels = (torch.tensor([each[key] for each in sample.instances]) for key in ('bbox', 'bbox_label'))
            found = dict(bboxes=boxes + 50 * (labels[:, None] == 0), labels=labels, scores=torch.ones(len(labels)))
            metric.process({}, [dict(sample.metainfo, pred_instances=found)])
        scores = metric.evaluate(len(dataset))
        assert [scores[f'coco/{name}_precision'] for name in CLASSES] == [0, 1, 1]
        results, truth = (json.loads((tmp_path / f'out.{kind}.json').read_text()) for kind in ('bbox', 'gt'))
        for entries, keys in ((results, ()), (truth['annotations'], ('area',))):
            for key in ('image_id', 'category_id', *keys):
                assert [entry[key] for entry in entries] == [entry[key] for entry in exported]


def test_test_takes_its_classes_from_the_checkpoint_and_needs_no_other_split(photos, tmp_path):
    shutil.copytree(photos / 'test', tmp_path / 'test')
    classes = ('dog', *CLASSES[::-1])
    torch.save(dict(meta=dict(dataset_meta=dict(classes=classes))), checkpoint := str(tmp_path / 'a.pth'))
    cfg = load_config(RTMDET, {'coco_folder.root': str(tmp_path)}, checkpoint)
    assert cfg.model.bbox_head.num_classes == 4
    assert built(cfg, DATASETS, cfg.test_dataloader.dataset).metainfo['classes'] == classes


def test_a_converted_file_names_the_folder(photos, tmp_path, capsys):
    arguments = ['convert', RTMDET, '--to', 'workers', '--data', str(photos), '-o', str(tmp_path / 'mine.py')]
    assert main([*arguments, '--cfg-options', 'coco_folder.use_crowds=True']) == 0
    assert 'Roboflow' in capsys.readouterr().out
    cfg = load_config(str(tmp_path / 'mine.py'))
    assert cfg.model.bbox_head.num_classes == 3 and 'Fused' in str(cfg.train_dataloader)
    assert datasets(cfg)[0].use_crowds and datasets(cfg)[0][0]['inputs'].shape == (3, 640, 640)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (['val_evaluator.metric=segm'], 'the model predicts no masks'),
        (['coco_folder.val_images=train'], 'share 3 files'),
        (['--without', 'Mosaik'], 'no such step'),
    ],
)
def test_what_would_fail_later_fails_before_the_first_step(options, message, photos, tmp_path, capsys):
    assert main(['train', RTMDET, '--data', str(photos), '--work-dir', str(tmp_path), *narrowed(RTMDET), *options]) == 1
    output = capsys.readouterr()
    assert message in output.err and 'Epoch(train)' not in output.out


def test_validation_images_of_another_size_fail_before_the_first_step(photos, tmp_path, capsys):
    shutil.copytree(photos, data := tmp_path / 'data')
    shutil.copy(data / 'test' / 'a_0001.png', data / 'valid')
    assert main(['train', RTMDET, '--data', str(data), '--work-dir', str(tmp_path / 'work'), *narrowed(RTMDET)]) == 1
    output = capsys.readouterr()
    assert 'so its boxes would be misplaced' in output.err and 'Epoch(train)' not in output.out


def test_a_label_beyond_the_head_is_reported(photos, tmp_path, capsys):
    cfg = pointed(RTMDET, photos)
    cfg.model.bbox_head.num_classes = 2
    cfg.train_dataloader.dataset.pipeline[2:-1] = []
    cfg.dump(config := str(tmp_path / 'mine.py'))
    assert main(['train', config, '--work-dir', str(tmp_path), *narrowed(RTMDET)]) == 1
    assert re.search(r"\.png has an object with the label 2 \('triangle'\).* only 2 classes", capsys.readouterr().err)


def test_a_step_that_cannot_run_here_has_a_way_on(photos, monkeypatch, capsys):
    pytest.importorskip('mmyolo')
    monkeypatch.setattr('mmbatch.config._options.find_spec', lambda name: None)
    assert main(['train', 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py', '--data', str(photos)]) == 1
    assert '--without Albu' in capsys.readouterr().err


def test_a_saved_config_predicts_where_the_data_is_absent(photos, tmp_path):
    shutil.copytree(photos, data := tmp_path / 'data')
    cfg = pointed(RTMDET, data)
    cfg.merge_from_dict({f'model.{key}': value for key, value in MODEL_OPTIONS['rtmdet'].items()})
    cfg.dump(config := str(tmp_path / 'saved.py'))
    weights = dict(state_dict=built(cfg, MODELS, cfg.model).state_dict(), meta=dict(dataset_meta=dict(classes=CLASSES)))
    torch.save(weights, checkpoint := str(tmp_path / 'a.pth'))
    shutil.rmtree(data)
    for model in (init_detector(config, checkpoint, device='cpu'), DetInferencer(config, checkpoint, 'cpu').model):
        assert model.dataset_meta['classes'] == CLASSES
