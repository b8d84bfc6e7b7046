"""Find the labels of a split in an export, by how its folders and files are named."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._errors import InputError
from ._tally import some
from .labels import SPLITS, images_under, is_image, is_split, is_yaml, names_in, within

# In any case. SPLIT stands for a split's name, with a year if it has one.
_COCO_LAYOUTS = {
    'SPLIT.json': 'plain',
    'annotations/instances_SPLIT.json': 'COCO or CVAT',
    'SPLIT/_annotations.coco.json': 'Roboflow',
    'SPLIT/result.json': 'Label Studio',
    'SPLIT/annotations/instances_default.json': 'CVAT',
    'annotations/SPLIT.json': 'plain',
}
_DEVKIT = ('', '*/', 'VOCdevkit/*/')
# The folders and lists of images that have a label file each.
_PAIRED_LAYOUTS = (
    'images/SPLIT',
    'SPLIT/images',
    'SPLIT/JPEGImages',
    *(f'{top}ImageSets/Main/SPLIT.txt' for top in _DEVKIT),
    'ImageSets/SPLIT.txt',
    'SPLIT.txt',
    'autosplit_SPLIT.txt',
    'SPLIT',
)
_UNSPLIT_LAYOUTS = (*(f'{top}ImageSets/Main/trainval.txt' for top in _DEVKIT), 'images', 'JPEGImages', '*/JPEGImages')
_DEEPEST = 4
_NO_ANNOTATIONS = 'notes.json'  # Label Studio puts it beside YOLO's labels.


def _matches(root: str, pattern: str, split: str = 'train') -> list[str]:
    """The paths within ``root`` that fit ``pattern``."""
    paths = ['']
    for part in pattern.split('/'):
        listed = [(path, name) for path in paths for name in names_in(os.path.join(root, path))]
        paths = [f'{path}/{name}' if path else name for path, name in listed if is_split(name, split, part)]
    return paths


def _only_match(root: str, pattern: str, split: str) -> str | None:
    paths = _matches(root, pattern, split)
    if len(paths) > 1:
        raise InputError(
            f'{root} has several {split} files: {", ".join(paths)}. Choose one with --cfg-options '
            f'coco_folder.{split}=FILE.'
        )
    return paths[0] if paths else None


def find_coco_file(root: str, split: str) -> tuple[str, str] | None:
    """Its path within ``root``, and the name of its layout."""
    for pattern, layout in _COCO_LAYOUTS.items():
        if file := _only_match(root, pattern, split):
            return file, f'{layout} layout'
    return None


def find_lone_json(root: str) -> str | None:
    files = [file for pattern in ('*.json', '*/*.json', '*/*/*.json') for file in _matches(root, pattern)]
    files = [file for file in files if os.path.basename(file) != _NO_ANNOTATIONS]
    is_of_another_split = any(_names_a_split(file, ('val', 'test')) for file in files)
    return files[0] if len(files) == 1 and not is_of_another_split else None


def split_places(root: str, split: str) -> Iterator[str]:
    """The folders and lists within ``root`` that may have a split's images, the likeliest first."""
    return filter(None, (_only_match(root, pattern, split) for pattern in _PAIRED_LAYOUTS))


def unsplit_places(root: str) -> Iterator[str]:
    """The same for an export without splits. A folder with images in one that is named for a split is none."""
    for place in (*filter(None, (_only_match(root, each, 'train') for each in _UNSPLIT_LAYOUTS)), '.'):
        folders = {os.path.dirname(image) for image in images_under(os.path.join(root, place))}
        if not any(_names_a_split(within(root, folder), SPLITS) for folder in folders):
            yield place


def _names_a_split(path: str, splits: Iterable[str]) -> bool:
    return any(is_split(word, split) for word in re.split(r'[/_. -]', path) for split in splits)


def what_is_looked_for(split: str) -> str:
    first, *others = [pattern.replace('SPLIT', split) for pattern in _COCO_LAYOUTS]
    return (
        f"For COCO's JSON, {first} does not exist, nor {', '.join(others)}. For YOLO's text or VOC's XML, no image "
        f'with a label file is found by a data.yaml, images/{split}, {split}/images, {split}.txt or '
        f'ImageSets/Main/{split}.txt.'
    )


def what_is_there(root: str) -> str:
    """The images and the files that may be labels."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in ('images', '.txt files', '.xml files')}
    single_files = []
    for folder, subfolders, files in os.walk(root):
        is_deepest = len(Path(within(root, folder)).parts) >= _DEEPEST
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith('.'))
        for name in sorted(files):
            kind = 'images' if is_image(name) else f'{os.path.splitext(name)[1].lower()} files'
            if kind in counts:
                counts[kind][folder] += 1
            elif is_yaml(name) or kind in ('.json files', '.csv files', '.zip files'):
                single_files.append(within(root, os.path.join(folder, name)))

    parts = [some(single_files)] if single_files else []
    for kind, folders in counts.items():
        if folders:
            parts.append(f'{sum(folders.values())} {kind} in {some([within(root, each) for each in folders])}')
    if not counts['images']:
        parts.append('no images')
    return f'It has {"; ".join(parts)}.'
