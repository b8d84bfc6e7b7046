"""The settings of ``coco_folder``, and the files of an export that they lead to."""

from __future__ import annotations

import os.path
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from .._errors import InputError
from ._dataset import checkpoint_classes
from ._layout import Annotations, find_annotations, find_images, no_annotations
from ._overview import Overview, overview

_PATHS = ('root', 'train', 'val', 'test', 'images', 'train_images', 'val_images', 'test_images')
DATASET_OPTIONS = ('skip_missing', 'skip_empty', 'use_crowds', 'box_masks', 'check_images', 'label_frame')
"""The settings that are also arguments of ``CocoFolderDataset``."""


@dataclass
class Settings:
    """Paths that are left at None are found."""

    root: Any = None
    train: Any = None
    val: Any = None
    test: Any = None
    images: Any = None
    train_images: Any = None
    val_images: Any = None
    test_images: Any = None
    val_share: float | None = None
    skip_missing: bool | None = None
    skip_empty: bool | None = None
    use_crowds: bool | None = None
    box_masks: bool | None = None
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
        if not root or not os.path.isdir(root):
            problem = f'the data folder {root} does not exist' if root else 'coco_folder has no root'
            raise InputError(f'{problem}. Name yours with --data PATH, or with --cfg-options coco_folder.root=PATH.')
        share = settings.val_share
        if share is not None and not (isinstance(share, float) and 0 < share < 1):
            raise InputError(f'coco_folder.val_share must be between 0 and 1, but is {share!r}.')
        return settings

    def dataset_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DATASET_OPTIONS if getattr(self, name) is not None}


class Split(NamedTuple):
    arguments: dict[str, Any]
    """Those that tell a ``CocoFolderDataset`` what to read."""
    description: str


@dataclass
class Export:
    """The folder that ``settings`` describe."""

    settings: Settings
    cache: str | None
    files_read: set[str] = field(default_factory=set)

    def _overview(self, file: str) -> Overview:
        path = os.path.join(self.settings.root, file)
        self.files_read.add(path)
        return overview(path, self.cache)

    def _annotations(self, split: str) -> Annotations | None:
        named = getattr(self.settings, split)
        if named is not None:
            return Annotations(named, 'as named')
        if split == 'test' and not self.settings.override:
            return None
        found = find_annotations(self.settings.root, split)
        if found and split == 'test' and not self._overview(found.file).has_objects:
            return None  # There is nothing to measure on it.
        return found

    def classes(self, checkpoint: str | None) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The classes, and the argument from which a dataset has them."""
        learnt = checkpoint_classes(checkpoint) if checkpoint else ()
        if learnt and self.settings.override:
            return learnt, dict(classes_checkpoint=checkpoint)
        file = self.split('train').arguments['ann_file']
        listed = self._overview(file).classes
        only_the_order_differs = listed != learnt and set(listed) == set(learnt)
        if only_the_order_differs:
            return learnt, dict(classes_checkpoint=checkpoint)
        return listed, dict(classes_file=file)

    def split(self, split: str) -> Split:
        settings = self.settings
        source = split  # The split whose file is read.
        if split == 'test' and not self._annotations('test'):
            source = 'val'
        part = None
        if settings.val_share and source != 'test':
            source = 'train'
            part = (settings.val_share, 1) if split == 'train' else (0, settings.val_share)
        annotations = self._annotations(source)
        if annotations is None:
            raise no_annotations(settings.root, 'train' if part else split)

        images = getattr(settings, f'{source}_images')
        if images is None:
            images = settings.images
        if images is None:
            images = find_images(settings.root, annotations.file, self._overview(annotations.file).file_names)
        arguments = dict(
            data_root=settings.root,
            ann_file=annotations.file,
            data_prefix=dict(img=images),
            images_setting=f'coco_folder.{source}_images',
        )
        description = f'{split}: {annotations.file} ({annotations.how_found}), images in {images}'
        if part:
            start, stop = part
            arguments['part'] = part
            description += f', {stop - start:.0%} of them'
        if settings.override and split == 'test' and source != 'test':
            description += '; no labelled test split'
        return Split(arguments, description)
