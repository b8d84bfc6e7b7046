"""The files of an export that the settings of ``coco_folder`` lead to."""

from __future__ import annotations

import contextlib
import os.path
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._errors import InputError, MissingOptions
from . import _layout
from ._dataset import checkpoint_classes
from ._image_paths import find_images
from ._overview import Overview, overview
from ._settings import Settings
from ._tally import some
from .labels import FORMATS, CocoSource, DataYaml, NoLabels, PairedSource, Source, find_data_yaml, is_yaml, within

_SHARE = 0.2
_UNSPLIT = 'not split'


class NoSplit(MissingOptions):
    """The export has labels, but not for this split."""


class _Found(NamedTuple):
    file: str
    """Relative to the export's folder."""
    how: str
    source: Source
    labels: dict[str, Any] | None = None
    """That argument of a ``CocoFolderDataset``."""

    @property
    def has_label_files(self) -> bool:
        return isinstance(self.source, CocoSource) or bool(self.source.label_files)


class Split(NamedTuple):
    arguments: dict[str, Any]
    """Those that tell a ``CocoFolderDataset`` what to read."""
    description: str


class Export:
    """The folder that ``settings`` describe.

    Attributes:
        sources_read: The keys of those that wait, parsed, for a dataset.
    """

    def __init__(self, settings: Settings, cache: str | None) -> None:
        self.settings = settings
        self.sources_read: set[tuple] = set()
        self._root = settings.root
        self._cache = cache
        self._found: dict[str, _Found | None] = {}

    def classes(self, checkpoint: str | None) -> tuple[tuple[str, ...], dict[str, Any], str]:
        """The classes, the arguments from which a dataset has them, and where they are from."""
        learnt = checkpoint_classes(checkpoint) if checkpoint else ()
        if checkpoint and learnt and self.settings.override:
            return learnt, dict(classes_checkpoint=checkpoint), checkpoint
        found = self._required('train')
        listed = self._overview(found).classes
        only_the_order_differs = listed != learnt and set(listed) == set(learnt)
        if checkpoint and only_the_order_differs:
            return learnt, dict(classes_checkpoint=checkpoint), checkpoint
        if isinstance(found.source, CocoSource):
            return listed, dict(classes_file=found.file), found.file
        files = {within(self._root, names.file): None for names in found.source.names_by_folder.values() if names}
        origin = some(list(files)) or 'its labels, as no data.yaml or classes.txt names them'
        return listed, dict(classes_file=found.file, classes_labels=found.labels), origin

    def split(self, split: str) -> Split:
        settings = self.settings
        read = split  # The split whose labels are read.
        if split == 'test' and not self._annotations('test'):
            read = 'val'
        part = None
        if settings.val_share and read != 'test':
            read = 'train'
            part = (settings.val_share, 1) if split == 'train' else (0, settings.val_share)
        found = self._required(read, split)

        arguments = dict(data_root=self._root, ann_file=found.file, images_setting=f'coco_folder.{read}_images')
        if isinstance(found.source, CocoSource):
            images = self._images(read)
            if images is None:
                images = find_images(self._root, found.file, self._overview(found).file_names)
            arguments['data_prefix'] = dict(img=images)
            description = f'{split}: {found.file} ({found.how}), images in {images}'
        else:
            self._overview(found)  # It refuses a split without labels.
            arguments.update(data_prefix=dict(img=''), labels=found.labels)
            if found.source.found_format == 'voc' and settings.voc_origin is None and self._counts_from_zero():
                arguments['labels'] = dict(found.labels or {}, origin=0)
            description = f'{split}: {self._describe(found.source, found.how)}'
            if split != 'train' and not part and self._shares_images_with_training(found.source):
                description += '; it has images that are trained on, so its figures flatter the model'
        if part:
            start, stop = part
            arguments['part'] = part
            description += f', {stop - start:.0%} of them'
        if settings.override and split == 'test' and read != 'test':
            description += '; no labelled test split'
        return Split(arguments, description)

    def _counts_from_zero(self) -> bool:
        """Whether any split shows that VOC's corners count from 0. One tool wrote them all."""
        for split in ('train', 'val', 'test'):
            with contextlib.suppress(InputError):  # A split that the run needs is refused where it is read.
                found = self._annotations(split)
                if found and self._overview(found).counts_from_zero:
                    return True
        return False

    def _describe(self, source: PairedSource, how: str) -> str:
        places = some([within(self._root, place) for place in source.places])
        folders = some([within(self._root, folder) for folder in source.names_by_folder])
        return f'{places} ({how}), {FORMATS[source.found_format]} in {folders}'

    def _shares_images_with_training(self, source: PairedSource) -> bool:
        train = self._annotations('train')
        if train is None or isinstance(train.source, CocoSource):
            return False
        return not set(source.label_files).isdisjoint(train.source.label_files)

    def _overview(self, found: _Found) -> Overview:
        self.sources_read.add(found.source.key)
        return overview(found.source, self._cache)

    def _images(self, split: str) -> str | None:
        own = getattr(self.settings, f'{split}_images')
        return self.settings.images if own is None else own

    def _required(self, split: str, needed_for: str = 'train') -> _Found:
        found = self._annotations(split)
        if found is None:
            raise self._error_for_no(split, needed_for)
        return found

    def _annotations(self, split: str) -> _Found | None:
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

    def _paired(self, file: str, split: str, how: str) -> _Found:
        settings = self.settings
        given: dict[str, Any] = dict(
            format=settings.format,
            split=split if is_yaml(file) else None,
            names=settings.names or (None if is_yaml(file) else settings.yaml),
            images=self._images(split),
            origin=settings.voc_origin,
            kpt_shape=settings.kpt_shape,
            rows=settings.yolo_rows,
        )
        labels = {key: value for key, value in given.items() if value is not None}
        return _Found(file, how, PairedSource(os.path.join(self._root, file), self._root, **labels), labels)

    def _search(self, split: str) -> _Found | None:
        """The first place that has label files. Failing that, one with images, whose reading says what it lacks."""
        if split == 'test' and not self.settings.override:
            return None
        unlabelled = None
        for found in self._candidates(split):
            if found.has_label_files:
                return found if split != 'test' or self._has_objects(found) else None
            if isinstance(found.source, PairedSource) and found.source.has_images and found.how != _UNSPLIT:
                unlabelled = unlabelled or found
        has_training_labels = split != 'train' and self._annotations('train')
        return unlabelled if split == 'val' and has_training_labels else None

    def _has_objects(self, found: _Found) -> bool:
        try:
            return self._overview(found).has_objects
        except NoLabels:
            return False

    def _candidates(self, split: str) -> Iterator[_Found]:
        """All splits are of one kind, which is that of the training split."""
        settings = self.settings
        train = None if split == 'train' else self._annotations('train')
        if train and train.how == _UNSPLIT:
            return
        may_be_coco = settings.format in (None, 'coco') and settings.yaml is None
        may_be_paired = settings.format != 'coco'
        if train:
            may_be_coco = train.labels is None
            may_be_paired = not may_be_coco

        if may_be_coco and (coco := _layout.find_coco_file(self._root, split)):
            yield _Found(*coco, CocoSource(os.path.join(self._root, coco[0])))
        if may_be_paired and (file := self._yaml()):
            name = within(self._root, file.path)
            yield self._paired(name, split, f'by {name}')
            if settings.yaml or (train and is_yaml(train.file)):
                return
        if may_be_paired:
            yield from (self._paired(place, split, 'by its name') for place in _layout.split_places(self._root, split))
        if split == 'train' and may_be_paired:
            yield from (self._paired(place, split, _UNSPLIT) for place in _layout.unsplit_places(self._root))
        if split == 'train' and may_be_coco and (lone := _layout.find_lone_json(self._root)):
            yield _Found(lone, _UNSPLIT, CocoSource(os.path.join(self._root, lone)))

    def _yaml(self) -> DataYaml | None:
        named = self.settings.yaml
        return find_data_yaml(self._root) if named is None else DataYaml(os.path.join(self._root, named))

    def _error_for_no(self, split: str, needed_for: str) -> InputError:
        sentences = [f'found no {"test" if needed_for == "test" else split} annotations in {self._root}.']
        train = self._annotations('train')
        file = self._yaml() if train is None or train.labels is not None else None
        if file and file.entries(split):
            state = 'has no label files' if file.places(split) else 'does not exist'
            sentences.append(f'{file.path} gives {split}: {", ".join(file.entries(split))}, which {state}.')
        if train is None:
            sentences += [_layout.what_is_looked_for(split), _layout.what_is_there(self._root)]
            sentences.append(
                'If the export is in a subfolder, give --data that. Otherwise name each split with --cfg-options '
                'coco_folder.train=PATH coco_folder.val=PATH (coco_folder.test=PATH to test): a JSON file, or a folder '
                'or a list of images with a .txt or an .xml file each. If those files lie in a folder of their own, '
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
        sentences.append(f'Or set {_SHARE:.0%} of the images aside, the same in every run:')
        return NoSplit(' '.join(sentences), [f'coco_folder.val_share={_SHARE}'])

    def _test_place(self) -> str | None:
        coco = _layout.find_coco_file(self._root, 'test')
        return coco[0] if coco else next(_layout.split_places(self._root, 'test'), None)
