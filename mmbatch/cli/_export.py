"""``mmbatch export``: write a config and weights that load where mmbatch isn't installed."""

from __future__ import annotations

from argparse import Namespace

from mmengine.utils.dl_utils.misc import mmcv_full_available

from .._utils import InputError, check_output
from ..config import find_config, read_config_file, tune_for_checkpoint
from ..config.convert import config_files
from ._arguments import read_detector

_DEPLOYED_FORMATS = ('.onnx', '.engine', '.torchscript')
_HOW_TO_DEPLOY = """\
export writes a folder with a config and weights. ONNX, TensorRT and TorchScript are mmdeploy's job. Export with \
-o {folder}, and then run this in a checkout of mmdeploy, with the config of your backend:
    python tools/deploy.py configs/mmdet/detection/detection_onnxruntime_dynamic.py {folder}/config.py \
{folder}/weights.pth IMAGE
For a model of mmyolo, take the config from its configs/deploy."""


def run(args: Namespace) -> None:
    from ..config.export import CONFIG_FILE, TEXTS_FILE, WEIGHTS_FILE, export

    if args.output.suffix.lower() in _DEPLOYED_FORMATS and not args.output.is_dir():
        raise InputError(_HOW_TO_DEPLOY.format(folder=args.output.with_suffix('')))
    files = [args.output / CONFIG_FILE, args.output / WEIGHTS_FILE]
    cfg = read_config_file(args.config, args.cfg_options)
    inputs = [*config_files(find_config(args.config)), args.checkpoint]
    for file in files:
        check_output(file, inputs, force=args.force)

    if changed := tune_for_checkpoint(cfg, args.checkpoint, training=True):
        print(changed)
    detector = read_detector(cfg, args.checkpoint)
    if detector.texts:
        files.append(args.output / TEXTS_FILE)
        check_output(files[-1], inputs, force=args.force)
    notes = export(detector, args.output)
    names = f'{", ".join(map(str, files[:-1]))} and {files[-1]}'
    print(f'Wrote {names}, with {len(detector.classes)} classes. They load without mmbatch.')
    if not mmcv_full_available():
        print('That takes a compiled mmcv, which is not installed here. With mmcv-lite, import mmbatch before mmdet.')
    for note in notes:
        print(note)
