"""The dataset for a user's own COCO-format folder."""

import logging
import os.path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmengine.logging import print_log
from PIL.Image import DecompressionBombError

from .._errors import InputError
from ..registry import DATASETS
from ._coco_file import CocoFile, CocoImage
from ._orientation import Orientation


def _some(items: list[str]) -> str:
    return ', '.join(items[:5]) + (f' and {len(items) - 5} more' if len(items) > 5 else '')


@DATASETS.register_module()
class CocoFolderDataset(BaseDetDataset):
    """A COCO-format detection set on a local disk, whose every image is checked when it is built.

    Labels go by category name, so the files of two splits may number their categories differently. Images without
    objects are kept.

    Args:
        classes_file: The annotation file whose category names are the classes, relative to ``data_root``. By default
            ``ann_file``. ``metainfo=dict(classes=...)`` overrides it.
        **kwargs: Those of mmdet's ``BaseDetDataset``, except that ``filter_cfg`` has no effect.
    """

    def __init__(self, *, classes_file: str | None = None, metainfo: dict | None = None, **kwargs: Any) -> None:
        metainfo = dict(metainfo or {})
        if 'classes' not in metainfo:
            path = os.path.join(kwargs.get('data_root') or '', classes_file or kwargs['ann_file'])
            metainfo['classes'] = CocoFile(path).classes
        super().__init__(metainfo=metainfo, **kwargs)

    def load_data_list(self) -> list[dict]:
        images = CocoFile(self.ann_file).images
        labels = {name: label for label, name in enumerate(self.metainfo['classes'])}
        if unknown := sorted({item.name for image in images for item in image.objects} - labels.keys()):
            raise InputError(
                f'{self.ann_file} has objects of {_some([repr(name) for name in unknown])}, but the classes are '
                f'{_some([repr(name) for name in labels])}. List every category in the training annotations.'
            )
        paths = [os.path.join(self.data_prefix.get('img', self.data_root or ''), image.file_name) for image in images]
        orientations = self._read_headers(paths)
        as_stored = self._labelled_as_stored(images, orientations)

        samples = []
        for image, path, orientation, turn in zip(images, paths, orientations, as_stored, strict=True):
            height, width = orientation.size
            instances = []
            for item in image.objects:
                x1, y1, x2, y2 = box = orientation.upright_box(item.box) if turn else item.box
                if min(x2, width) - max(x1, 0) >= 1 and min(y2, height) - max(y1, 0) >= 1:
                    instances.append(dict(bbox=box, bbox_label=labels[item.name], ignore_flag=int(item.ignore)))
                    if item.mask:
                        instances[-1]['mask'] = orientation.upright_mask(item.mask) if turn else item.mask
            samples.append(dict(img_id=image.id, img_path=path, height=height, width=width, instances=instances))
        self._report_lost_boxes(images, samples)
        return samples

    def _read_headers(self, paths: list[str]) -> list[Orientation]:
        orientations, missing, unreadable = [], [], []
        for path in paths:
            try:
                orientations.append(Orientation.of_file(path))
            except FileNotFoundError:
                missing.append(path)
            except (OSError, DecompressionBombError) as error:
                unreadable.append(f'{path} ({error})')
        faults = [
            f'{len(files)} of the {len(paths)} images in {self.ann_file} {fault}: {_some(files)}. {fix}'
            for files, fault, fix in (
                (missing, 'are missing', 'Check the image folder in the config, or remove their entries.'),
                (unreadable, 'cannot be read', 'Replace them, or remove their entries.'),
            )
            if files
        ]
        if faults:
            raise InputError('\n'.join(faults))
        return orientations

    def _labelled_as_stored(self, images: list[CocoImage], orientations: list[Orientation]) -> list[bool]:
        """For each image, whether its labels ignore its EXIF orientation. The size that the file states tells."""
        verdicts: list[bool | None] = []
        for image, orientation in zip(images, orientations, strict=True):
            if image.size not in (None, orientation.size, orientation.stored_size):
                raise InputError(
                    f'{self.ann_file} gives {image.file_name} the (height, width) {image.size}, but the image has '
                    f'{orientation.size}, so its boxes would be misplaced. Use the images that were labelled.'
                )
            tells = image.size is not None and orientation.size != orientation.stored_size
            verdicts.append(image.size == orientation.stored_size if tells else None)

        # The size says nothing of a half turn or a square. One tool labels all its images in the same way, though.
        evidence = set(verdicts) - {None}
        doubtful = [
            image.file_name
            for image, orientation, verdict in zip(images, orientations, verdicts, strict=True)
            if verdict is None and orientation.is_turned and image.objects
        ]
        if doubtful and len(evidence) != 1:
            self._warn(
                f'the labels of {_some(doubtful)} are taken to be of the upright image, after its EXIF rotation.'
            )
        return [evidence == {True} if verdict is None else verdict for verdict in verdicts]

    def _report_lost_boxes(self, images: list[CocoImage], samples: list[dict]) -> None:
        lost = [(i.file_name, len(i.objects) - len(s['instances'])) for i, s in zip(images, samples, strict=True)]
        count = sum(number for _, number in lost)
        if count and not any(sample['instances'] for sample in samples):
            raise InputError(f'no box in {self.ann_file} covers a pixel. COCO boxes are in pixels, not fractions.')
        if count:
            files = [name for name, number in lost if number]
            self._warn(f'left out {count} boxes that have less than a pixel inside their image, in {_some(files)}.')

    def _warn(self, message: str) -> None:
        print_log(f'{self.ann_file}: {message}', logger='current', level=logging.WARNING)
