"""The ``coco_folder`` setting of a config: one place for the paths, from which the number of classes follows."""

import os.path

from mmengine.config import Config
from mmengine.runner import Runner

from .._errors import InputError
from ..registry import RUNNERS
from ._coco_file import CocoFile

_KEYS = ('root', 'train', 'val', 'images', 'val_images')


def expand_coco_folder(cfg: Config) -> None:
    """Replace ``cfg.coco_folder``, in place, by the settings that follow from it.

    A config file cannot do this itself, since it is evaluated before the configs that inherit from it and before
    ``--cfg-options``. The class names stay out of the result: mmengine treats the text of a saved config as a template.
    """
    folder = cfg.pop('coco_folder')
    if unknown := sorted(folder.keys() - set(_KEYS)):
        raise InputError(f'coco_folder has no setting {unknown[0]!r}. Its settings are {", ".join(_KEYS)}.')
    if cfg.get('runner_type') == 'mmbatch.CocoFolderRunner':
        cfg.pop('runner_type')
    root, train, val, images = (str(folder[key]) for key in _KEYS[:4])  # --cfg-options reads 2024 as a number
    root = os.path.expanduser(root)
    if not os.path.isdir(root):
        raise InputError(f'the data folder {root} does not exist. Name yours with --cfg-options coco_folder.root=PATH.')
    val_images = images if folder.get('val_images') is None else str(folder['val_images'])

    for split, ann_file, prefix in (('train', train, images), ('val', val, val_images), ('test', val, val_images)):
        dataset = cfg.get(f'{split}_dataloader') or {}
        while 'dataset' in dataset:
            dataset = dataset['dataset']
        if dataset.get('type') == 'mmbatch.CocoFolderDataset':
            paths = dict(data_root=root, ann_file=ann_file, data_prefix=dict(img=prefix), classes_file=train)
            dataset.update({key: value for key, value in paths.items() if key not in dataset})
    cfg.model.bbox_head.num_classes = len(CocoFile(os.path.join(root, train)).classes)


@RUNNERS.register_module()
class CocoFolderRunner(Runner):
    """As a config's ``runner_type``, it makes ``coco_folder`` work with mmdet's own scripts too."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> Runner:
        expand_coco_folder(cfg)
        return super().from_cfg(cfg)
