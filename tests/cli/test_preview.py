import cv2
import numpy as np
import pytest
import torch
from mmdet.models import DetDataPreprocessor
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData
from PIL import Image

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch.cli import main
from mmbatch.cli._drawing import hues
from mmbatch.cli._preview_sheet import read_cells, render_sheet
from mmbatch.config import load_config
from tests.cli.trained import record_texts
from tests.helpers import NORMALISE, box_masks, make_item, step
from tests.recorder import LOAD, PACK, draw, recording_config

BOX = [4, 8, 20, 24]


def item(masks='bitmap', **options):
    """A blue box on black, with one visible keypoint."""
    image = torch.zeros(3, 32, 48, dtype=torch.uint8)
    image[0, 8:24, 4:20] = 255
    points = dict(keypoints=torch.tensor([[[6.0, 10], [0, 0]]]), keypoints_visible=torch.tensor([[1, 0]]))
    return make_item(boxes=[BOX], masks=masks, image=image, **points, **options)


@pytest.mark.parametrize('output', ['samples', 'flat'])
@pytest.mark.parametrize('masks', ['bitmap', 'polygon', box_masks([[1, 2, 5, 6]], (8, 12))])
@pytest.mark.parametrize('padding_mask', [False, True])
def test_a_cell_shows_what_the_model_gets(output, masks, padding_mask):
    transforms = [step('Resize', scale=(96, 64)), step('PadToBlock', block_size=128, padding_mask=padding_mask)]
    preprocessor = BatchPreprocessor(**NORMALISE, output=output, transforms=transforms)
    data = preprocessor(packed_collate([item(masks, meta=dict(texts=['a $x$', 'b']))]), True)
    (cell,) = read_cells(data, preprocessor, ['class'])
    np.testing.assert_allclose(cell.image[17:47, 9:39], np.broadcast_to([0, 0, 1], (30, 30, 3)), atol=1e-5)
    assert cell.boxes.tolist() == [[[8, 16], [40, 16], [40, 48], [8, 48]]]
    assert cv2.boundingRect((cell.regions == 0).view(np.uint8)) == (8, 16, 32, 32)
    assert cv2.boundingRect((~cell.padding).view(np.uint8)) == (0, 0, 96, 64)
    assert (cell.keypoints.tolist(), cell.labels, cell.prompts) == ([[12, 20]], ['a $x$'], 'a $x$, b')


@pytest.mark.parametrize('output', ['samples', 'flat'])
def test_the_skeleton_links_visible_keypoints(output):
    points = dict(keypoints=torch.tensor([[[6.0, 10], [0, 0], [9, 12]]]), keypoints_visible=torch.tensor([[1, 0, 1]]))
    preprocessor = BatchPreprocessor(output=output)
    data = preprocessor(packed_collate([make_item(boxes=[BOX], **points)]), True)
    (cell,) = read_cells(data, preprocessor, [], skeleton=[(0, 1), (2, 0)])
    (bare,) = read_cells(data, preprocessor, [])
    assert cell.limbs.tolist() == [[[9, 12], [6, 10]]]
    assert render_sheet([cell], []).tobytes() != render_sheet([bare], []).tobytes()


def test_a_stock_preprocessor_and_names_that_look_like_formulas(monkeypatch):
    written = record_texts(monkeypatch)
    preprocessor = DetDataPreprocessor(**dict(NORMALISE, bgr_to_rgb=False))
    ignored = InstanceData(bboxes=torch.tensor([[10.0, 10, 8, 4, np.pi / 2]]))
    data = preprocessor(pseudo_collate([item(data=dict(ignored_instances=ignored))]), True)
    (cell,) = read_cells(data, preprocessor, [r'$\nonsense_$'])
    np.testing.assert_allclose(cell.image[16, 12], [0, 0, 1], atol=1e-5)
    np.testing.assert_allclose(cell.ignored, [[[12, 6], [12, 14], [8, 14], [8, 6]]], atol=1e-5)
    render_sheet([cell], [], with_names=False)
    assert r'$\nonsense_$' not in written
    render_sheet([cell], [])
    assert r'$\nonsense_$' in written


@pytest.mark.parametrize(('texts', 'labels'), [({}, [1, 0, 1]), (dict(texts=['b', 'a']), [0, 1, 0])])
def test_boxes_and_masks_take_the_colour_of_their_class(texts, labels):
    boxes = [[4 + 14 * place, 8, 14 + 14 * place, 24] for place in range(3)]
    sample = make_item(boxes=boxes, masks='bitmap', image=torch.zeros(3, 32, 48, dtype=torch.uint8), meta=texts)
    sample['data_samples'].gt_instances.labels = torch.tensor(labels)
    preprocessor = DetDataPreprocessor()
    (cell,) = read_cells(preprocessor(pseudo_collate([sample]), True), preprocessor, ['a', 'b'])
    assert cell.numbers.tolist() == [1, 0, 1]
    sheet = np.asarray(render_sheet([cell], [], with_names=False))
    shown = {tuple(colour) for colour in sheet[len(sheet) // 2].tolist()}
    tints = map(tuple, (hues(np.arange(3)) * 0.45 * 255).astype(int).tolist())
    assert [tint in shown for tint in tints] == [True, True, False]


def test_the_command_follows_the_seed_and_the_epoch(small_options, tmp_path, capsys):
    cfg = load_config('coco_folder', small_options)
    cfg.model.data_preprocessor.transforms = [step('Stage', begin=1, transforms=[step('Mosaic', img_scale=(64, 32))])]
    cfg.dump(config := tmp_path / 'mine.py')

    def sheet(*options):
        assert main(['preview', str(config), '--images', '3', '-o', str(tmp_path / 'new' / 'sheet.png'), *options]) == 0
        return cv2.imread(tmp_path / 'new' / 'sheet.png')

    first = sheet()
    assert np.array_equal(sheet(), first) and not np.array_equal(sheet('--seed', '1'), first)
    assert len(sheet('--epoch', '1')) < len(first)
    assert not np.array_equal(sheet('--no-names'), first)
    assert main(['preview', str(config), '-o', 'sheet.txt']) == 1
    assert 'must end in .png or .jpg' in capsys.readouterr().err


@pytest.mark.parametrize('flags', [[], ['--fast'], ['--to', 'device']], ids=['stock', 'workers', 'device'])
@pytest.mark.parametrize('hook', ['PipelineSwitchHook', 'mmdet.YOLOXModeSwitchHook', 'mmyolo.YOLOXModeSwitchHook'])
def test_after_a_switch_it_shows_what_the_model_then_gets(hook, flags, tmp_path, monkeypatch):
    # The first stage can't move to the device, so there it takes both the hook and a Stage to switch.
    pad, halve = dict(type='Pad', size=(128, 96)), dict(type='Resize', scale_factor=0.5)
    cfg = recording_config(draw(tmp_path), tmp_path, [*LOAD, pad, dict(type='SegRescale'), PACK])
    if hook == 'PipelineSwitchHook':
        cfg.custom_hooks = [dict(type=hook, switch_epoch=1, switch_pipeline=[*LOAD, halve, PACK], priority=49)]
    elif hook.startswith('mmyolo'):
        pytest.importorskip('mmyolo')
        cfg.custom_hooks = [dict(type=hook, num_last_epochs=1, new_train_pipeline=[*LOAD, halve, PACK])]
    else:
        cfg.custom_hooks = [dict(type=hook, num_last_epochs=1, skip_type_keys=['Pad'])]
        steps = [dict(pad, size=(256, 192)), dict(type='SegRescale'), halve, PACK]
        coco = dict(cfg.train_dataloader.dataset, pipeline=LOAD)
        cfg.train_dataloader.dataset = dict(type='MultiImageMixDataset', dataset=coco, pipeline=steps)
    cfg.dump(tmp_path / 'mine.py')
    sizes = []
    monkeypatch.setattr(
        'mmbatch.cli._preview.render_sheet',
        lambda cells, classes, with_names: sizes.append(cells[0].image.shape[:2]) or Image.new('RGB', (1, 1)),
    )
    for epoch in '012':
        assert main(['preview', str(tmp_path / 'mine.py'), '--epoch', epoch, *flags]) == 0
    assert sizes == [(96, 128), (32, 48), (32, 48)]
