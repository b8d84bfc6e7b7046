"""The dataset for a user's own COCO-format folder."""

from __future__ import annotations

import logging
import os.path
import zlib
from collections.abc import Sequence
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmengine.logging import print_log
from mmengine.registry import TASK_UTILS
from mmengine.runner import CheckpointLoader

from .. import transforms
from .._errors import InputError
from .._versions import zip_strict
from ..registry import DATASETS
from ._coco_file import CocoFile, CocoImage, CocoObject, overview
from ._image_check import ImageCheck
from ._layout import image_paths
from ._orientation import Orientation
from ._outlines import BadOutline, corners, read_outline, traced
from ._tally import Tally, setting, some


@DATASETS.register_module()
class CocoFolderDataset(BaseDetDataset):
    """A COCO-format detection set on a local disk, whose every image is read by its loader when it is built.

    Labels go by category name, so the files of two splits may number their categories differently. Images without
    objects are kept. In ``test_mode`` each sample carries its ground truth for the metric, whatever the pipeline packs.

    Args:
        classes_file: The annotation file whose category names are the classes, relative to ``data_root``. By default
            ``ann_file``. ``metainfo=dict(classes=...)`` overrides it.
        classes_checkpoint: Take the classes from this checkpoint instead.
        skip_missing: Leave out images that are missing or unreadable.
        use_crowds: Treat objects with ``iscrowd=1`` as any other.
        box_masks: Give an object without an outline its box as a mask.
        check_images: With False, an image whose size the file states is not read beforehand.
        with_masks: Outlines are needed, as by a ``segm`` metric, even if the pipeline loads none.
        part: ``(start, stop)``, from 0 to 1: use that share of the images, in an order that their names decide.
        pass_dataset: In training, put the dataset in ``results['dataset']``, as mmyolo's mixing steps expect.
        batch_shapes_cfg: As in mmyolo's datasets.
        **kwargs: Those of mmdet's ``BaseDetDataset``, except that ``filter_cfg`` has no effect.
    """

    def __init__(
        self,
        *,
        classes_file: str | None = None,
        metainfo: dict | None = None,
        classes_checkpoint: str | None = None,
        skip_missing: bool = False,
        use_crowds: bool = False,
        box_masks: bool = False,
        check_images: bool = True,
        with_masks: bool = False,
        part: Sequence[float] | None = None,
        pass_dataset: bool = False,
        batch_shapes_cfg: dict | None = None,
        **kwargs: Any,
    ) -> None:
        self.classes_file = os.path.join(kwargs.get('data_root') or '', classes_file or kwargs['ann_file'])
        self.classes_checkpoint, self.skip_missing, self.check_images = classes_checkpoint, skip_missing, check_images
        self.use_crowds, self.box_masks, self.with_masks, self.part = use_crowds, box_masks, with_masks, part
        self.pass_dataset, self.batch_shapes_cfg = pass_dataset, batch_shapes_cfg
        metainfo = dict(metainfo or {})
        # Inferencers build the dataset lazily, for its palette, on machines that don't have the data.
        if 'classes' not in metainfo and not classes_checkpoint and os.path.isfile(self.classes_file):
            metainfo['classes'] = overview(self.classes_file).classes
        super().__init__(metainfo=metainfo, **kwargs)

    def prepare_data(self, idx: int) -> Any:
        if not self.test_mode:
            return self.pipeline({**self.get_data_info(idx), **({'dataset': self} if self.pass_dataset else {})})
        packed, info = super().prepare_data(idx), self.get_data_info(idx)
        samples = (packed or {}).get('data_samples', [])
        truth = dict(img_id=info['img_id'], instances=info['instances'], category_ids=self._category_ids)
        for sample in samples if isinstance(samples, list) else [samples]:  # Test-time augmentation gives a list.
            sample.set_metainfo({'ori_shape': (info['height'], info['width']), **truth})
        return packed

    def load_data_list(self) -> list[dict]:
        file, tally = CocoFile(self.ann_file), Tally()
        images, labels = self._select(file.images), self._labels(file)
        steps = [
            inner
            for step in self.pipeline.transforms
            for inner in (step.steps.transforms if isinstance(step, transforms.LoadShrunkImage) else [step])
        ]
        mask_loaders = [step for step in steps if getattr(step, 'with_mask', False)]
        self.with_masks |= bool(mask_loaders)
        # Such a step ignores an object that has a run-length code, or fails on it.
        self._only_polygons = any(not getattr(step, 'poly2mask', True) for step in mask_loaders)

        found = self._read_images(images, tally)
        samples: list[dict] = []
        for (image, path, orientation), turn in zip_strict(found, self._labelled_as_stored(found)):
            frame = orientation if turn else Orientation(orientation.size)
            instances = (self._instance(item, labels[item.name], image, frame, tally) for item in image.objects)
            height, width = orientation.size
            samples.append(dict(img_id=image.id, img_path=path, height=height, width=width))
            samples[-1]['instances'] = [instance for instance in instances if instance]
            if self.return_classes:
                samples[-1].update(text=tuple(labels), caption_prompt=self.caption_prompt, custom_entities=True)
        self._report(tally, samples)
        return TASK_UTILS.build(self.batch_shapes_cfg)(samples) if self.batch_shapes_cfg else samples

    def _select(self, images: list[CocoImage]) -> list[CocoImage]:
        if self.part is None:
            return images
        names = sorted({image.file_name for image in images}, key=lambda name: (zlib.crc32(ascii(name).encode()), name))
        start, stop = (round(share * len(names)) for share in self.part)
        if not (chosen := set(names[start:stop])):
            raise InputError(f'{self.ann_file} has only {len(names)} images, too few to split as val_share asks.')
        return [image for image in images if image.file_name in chosen]

    def _labels(self, file: CocoFile) -> dict[str, int]:
        if 'classes' not in self._metainfo:
            stored = self.classes_checkpoint and checkpoint_classes(self.classes_checkpoint)
            self._metainfo['classes'] = stored or overview(self.classes_file).classes
        labels = {name: label for label, name in enumerate(self._metainfo['classes'])}
        if unknown := sorted({item.name for image in file.images for item in image.objects} - labels.keys()):
            fix = 'List every category in the training annotations.'
            raise InputError(
                f'{self.ann_file} has objects of {some([repr(name) for name in unknown])}, but the classes are '
                f'{some([repr(name) for name in labels])}. '
                + (f'{self.classes_checkpoint} has learnt no others.' if self.classes_checkpoint else fix)
            )
        # A class that this file doesn't list gets an id that it doesn't use.
        spare = max((each for each in file.category_ids.values() if isinstance(each, int)), default=0) + 1
        self._category_ids = [file.category_ids.get(name, spare + label) for name, label in labels.items()]
        return labels

    def _read_images(self, images: list[CocoImage], tally: Tally) -> list[tuple[CocoImage, str, Orientation]]:
        paths = image_paths(self.data_prefix.get('img', self.data_root or ''), [image.file_name for image in images])
        trusted = [None if self.check_images or not image.size else Orientation(image.size) for image in images]
        check = ImageCheck(self.pipeline.transforms)
        asked = zip_strict(images, paths, trusted)
        answers = iter(check.run([dict(img_id=image.id, img_path=path) for image, path, known in asked if not known]))
        found, missing, unreadable = [], [], []
        for image, path, known in zip_strict(images, paths, trusted):
            if isinstance(answer := known or next(answers), Orientation):
                found.append((image, path, answer))
            elif isinstance(answer, FileNotFoundError):
                missing.append(path)
            else:
                unreadable.append(f'{path} ({str(answer).rstrip(".")})')
        tally.skipped = missing + unreadable
        if tally.skipped and not (found and (self.skip_missing or check.skips_unreadable)):
            faults = [
                f'{len(files)} of the {len(paths)} images in {self.ann_file} {fault}: {some(files)}. {fix}'
                for files, fault, fix in (
                    (missing, 'are missing', 'If they lie in another folder, name it with coco_folder.images=FOLDER.'),
                    (unreadable, 'cannot be read', 'Replace them.'),
                )
                if files
            ]
            raise InputError(' '.join([*faults, f'To go on without them, set {setting("skip_missing")}.']))
        return found

    def _labelled_as_stored(self, found: list[tuple[CocoImage, str, Orientation]]) -> list[bool]:
        """For each image, whether its labels ignore its EXIF orientation. The size that the file states tells."""
        verdicts: list[bool | None] = []
        for image, _, orientation in found:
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
            for (image, _, orientation), verdict in zip_strict(found, verdicts)
            if verdict is None and orientation.is_turned and image.objects
        ]
        if doubtful and len(evidence) != 1:
            self._log(f'the labels of {some(doubtful)} are taken to be of the upright image, after its EXIF rotation.')
        return [evidence == {True} if verdict is None else verdict for verdict in verdicts]

    def _instance(
        self, item: CocoObject, label: int, image: CocoImage, frame: Orientation, tally: Tally
    ) -> dict | None:
        """``frame`` leads from the image as it was labelled to the image as it is loaded."""
        x1, y1, x2, y2 = box = frame.upright_box(item.box) if frame.is_turned else item.box
        if min(x2, frame.size[1]) - max(x1, 0) < 1 or min(y2, frame.size[0]) - max(y1, 0) < 1:
            tally.outside.append(image.file_name)
            return None
        where = f'{item.where} in {image.file_name}'
        cause = 'ignore' if item.ignore else 'crowd' if item.crowd and not self.use_crowds else None
        try:
            mask = read_outline(item.segmentation, item.box, frame.stored_size)
        except BadOutline as fault:
            if self.with_masks:
                raise InputError(f'{self.ann_file}: the segmentation of {where} {fault}.') from None
            mask = None
        if mask is None and self.with_masks:
            mask, cause = [item.corners or corners(item.box)], cause or (None if self.box_masks else 'outline')

        instance: dict[str, Any] = dict(bbox=box, bbox_label=label, ignore_flag=int(cause is not None))
        if mask is not None:
            mask = frame.upright_mask(mask) if frame.is_turned else mask
            instance['mask'] = traced(mask) if isinstance(mask, dict) and self._only_polygons and not cause else mask
        if self.test_mode and item.area and item.area > 0:
            instance['area'] = item.area
        if cause:
            tally.ignored.setdefault(cause, []).append(where)
        else:
            tally.used[item.name] += 1
        return instance

    def _report(self, tally: Tally, samples: list[dict]) -> None:
        ignored = list(tally.ignored_unawares())
        if not tally.used and ignored:
            raise InputError(f'{self.ann_file}: {" ".join(ignored)}')
        if not tally.used and tally.outside:
            raise InputError(f'no box in {self.ann_file} covers a pixel. COCO boxes are in pixels, not fractions.')
        idle = [] if tally.used else ['it has no objects, so there is nothing to learn or to measure.']
        for message in (*tally.left_out(), *ignored, *idle):
            self._log(message)
        self._log(tally.summary(self._metainfo['classes'], samples), logging.INFO)

    def _log(self, message: str, level: int = logging.WARNING) -> None:
        print_log(f'{self.ann_file}: {message}', logger='current', level=level)


def checkpoint_classes(checkpoint: str) -> tuple[str, ...]:
    """The classes that a checkpoint was trained on, or none if it doesn't say."""
    meta = CheckpointLoader.load_checkpoint(checkpoint, 'cpu').get('meta', {})
    stored = {key.lower(): value for key, value in (meta.get('dataset_meta') or meta).items()}
    return tuple(stored.get('classes') or ())
