"""List the images of a folder or of a list of files, and pair each with the label file of its name."""

from __future__ import annotations

import os.path
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ..._utils import InputError, absolute_path, is_own_picture
from ._class_names import is_list_of_names
from ._files import (
    SPLITS,
    files_under,
    images_under,
    in_own_copy,
    is_image,
    is_split,
    lies_in,
    moved_to,
    names_in,
    read_lines,
    splits_named_by,
    within,
)
from ._messages import some
from .formats import FORMATS

_IMAGE_FOLDERS = ('images', 'jpegimages', 'image', 'imgs', 'img')
_LABEL_FOLDERS = ('labels', 'annotations', 'label', 'annotation', 'annots', 'xmls', 'xml')  # The likeliest first.
_KINDS_OF_FOLDER = _IMAGE_FOLDERS + _LABEL_FOLDERS
_MISNAMED_SHARE = 0.05
_NAME_BOTH = 'with --cfg-options coco_folder.SPLIT=LABEL_FOLDER coco_folder.SPLIT_images=IMAGE_FOLDER'


class Pairs(NamedTuple):
    """The images of a split, and their label files in one format."""

    labels: dict[str, str | None]
    """The path of each image, and of its label file if it has one."""
    orphans: list[str]
    """Label files that belong to no image."""
    misnamed: list[tuple[str, str]]
    """Images without a label file, each with an orphan that suggests that its file has another name."""
    is_usual: bool
    """Whether any label file lies beside its image, or in a folder that is named for labels."""

    def check(self, root: str) -> None:
        """Raise ``InputError`` if an image may have been given no labels, or another's, by mistake."""
        if self.misnamed:
            image, label = (within(root, path) for path in self.misnamed[0])
            raise InputError(
                f'{len(self._unlabelled)} of the {len(self.labels)} images have no label file, such as {image}, and '
                f'{len(self.orphans)} label files have no image, such as {label}. Give each file the name of its image '
                'and put it with the others. If those images are background, remove the files that have no image.'
            )
        first_images: dict[str, str] = {}
        for image, file in self.labels.items():
            if file and (first := first_images.setdefault(file, image)) != image:
                raise InputError(
                    f'{within(root, file)} has the name of both {within(root, first)} and {within(root, image)}. '
                    'Rename or remove the image that it does not describe, or name the folder of the right images '
                    'with --cfg-options coco_folder.SPLIT=FOLDER.'
                )

    def warnings(self, root: str) -> Iterator[str]:
        if unlabelled := [within(root, image) for image in self._unlabelled]:
            yield (
                f'{len(unlabelled)} of the {len(self.labels)} images have no label file, and count as background: '
                f'{some(unlabelled)}.'
            )
        if self.orphans:
            files = some([within(root, label) for label in self.orphans])
            yield f'{len(self.orphans)} label files have no image of their name, and are not read: {files}.'

    @property
    def _unlabelled(self) -> list[str]:
        return [image for image, label in self.labels.items() if label is None]


def list_images(place: str, root: str, image_folder: str | None) -> list[str]:
    """The absolute paths of the images that ``place`` has or lists. A list's names are in any ``image_folder``."""
    if os.path.isdir(place):
        return images_under(absolute_path(place))
    here = Path(absolute_path(place)).parent
    top = str(next((each.parent for each in (here, here.parent) if each.name.lower() == 'imagesets'), here))
    usual = [os.path.join(top, name) for kind in _IMAGE_FOLDERS for name in names_in(top) if name.lower() == kind]
    bases = [image_folder] if image_folder else [str(here), root, *usual]
    homes = [image_folder] if image_folder else list(dict.fromkeys([absolute_path(root), top]))
    lines = [line.replace('\\', '/') for _, line in read_lines(place)]
    images = list(map(absolute_path, _listed_images(lines, bases)))
    for home in homes:
        images = in_own_copy(home, place, images)

    def found(image: str, line: str) -> str:
        """Where an image lies, whose path may be another machine's. One that is lost is listed anyway."""
        moved = () if os.path.isfile(image) else (moved_to(home, line) for home in homes)
        return absolute_path(next(filter(None, moved), image))

    return list(map(found, images, lines))


def _listed_images(lines: list[str], bases: list[str]) -> Iterator[str]:
    """The lines of a list are paths from one of ``bases``, or VOC's names without a folder and a suffix."""
    by_stem: dict[str, dict[str, str]] = {}

    def with_suffix(path: str) -> str:
        folder, stem = os.path.split(path)
        if folder not in by_stem:
            by_stem[folder] = {_stem(name): name for name in names_in(folder) if is_image(name)}
        return os.path.join(folder, by_stem[folder].get(stem, f'{stem}.jpg'))

    for written in lines:
        paths = [os.path.join(base, written) for base in bases]
        if not is_image(written):
            paths = [with_suffix(path) for path in reversed(paths)]
        yield next(filter(os.path.isfile, paths), paths[0])


def pair(
    images: Sequence[str], suffixes: Sequence[str], root: str, named_folders: tuple[str, str] | None = None
) -> dict[str, Pairs]:
    """For each suffix of label files, the file that has each image's name, wherever in ``root`` it lies.

    Names are reused, by other splits and by backups, so the folders are asked in the order of their nearness. Those
    come first whose path differs from the image's only by words such as ``images`` and ``labels``. A folder that
    mostly repeats names which are paired already has other labels, and gives none. Pictures that mmbatch drew are
    left out.

    Args:
        named_folders: That of the images and that of the labels, if the user has named both.
    """
    by_folder = defaultdict(list)
    for image in images:
        folder, name = os.path.split(image)
        by_folder[folder].append(name)

    tree = _Tree(absolute_path(root), suffixes)
    folders = {folder: _PairedFolder(tree, folder, names, named_folders) for folder, names in by_folder.items()}
    is_usual = any(each.settled for each in folders.values())
    result = {}
    for suffix in suffixes:
        labels = {}
        for image in images:
            folder, name = os.path.split(image)
            if name not in folders[folder].own_pictures:
                labels[image] = folders[folder].labels[suffix].get(name)
        used = {label for each in folders.values() for label in each.labels[suffix].values()}
        orphans = {each: each.orphans(suffix, used) for each in folders.values()}
        misnamed = [suspect for each, files in orphans.items() for suspect in each.misnamed(files)]
        result[suffix] = Pairs(labels, sorted(set().union(*orphans.values())), misnamed, is_usual)
    return result


class _Tree:
    """The folders in and around ``root``. Each is listed once, and all of them only if an image needs that."""

    def __init__(self, root: str, suffixes: Sequence[str]) -> None:
        self.root = root
        self.suffixes = tuple(suffixes)
        self._names = lru_cache(maxsize=None)(_names_if_readable)
        self._kinds = lru_cache(maxsize=None)(_subfolders_of_a_kind)
        self.labels = lru_cache(maxsize=None)(self._labels)
        self.taken_labels = lru_cache(maxsize=None)(self._taken_labels)

    def images(self, folder: str) -> list[str]:
        return list(filter(is_image, self._names(folder)))

    def _labels(self, folder: str, suffix: str) -> list[str]:
        reader = next(each for each in FORMATS.values() if each.suffix == suffix)
        return reader.own_files(folder, [name for name in self._names(folder) if name.lower().endswith(suffix)])

    def label_folders(self, image_folder: str) -> list[tuple[int, str]]:
        """The rank and path of each counterpart that is named for labels, and last of the images' own folder."""
        ranked = [(len(_LABEL_FOLDERS), image_folder)]
        for folder in self._counterparts(image_folder):
            words = [part.lower() for part in _parts_only_in(folder, image_folder)]
            if ranks := [_LABEL_FOLDERS.index(word) for word in words if word in _LABEL_FOLDERS]:
                ranked.append((min(ranks), folder))
        return sorted(ranked)

    def _taken_labels(self, label_folder: str) -> set[str]:
        """The names of a folder's label files that belong to an image beside them, or in a counterpart."""
        taken: set[str] = set()
        for folder in self._counterparts(label_folder):
            if any(each == label_folder for _, each in self.label_folders(folder)):
                for suffix in self.suffixes:
                    taken.update(_match(self.images(folder), self.labels(label_folder, suffix)).values())
        return taken

    def _counterparts(self, folder: str) -> list[str]:
        """The folders whose path differs from this only by words such as ``images`` and ``labels``."""
        parts = Path(folder).parts
        kinds = [place for place, part in enumerate(parts) if part.lower() in _KINDS_OF_FOLDER]
        start = min(kinds, default=len(parts))
        return list(self._ways(os.path.join(*parts[:start]), _without_kinds(parts[start:]), len(kinds) + 1))

    def _ways(self, folder: str, parts: list[str], most_kinds: int) -> Iterator[str]:
        if not parts:
            yield folder
        elif os.path.isdir(subfolder := os.path.join(folder, parts[0])):
            yield from self._ways(subfolder, parts[1:], most_kinds)
        for subfolder in self._kinds(folder) if most_kinds else ():
            yield from self._ways(subfolder, parts, most_kinds - 1)

    def folders_with_labels_of(self, image_names: Iterable[str]) -> set[str]:
        """The folders in ``root`` with a label file that is named for one of these images, and for no nearer one."""
        keys = {_folded(key) for name in image_names for key in (name, _stem(name))}
        return set().union(*(self._label_folders_by_stem.get(key, ()) for key in keys))

    def has_image_of(self, label_name: str) -> bool:
        return _folded(_stem(label_name)) in self._image_stems

    @cached_property
    def _files(self) -> list[str]:
        return files_under(self.root, skip_unreadable=True)

    @cached_property
    def _label_folders_by_stem(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for folder, name in map(os.path.split, self._files):
            is_free = name.lower().endswith(self.suffixes) and name not in self.taken_labels(folder)
            if is_free and not _has_another_use(name):
                folders[_folded(_stem(name))].append(folder)
        return folders

    @cached_property
    def _image_stems(self) -> set[str]:
        names = filter(is_image, map(os.path.basename, self._files))
        return {_folded(key) for name in names for key in (name, _stem(name))}


class _PairedFolder:
    """The label files of the images in one folder, of which those named ``wanted`` are in the split.

    Attributes:
        labels: For each suffix, the label file of each image that has one, by the image's name.
        settled: The names of the images that have a label file, in any format, beside them or in a counterpart.
        own_pictures: The names of the images that mmbatch drew.
    """

    def __init__(self, tree: _Tree, folder: str, wanted: list[str], named_folders: tuple[str, str] | None) -> None:
        self.labels: dict[str, dict[str, str]] = {suffix: {} for suffix in tree.suffixes}
        self._tree = tree
        self._folder = folder
        self._wanted = set(wanted)
        self._images = sorted({*tree.images(folder), *wanted})
        self._ranks: dict[str, object] = {}  # of each label file's folder
        self._spare: set[str] = set()

        if named_folders:
            image_top, label_top = named_folders
            nearest = [(0, absolute_path(os.path.join(label_top, os.path.relpath(folder, image_top))))]
        else:
            nearest = tree.label_folders(folder)
        for rank, label_folder in nearest:
            for suffix in tree.suffixes:
                self._take_from_counterpart(label_folder, suffix, rank)

        self.settled = {name for labels in self.labels.values() for name in labels}
        self.own_pictures = {name for name in self._unlabelled() if is_own_picture(os.path.join(folder, name))}
        self._wanted -= self.own_pictures
        if self._unlabelled() and not named_folders and lies_in(tree.root, folder):
            others = tree.folders_with_labels_of(self._unlabelled()) - {each for _, each in nearest}
            self._search_afar(others)

    def orphans(self, suffix: str, used: set[str]) -> list[str]:
        """The label files near these images that no image has. An empty one loses nothing."""
        files = [file for file in sorted(self._spare - used) if file.lower().endswith(suffix)]
        files = [file for file in files if not _has_another_use(os.path.basename(file))]
        return [file for file in files if os.path.isfile(file) and os.path.getsize(file)]

    def misnamed(self, orphans: list[str]) -> list[tuple[str, str]]:
        """An unlabelled image and an orphan, if their names are alike or there are too many of both for chance."""
        images = [os.path.join(self._folder, name) for name in self._unlabelled()] if orphans else []
        if not images:
            return []
        if alike := _first_alike(images, orphans):
            return [alike]
        count = min(len(images), len(orphans))
        is_telling = len(images) == len(orphans) or count >= _MISNAMED_SHARE * len(self._wanted)
        return [(images[0], orphans[0])] if count > 1 and is_telling else []

    def _unlabelled(self) -> list[str]:
        return sorted(self._wanted.difference(*self.labels.values()))

    def _take_from_counterpart(self, label_folder: str, suffix: str, rank: int) -> None:
        names = self._tree.labels(label_folder, suffix)
        matches = _match(self._images, names)
        self._refuse_rivals(label_folder, suffix, matches, rank)
        new = {image: name for image, name in matches.items() if image not in self.labels[suffix]}
        if 2 * len(new) >= len(matches) or label_folder == self._folder:
            self._take(label_folder, suffix, new, rank)
            self._spare.update(os.path.join(label_folder, name) for name in set(names) - set(matches.values()))

    def _search_afar(self, label_folders: set[str]) -> None:
        ranked = sorted((_distance(self._folder, each), each) for each in label_folders)
        for rank, equally_near in groupby(ranked, key=itemgetter(0)):
            if not self._unlabelled():
                break
            for (_, label_folder), suffix in product(equally_near, self._tree.suffixes):
                self._take_from_afar(label_folder, suffix, rank)

    def _take_from_afar(self, label_folder: str, suffix: str, rank: tuple[int, int]) -> None:
        names = self._tree.labels(label_folder, suffix)
        matches = _match(self._images, names)
        taken = self._tree.taken_labels(label_folder)
        free = {image: name for image, name in matches.items() if image not in self.settled and name not in taken}
        self._refuse_rivals(label_folder, suffix, free, rank)
        new = {image: name for image, name in free.items() if image not in self.labels[suffix]}
        if 2 * len(new) <= len(matches):
            return
        if _is_near(self._folder, label_folder):
            self._take(label_folder, suffix, new, rank)
            spare = [name for name in names if not self._tree.has_image_of(name)]
        else:
            spare = list(new.values())
        self._spare.update(os.path.join(label_folder, name) for name in spare)

    def _take(self, label_folder: str, suffix: str, matches: dict[str, str], rank: object) -> None:
        for image, name in matches.items():
            file = os.path.join(label_folder, name)
            self.labels[suffix][image] = file
            self._ranks[file] = rank

    def _refuse_rivals(self, label_folder: str, suffix: str, matches: dict[str, str], rank: object) -> None:
        """Raise if an image has two differing label files that are equally near, or of which one is beside it."""
        for image, name in matches.items():
            first = self.labels[suffix].get(image)
            if first is None or image not in self._wanted:
                continue
            if self._ranks[first] != rank and label_folder != self._folder:
                continue
            second = os.path.join(label_folder, name)
            if Path(first).read_bytes().split() != Path(second).read_bytes().split():
                paths = [within(self._tree.root, path) for path in (os.path.join(self._folder, image), first, second)]
                raise InputError(
                    f'{paths[0]} has two label files that differ: {paths[1]} and {paths[2]}. Remove the wrong one, or '
                    f'choose a folder {_NAME_BOTH}.'
                )


def _names_if_readable(folder: str) -> list[str]:
    """The names in a folder. One above the user's may be closed, but one of labels must not pass for empty."""
    is_needed = any(part.lower() in _LABEL_FOLDERS for part in folder.split(os.sep))
    return names_in(folder) if is_needed or os.access(folder, os.R_OK) else []


def _subfolders_of_a_kind(folder: str) -> list[str]:
    paths = [os.path.join(folder, name) for name in _names_if_readable(folder) if name.lower() in _KINDS_OF_FOLDER]
    return list(filter(os.path.isdir, paths))


def _parts_only_in(folder: str, other: str) -> list[str]:
    parts = folder.split(os.sep)
    for part in other.split(os.sep):
        if part in parts:
            parts.remove(part)
    return parts


def _without_kinds(parts: Iterable[str]) -> list[str]:
    return [part for part in parts if part.lower() not in _KINDS_OF_FOLDER]


def _distance(image_folder: str, label_folder: str) -> tuple[int, int]:
    """How many names only the labels' path has, and how many only the images', apart from ``images`` and the like."""
    of_labels = _without_kinds(_parts_only_in(label_folder, image_folder))
    of_images = _without_kinds(_parts_only_in(image_folder, label_folder))
    return len(of_labels), len(of_images)


def _is_near(image_folder: str, label_folder: str) -> bool:
    """Whether the labels' path says nothing against the images'. ``labels/seq2`` does, against ``images/seq1``."""
    of_labels, of_images = _distance(image_folder, label_folder)
    if of_labels == 0 or (of_labels, of_images) == (1, 0):
        return True
    first = _parts_only_in(image_folder, label_folder)
    second = _parts_only_in(label_folder, image_folder)
    return len(first) == len(second) == 1 and splits_named_by(first[0]) == splits_named_by(second[0])


def _has_another_use(name: str) -> bool:
    """Whether a file is a list of classes or of images, or a readme, unless an image next to it has its name."""
    stem = _stem(name)
    is_list_of_images = stem.lower() in ('trainval', 'default') or any(is_split(stem, split) for split in SPLITS)
    return is_list_of_images or is_list_of_names(name) or name.lower().startswith('readme.')


def _first_alike(images: list[str], labels: list[str]) -> tuple[str, str] | None:
    """An image and a label file of which one's name begins or ends with the other's, as ``1`` and ``img_001``."""
    image_words = {_words(path): path for path in images}
    label_words = {_words(path): path for path in labels}
    for words, image in image_words.items():
        if label := next(filter(None, map(label_words.get, _ends(words))), None):
            return image, label
    for words, label in label_words.items():
        if other := next(filter(None, map(image_words.get, _ends(words))), None):
            return other, label
    return None


def _words(path: str) -> tuple[str, ...]:
    """The runs of letters and of digits in a file's name, without leading zeros."""
    return tuple(word.lstrip('0') for word in re.findall(r'\d+|[^\W\d_]+', _folded(_stem(os.path.basename(path)))))


def _ends(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [end for count in range(len(words), 0, -1) for end in (words[:count], words[-count:])]


def _match(image_names: Sequence[str], label_names: Sequence[str]) -> dict[str, str]:
    """Give ``a.jpg`` the file ``a.txt`` or ``a.jpg.txt``, or else one that differs in case or accents' encoding."""
    labels = {_stem(name): name for name in label_names}
    matches = {}
    for name in image_names:
        if label := labels.get(name) or labels.get(_stem(name)):
            matches[name] = label

    taken = set(matches.values())
    spare = {_folded(stem): name for stem, name in labels.items() if name not in taken}
    for name in image_names if spare else ():
        if name not in matches and (label := spare.get(_folded(_stem(name)))):
            matches[name] = label
    return matches


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _folded(stem: str) -> str:
    return unicodedata.normalize('NFC', stem).casefold()
