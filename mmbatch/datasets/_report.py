"""What became of the entries of an annotation file, and how to tell its owner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._utils import InputError
from .labels import setting, some

_WORRYING_SHARE = 0.05  # COCO itself has 1% of crowds.


class _Cause(NamedTuple):
    """Why objects are ignored."""

    what_they_have: str
    fix: str


_CAUSES = {
    'crowd': _Cause(
        'iscrowd=1',
        f'That marks a crowd. To train on them as single objects, set {setting("use_crowds")}.',
    ),
    'ignore': _Cause('ignore=1', 'To train on them, remove that field.'),
    'difficult': _Cause('difficult=1', f'To train on them and measure them, set {setting("use_difficult")}.'),
    'outline': _Cause(
        'no usable outline',
        f'This config trains on masks. Outline them, choose a config without masks, or set {setting("box_masks")} to '
        'use their boxes as masks.',
    ),
}


@dataclass
class LoadReport:
    """What became of the images and objects of a split while its dataset was built."""

    used: Counter[str] = field(default_factory=Counter)
    """How many objects each class has."""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    """The objects that are ignored, by cause."""
    outside: list[str] = field(default_factory=list)
    """The image of each box that has less than a pixel inside it."""
    missing: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Images that are left out for having no objects."""
    kept_without_objects: int = 0
    in_subfolders: list[str] = field(default_factory=list)
    """Images that were not where the file says."""
    trained_copies: list[str] = field(default_factory=list)
    """Evaluated images that are left out, since the training split has the same bytes."""
    unlabelled_copies: list[str] = field(default_factory=list)
    """Images without objects that are left out, since one with objects has the same bytes."""
    other_shapes: Counter[str] = field(default_factory=Counter)
    """How many labels of each kind are no objects, such as lines."""
    unread: Counter[str] = field(default_factory=Counter)
    """How many objects have each thing that is not read, such as keypoints."""
    rotated: int = 0
    """How many rotated rectangles lose their angle."""
    label_warnings: list[str] = field(default_factory=list)
    """Warnings about how the labels are read."""

    def refuse_missing_outlines(self, ann_file: str) -> None:
        """Raise if objects were ignored for want of an outline. A model would learn to take them for background."""
        if 'outline' in self.ignored:
            raise InputError(f'{ann_file}: {self._about("outline")} With box_masks=False they are ignored.')

    def refuse_if_useless(self, ann_file: str, image_count: int) -> None:
        if len(self.outside) > self._object_count:
            raise InputError(
                f'most boxes in {ann_file} cover no pixel of their image, as in {some(self.outside)}. They must be in '
                "pixels, not fractions, unless the format is YOLO's. Use the images that were labelled."
            )
        if self.used:
            return
        ignored = list(self._ignored_unawares())
        if ignored:
            raise InputError(f'{ann_file}: {" ".join(ignored)}')
        if not image_count:
            raise InputError(f'{ann_file} has no objects, and skip_empty leaves out the images that have none.')

    def warnings(self) -> Iterator[str]:
        yield from self.label_warnings
        if self.in_subfolders:
            yield (
                f'{len(self.in_subfolders)} images are not where their file_name says. The only file of each name in '
                f'a subfolder is used: {some(self.in_subfolders)}.'
            )
        if self.outside:
            files = some(list(dict.fromkeys(self.outside)))
            yield f'left out {len(self.outside)} boxes that have less than a pixel inside their image, in {files}.'
        lost = self.missing + self.unreadable
        if lost:
            yield f'left out {len(lost)} images that are missing or unreadable: {some(lost)}.'
        if self.trained_copies:
            copies = self.trained_copies
            yield f'left out {len(copies)} images that are copies of training images: {some(copies)}.'
        if self.unlabelled_copies:
            copies = self.unlabelled_copies
            yield f'left out {len(copies)} images without objects that are copies of labelled ones: {some(copies)}.'
        yield from self._ignored_unawares()
        if not self.used:
            yield 'it has no objects, so there is nothing to learn or to measure.'

    @property
    def _object_count(self) -> int:
        return sum(self.used.values()) + sum(map(len, self.ignored.values()))

    def _ignored_unawares(self) -> Iterator[str]:
        """A warning for each cause to ignore objects that the owner is unlikely to have meant."""
        for key, objects in self.ignored.items():
            if key == 'outline' or len(objects) > _WORRYING_SHARE * self._object_count:
                yield self._about(key, 'are ignored, as they have')

    def _about(self, key: str, verb: str = 'have') -> str:
        objects = self.ignored[key]
        cause = _CAUSES[key]
        share = f'{len(objects)} of the {self._object_count} objects ({len(objects) / self._object_count:.0%})'
        return f'{share} {verb} {cause.what_they_have}: {some(objects)}. {cause.fix}'

    def summary(self, classes: Sequence[str], image_count: int) -> str:
        object_count = sum(self.used.values())
        totals = f'{image_count} images ({self.kept_without_objects} without objects), {object_count} objects'
        by_class = ', '.join(f'{name} {self.used[name]}' for name in classes)

        unused = []
        for key, objects in self.ignored.items():
            unused.append(f'ignored: {len(objects)} that have {_CAUSES[key].what_they_have}')
        left_out = {
            'boxes': self.outside,
            'images': self.missing + self.unreadable,
            'copies of other images': self.trained_copies + self.unlabelled_copies,
            'images without objects (skip_empty)': self.empty,
        }
        for kind, entries in left_out.items():
            if entries:
                unused.append(f'left out: {len(entries)} {kind}')
        unused += [f'left out: {count} {kind}' for kind, count in sorted(self.other_shapes.items())]
        unused += [f'left out: the {what} of {count} objects' for what, count in sorted(self.unread.items())]
        if self.rotated:
            unused.append(f'left out: the angle of {self.rotated} rotated rectangles, which get their upright box')
        return '\n    '.join([totals, by_class, '; '.join(unused) or 'nothing is ignored or left out'])
