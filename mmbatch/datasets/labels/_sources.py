"""Where the labels of a split come from: one COCO file, or a file for each image."""

from __future__ import annotations

import os.path
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Union

from ..._utils import InputError, absolute_path
from .._cache import digest_of, digest_of_file, fingerprint_of
from .._report import some
from ._class_names import ClassNames, find_keypoint_numbers, find_names
from ._coco import parse_coco_file
from ._data_yaml import DataYaml, is_yaml
from ._files import BadLine, what_is_there, within
from ._pairs import Pairs, list_images, pair
from ._records import Id, LabelledImage, LabelledObject, LabelSet
from ._voc import VocFile, begin_at_zero
from ._yolo import ROWS, keypoint_numbers_of, read_yolo_file, refuse_false_polygons, refuse_shared_names

FORMATS = {'yolo': 'YOLO text', 'voc': 'Pascal VOC'}
_SUFFIXES = {'yolo': '.txt', 'voc': '.xml'}
_FAULTS_SHOWN = 5


class NoLabels(InputError):
    """A split has no image, or not one object."""


@dataclass(frozen=True)
class CocoSource:
    path: str

    @property
    def key(self) -> tuple:
        return (absolute_path(self.path),)

    def digest(self) -> str:
        """It changes whenever the result of :meth:`read` may."""
        return digest_of_file(self.path)

    def read(self) -> LabelSet:
        return parse_coco_file(self.path)


@dataclass(frozen=True)
class PairedSource:
    """Images with a label file each. An instance lists them once, and so must not outlive a build.

    Attributes:
        path: A folder of images, a list of them, or a ``data.yaml``. With ``images``, a folder is that of the labels.
        root: The folder from which the images are named, and to which the paths below are relative.
        format: A key of ``FORMATS``. By default, that in which most images have a file.
        split: Which one of a ``data.yaml`` to read.
        names: The file that names the classes. By default it is found.
        images: The folder of the images.
        origin: The number that VOC's files give the first pixel. By default 1, unless they show that it is 0.
        kpt_shape: How many keypoints follow a YOLO box, and how many numbers each has. By default a ``data.yaml`` says.
        rows: What YOLO's rows of more than four numbers are: ``'boxes'`` with further columns, or ``'polygons'``.
        without: The lists of other splits, whose images are left out.
    """

    path: str
    root: str
    format: str | None = None
    split: str = 'train'
    names: str | None = None
    images: str | None = None
    origin: int | None = None
    kpt_shape: Sequence[int] | None = None
    rows: str | None = None
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise InputError(f"the format of the labels must be 'yolo' or 'voc', but is {self.format!r}.")
        if self.origin not in (None, 0, 1):
            raise InputError(f'voc_origin must be 0 or 1, but is {self.origin!r}.')
        if self.rows not in (None, *ROWS):
            raise InputError(f'yolo_rows must be boxes or polygons, but is {self.rows!r}.')

    @property
    def key(self) -> tuple:
        return absolute_path(self.path), absolute_path(self.root), repr(astuple(self)[2:])

    @cached_property
    def places(self) -> list[str]:
        """The folders and lists that have its images."""
        if not os.path.exists(self.path):
            raise InputError(f'{self.path} does not exist.')
        return DataYaml(self.path).places(self.split) if is_yaml(self.path) else [self.path]

    @cached_property
    def _pairs_by_format(self) -> dict[str, Pairs]:
        folder = None if self.images is None else os.path.join(self.root, self.images)
        own_folders = (folder, self.path) if folder and os.path.isdir(self.path) else None
        places = own_folders[:1] if own_folders else self.places
        images = [image for place in places for image in list_images(place, self.root, folder)]
        lists = [os.path.join(self.root, file) for file in self.without]
        if left_out := {image for file in lists for image in list_images(file, self.root, folder)}:
            images = [image for image in images if image not in left_out]
        # Where both are there, the text was made from the XML, and has no names unless a YAML file gives them.
        formats = [self.format] if self.format else sorted(FORMATS, reverse=is_yaml(self.path))
        pairs = pair(images, [_SUFFIXES[name] for name in formats], self.root, own_folders)
        return {name: pairs[_SUFFIXES[name]] for name in formats}

    @cached_property
    def _listing(self) -> tuple[str, Pairs]:
        return max(self._pairs_by_format.items(), key=lambda listing: sum(map(bool, listing[1].labels.values())))

    @property
    def found_format(self) -> str:
        return self._listing[0]

    @property
    def image_files(self) -> list[str]:
        return list(self._listing[1].labels)

    @property
    def has_usual_layout(self) -> bool:
        """Whether any label file lies beside its image, or in a folder that is named for labels."""
        return self._listing[1].is_usual

    @property
    def orphans(self) -> list[str]:
        """The label files, in any format, that lie near its images and belong to none."""
        return [file for pairs in self._pairs_by_format.values() for file in pairs.orphans]

    @property
    def label_files(self) -> list[str]:
        return list(filter(None, self._listing[1].labels.values()))

    @cached_property
    def names_by_folder(self) -> dict[str, ClassNames | None]:
        """Folders that were labelled apart may number their classes differently."""
        folders = dict.fromkeys(map(os.path.dirname, self.label_files))
        is_yolo = self.found_format == 'yolo'
        return {folder: find_names(folder, self.root, *self._describing_files, is_yolo) for folder in folders}

    @cached_property
    def _keypoint_numbers_by_folder(self) -> dict[str, int]:
        if self.kpt_shape is not None:
            return dict.fromkeys(self.names_by_folder, keypoint_numbers_of(self.kpt_shape))
        files = self._describing_files
        return {folder: find_keypoint_numbers(folder, self.root, *files) for folder in self.names_by_folder}

    @property
    def _describing_files(self) -> tuple[str | None, str | None]:
        """The ``data.yaml`` and the file of names, where they are given."""
        yaml_file = self.path if is_yaml(self.path) else None
        return yaml_file, None if self.names is None else os.path.join(self.root, self.names)

    def digest(self) -> str:
        """It changes whenever the result of :meth:`read` may."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        fingerprints = list(map(fingerprint_of, self.label_files))
        return digest_of(
            self.key, self._pairs_by_format, self.names_by_folder, self._keypoint_numbers_by_folder, fingerprints
        )

    def read(self) -> LabelSet:
        format_name, pairs = self._listing
        self._refuse_two_formats()
        if self.label_files:
            pairs.check(self.root)
        self._refuse_partly_named()
        images = []
        faults = []
        is_from_label_studio = False
        for image, label_file in pairs.labels.items():
            name = within(self.root, image)
            try:
                size, objects, names_label_studio = self._read_file(label_file)
                images.append(LabelledImage(name, name, size, objects))
                is_from_label_studio |= names_label_studio
            except BadLine as fault:
                faults.append(str(fault))
        if faults:
            count = f'{len(faults)} label files have faults:\n' if len(faults) > 1 else ''
            more = ['...'] if len(faults) > _FAULTS_SHOWN else []
            raise InputError(count + '\n'.join(faults[:_FAULTS_SHOWN] + more))

        is_yolo = format_name == 'yolo'
        repeats = [item for image in images for item in _remove_repeats(image.objects)] if is_yolo else []
        objects = [item for image in images for item in image.objects]
        if not objects:
            raise self.error_for_no_labels()
        warnings = list(pairs.warnings(self.root))
        if repeats:
            lines = some([str(item) for item in repeats])
            warnings.append(f'left out {len(repeats)} lines that repeat an earlier one: {lines}.')
        category_ids = _category_ids(self._tables_of_names(objects))
        labels = LabelSet(images, category_ids, in_fractions=is_yolo, warnings=tuple(warnings))
        if not is_yolo:
            return self._from_pixel_zero(labels, is_from_label_studio or begin_at_zero(images))
        self._refuse_ambiguous_rows(objects)
        return labels

    def _from_pixel_zero(self, labels: LabelSet, counts_from_zero: bool) -> LabelSet:
        """VOC's labels, with the corners counted as ours are."""
        origin = int(not counts_from_zero) if self.origin is None else self.origin
        for image in labels.images:
            image.objects[:] = [item.shifted(-origin) for item in image.objects]
        return labels._replace(counts_from_zero=counts_from_zero)

    def _refuse_ambiguous_rows(self, objects: list[LabelledObject]) -> None:
        used = {item.class_name for item in objects}
        for names in filter(None, self.names_by_folder.values()):
            refuse_shared_names(names, used)
        if self.rows is None:
            refuse_false_polygons(objects)

    def _refuse_two_formats(self) -> None:
        """An image that is labelled only in the other format would pass for background."""
        chosen = self._listing[1].labels
        labelled = [item for pairs in self._pairs_by_format.values() for item in pairs.labels.items() if item[1]]
        strays = [within(self.root, str(file)) for image, file in labelled if not chosen[image]]
        if strays:
            raise InputError(
                f'most labels are {FORMATS[self.found_format]}, but {len(strays)} images have only a file in the other '
                f'format: {some(strays)}. Convert those, or take their images for background with --cfg-options '
                f'coco_folder.format={self.found_format}.'
            )

    def _refuse_partly_named(self) -> None:
        unnamed = [within(self.root, folder) for folder, names in self.names_by_folder.items() if names is None]
        named = next(filter(None, self.names_by_folder.values()), None)
        if named and unnamed and self.found_format == 'yolo':
            raise InputError(
                f'{named.file} names the classes of its own folder, but nothing names those of {some(unnamed)}. Put a '
                'classes.txt there, or name one for all with --cfg-options coco_folder.names=FILE.'
            )

    def _read_file(self, path: str | None) -> tuple[tuple[int, int] | None, list[LabelledObject], bool]:
        """The size that it states, its objects, and whether it says that Label Studio wrote it."""
        if path is None:
            return None, [], False
        folder = os.path.dirname(path)
        names = self.names_by_folder[folder]
        if self.found_format == 'yolo':
            return None, read_yolo_file(path, names, self._keypoint_numbers_by_folder[folder], self.rows), False
        file = VocFile(path)
        return file.size(), file.objects(names), file.is_from_label_studio

    def _tables_of_names(self, objects: list[LabelledObject]) -> Iterable[dict[int, str]]:
        yield from (names.by_number for names in self.names_by_folder.values() if names)
        unnamed = {folder for folder, names in self.names_by_folder.items() if names is None}
        used = {item.class_name for item in objects if unnamed and os.path.dirname(str(item.label_file)) in unnamed}
        if self.found_format == 'voc':
            yield dict(enumerate(sorted(used)))
        elif used:
            yield {number: str(number) for number in range(max(map(int, used)) + 1)}

    def error_for_no_labels(self) -> NoLabels:
        return NoLabels(self._why_no_labels())

    def _why_no_labels(self) -> str:
        fix = self._fix_for_no_labels()
        if not self.places:
            entries = ', '.join(DataYaml(self.path).entries(self.split)) or 'nothing'
            return f'{self.path} gives {self.split}: {entries}, which does not exist. {what_is_there(self.root)} {fix}'
        where = some(self.places)
        if self.label_files:
            return f'the {len(self.label_files)} label files of {where} have not one object, so it has no labels. {fix}'
        if not self.image_files:
            return f'{where} has no images. {what_is_there(self.root)} {fix}'
        image = within(self.root, self.image_files[0])
        stem = os.path.splitext(os.path.basename(image))[0]
        files = ' or '.join(stem + _SUFFIXES[name] for name in ([self.format] if self.format else FORMATS))
        instead = f', but there is {within(self.root, self.orphans[0])}' if self.orphans else ''
        return (
            f'{where} has {len(self.image_files)} images, but no labels: for {image}, say, there is no {files} near '
            f'it{instead}. {what_is_there(self.root)} {fix}'
        )

    def _fix_for_no_labels(self) -> str:
        if not is_yaml(self.path):
            return (
                "Give each label file its image's name, or name the folder of the labels with --cfg-options "
                'coco_folder.SPLIT=FOLDER, and that of the images with coco_folder.SPLIT_images=FOLDER.'
            )
        instead = ', or remove that line to test on the validation split' if self.split == 'test' else ''
        return f'Restore the files, or correct {self.split} in {self.path}{instead}.'


LabelSource = Union[CocoSource, PairedSource]


def source_of(root: str | None, file: str, labels: dict[str, Any] | None) -> LabelSource:
    """From a dataset's ``data_root``, its ``ann_file`` joined to that, and its ``labels``."""
    return CocoSource(file) if labels is None else PairedSource(file, root or '.', **labels)


def _remove_repeats(objects: list[LabelledObject]) -> list[LabelledObject]:
    """Remove those that equal an earlier one, and return them."""
    first_ones: dict[tuple, LabelledObject] = {}
    repeats = []
    for item in objects:
        if first_ones.setdefault((item.class_name, *item.box, item.packed_segmentation), item) is not item:
            repeats.append(item)
    objects[:] = first_ones.values()
    return repeats


def _category_ids(tables: Iterable[dict[int, str]]) -> dict[str, Id]:
    """Each class has its number, unless another folder has given that to another class."""
    names: dict[int, str] = {}
    ids: dict[str, Id] = {}
    for table in tables:
        for number, name in table.items():
            if name not in ids:
                free = max(names) + 1 if number in names else number
                names[free] = name
                ids[name] = free
    return ids
