import math
import re

import pytest

from mmbatch import BatchPreprocessor, packed_collate
from mmbatch._utils import CLASSES, write_shapes
from mmbatch.cli import main
from mmbatch.cli._runner import build_runner
from mmbatch.config import load_config, shipped_configs
from tests.narrow import NARROW
from tests.recorder import LOAD, RESIZE, draw


@pytest.mark.parametrize('name', NARROW)
def test_a_shipped_config_trains_and_predicts(name, tmp_path):
    if name == 'yolov8':
        pytest.importorskip('mmyolo')
    write_shapes(tmp_path, 'shapes', 2, size=(96, 128))
    data = dict(
        data_root=str(tmp_path), ann_file='shapes.json', data_prefix=dict(img='images'), metainfo=dict(classes=CLASSES)
    )
    loader = dict(batch_size=1, num_workers=0, persistent_workers=False, pin_memory=False, dataset=data)
    options = {
        'train_dataloader': loader,
        'val_dataloader': loader,
        'val_evaluator.ann_file': str(tmp_path / 'shapes.json'),
    }
    cfg = load_config(name, {**NARROW[name], **options, 'work_dir': str(tmp_path), 'randomness.seed': 0})
    assert 'Albu' not in str([cfg.train_dataloader, cfg.get('custom_hooks')])
    runner = build_runner(cfg, ['train', 'val'])
    assert isinstance(runner.model.data_preprocessor, BatchPreprocessor)
    assert runner.train_dataloader.collate_fn.func is packed_collate

    runner.model.init_weights()
    optimizer = runner.build_optim_wrapper(cfg.optim_wrapper)
    assert 0 < runner.model.train_step(next(iter(runner.train_dataloader)), optimizer)['loss'].item() < math.inf
    (sample,) = runner.model.eval().val_step(next(iter(runner.val_dataloader)))
    assert sample.pred_instances.bboxes.shape[1] == 4
    if name == 'detr':
        assert sample.batch_input_shape == (800, 1088)


@pytest.mark.parametrize(
    'name',
    [
        name
        for name, path in shipped_configs().items()
        if 'mmbatch' in str(re.findall('custom_imports.*', path.read_text()))
    ],
)
def test_a_shipped_config_keeps_the_imports_of_another_base(name, tmp_path):
    """Users copy these lines, and a YOLO-World config needs its own list."""
    (line,) = re.findall('^custom_imports.*', shipped_configs()[name].read_text(), re.MULTILINE)
    (tmp_path / 'base.py').write_text("custom_imports = dict(imports=['json'], allow_failed_imports=False)")
    (tmp_path / 'mine.py').write_text(f"_base_ = 'base.py'\n{line}")
    assert load_config(str(tmp_path / 'mine.py')).custom_imports.imports == ['mmbatch', 'json']


def test_a_collate_that_is_inherited_from_mmyolo_trains_without_fast(tmp_path):
    pytest.importorskip('mmyolo')
    data = dict(draw(tmp_path), pipeline=[*LOAD, dict(RESIZE, type='mmdet.Resize'), dict(type='mmdet.PackDetInputs')])
    (tmp_path / 'mine.py').write_text(
        "_base_ = 'mmyolo::yolov8/yolov8_s_syncbn_fast_8xb16-500e_coco.py'\n"
        "model = dict(_delete_=True, type='InputRecorder', data_preprocessor=_base_.model.data_preprocessor)\n"
        f'train_dataloader = dict(batch_size=2, num_workers=0, persistent_workers=False, dataset={data})\n'
        'val_dataloader = val_cfg = val_evaluator = custom_hooks = None\n'
        "optim_wrapper = dict(_delete_=True, optimizer=dict(type='SGD', lr=0.1))\n"
        'train_cfg, default_hooks = dict(max_epochs=1), dict(param_scheduler=None, checkpoint=dict(save_best=None))'
    )
    assert main(['train', str(tmp_path / 'mine.py'), '--work-dir', str(tmp_path)]) == 0
    assert (tmp_path / 'epoch_1.pth').is_file()
