"""What became of the entries of an annotation file, and how to tell its owner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_WORRYING_SHARE = 0.05  # COCO itself has 1% of crowds.
_CAUSES = {
    'crowd': (
        'have iscrowd=1',
        "That marks a crowd, but CVAT's brush writes it on every mask. To train on them, set {use_crowds}.",
    ),
    'ignore': ('have ignore=1', 'To train on them, remove that field.'),
    'outline': (
        'have no usable outline',
        'This config trains on masks. Outline them, choose a config without masks, or set {box_masks} to use their '
        'boxes as masks.',
    ),
}


def some(items: Sequence[str]) -> str:
    return ', '.join(items[:5]) + (f' and {len(items) - 5} more' if len(items) > 5 else '')


def setting(name: str) -> str:
    return f'{name}=True (--cfg-options coco_folder.{name}=True)'


@dataclass
class Tally:
    used: Counter[str] = field(default_factory=Counter)
    """Objects by class."""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    """Entries by cause."""
    outside: list[str] = field(default_factory=list)
    """The image of each box that has less than a pixel inside it."""
    skipped: list[str] = field(default_factory=list)
    """Images that are missing or unreadable."""

    def left_out(self) -> Iterator[str]:
        if self.outside:
            files = some(list(dict.fromkeys(self.outside)))
            yield f'left out {len(self.outside)} boxes that have less than a pixel inside their image, in {files}.'
        if self.skipped:
            yield f'left out {len(self.skipped)} images that are missing or unreadable: {some(self.skipped)}.'

    def ignored_unawares(self) -> Iterator[str]:
        """The causes that the owner is unlikely to have meant."""
        total = sum(self.used.values()) + sum(map(len, self.ignored.values()))
        for cause, entries in self.ignored.items():
            if cause == 'outline' or len(entries) > _WORRYING_SHARE * total:
                what, fix = _CAUSES[cause]
                fix = fix.format(use_crowds=setting('use_crowds'), box_masks=setting('box_masks'))
                share = f'{len(entries)} of the {total} objects ({len(entries) / total:.0%})'
                yield f'{share} are ignored, as they {what}: {some(entries)}. {fix}'

    def summary(self, classes: Sequence[str], samples: Sequence[dict]) -> str:
        empty = sum(not sample['instances'] for sample in samples)
        rest = [f'ignored: {len(entries)} that {_CAUSES[cause][0]}' for cause, entries in self.ignored.items()]
        rest += [
            f'left out: {len(each)} {kind}'
            for each, kind in ((self.outside, 'boxes'), (self.skipped, 'images'))
            if each
        ]
        return '\n    '.join(
            [
                f'{len(samples)} images ({empty} without objects), {sum(self.used.values())} objects',
                ', '.join(f'{name} {self.used[name]}' for name in classes),
                '; '.join(rest) or 'nothing is ignored or left out',
            ]
        )
