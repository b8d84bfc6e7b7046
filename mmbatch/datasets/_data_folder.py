"""Find the splits of a user's data folder, and give the arguments of a dataset for each."""

from __future__ import annotations

import contextlib
import os.path
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from .._utils import InputError, MissingOptions, absolute_path
from ..engine import read_record
from . import _layout
from ._copies import shared_contents
from ._image_folder import find_images, image_paths
from ._overview import Overview, overview
from ._settings import Settings
from .labels import (
    CocoSource,
    DataYaml,
    LabelSource,
    NoLabels,
    PairedSource,
    find_data_yaml,
    image_file,
    is_yaml,
    some,
    what_is_there,
    within,
)

_SUGGESTED_SHARE = 0.2
_UNSPLIT = 'not split'


class NoSplit(MissingOptions):
    """The folder has labels, but not for this split."""


class _Found(NamedTuple):
    """Where the labels of a split are, and how they were found."""

    file: str
    """Its COCO file, folder, list or ``data.yaml``, relative to the data folder."""
    how: str
    source: LabelSource
    labels: dict[str, Any] | None = None
    """The argument ``labels`` of its ``CocoFolderDataset``."""

    @property
    def has_label_files(self) -> bool:
        return isinstance(self.source, CocoSource) or bool(self.source.label_files)

    @property
    def has_images(self) -> bool:
        return isinstance(self.source, CocoSource) or bool(self.source.image_files)

    @property
    def is_labelme(self) -> bool:
        return isinstance(self.source, PairedSource) and self.source.is_labelme

    @property
    def places(self) -> set[str]:
        """The real paths of its COCO file, or of the folders and lists that have its images."""
        paths = [self.source.path] if isinstance(self.source, CocoSource) else self.source.places
        return set(map(os.path.realpath, paths))


class Split(NamedTuple):
    """What a config needs to read a split, and what the log says of it."""

    arguments: dict[str, Any]
    """The arguments that tell a ``CocoFolderDataset`` what to read."""
    description: str


class DataFolder:
    """The folder that ``settings`` describe. Each split is looked for when it is first needed."""

    def __init__(self, settings: Settings, cache: str | None) -> None:
        self.settings = settings
        self._root = settings.root
        self._cache = cache
        self._found: dict[str, _Found | None] = {}

    def classes(self, checkpoint: str | None) -> tuple[tuple[str, ...], dict[str, Any], str]:
        """The classes, the arguments from which a dataset has them, and where they are from."""
        trained = read_record(checkpoint).classes if checkpoint else ()
        if checkpoint and trained and self.settings.override:
            return trained, dict(classes_checkpoint=checkpoint), checkpoint
        found = self._required('train')
        listed = self._overview(found).classes
        only_the_order_differs = listed != trained and set(listed) == set(trained)
        if checkpoint and only_the_order_differs:
            return trained, dict(classes_checkpoint=checkpoint), checkpoint
        if isinstance(found.source, CocoSource):
            return listed, dict(classes_file=found.file), found.file
        lists = found.source.reader.names_by_folder.values()
        files = {within(self._root, names.file): None for names in lists if names}
        named_by = some(list(files)) or 'its labels, as no data.yaml or classes.txt names them'
        return listed, dict(classes_file=found.file, classes_labels=found.labels), named_by

    def split(self, split: str) -> Split:
        settings = self.settings
        read = split  # The split whose labels are read.
        if split == 'test' and not self._find('test'):
            read = 'val'
        part = None
        if settings.val_share and read != 'test':
            read = 'train'
            part = (settings.val_share, 1) if split == 'train' else (0, settings.val_share)
        found = self._required(read, split)

        arguments = dict(data_root=self._root, ann_file=found.file, images_setting=f'coco_folder.{read}_images')
        if isinstance(found.source, CocoSource):
            images = self._coco_folder(found, read)
            arguments['data_prefix'] = dict(img=images)
            description = f'{split}: {found.file} ({found.how}), images in {images}'
        else:
            arguments.update(data_prefix=dict(img=''), labels=found.labels)
            if read == 'test' and settings.test is None and not self._can_be_read(found):
                # Training doesn't need it. Its dataset says what is wrong when it is built.
                return Split(arguments, f'test: its labels are lost or faulty ({found.how}), so a test will stop')
            self._overview(found)  # It refuses a split without labels.
            if settings.voc_origin is None and self._counts_from_zero():
                arguments['labels'] = dict(found.labels or {}, origin=0)
            description = f'{split}: {self._describe(found.source, found.how)}'
        if read != 'train' and self._is_trained_on_by_request(found, read):
            description += '; it has images that are trained on, so its figures flatter the model'
        elif read != 'train' and (copies := self._contents_in_training(found, read)):
            arguments['trained_contents'] = copies
        if part:
            start, stop = part
            arguments['part'] = part
            description += f', {stop - start:.0%} of them'
        if settings.override and split == 'test' and read != 'test':
            description += '; no labelled test split'
        return Split(arguments, description)

    def most_objects(self) -> int:
        """The most objects that one image has, in the splits that can be read."""
        return max((each.most_objects for each in self._overviews()), default=0)

    def _counts_from_zero(self) -> bool:
        """Whether any split shows that VOC's corners count from 0. One tool wrote them all."""
        return any(each.counts_from_zero for each in self._overviews())

    def _overviews(self) -> Iterator[Overview]:
        for split in ('train', 'val', 'test'):
            with contextlib.suppress(InputError):  # A split that the run needs is refused where it is read.
                if found := self._find(split):
                    yield self._overview(found)

    def _describe(self, source: PairedSource, how: str) -> str:
        places = some([within(self._root, place) for place in source.places])
        folders = some([within(self._root, folder) for folder in source.reader.names_by_folder])
        return f'{places} ({how}), {source.reader.title} in {folders}'

    def _is_trained_on_by_request(self, found: _Found, split: str) -> bool:
        """Whether one place is named for this split and for training. Any other way of sharing images raises."""
        train = self._find('train')
        shared = self._shared_with_training(found, split)
        if train is None or not shared:
            return False
        if not found.places.isdisjoint(train.places):
            return True
        raise InputError(
            f'{found.file} ({split}) and {train.file} (train) share {len(shared)} files, so the figures would flatter '
            f'the model: {some(shared)}. Take them out of one split. If the splits only reuse names, give each its '
            f'folder with --cfg-options coco_folder.train_images=FOLDER coco_folder.{split}_images=FOLDER.'
        )

    def _shared_with_training(self, found: _Found, split: str) -> list[str]:
        """The images of a split that training has too, or else such label files, as paths within the folder."""
        train = self._find('train')
        if train is None or not self._training_images:
            return []
        shared = _common_files(self._image_files(found, split), self._training_images)
        if not shared and isinstance(found.source, PairedSource) and isinstance(train.source, PairedSource):
            shared = _common_files(found.source.label_files, train.source.label_files)
        return [within(self._root, file) for file in shared]

    def _contents_in_training(self, found: _Found, split: str) -> list[str]:
        """The digests of a split's images of which the training split has a copy."""
        if self.settings.check_images is False:
            return []
        return sorted(shared_contents(self._image_files(found, split), self._training_images))

    @cached_property
    def _training_images(self) -> list[str]:
        train = self._find('train')
        try:
            return self._image_files(train, 'train') if train else []
        except InputError:  # A test needs no training split, and training refuses it elsewhere.
            return []

    def _image_files(self, found: _Found, split: str) -> list[str]:
        if isinstance(found.source, PairedSource):
            return list(map(image_file, found.source.image_files))
        folder = absolute_path(os.path.join(self._root, self._coco_folder(found, split)))
        return list(map(absolute_path, image_paths(folder, self._overview(found).file_names)))

    def _coco_folder(self, found: _Found, split: str) -> str:
        named = self._images(split)
        return find_images(self._root, found.file, self._overview(found).file_names) if named is None else named

    def _overview(self, found: _Found) -> Overview:
        return overview(found.source, self._cache)

    def _images(self, split: str) -> str | None:
        own = getattr(self.settings, f'{split}_images')
        return self.settings.images if own is None else own

    def _required(self, split: str, needed_for: str = 'train') -> _Found:
        found = self._find(split)
        if found is None:
            raise self._error_for_no(split, needed_for)
        return found

    def _find(self, split: str) -> _Found | None:
        if split not in self._found:
            self._found[split] = self._named(split) or self._search(split)
        return self._found[split]

    def _named(self, split: str) -> _Found | None:
        file = getattr(self.settings, split)
        if file is None:
            return None
        path = os.path.join(self._root, file)
        if not os.path.exists(path):
            raise InputError(f'coco_folder.{split}: {path} does not exist.')
        is_paired = os.path.isdir(path) or is_yaml(file) or file.lower().endswith('.txt')
        return self._paired(file, split, 'as named') if is_paired else _Found(file, 'as named', CocoSource(path))

    def _paired(self, file: str, split: str, how: str, without: list[str] | None = None) -> _Found:
        settings = self.settings
        given: dict[str, Any] = dict(
            format=settings.format,
            split=split if is_yaml(file) else None,
            names=settings.names or (None if is_yaml(file) else settings.yaml),
            images=self._images(split),
            origin=settings.voc_origin,
            kpt_shape=settings.kpt_shape,
            rows=settings.yolo_rows,
            without=without or None,
        )
        labels = {key: value for key, value in given.items() if value is not None}
        return _Found(file, how, PairedSource(os.path.join(self._root, file), self._root, **labels), labels)

    def _search(self, split: str) -> _Found | None:
        if split == 'train':
            return self._search_training()
        if split == 'test' and not self.settings.override:
            return None
        train = self._find('train')
        if train and is_yaml(train.file):
            return self._search_by_yaml(split, train)

        unlabelled = None
        for found in self._candidates(split):
            if found.has_label_files:
                return None if split == 'test' and self._is_empty(found) else found
            # Its reading says what it lacks. Test images often have no labels at all.
            has_orphans = isinstance(found.source, PairedSource) and found.source.orphans
            is_expected = is_yaml(found.file) or (split == 'val' and train and train.how != _UNSPLIT)
            if found.has_images and (has_orphans or is_expected):
                unlabelled = unlabelled or found
        return unlabelled

    def _search_training(self) -> _Found | None:
        labelled = (found for found in self._candidates('train') if found.has_label_files)
        first = next(labelled, None)
        if first and first.is_labelme:  # Labels that were made from LabelMe's come before them.
            return next((found for found in labelled if not found.is_labelme and self._can_be_read(found)), first)
        if first and isinstance(first.source, PairedSource) and not first.source.has_usual_layout:
            # Beside a COCO file, files with the images' names in some other folder may be captions.
            lone = (found for found in labelled if isinstance(found.source, CocoSource))
            return next(filter(self._can_be_read, lone), first)
        return first

    def _search_by_yaml(self, split: str, train: _Found) -> _Found | None:
        """What the training split's YAML file names. If that is nothing, a labelled place with the split's name."""
        file = DataYaml(train.source.path)
        named = self._paired(train.file, split, f'by {train.file}')
        if named.has_images:
            return named

        beside = [each for place in file.places('train') for each in _layout.places_beside(self._root, place, split)]
        places = beside or self._in_data_folder(_layout.split_places(self._top, split))
        others = (self._paired(place, split, 'by its name') for place in places)
        if not file.entries(split):
            labelled = (found for found in others if found.has_label_files and not self._is_empty(found))
            return next((found for found in labelled if not self._shared_with_training(found, split)), None)

        # The path is lost. Roboflow also lists splits that it leaves out, but then nothing else has their name.
        if split == 'test':
            paths = [os.path.join(self._root, place) for place in beside]
            return named if _layout.has_traces_of(self._top, split, paths) else None
        if other := next((found for found in others if found.has_images), None):
            raise InputError(
                f'{file.path} gives {split}: {", ".join(file.entries(split))}, which has no images, but {other.file} '
                'has. Correct that line.'
            )
        return None

    def _is_empty(self, found: _Found) -> bool:
        """Whether a split is known to have no objects. A faulty split may have some."""
        try:
            return not self._overview(found).has_objects
        except InputError as error:
            return isinstance(error, NoLabels)

    def _can_be_read(self, found: _Found) -> bool:
        try:
            self._overview(found)
        except InputError:
            return False
        return True

    def _candidates(self, split: str) -> Iterator[_Found]:
        """The places that may be a split, the likeliest first. They are COCO files only if the training split is."""
        settings = self.settings
        train = None if split == 'train' else self._find('train')
        may_be_coco = settings.format in (None, 'coco') and settings.yaml is None
        may_be_paired = settings.format != 'coco'
        if train:
            may_be_coco = train.labels is None
            may_be_paired = not may_be_coco

        if may_be_coco and (coco := _layout.find_coco_file(self._top, split)):
            yield self._coco(within(self._root, os.path.join(self._top, coco[0])), coco[1])
        if may_be_paired and (file := self._yaml()):
            name = within(self._root, file.path)
            yield self._paired(name, split, f'by {name}')
            if settings.yaml:
                return
        if may_be_paired:
            for place in self._in_data_folder(_layout.split_places(self._top, split)):
                yield self._paired(place, split, 'by its name')
        if may_be_paired and train and train.how != _UNSPLIT:
            for place in _layout.places_beside(self._root, train.source.path, split):
                yield self._paired(place, split, 'by its name')
        if split != 'train':
            return
        if may_be_paired:
            for place in _layout.unsplit_places(self._root):
                others = [file for file in self._lists_of_other_splits() if file != place]
                yield self._paired(place, split, _UNSPLIT, others)
        if may_be_coco and (lone := _layout.find_lone_json(self._root)):
            yield self._coco(lone, _UNSPLIT)
        if may_be_paired and (folder := _layout.find_training_folder(self._root)):
            yield self._paired(folder, split, 'by its name')

    def _coco(self, file: str, how: str) -> _Found:
        return _Found(file, how, CocoSource(os.path.join(self._root, file)))

    def _lists_of_other_splits(self) -> list[str]:
        """The lists of validation and test images. Where nothing is named for training, it has all the others."""
        lists = []
        for split in ('test',) if self.settings.val_share else ('val', 'test'):
            named = getattr(self.settings, split)
            places = self._in_data_folder(_layout.split_places(self._top, split)) if named is None else [named]
            lists += [place for place in places if place.lower().endswith('.txt')]
        return [file for file in lists if os.path.isfile(os.path.join(self._root, file))]

    @cached_property
    def _top(self) -> str:
        """The folder in which the splits are looked for: the user's, or else the one within it that has them."""
        subfolder = _layout.find_data_folder(self._root)
        return os.path.join(self._root, subfolder) if subfolder else self._root

    def _in_data_folder(self, places: Iterable[str]) -> Iterator[str]:
        """Paths within the folder that has the splits, as they are named from the user's folder."""
        return (within(self._root, os.path.join(self._top, place)) for place in places)

    def _yaml(self) -> DataYaml | None:
        named = self.settings.yaml
        if named is None:
            return find_data_yaml(self._root) or find_data_yaml(self._top)
        return DataYaml(os.path.join(self._root, named))

    def _error_for_no(self, split: str, needed_for: str) -> InputError:
        sentences = [f'found no {"test" if needed_for == "test" else split} annotations in {self._root}.']
        train = self._find('train')
        file = self._yaml() if train is None or train.labels is not None else None
        if file and file.entries(split):
            state = 'has no label files' if file.places(split) else 'does not exist'
            sentences.append(f'{file.path} gives {split}: {", ".join(file.entries(split))}, which {state}.')
        if train is None and (misnamed := self._misnamed_training_labels()):
            return misnamed
        if train is None:
            sentences += [_layout.what_is_looked_for(split), what_is_there(self._root)]
            sentences.append(
                'If the data is in a subfolder, give --data that. Otherwise name each split with --cfg-options '
                'coco_folder.train=PATH coco_folder.val=PATH (coco_folder.test=PATH to test): a JSON file, or a folder '
                'or a list of images with a label file each. If those files lie in a folder of their own, '
                'name that, and the images with coco_folder.train_images=FOLDER.'
            )
            return InputError(' '.join(sentences))

        sentences.append(f'Those of {train.file} are for training.')
        if needed_for == 'test':
            sentences.append(f'If the model has never seen them, set coco_folder.test={train.file}.')
        else:
            sentences.append('If others are for validation, name them with coco_folder.val=PATH.')
        if needed_for != 'test' and (test := self._test_place()):
            sentences.append(f'{test} could serve, if you keep no test split apart.')
        sentences.append(f'Or set {_SUGGESTED_SHARE:.0%} of the images aside, the same in every run:')
        return NoSplit(' '.join(sentences), [f'coco_folder.val_share={_SUGGESTED_SHARE}'])

    def _misnamed_training_labels(self) -> InputError | None:
        """The error of the first place that has about as many label files as images, but none of their names."""
        for found in self._candidates('train'):
            source = found.source
            if isinstance(source, PairedSource) and 0 < len(source.image_files) <= 2 * len(source.orphans):
                return source.error_for_no_labels()
        return None

    def _test_place(self) -> str | None:
        coco = _layout.find_coco_file(self._top, 'test')
        return next(self._in_data_folder(coco[:1] if coco else _layout.split_places(self._top, 'test')), None)


def _common_files(first: list[str], second: list[str]) -> list[str]:
    """The files of ``first`` that exist and are also in ``second``, be it through a link to their folder."""
    real_folder = lru_cache(maxsize=None)(os.path.realpath)

    def identity(path: str) -> tuple[str, str]:
        folder, name = os.path.split(path)
        return real_folder(folder), name

    others = set(map(identity, second))
    return [path for path in first if identity(path) in others and os.path.exists(path)]
