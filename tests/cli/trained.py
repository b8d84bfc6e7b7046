"""What a run with ``--data --fast`` leaves in its work folder, without the wait for one."""

import json

import torch
from matplotlib.backends.backend_agg import RendererAgg
from mmdet.apis import inference_detector
from PIL.ImageDraw import ImageDraw

from mmbatch._utils import short_type_name
from mmbatch.cli import main
from mmbatch.config import build_model, load_config
from mmbatch.config.convert import Options, make_fast
from tests.narrow import shrunk
from tests.pointed import MASK_RCNN, SPLITS, model_options

DETECTIONS = 4


def classes_in(data):
    return tuple(each['name'] for each in json.loads((data / 'train.json').read_text())['categories'])


def small_config(name, data, place='workers'):
    options = {**model_options(name, DETECTIONS), 'coco_folder.root': str(data), 'coco_folder.override': True}
    if name == MASK_RCNN:
        options['model.test_cfg.rpn.max_per_img'] = 20
    cfg = load_config(name, options)
    for split in SPLITS:
        dataset = cfg[f'{split}_dataloader'].dataset
        dataset.pipeline = [_smaller(step) for step in dataset.pipeline if short_type_name(step) != 'Albu']
    if place:
        make_fast(cfg, Options(place))
    return cfg


def _smaller(step):
    return dict(step, scale=(128, 96)) if step.get('scale') == (1333, 800) else shrunk(step)


def _scale_to_input(norm, inputs):
    norm.running_var.fill_(inputs[0].square().mean())


def save_run(cfg, data, folder):
    """Return the paths of the config and of a checkpoint, whose detections depend on the image."""
    folder.mkdir(exist_ok=True)
    cfg.dump(config := str(folder / 'saved.py'))
    torch.manual_seed(0)
    model = build_model(cfg)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # Otherwise the signal dies away.
            module.register_forward_pre_hook(_scale_to_input)
    for name, weights in model.named_parameters():
        if name.endswith('conv_logits.weight'):  # Otherwise rounding decides the masks.
            torch.nn.init.normal_(weights, std=1000)
    model.cfg = cfg
    inference_detector(model, str(data / 'images' / 'val_0001.png'))
    meta = dict(dataset_meta=dict(classes=classes_in(data)), cfg=cfg.pretty_text)
    torch.save(dict(meta=meta, state_dict=model.state_dict(), optimizer={}), checkpoint := str(folder / 'epoch_1.pth'))
    return config, checkpoint


def predicted(run, images, output, *flags):
    """The content of the JSON file that ``predict`` writes."""
    assert main(['predict', *run, str(images), '-o', str(output), '--score-thr', '0', '--device', 'cpu', *flags]) == 0
    return json.loads((output / 'detections.json').read_text('utf-8'))


def record_texts(monkeypatch):
    """Return a list that gets each text that matplotlib or Pillow then writes into a picture."""
    written = []

    def record(owner, name, place):
        original = getattr(owner, name)

        def write(*args, **kwargs):
            written.append(args[place])
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, write)

    record(RendererAgg, 'draw_text', 4)
    record(ImageDraw, 'text', 2)
    return written
