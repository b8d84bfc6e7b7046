"""The settings of ``coco_folder``, which ``--data`` fills in, and their checks."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from typing import Any

from .._utils import InputError
from .labels import FORMATS, is_yaml

_PATHS = (
    'root',
    'yaml',
    'names',
    'texts',
    'train',
    'val',
    'test',
    'images',
    'train_images',
    'val_images',
    'test_images',
)
DATASET_OPTIONS = (
    'skip_missing',
    'skip_empty',
    'use_crowds',
    'use_difficult',
    'box_masks',
    'box_format',
    'max_pixels',
    'check_images',
    'label_frame',
)
"""The settings that are also arguments of ``CocoFolderDataset``."""


@dataclass
class Settings:
    """The settings of ``coco_folder``. Paths that are left at None are found."""

    root: Any = None
    train: Any = None
    val: Any = None
    test: Any = None
    images: Any = None
    train_images: Any = None
    val_images: Any = None
    test_images: Any = None
    yaml: Any = None
    names: Any = None
    texts: Any = None
    format: str | None = None
    voc_origin: int | None = None
    kpt_shape: Any = None
    yolo_rows: str | None = None
    val_share: float | None = None
    skip_missing: bool | None = None
    skip_empty: bool | None = None
    use_crowds: bool | None = None
    use_difficult: bool | None = None
    box_masks: bool | None = None
    box_format: str | None = None
    max_pixels: int | None = None
    check_images: bool | None = None
    label_frame: str | None = None
    override: bool = False
    """Replace every dataset and metric, as ``--data`` does, and not only fill in a ``CocoFolderDataset``."""

    @classmethod
    def of(cls, given: dict) -> Settings:
        names = [each.name for each in fields(cls)]
        unknown = sorted(given.keys() - set(names))
        if unknown:
            raise InputError(f'coco_folder has no setting {unknown[0]!r}. Its settings are {", ".join(names)}.')
        settings = cls(**given)
        for name in _PATHS:
            path = getattr(settings, name)
            if path is None:
                continue
            # The --cfg-options of mmdet's own scripts reads 2024 as a whole number, and 2024.10 as 2024.1.
            if not isinstance(path, (str, int, os.PathLike)):
                raise InputError(f'coco_folder.{name} was read as {path!r}, not as a path. Begin it with ./')
            setattr(settings, name, os.path.expanduser(str(path)))

        root = settings.root
        if root and os.path.isfile(root):
            if not is_yaml(root):
                raise InputError(f'{root} is a file. Give --data a folder or a data.yaml, and unpack an archive first.')
            folder, settings.yaml = os.path.split(root)
            root = settings.root = folder or '.'
        if not root or not os.path.isdir(root):
            problem = f'the data folder {root} does not exist' if root else 'coco_folder has no root'
            raise InputError(f'{problem}. Name yours with --data PATH, or with --cfg-options coco_folder.root=PATH.')
        if settings.format not in (None, 'coco', *FORMATS):
            formats = ', '.join(['coco', *FORMATS])
            raise InputError(f'coco_folder.format must be one of {formats}, but is {settings.format!r}.')
        share = settings.val_share
        if share is not None and not (isinstance(share, float) and 0 < share < 1):
            raise InputError(f'coco_folder.val_share must be between 0 and 1, but is {share!r}.')
        return settings

    def dataset_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DATASET_OPTIONS if getattr(self, name) is not None}
