"""Find the annotation files and the images of an export."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._errors import InputError
from .._versions import remove_prefix

_SPLIT_NAMES = {'train': 'train(?:ing)?', 'val': 'val(?:id|idation)?', 'test': 'test(?:ing)?'}
# SPLIT stands for a split's name in any case, with a year if it has one.
_LAYOUTS = {
    'SPLIT.json': 'plain',
    'annotations/instances_SPLIT.json': 'COCO or CVAT',
    'SPLIT/_annotations.coco.json': 'Roboflow',
    'SPLIT/result.json': 'Label Studio',
    'SPLIT/annotations/instances_default.json': 'CVAT',
    'annotations/SPLIT.json': 'plain',
}
_LEADS_OUT_OF_THE_FOLDER = re.compile(r'/|\.\./|\w+:/')


class Annotations(NamedTuple):
    file: str
    """Relative to the export's folder."""
    how_found: str


def _is_split(text: str, split: str, pattern: str = 'SPLIT') -> bool:
    """Whether ``text`` is ``pattern`` with a name of ``split`` in it."""
    name = rf'{_SPLIT_NAMES[split]}(?:\d{{4}})?'
    return re.fullmatch(re.escape(pattern).replace('SPLIT', name), text, re.IGNORECASE) is not None


def _json_files(root: str, *patterns: str) -> list[str]:
    found = [path for pattern in patterns for path in Path(root).glob(pattern)]
    return sorted(path.relative_to(root).as_posix() for path in found)


def find_annotations(root: str, split: str) -> Annotations | None:
    for pattern, layout in _LAYOUTS.items():
        candidates = _json_files(root, pattern.replace('SPLIT', '*'))
        files = [file for file in candidates if _is_split(file, split, pattern)]
        if len(files) > 1:
            raise InputError(
                f'{root} has several {split} files: {", ".join(files)}. Choose one with --cfg-options '
                f'coco_folder.{split}=FILE.'
            )
        if files:
            return Annotations(files[0], f'{layout} layout')
    return None


def no_annotations(root: str, split: str) -> InputError:
    """The error for a folder in which :func:`find_annotations` finds nothing."""
    word = 'val' if split == 'test' else split
    first, *others = [pattern.replace('SPLIT', word) for pattern in _LAYOUTS]
    synonyms = 'training' if split == 'train' else 'valid, validation or test'
    present = _json_files(root, '*.json', '*/*.json', '*/*/*.json')
    listing = ', '.join(present[:5]) or 'no JSON file'
    if len(present) > 5:
        listing += ', ...'
    example = present[0] if len(present) == 1 else 'FILE'
    return InputError(
        f'found no {split} annotations in {root}: {first} does not exist, nor {", ".join(others)} (in any case, with a '
        f'year, or with {synonyms} for {word}). It has {listing}. Name the files within the '
        'folder with --cfg-options coco_folder.train=FILE coco_folder.val=FILE (coco_folder.test=FILE to test), or '
        f'split one with --cfg-options "coco_folder.train={example}" coco_folder.val_share=0.2.'
    )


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
    named = [split for word in words for split in _SPLIT_NAMES if _is_split(word, split)]
    other_splits = _SPLIT_NAMES.keys() - named[-1:]

    namesakes = defaultdict(list)
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not any(_is_split(name, split) for split in other_splits)]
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
