"""Find the annotation files and the images of an export."""

from __future__ import annotations

import os.path
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .._errors import InputError
from .._versions import remove_prefix
from ._coco_file import overview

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


def image_paths(folder: str, file_names: Sequence[str]) -> list[str]:
    """Label Studio may write the path on its own server. The export then has the file under its bare name."""
    uses = Counter(map(os.path.basename, set(file_names)))

    def locate(name: str) -> str:
        path, bare = os.path.join(folder, name), os.path.basename(name)
        foreign = re.match(r'/|\.\./|\w+:/', name) and uses[bare] == 1 and not os.path.exists(path)
        return os.path.join(folder, bare) if foreign else path

    return [locate(name) for name in file_names]


def _split_name(pattern: str, split: str, file: str) -> str | None:
    name = rf'({_SPLIT_NAMES[split]}(?:\d{{4}})?)'
    match = re.fullmatch(re.escape(pattern).replace('SPLIT', name), file, re.IGNORECASE)
    return match and match[1]


def _json_files(root: str, patterns: Sequence[str]) -> list[str]:
    found = (path for pattern in patterns for path in Path(root).glob(pattern))
    return sorted(path.relative_to(root).as_posix() for path in found)


def find_annotations(root: str, split: str) -> tuple[str, str] | None:
    """The file of ``split`` within ``root``, and whose layout that is."""
    for pattern, layout in _LAYOUTS.items():
        files = [
            file for file in _json_files(root, [pattern.replace('SPLIT', '*')]) if _split_name(pattern, split, file)
        ]
        if len(files) > 1:
            raise InputError(
                f'{root} has several {split} files: {", ".join(files)}. Choose one with --cfg-options '
                f'coco_folder.{split}=FILE.'
            )
        if files:
            return files[0], layout
    return None


def no_annotations(root: str, split: str) -> InputError:
    """The error for a folder in which :func:`find_annotations` finds nothing."""
    word = 'val' if split == 'test' else split
    first, *others = (pattern.replace('SPLIT', word) for pattern in _LAYOUTS)
    present = _json_files(root, ['*.json', '*/*.json', '*/*/*.json'])
    file = present[0] if len(present) == 1 else 'FILE'
    return InputError(
        f'found no {split} annotations in {root}: {first} does not exist, nor {", ".join(others)} (in any case, with a '
        f'year, or with {"training" if split == "train" else "valid, validation or test"} for {word}). '
        f'It has {", ".join(present[:5]) + ", ..." * (len(present) > 5) or "no JSON file"}. Name the files within the '
        'folder with --cfg-options coco_folder.train=FILE coco_folder.val=FILE (coco_folder.test=FILE to test), or '
        f'split one with --cfg-options "coco_folder.train={file}" coco_folder.val_share=0.2.'
    )


def find_images(root: str, ann_file: str) -> str:
    """The folder, within ``root``, that has most of the images of ``ann_file``."""
    home, stem = os.path.dirname(ann_file), remove_prefix(Path(ann_file).stem, 'instances_')
    top = os.path.dirname(home) if os.path.basename(home).lower() == 'annotations' else home
    # Splits may use the same file names, so a folder of the split's own comes before one that they could share.
    own = [os.path.join(top, 'images', stem), os.path.join(top, stem)]
    near = [os.path.join(top, 'images'), top]
    candidates = [*own, *near, 'images', ''] if home else [near[0], *own, top]
    names = overview(os.path.join(root, ann_file)).file_names
    counts = [sum(map(os.path.isfile, image_paths(os.path.join(root, each), names))) for each in candidates]
    if not any(counts):
        counts = [os.path.isdir(os.path.join(root, each)) for each in candidates]
    return candidates[counts.index(max(counts))] or '.'
