"""Find the images that a COCO file names."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from .._outputs import is_own_picture
from .._paths import absolute_path
from .._versions import remove_prefix
from .labels import SPLITS, files_under, in_own_copy, is_split, names_in, splits_named_by, within

_LEADS_OUT_OF_THE_FOLDER = re.compile(r'/|\.\./|\w+:/')
_NAMES_TRIED = 50


def find_images(root: str, ann_file: str, file_names: Sequence[str]) -> str:
    """The folder, within ``root``, that has most of ``file_names``, which are those in ``ann_file``."""
    sample = file_names[:: len(file_names) // _NAMES_TRIED + 1]
    top = _top_of(ann_file)
    images = os.path.join(top, 'images')
    subset = remove_prefix(Path(ann_file).stem, 'instances_')
    splits = splits_named_by(subset)
    own = [os.path.join(parent, subset) for parent in (images, top)]
    for parent in (images, top):
        names = names_in(os.path.join(root, parent))
        own += [os.path.join(parent, name) for name in names if any(is_split(name, split) for split in splits)]
    # Splits may use the same file names, so a folder of the split's own comes before one that they could share.
    candidates = [*own, *(os.path.join(folder, 'images') for folder in own), images, top, 'images', '']
    candidates = [folder for folder in candidates if os.path.isdir(os.path.join(root, folder))]

    def found_in(folder: str) -> int:
        return sum(map(os.path.isfile, image_paths(os.path.join(root, folder), sample)))

    return max(candidates, key=found_in) or '.'


def _top_of(ann_file: str) -> str:
    """The folder of the export that a COCO file describes."""
    folder = os.path.dirname(ann_file)
    return os.path.dirname(folder) if os.path.basename(folder).lower() == 'annotations' else folder


def in_own_export(ann_file: str, paths: Sequence[str]) -> list[str]:
    """A copy of an export has its own images, although absolute names in its file lead to the original's."""
    return in_own_copy(_top_of(absolute_path(ann_file)), ann_file, paths)


def image_paths(folder: str, file_names: Sequence[str]) -> list[str]:
    """Label Studio may write the path on its own server. The export then has the file under its bare name."""
    uses = Counter(map(os.path.basename, set(file_names)))
    paths = []
    for name in file_names:
        path = os.path.join(folder, name)
        if _LEADS_OUT_OF_THE_FOLDER.match(name) and not os.path.exists(path):
            bare_name = os.path.basename(name)
            if uses[bare_name] == 1:
                path = os.path.join(folder, bare_name)
        paths.append(path)
    return paths


def find_in_subfolders(folder: str, paths: Sequence[str], ann_file: str) -> dict[str, str]:
    """For each of ``paths`` that doesn't exist, the file of that name in a subfolder, if there is no doubt which.

    Splits may use the same file names, so a subfolder that is named for another split is not searched.
    """
    missing = [path for path in paths if not os.path.exists(path)]
    if not missing:
        return {}
    words = re.split(r'[_/.]', '/'.join(Path(ann_file).parts[-3:]))
    named = [split for word in words for split in SPLITS if is_split(word, split)]
    other_splits = SPLITS.keys() - named[-1:]

    namesakes = defaultdict(list)
    for file in files_under(folder, skip_unreadable=True):
        *subfolders, name = within(folder, file).split('/')
        if subfolders and not any(is_split(each, split) for each in subfolders for split in other_splits):
            namesakes[name].append(file)

    uses = Counter(map(os.path.basename, set(paths)))
    found = {}
    for path in missing:
        name = os.path.basename(path)
        files = [file for file in namesakes[name] if not is_own_picture(file)]
        if uses[name] != 1 or len(files) != 1:
            continue
        (namesake,) = files
        # Folders side by side, as for two cameras, may well use the same names.
        if Path(path).parent in Path(namesake).parents:
            found[path] = namesake
    return found
