"""Find the images that an annotation file lists, and keep those that can be used."""

from __future__ import annotations

import os.path
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._errors import InputError
from .._paths import absolute_path
from ._fingerprints import digest_of, stamp_of
from ._image_check import ImageFile, check_images, decoder_version, is_repeatable
from ._image_paths import find_in_subfolders, image_paths, in_own_export
from ._image_reader import ImageReader, Readable
from ._tally import Tally, setting, some
from .labels import LabelledImage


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
        """It changes when one of these images does, or is moved."""
        paths, _ = self._locate(file_names)
        return digest_of(paths, [stamp_of(path) for path in paths], decoder_version())

    def _locate(self, file_names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The path of each image, and those of the paths that were found in a subfolder."""
        if self.names_are_exact:
            return [os.path.join(self.folder, name) for name in file_names], []
        paths = self._named_paths(file_names)
        if not is_repeatable(self.reader):  # A user's loader or back end may find images where there is no file.
            return paths, []
        moved = find_in_subfolders(self.folder, paths, self.ann_file)
        return [moved.get(path, path) for path in paths], list(moved.values())

    def _named_paths(self, file_names: Sequence[str]) -> list[str]:
        paths = image_paths(self.folder, file_names)
        is_absolute = not self.names_are_exact and all(map(os.path.isabs, file_names))
        return in_own_export(self.ann_file, paths) if is_absolute else paths

    def usable(self, images: Sequence[LabelledImage], tally: Tally, trust_sizes: bool) -> list[UsableImage]:
        """With ``trust_sizes``, only the images without a stated size are read."""
        file_names = [image.file_name for image in images]
        trusted_sizes = [image.size if trust_sizes else None for image in images]
        if all(trusted_sizes):
            paths = self._named_paths(file_names)
        else:
            paths, tally.in_subfolders = self._locate(file_names)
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
                tally.missing.append(path)
            else:
                tally.unreadable.append(f'{path} ({answer.reason})')

        may_skip = self.skip_missing or self.reader.skips_unreadable
        if not usable or (len(usable) < len(images) and not may_skip):
            raise self._error_for_lost_images(tally, len(images))
        for image, _, readable in usable:
            self._check_size(image, readable)
        return usable

    def _error_for_lost_images(self, tally: Tally, total: int) -> InputError:
        among = f'of the {total} images in {self.ann_file}'
        sentences = []
        if tally.missing:
            sentences.append(f'{len(tally.missing)} {among} are missing: {some(tally.missing)}.')
            sentences.append(f'If all its images lie in another folder, name it with {self.images_setting}=FOLDER.')
        if 0 < len(tally.missing) < total and not self.names_are_exact:
            sentences.append('If only some do, move those, or begin their file_name with the way there.')
        if tally.unreadable:
            sentences.append(f'{len(tally.unreadable)} {among} cannot be read: {some(tally.unreadable)}. Replace them.')
        sentences.append(f'To go on without them, set {setting("skip_missing")}.')
        return InputError(' '.join(sentences))

    def _check_size(self, image: LabelledImage, readable: Readable) -> None:
        if image.size not in (None, readable.upright.size, readable.upright.stored_size):
            raise InputError(
                f'{self.ann_file} gives {image.file_name} the (height, width) {image.size}, but the image has '
                f'{readable.loaded.size}, so its boxes would be misplaced. Use the images that were labelled.'
            )
