"""The dataset for a user's own folder of labelled images."""

from __future__ import annotations

import logging
import os.path
from collections.abc import Sequence
from typing import Any

from mmengine.logging import print_log
from mmengine.registry import TASK_UTILS

from .._utils import InputError, zip_strict
from ..engine import read_record
from ..registry import DATASETS
from ._cache import PickledEarly
from ._coco import IndexedDataset
from ._copies import copies_among, shared_contents
from ._image_check import MAX_PIXELS, ImageReader, is_our_loader, is_repeatable
from ._image_folder import ImageFolder, UsableImage
from ._instances import InstanceMaker
from ._label_frames import (
    FRAMES,
    LABEL_STUDIO,
    UPRIGHT,
    Placement,
    about_rotated_fractions,
    find_placements,
    in_pixels,
)
from ._overview import overview, read_labels
from ._report import LoadReport
from ._split import part_of
from ._texts import class_texts
from .labels import (
    BOX_FORMATS,
    LabelSet,
    LabelSource,
    about_overhang,
    error_for_no_list,
    refuse_other_box_formats,
    some,
    source_of,
    with_box_format,
)


@DATASETS.register_module()
class CocoFolderDataset(IndexedDataset):
    """A detection set on a local disk, whose every image is read by its loader when it is built.

    Labels go by category name, so the files of two splits may number their categories differently. Images without
    objects are kept. In ``test_mode`` each sample carries its ground truth for the metric, whatever the pipeline packs.

    Args:
        labels: For the formats in which each image has a label file. ``ann_file`` is then a folder of images, a list
            of them or a ``data.yaml``, and each image's path from ``data_root`` is its id. Its keys are all optional:
            ``format``, ``split`` (of the ``data.yaml``), ``names`` (a file), ``images`` (a folder), ``without`` (lists
            whose images are left out), ``origin`` (of VOC's boxes), and for YOLO ``kpt_shape`` and ``rows``
            (``'boxes'`` or ``'polygons'``).
        classes_file: The annotation file whose category names are the classes, relative to ``data_root``. By default
            ``ann_file``. ``metainfo=dict(classes=...)`` overrides it.
        classes_labels: The same as ``labels``, for ``classes_file``.
        classes_checkpoint: Take the classes from this checkpoint instead.
        skip_missing: Leave out images that are missing or unreadable.
        skip_empty: In training, leave out images without objects.
        use_crowds: Treat objects with ``iscrowd=1`` as any other. By default, only the masks of CVAT's brush are.
        use_difficult: Treat VOC's ``difficult`` objects as any other.
        box_masks: Give an object without an outline its box as a mask, or with False ignore it. By default, such an
            object is an error if masks are needed.
        box_format: What the four numbers of COCO's or YOLO's boxes are: ``'xywh'``, ``'cxcywh'`` or ``'xyxy'``. By
            default the format's own, and evidence of another is an error.
        max_pixels: An image with more pixels counts as unreadable, and is not decoded.
        check_images: With False, an image whose size the file states is not read beforehand, unless the frame of the
            labels depends on it, and copies of images are not looked for.
        label_frame: How images with an EXIF rotation were labelled: ``'upright'``, ``'stored'`` or
            ``'label-studio'``. By default it is worked out from the file.
        with_masks: Outlines are needed, as by a ``segm`` metric, even if the pipeline loads none.
        part: ``(start, stop)``, from 0 to 1: use that share of the photos, in an order that their names decide.
        held_out: The images that a run validated on, one on a line. They then decide ``part``. Resuming and testing
            set it from the checkpoint.
        trained_contents: The digests of the images that the training split has too. Such images are left out.
        with_texts: Give each sample the phrases of all classes as ``texts``, and ``is_detection=1``, as YOLO-World's
            wrapper does. With ``return_classes``, ``text`` has the first phrase of each. By default they are the names.
        texts_file: A JSON file with those phrases: a list for each class, in their order or by their names.
        trained_texts: The phrases of a run, by class. They win over the file. Resuming and testing set them from the
            checkpoint.
        pass_dataset: In training, put the dataset in ``results['dataset']``, as mmyolo's mixing steps expect.
        batch_shapes_cfg: As in mmyolo's datasets.
        images_setting: The setting that an error names if the images lie in another folder.
        cache: A folder in which to keep the parsed file and the check of the images, for all ranks and later runs.
        **kwargs: Those of mmdet's ``BaseDetDataset``, except that ``filter_cfg`` has no effect.
    """

    _cached_attributes = (
        '_category_ids',
        '_messages',
        '_checked_names',
        '_checked_digest',
        '_has_unreadable',
        'part_names',
    )
    _ranks_share_the_work = True
    part_names: Sequence[str] = ()
    """In ``test_mode``, the file names in ``part``."""
    class_texts: list[list[str]] | None = None
    """With ``with_texts``, the phrases of each class."""
    _source: LabelSource | None = None
    """The source of the labels, kept while the index is built, so that the files are listed once."""
    _pickles_early = False
    """Whether nothing will look at the instances that ``load_data_list`` gives before they are pickled."""

    def __init__(
        self,
        *,
        labels: dict | None = None,
        classes_file: str | None = None,
        classes_labels: dict | None = None,
        metainfo: dict | None = None,
        classes_checkpoint: str | None = None,
        skip_missing: bool = False,
        skip_empty: bool = False,
        use_crowds: bool | None = None,
        use_difficult: bool = False,
        box_masks: bool | None = None,
        box_format: str | None = None,
        max_pixels: int = MAX_PIXELS,
        check_images: bool = True,
        label_frame: str | None = None,
        with_masks: bool = False,
        part: Sequence[float] | None = None,
        held_out: str | None = None,
        trained_contents: Sequence[str] = (),
        with_texts: bool = False,
        texts_file: str | None = None,
        trained_texts: dict | None = None,
        pass_dataset: bool = False,
        batch_shapes_cfg: dict | None = None,
        images_setting: str = "data_prefix['img']",
        cache: str | None = None,
        **kwargs: Any,
    ) -> None:
        if label_frame is not None and label_frame not in FRAMES:
            raise InputError(f'label_frame must be one of {", ".join(FRAMES)}, but is {label_frame!r}.')
        if box_format not in (None, *BOX_FORMATS):
            raise InputError(f'box_format must be one of {", ".join(BOX_FORMATS)}, but is {box_format!r}.')
        if not isinstance(max_pixels, (int, float)) or max_pixels < 1:
            raise InputError(f'max_pixels must be a number of pixels, but is {max_pixels!r}.')
        self.labels = None if labels is None else dict(labels)
        self.classes_file = os.path.join(kwargs.get('data_root') or '', classes_file or kwargs['ann_file'])
        self.classes_labels = self.labels if classes_file is None else classes_labels and dict(classes_labels)
        self.classes_checkpoint = classes_checkpoint
        self.skip_missing = skip_missing
        self.skip_empty = skip_empty
        self.use_crowds = use_crowds
        self.use_difficult = use_difficult
        self.box_masks = box_masks
        self.box_format = box_format
        self.max_pixels = max_pixels
        self.check_images = check_images
        self.label_frame = label_frame
        self.with_masks = with_masks
        self.part = part
        self.held_out = held_out
        self.trained_contents = tuple(trained_contents)
        self.with_texts = with_texts or texts_file is not None
        self.texts_file = texts_file
        self.trained_texts = dict(trained_texts or {})
        self.pass_dataset = pass_dataset
        self.batch_shapes_cfg = batch_shapes_cfg
        self.images_setting = images_setting
        self._messages: list[tuple[int, str]] = []

        metainfo = dict(metainfo or {})
        # Inferencers build the dataset lazily, for its palette, on machines that don't have the data.
        if 'classes' not in metainfo and not classes_checkpoint and os.path.exists(self.classes_file):
            source = source_of(kwargs.get('data_root'), self.classes_file, self.classes_labels)
            metainfo['classes'] = overview(source, cache).classes
        if labels is not None:
            kwargs.setdefault('data_prefix', dict(img=''))
        super().__init__(metainfo=metainfo, cache=cache, **kwargs)

    def get_data_info(self, idx: int) -> dict:
        info = super().get_data_info(idx)
        if self.class_texts:
            info.update(texts=self.class_texts, is_detection=1)
            if self.return_classes:
                info['text'] = tuple(phrases[0] for phrases in self.class_texts)
        return info

    def prepare_data(self, idx: int) -> Any:
        if not self.test_mode:
            results = self.get_data_info(idx)
            if self.pass_dataset:
                results['dataset'] = self
            return self.pipeline(results)

        packed = super().prepare_data(idx)
        info = self.get_data_info(idx)
        truth = {
            'ori_shape': (info['height'], info['width']),
            'img_id': info['img_id'],
            'instances': info['instances'],
            'category_ids': self._category_ids,
        }
        samples = (packed or {}).get('data_samples', [])
        for sample in samples if isinstance(samples, list) else [samples]:  # Test-time augmentation gives a list.
            sample.set_metainfo(truth)
        return packed

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        self._settle_settings()
        texts = self._texts() if self.with_texts else None
        self._pickles_early = self.serialize_data and not self.batch_shapes_cfg and not self._is_users_subclass()
        self._source = self._its_source()
        try:
            super().full_init()
        finally:
            self._pickles_early = False
            self._source = None
        self.class_texts = texts  # Only now, since the index doesn't depend on them.
        for level, message in self._messages:
            print_log(f'{self._name}: {message}', logger='current', level=level)

    def _texts(self) -> list[list[str]]:
        classes = self._metainfo['classes']
        if not self.trained_texts:
            return [list(phrases) for phrases in class_texts(classes, self.texts_file).values()]
        print_log(f'{self._name}: the texts are those that the checkpoint was trained with', logger='current')
        return [list(self.trained_texts.get(name, [name])) for name in classes]

    @property
    def _name(self) -> str:
        """What messages call its labels."""
        split = (self.labels or {}).get('split')
        return f'{self.ann_file} ({split})' if split else self.ann_file

    def _its_source(self) -> LabelSource:
        return self._source or source_of(self.data_root, self.ann_file, self.labels)

    def _digest_of_labels(self) -> str:
        return self._its_source().digest()

    def _settle_settings(self) -> None:
        """Make attributes of all that the samples depend on, since the cache tells indexes apart by those."""
        if 'classes' not in self._metainfo:
            trained = read_record(self.classes_checkpoint).classes if self.classes_checkpoint else ()
            source = source_of(self.data_root, self.classes_file, self.classes_labels)
            self._metainfo['classes'] = trained or overview(source, self.cache).classes

        steps: list[Any] = []
        for step in self.pipeline.transforms:
            steps += step.steps.transforms if is_our_loader(step) else [step]
        mask_loaders = [step for step in steps if getattr(step, 'with_mask', False)]
        self.with_masks = self.with_masks or bool(mask_loaders)
        self._only_polygons = any(not getattr(step, 'poly2mask', True) for step in mask_loaders)
        self._loader_settings = self._image_folder().reader.settings

    def _image_folder(self) -> ImageFolder:
        folder = self.data_prefix.get('img', self.data_root or '')
        reader = ImageReader(self.pipeline.transforms, self.max_pixels)
        return ImageFolder(
            folder,
            reader,
            self._name,
            self.part,
            self.skip_missing,
            self.images_setting,
            self.cache,
            names_are_exact=self.labels is not None,
        )

    def _can_be_cached(self) -> bool:
        return super()._can_be_cached() and is_repeatable(self._image_folder().reader)

    def _is_current(self, cached: dict[str, Any]) -> bool:
        return cached['_checked_digest'] == self._image_folder().digest(cached['_checked_names'])

    def _is_worth_keeping(self) -> bool:
        return not self._has_unreadable  # The fault may have been the network's.

    def load_data_list(self) -> list[dict]:
        self._settle_settings()
        file = read_labels(self._its_source())
        if not file.has_annotations:
            raise error_for_no_list(self.ann_file, 'annotations')
        labels = self._labels(file)
        frame = self.label_frame
        if frame is None and file.is_from_label_studio:
            frame = LABEL_STUDIO

        report = LoadReport(label_warnings=list(file.warnings))
        images = self._usable_images(file, frame, report)
        images = self._with_settled_boxes(file, images)
        if file.in_fractions:
            report.label_warnings += about_overhang([image.entry for image in images])
            if frame is None:
                report.label_warnings += about_rotated_fractions(images)
                frame = UPRIGHT
            images = in_pixels(images, frame)
        samples = self._samples(images, find_placements(images, frame, self._name), labels, report)
        if self.box_masks is None:
            report.refuse_missing_outlines(self._name)
        report.refuse_if_useless(self._name, len(samples))
        self._messages = [(logging.WARNING, warning) for warning in report.warnings()]
        self._messages.append((logging.INFO, report.summary(list(labels), len(samples))))
        if self.batch_shapes_cfg:
            samples = TASK_UTILS.build(self.batch_shapes_cfg)(samples)
        return samples

    def _usable_images(self, file: LabelSet, frame: str | None, report: LoadReport) -> list[UsableImage]:
        images = file.images if self.part is None else part_of(file.images, self.part, self._name, self.held_out)
        trained_names = []
        if self.part is not None and self.test_mode:
            self.part_names = [image.file_name for image in images]
            if self.check_images:
                trained_names = sorted({image.file_name for image in file.images}.difference(self.part_names))
        # A frame tells where the labels are only together with each image's rotation.
        trust_sizes = not self.check_images and frame is None
        folder = self._image_folder()
        if self.cache:
            # Taken before the images are read, so that a change in between outdates the index.
            reads_none = trust_sizes and all(image.size for image in images)
            self._checked_names = [] if reads_none else [image.file_name for image in images] + trained_names
            self._checked_digest = folder.digest(self._checked_names)
        usable = folder.usable(images, report, trust_sizes)
        self._has_unreadable = bool(report.unreadable)
        usable = self._without_trained_copies(usable, folder.paths(trained_names), report)
        return _without_unlabelled_copies(usable, report) if self.check_images else usable

    def _without_trained_copies(
        self, images: list[UsableImage], trained_paths: list[str], report: LoadReport
    ) -> list[UsableImage]:
        """Leave out the images that have the bytes of a training image, since they would flatter the model."""
        paths = [image.path for image in images]
        copies = copies_among(paths, {*self.trained_contents, *shared_contents(paths, trained_paths)})
        report.trained_copies = [image.entry.file_name for image in images if image.path in copies]
        if len(report.trained_copies) == len(images):
            fix = (
                'Evaluate on other images. To measure the model on its training images, name the training split with '
                '--cfg-options coco_folder.val=PATH or coco_folder.test=PATH.'
            )
            raise InputError(
                f'every image to evaluate in {self._name} is a copy of a training image: '
                f'{some(report.trained_copies)}. {fix if self.part is None else "Remove the copies from the folder."}'
            )
        return [image for image in images if image.path not in copies]

    def _with_settled_boxes(self, file: LabelSet, images: list[UsableImage]) -> list[UsableImage]:
        if self.box_format:
            return [each._replace(entry=with_box_format(each.entry, self.box_format, self._name)) for each in images]
        sizes = {}
        for image, _, readable in images:
            height, width = readable.upright.size
            side = max(height, width)  # Which way up it was labelled is not known yet.
            sizes[image.id] = (side, side) if readable.upright.swap else (height, width)
        refuse_other_box_formats(file, sizes, self._name)
        return images

    def _samples(
        self, images: list[UsableImage], placements: list[Placement], labels: dict[str, int], report: LoadReport
    ) -> list[dict]:
        maker = InstanceMaker(
            self._name,
            labels,
            report,
            with_masks=self.with_masks,
            box_masks=self.box_masks,
            use_crowds=self.use_crowds,
            use_difficult=self.use_difficult,
            only_polygons=self._only_polygons,
            with_areas=self.test_mode,
        )
        samples = []
        for (image, path, _), placement in zip_strict(images, placements):
            instances = maker.instances(image, placement)
            if self.skip_empty and not self.test_mode and all(each['ignore_flag'] for each in instances):
                report.empty.append(image.file_name)
                continue
            height, width = placement.turn.size
            sample: dict[str, Any] = dict(img_id=image.id, img_path=path, height=height, width=width)
            sample['instances'] = PickledEarly(instances) if self._pickles_early else instances
            report.kept_without_objects += not instances
            if self.return_classes:
                sample.update(text=tuple(labels), caption_prompt=self.caption_prompt, custom_entities=True)
            samples.append(sample)
        return samples

    def _labels(self, file: LabelSet) -> dict[str, int]:
        labels = {name: label for label, name in enumerate(self._metainfo['classes'])}
        used = {item.class_name for image in file.images for item in image.objects}
        unknown = sorted(used - labels.keys())
        if unknown:
            fix = (
                'List every category in the training annotations. A checkpoint knows only those that it was trained on.'
            )
            if self.classes_checkpoint:
                fix = f'{self.classes_checkpoint} was trained on no others.'
            if file.in_fractions and all(name.isdecimal() for name in unknown):
                fix = 'Name the classes in a classes.txt or a data.yaml, or with --cfg-options coco_folder.names=FILE.'
            raise InputError(
                f'{self._name} has objects of {some([repr(name) for name in unknown])}, but the classes are '
                f'{some([repr(name) for name in labels])}. {fix}'
            )
        # A class that this file doesn't list gets an id that it doesn't use.
        spare_id = max((each for each in file.category_ids.values() if isinstance(each, int)), default=0) + 1
        self._category_ids = [file.category_ids.get(name, spare_id + label) for name, label in labels.items()]
        return labels


def _without_unlabelled_copies(images: list[UsableImage], report: LoadReport) -> list[UsableImage]:
    """Leave out a stray copy of a labelled image, such as ``a (1).jpg``, whose objects would pass for background."""
    unlabelled = [image.path for image in images if not image.entry.objects]
    labelled = [image.path for image in images if image.entry.objects]
    copies = copies_among(unlabelled, shared_contents(unlabelled, labelled))
    kept = []
    for image in images:
        if image.path in copies and not image.entry.objects:
            report.unlabelled_copies.append(image.entry.file_name)
        else:
            kept.append(image)
    return kept
