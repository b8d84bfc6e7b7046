"""Find the labels of a split in a data folder, by how its folders and files are named."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from .._utils import InputError, is_own_picture
from .labels import (
    FORMATS,
    SPLITS,
    files_under,
    images_under,
    is_image,
    is_labelme_file,
    is_run_output,
    is_split,
    is_yaml,
    names_in,
    splits_named_by,
    within,
)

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
_NO_ANNOTATIONS = ('notes.json', 'detections.json')  # Label Studio's beside YOLO's labels, and that of predict.
_TRAINING_WORD = re.compile(rf'(?<![a-z]){SPLITS["train"]}(\d{{4}})?(?![a-z])', re.IGNORECASE)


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


def find_data_folder(root: str) -> str:
    """The path within ``root``, with a final slash, of a folder with splits that has all its images, if any."""
    top = ''
    for _ in range(_DEEPEST):
        if _has_splits(os.path.join(root, top)):
            return top
        subfolders = [name for name in names_in(os.path.join(root, top)) if _has_images(os.path.join(root, top, name))]
        if len(subfolders) != 1:
            break
        top += f'{subfolders[0]}/'
    return ''


def _has_splits(folder: str) -> bool:
    patterns = (*_COCO_LAYOUTS, *_PAIRED_LAYOUTS)
    has_yaml = any(is_yaml(name) and name.lower().startswith('data') for name in names_in(folder))
    return has_yaml or any(_matches(folder, pattern, split) for pattern in patterns for split in SPLITS)


def _has_images(path: str) -> bool:
    """Whether a path is an image of the user's, or a folder with one."""
    images = images_under(path) if os.path.isdir(path) else filter(is_image, [path])
    return not is_run_output(path) and not all(map(is_own_picture, images))


def find_coco_file(root: str, split: str) -> tuple[str, str] | None:
    """The path of a split's COCO file within ``root``, and the name of its layout."""
    for pattern, layout in _COCO_LAYOUTS.items():
        file = _only_match(root, pattern, split)
        if file and not is_labelme_file(os.path.join(root, file)):  # A photo may be named train.jpg.
            return file, f'{layout} layout'
    return None


def find_lone_json(root: str) -> str | None:
    """The only JSON file that is named for neither validation nor testing, and that mmbatch did not write."""
    files = []
    for file in [file for pattern in ('*.json', '*/*.json', '*/*/*.json') for file in _matches(root, pattern)]:
        *folders, name = file.split('/')
        is_output = any(is_run_output(os.path.join(root, *folders[: end + 1])) for end in range(len(folders)))
        if name not in _NO_ANNOTATIONS and not is_output:
            files.append(file)
    # Another split's file must be found as such, or else its images would be lost without a word.
    known = {file for split in ('val', 'test') for pattern in _COCO_LAYOUTS for file in _matches(root, pattern, split)}
    others = [file for file in files if file not in known]
    if len(others) != 1 or splits_named_by(others[0]) - {'train'} or is_labelme_file(os.path.join(root, others[0])):
        return None
    return others[0]


def split_places(root: str, split: str) -> Iterator[str]:
    """The folders and lists within ``root`` that may have a split's images, the likeliest first."""
    places = filter(None, (_only_match(root, pattern, split) for pattern in _PAIRED_LAYOUTS))
    return (place for place in places if not _is_label_file(os.path.join(root, place)))


def _is_label_file(path: str) -> bool:
    """Whether a file has an image's name. Beside ``test.jpg``, ``test.txt`` is no list of images."""
    folder, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    return bool(suffix) and any(is_image(each) and os.path.splitext(each)[0] == stem for each in names_in(folder))


def places_beside(root: str, training_place: str, split: str) -> list[str]:
    """The places whose path is that of the training images, with a name of ``split`` for theirs."""
    parts = within(root, training_place).split('/')
    for place in reversed(range(len(parts))):
        pattern = _TRAINING_WORD.sub('SPLIT', parts[place])
        if pattern != parts[place]:
            parent = os.path.join(root, '/'.join([*parts[:place], '']))
            matches = _matches(parent, '/'.join([pattern, *parts[place + 1 :]]), split)
            return [within(root, os.path.join(parent, match)) for match in matches]
    return []


def has_traces_of(root: str, split: str, others: list[str]) -> bool:
    """Whether any file is in a place of images or of labels that is named for a split, or in one of ``others``."""
    named = [place for pattern in (*_PAIRED_LAYOUTS, 'labels/SPLIT') for place in _matches(root, pattern, split)]
    paths = [*others, *(os.path.join(root, place) for place in named)]
    return any(files_under(path) if os.path.isdir(path) else os.path.getsize(path) for path in paths)


def unsplit_places(root: str) -> Iterator[str]:
    """The places that may have all of a folder's images. None has images in a subfolder named for a split."""
    for place in (*filter(None, (_only_match(root, each, 'train') for each in _UNSPLIT_LAYOUTS)), '.'):
        files = files_under(os.path.join(root, place))
        images = list(filter(is_image, files)) or [file for file in files if _may_hold_an_image(file)]
        folders = {os.path.dirname(image) for image in images}
        named = {folder for folder in folders if splits_named_by(within(root, folder))}
        if all(is_own_picture(image) for image in images if os.path.dirname(image) in named):
            yield place


def _may_hold_an_image(path: str) -> bool:
    return path.lower().endswith('.json') and is_labelme_file(path)


def find_training_folder(root: str) -> str | None:
    """The only folder of training images under any other name than ``images``, as ``my_images/train`` is."""
    places = [place for place in _matches(root, '*/SPLIT') if _has_images(os.path.join(root, place))]
    return places[0] if len(places) == 1 else None


def what_is_looked_for(split: str) -> str:
    first, *others = [pattern.replace('SPLIT', split) for pattern in _COCO_LAYOUTS]
    titles = ' or '.join(reader.title for reader in FORMATS.values())
    return (
        f"For COCO's JSON, {first} does not exist, nor {', '.join(others)}. For {titles}, no image "
        f'with a label file is found by a data.yaml, images/{split}, {split}/images, {split}.txt or '
        f'ImageSets/Main/{split}.txt.'
    )
