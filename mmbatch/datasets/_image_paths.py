"""Find the images that a COCO file names."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from .._versions import remove_prefix
from .labels import SPLITS, is_split

_LEADS_OUT_OF_THE_FOLDER = re.compile(r'/|\.\./|\w+:/')


def find_images(root: str, ann_file: str, file_names: Sequence[str]) -> str:
    """The folder, within ``root``, that has most of ``file_names``, which are some of those in ``ann_file``."""
    file_folder = os.path.dirname(ann_file)
    top = file_folder
    if os.path.basename(file_folder).lower() == 'annotations':
        top = os.path.dirname(file_folder)
    split_name = remove_prefix(Path(ann_file).stem, 'instances_')
    images = os.path.join(top, 'images')
    of_the_split = [os.path.join(images, split_name), os.path.join(top, split_name)]
    # Splits may use the same file names, so a folder of the split's own comes before one that they could share.
    candidates = [*of_the_split, images, top, 'images', '']
    if not file_folder:
        candidates = [images, *of_the_split, top]

    folders = [os.path.join(root, candidate) for candidate in candidates]
    scores = [sum(map(os.path.isfile, image_paths(folder, file_names))) for folder in folders]
    if not any(scores):
        scores = [os.path.isdir(folder) for folder in folders]
    best = candidates[scores.index(max(scores))]
    return best or '.'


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
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not any(is_split(name, split) for split in other_splits)]
        if parent != folder:
            for name in files:
                namesakes[name].append(os.path.join(parent, name))

    uses = Counter(map(os.path.basename, set(paths)))
    found = {}
    for path in missing:
        name = os.path.basename(path)
        if uses[name] != 1 or len(namesakes[name]) != 1:
            continue
        (namesake,) = namesakes[name]
        # Folders side by side, as for two cameras, may well use the same names.
        if Path(path).parent in Path(namesake).parents:
            found[path] = namesake
    return found
