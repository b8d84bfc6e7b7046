"""List the images of a folder or of a list of files, and find the label file of each."""

from __future__ import annotations

import os.path
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ._class_names import is_list_of_names
from ._files import images_under, is_image, moved_to, names_in, read_lines

_IMAGE_FOLDERS = ('images', 'jpegimages', 'image', 'imgs', 'img')
_LABEL_FOLDERS = ('labels', 'annotations', 'label', 'annotation', 'annots', 'xmls', 'xml')


class Pairs(NamedTuple):
    labels: dict[str, str | None]
    """The path of each image, and of its label file if it has one."""
    orphans: list[str]
    """Label files beside those that belong to no image."""


def list_images(place: str, root: str, image_folder: str | None) -> list[str]:
    """The absolute paths of the images that ``place`` holds or lists. A list's names are in any ``image_folder``."""
    if os.path.isdir(place):
        return list(images_under(os.path.abspath(place)))
    return [os.path.abspath(path) for path in _listed_images(place, root, image_folder)]


def _listed_images(list_file: str, root: str, image_folder: str | None) -> Iterator[str]:
    """Its lines are paths, or VOC's names without a folder and a suffix. An image that is lost is listed anyway."""
    here = Path(os.path.abspath(list_file)).parent
    top = next((each.parent for each in (here, here.parent) if each.name.lower() == 'imagesets'), here)
    usual = _subfolders(str(top), _IMAGE_FOLDERS)
    bases = [image_folder] if image_folder else [str(here), root, *usual]
    by_stem: dict[str, dict[str, str]] = {}

    def with_suffix(path: str) -> str:
        folder, stem = os.path.split(path)
        if folder not in by_stem:
            by_stem[folder] = {_stem(name): name for name in names_in(folder) if is_image(name)}
        return os.path.join(folder, by_stem[folder].get(stem, f'{stem}.jpg'))

    for _, line in read_lines(list_file):
        written = line.replace('\\', '/')
        paths = [os.path.join(base, written) for base in bases]
        if not is_image(written):
            paths = [with_suffix(path) for path in reversed(paths)]
        found = next(filter(os.path.isfile, paths), None)
        yield found or moved_to(image_folder or root, written) or paths[0]


def pair(images: Sequence[str], suffix: str, own_folders: tuple[str, str] | None = None) -> Pairs:
    """``own_folders`` are those of the images and of the labels, if the user has named both."""
    by_folder = defaultdict(list)
    for image in images:
        by_folder[os.path.dirname(image)].append(image)

    pairs = Pairs(dict.fromkeys(images), [])
    for folder, its_images in by_folder.items():
        if own_folders:
            image_top, label_top = own_folders
            candidates = [os.path.normpath(os.path.join(label_top, os.path.relpath(folder, image_top)))]
        else:
            candidates = list(_label_folders(folder))
        image_names = [name for name in names_in(folder) if is_image(name)]
        for candidate in candidates:
            label_names = [name for name in names_in(candidate) if _is_label(name, suffix)]
            matches = _match(image_names, label_names)
            if not matches:
                continue
            for image in its_images:
                if name := matches.get(os.path.basename(image)):
                    pairs.labels[image] = os.path.join(candidate, name)
            orphans = sorted(set(label_names) - set(matches.values()))
            pairs.orphans.extend(os.path.join(candidate, name) for name in orphans)
            break
    return pairs


def _label_folders(image_folder: str) -> Iterator[str]:
    """Where its labels may lie, the likeliest first: ``images/train`` has them in ``labels/train``."""
    folder = Path(image_folder)
    top = next((each for each in (folder, *folder.parents) if each.name.lower() in _IMAGE_FOLDERS), None)
    if top:
        for sibling in _subfolders(str(top.parent), _LABEL_FOLDERS):
            yield str(Path(sibling, folder.relative_to(top)))
    yield image_folder
    yield from _subfolders(image_folder, _LABEL_FOLDERS)


def _subfolders(folder: str, wanted: Sequence[str]) -> list[str]:
    """Those with one of these names, in any case."""
    names = [name for name in names_in(folder) if name.lower() in wanted]
    return [os.path.join(folder, name) for name in sorted(names, key=lambda name: wanted.index(name.lower()))]


def _is_label(name: str, suffix: str) -> bool:
    return name.lower().endswith(suffix) and not is_list_of_names(name) and not name.lower().startswith('readme.')


def _match(image_names: Sequence[str], label_names: Sequence[str]) -> dict[str, str]:
    """``a.jpg`` has ``a.txt`` or ``a.jpg.txt``, or else a file of that name but for case and accents' encoding."""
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
