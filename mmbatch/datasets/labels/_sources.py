"""Where the labels of a split come from: one COCO file, or a file for each image."""

from __future__ import annotations

import os.path
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Union

from ..._utils import InputError, absolute_path, digest_of, digest_of_file, fingerprint_of
from ._class_names import NameFiles
from ._data_yaml import DataYaml, is_yaml
from ._files import files_under, is_image, what_is_there, within
from ._messages import some
from ._pairs import Pairs, list_images, pair
from ._records import Id, LabelledImage, LabelledObject, LabelSet
from .formats import FORMATS, LabelFile, LabelMeReader, Reader, ReaderOptions, has_image, has_objects, read_coco_file

_FAULTS_SHOWN = 5
_LABELME = 'labelme'


class NoLabels(InputError):
    """A split has no image, or not one object."""


@dataclass(frozen=True)
class CocoSource:
    """A COCO annotation file."""

    path: str

    @property
    def key(self) -> tuple:
        return (absolute_path(self.path),)

    def digest(self) -> str:
        """A digest that changes whenever the result of :meth:`read` may."""
        return digest_of_file(self.path)

    def read(self) -> LabelSet:
        return read_coco_file(self.path)


@dataclass(frozen=True)
class PairedSource:
    """Images with a label file each. An instance lists them once, and so must not outlive a build.

    Attributes:
        path: A folder of images, a list of them, or a ``data.yaml``. With ``images``, a folder is that of the labels.
        root: The folder from which the images are named, and to which the paths below are relative.
        format: A key of ``FORMATS``. By default, that in which most images have a file, but LabelMe's only if
            there is no other.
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
            raise InputError(f'the format of the labels must be one of {", ".join(FORMATS)}, but is {self.format!r}.')
        if self.origin not in (None, 0, 1):
            raise InputError(f'voc_origin must be 0 or 1, but is {self.origin!r}.')
        if self.rows not in (None, 'boxes', 'polygons'):
            raise InputError(f'yolo_rows must be boxes or polygons, but is {self.rows!r}.')

    @property
    def key(self) -> tuple:
        return absolute_path(self.path), absolute_path(self.root), repr(astuple(self)[2:])

    @cached_property
    def places(self) -> list[str]:
        """The folders and lists that have the split's images."""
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

        def paired(images: list[str], formats: list[str]) -> dict[str, Pairs]:
            pairs = pair(images, [FORMATS[name].suffix for name in formats], self.root, own_folders) if formats else {}
            return {name: pairs[FORMATS[name].suffix] for name in formats}

        # LabelMe's files often stay beside the labels that were made from them, and those have the classes' order.
        found = paired(images, [name for name in self._formats() if name != _LABELME])
        if self.format not in (None, _LABELME):
            return found
        labelled = {image for pairs in found.values() for image, file in pairs.labels.items() if file}
        rest = paired([image for image in images if image not in labelled], [_LABELME])[_LABELME]
        if labelled:
            strays = {image: file for image, file in rest.labels.items() if file and has_objects(file)}
            return {**found, _LABELME: Pairs(dict(strays), [], [], is_usual=False)}
        return {**found, _LABELME: _with_embedded_images(rest, own_folders[1:] if own_folders else places)}

    def _formats(self) -> list[str]:
        """The formats that the labels may have. Of two with equally many files, the earlier is read."""
        if self.format:
            return [self.format]
        # Where both are there, the numbers were made from the names, which only a YAML file gives back.
        return sorted(FORMATS, key=lambda name: FORMATS[name].has_class_numbers != is_yaml(self.path))

    @cached_property
    def _listing(self) -> tuple[str, Pairs]:
        counts = {name: sum(map(bool, pairs.labels.values())) for name, pairs in self._pairs_by_format.items()}
        name = max(counts, key=lambda name: min(counts[name], 1) if name == _LABELME else counts[name])
        return name, self._pairs_by_format[name]

    @cached_property
    def reader(self) -> Reader:
        """The reader of the format in which most images have a file."""
        data_yaml = self.path if is_yaml(self.path) else None
        chosen = None if self.names is None else os.path.join(self.root, self.names)
        options = ReaderOptions(NameFiles(self.root, data_yaml, chosen), self.origin, self.kpt_shape, self.rows)
        folders = list(dict.fromkeys(map(os.path.dirname, self.label_files)))
        return FORMATS[self._listing[0]](folders, options)

    @property
    def is_labelme(self) -> bool:
        return self._listing[0] == _LABELME

    @property
    def image_files(self) -> list[str]:
        """The paths of the images. One that lies only within a LabelMe file has that file's."""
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

    def digest(self) -> str:
        """A digest that changes whenever the result of :meth:`read` may."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        fingerprints = list(map(fingerprint_of, self.label_files))
        return digest_of(self.key, self._pairs_by_format, self.reader.dependencies(), fingerprints)

    def read(self) -> LabelSet:
        _, pairs = self._listing
        self._refuse_two_formats()
        if self.label_files:
            pairs.check(self.root)
        images = self._read_files(pairs)
        objects = [item for image in images for item in image.objects]
        if not objects:
            raise self.error_for_no_labels()
        category_ids = _category_ids(self._tables_of_names(objects))
        return self.reader.finish(LabelSet(images, category_ids, warnings=tuple(pairs.warnings(self.root))))

    def _read_files(self, pairs: Pairs) -> list[LabelledImage]:
        """Read every label file before raising, so that the error shows several faults."""
        images = []
        faults = []
        for image, label_file in pairs.labels.items():
            name = within(self.root, image)
            try:
                labels = self.reader.read_file(label_file) if label_file else LabelFile(None, [])
                images.append(LabelledImage(name, name, *labels))
            except InputError as fault:
                faults.append(str(fault))
        if faults:
            count = f'{len(faults)} label files have faults:\n' if len(faults) > 1 else ''
            more = ['...'] if len(faults) > _FAULTS_SHOWN else []
            raise InputError(count + '\n'.join(faults[:_FAULTS_SHOWN] + more))
        return images

    def _refuse_two_formats(self) -> None:
        """Raise if an image is labelled only in another format, since it would pass for background."""
        format_name = self._listing[0]
        chosen = self._listing[1].labels
        labelled = [item for pairs in self._pairs_by_format.values() for item in pairs.labels.items() if item[1]]
        strays = [within(self.root, str(file)) for image, file in labelled if not chosen.get(image)]
        if strays and strays[-1].lower().endswith(LabelMeReader.suffix):
            raise InputError(
                f'{len(self.label_files)} images have {self.reader.title} labels, but {len(strays)} others have only a '
                f'file in another format: {some(strays)}. Convert those, or choose the format to read with '
                f'--cfg-options coco_folder.format={_LABELME} or coco_folder.format={format_name}.'
            )
        if strays:
            raise InputError(
                f'most labels are {self.reader.title}, but {len(strays)} images have only a file in another '
                f'format: {some(strays)}. Convert those, or take their images for background with --cfg-options '
                f'coco_folder.format={format_name}.'
            )

    def _tables_of_names(self, objects: list[LabelledObject]) -> Iterable[dict[int, str]]:
        """The classes by their numbers: those of each list, and then those of the folders that have no list."""
        names_by_folder = self.reader.names_by_folder
        yield from (names.by_number for names in names_by_folder.values() if names)
        unnamed = {folder for folder, names in names_by_folder.items() if names is None}
        used = {item.class_name for item in objects if unnamed and os.path.dirname(str(item.label_file)) in unnamed}
        if not self.reader.has_class_numbers:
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
            shapes = ' (lines and points are none)' if self.is_labelme else ''
            fault = f'have not one object{shapes}'
            return f'the {len(self.label_files)} label files of {where} {fault}, so it has no labels. {fix}'
        if not self.image_files:
            return f'{where} has no images. {what_is_there(self.root)} {fix}'
        image = within(self.root, self.image_files[0])
        stem = os.path.splitext(os.path.basename(image))[0]
        files = ' or '.join(stem + FORMATS[name].suffix for name in ([self.format] if self.format else FORMATS))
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
    """The source of a dataset, given its ``data_root``, its ``ann_file`` joined to that, and its ``labels``."""
    return CocoSource(file) if labels is None else PairedSource(file, root or '.', **labels)


def _with_embedded_images(pairs: Pairs, places: Sequence[str]) -> Pairs:
    """Add the LabelMe files in the folders among ``places`` that have no image file, but hold the image."""
    stems: set[str] = set()
    names_by_folder: dict[str, list[str]] = {}
    used = set(pairs.labels.values())
    for path in (path for place in places for path in files_under(absolute_path(place))):
        folder, name = os.path.split(path)
        if is_image(name):
            stems.update((name, os.path.splitext(name)[0]))
        elif name.lower().endswith(LabelMeReader.suffix) and path not in used:
            names_by_folder.setdefault(folder, []).append(name)
    stems.update(os.path.splitext(os.path.basename(file))[0] for file in used if file)

    labels = dict(pairs.labels)
    orphans = set(pairs.orphans)
    for folder, names in names_by_folder.items():
        for name in LabelMeReader.own_files(folder, names):
            path = os.path.join(folder, name)
            if os.path.splitext(name)[0] not in stems and has_image(path):  # One with an image's name is a backup.
                labels[path] = path
            else:
                orphans.add(path)
    is_usual = pairs.is_usual or len(labels) > len(pairs.labels)
    return pairs._replace(labels=labels, orphans=sorted(orphans.difference(labels)), is_usual=is_usual)


def _category_ids(tables: Iterable[dict[int, str]]) -> dict[str, Id]:
    """The id of each class, which is its number, unless another folder has given that to another class."""
    names: dict[int, str] = {}
    ids: dict[str, Id] = {}
    for table in tables:
        for number, name in table.items():
            if name not in ids:
                free = max(names) + 1 if number in names else number
                names[free] = name
                ids[name] = free
    return ids
