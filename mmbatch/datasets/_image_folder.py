"""Find the images that an annotation file names, and keep those that can be used."""

from __future__ import annotations

import os
import os.path
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._utils import InputError, absolute_path, digest_of, is_own_picture, remove_prefix, stamp_of
from ._image_check import ImageFile, ImageReader, Readable, check_images, decoder_version, is_repeatable
from ._report import LoadReport
from .labels import (
    SPLITS,
    LabelledImage,
    files_under,
    image_file,
    in_own_copy,
    is_split,
    names_in,
    setting,
    some,
    splits_named_by,
    within,
)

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
    """The data folder that a COCO file belongs to."""
    folder = os.path.dirname(ann_file)
    return os.path.dirname(folder) if os.path.basename(folder).lower() == 'annotations' else folder


def _in_own_data_folder(ann_file: str, paths: Sequence[str]) -> list[str]:
    """The paths of a copied folder's own images, where absolute names in its COCO file lead to the original's."""
    return in_own_copy(_top_of(absolute_path(ann_file)), ann_file, paths)


def image_paths(folder: str, file_names: Sequence[str]) -> list[str]:
    """The path of each image. Label Studio may name one by its path on the server, and saves it by its bare name."""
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


def _find_in_subfolders(folder: str, paths: Sequence[str], ann_file: str) -> dict[str, str]:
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


class UsableImage(NamedTuple):
    entry: LabelledImage
    path: str
    readable: Readable


@dataclass
class ImageFolder:
    """The images of ``ann_file``, or of a ``part`` of it. The other fields are arguments of ``CocoFolderDataset``."""

    folder: str
    reader: ImageReader
    ann_file: str
    part: Sequence[float] | None
    skip_missing: bool
    images_setting: str
    cache: str | None
    names_are_exact: bool
    """The images were found on the disk, and not named by a COCO file."""

    def digest(self, file_names: Sequence[str]) -> str:
        """A digest that changes when one of these images does, or is moved."""
        paths = self.paths(file_names)
        return digest_of(paths, [stamp_of(path) for path in paths], decoder_version())

    def paths(self, file_names: Sequence[str]) -> list[str]:
        """Where the images of these names lie."""
        paths, _ = self._locate(file_names)
        return paths

    def _locate(self, file_names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The path of each image, and those of the paths that were found in a subfolder."""
        if self.names_are_exact:
            return self._named_paths(file_names), []
        paths = self._named_paths(file_names)
        if not is_repeatable(self.reader):  # A user's loader or back end may find images where there is no file.
            return paths, []
        moved = _find_in_subfolders(self.folder, paths, self.ann_file)
        return [moved.get(path, path) for path in paths], list(moved.values())

    def _named_paths(self, file_names: Sequence[str]) -> list[str]:
        if self.names_are_exact:
            return [image_file(os.path.join(self.folder, name)) for name in file_names]
        paths = image_paths(self.folder, file_names)
        is_absolute = all(map(os.path.isabs, file_names))
        return _in_own_data_folder(self.ann_file, paths) if is_absolute else paths

    def usable(self, images: Sequence[LabelledImage], report: LoadReport, trust_sizes: bool) -> list[UsableImage]:
        """The images that can be read. With ``trust_sizes``, only those without a stated size are tried."""
        file_names = [image.file_name for image in images]
        trusted_sizes = [image.size if trust_sizes else None for image in images]
        if all(trusted_sizes):
            paths = self._named_paths(file_names)
        else:
            paths, report.in_subfolders = self._locate(file_names)
        files = [
            ImageFile(image.id, path, stamp_of(path))
            for image, path, size in zip(images, paths, trusted_sizes)
            if size is None
        ]
        answers = iter(check_images(self.reader, files, self.cache, (absolute_path(self.ann_file), self.part)))

        usable = []
        for image, path, size in zip(images, paths, trusted_sizes):
            answer = next(answers) if size is None else Readable.as_stored(size)
            if isinstance(answer, Readable):
                usable.append(UsableImage(image, path, answer))
            elif answer.is_missing:
                report.missing.append(path)
            else:
                report.unreadable.append(f'{path} ({answer.reason})')

        may_skip = self.skip_missing or self.reader.skips_unreadable
        if not usable or (len(usable) < len(images) and not may_skip):
            raise self._error_for_lost_images(report, len(images))
        for image, _, readable in usable:
            self._check_size(image, readable)
        return usable

    def _error_for_lost_images(self, report: LoadReport, total: int) -> InputError:
        among = f'of the {total} images in {self.ann_file}'
        sentences = []
        if report.missing:
            sentences.append(f'{len(report.missing)} {among} are missing: {some(report.missing)}.')
            sentences.append(f'If all its images lie in another folder, name it with {self.images_setting}=FOLDER.')
        if 0 < len(report.missing) < total and not self.names_are_exact:
            sentences.append('If only some do, move those, or begin their file_name with the way there.')
        if report.unreadable:
            sentences.append(
                f'{len(report.unreadable)} {among} cannot be read: {some(report.unreadable)}. Replace them.'
            )
        sentences.append(f'To go on without them, set {setting("skip_missing")}.')
        return InputError(' '.join(sentences))

    def _check_size(self, image: LabelledImage, readable: Readable) -> None:
        if image.size not in (None, readable.upright.size, readable.upright.stored_size):
            raise InputError(
                f'{self.ann_file} gives {image.file_name} the (height, width) {image.size}, but the image has '
                f'{readable.loaded.size}, so its boxes would be misplaced. Use the images that were labelled.'
            )
