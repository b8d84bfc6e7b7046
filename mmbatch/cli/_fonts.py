"""Write class names in pictures: with an installed font that has their letters, or else as numbers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager

_DEFAULT_FONT = str(Path(mpl.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf'))
_SCORE = '0123456789.:'
_NAMES_SHOWN = 20


class Font:
    """The font that can write the most of ``classes`` and ``other_texts``. Making one prints the names that it lacks.

    Attributes:
        path: Its file.
    """

    def __init__(self, classes: Sequence[str], other_texts: Iterable[str] = ()) -> None:
        self.path = _best_font({*classes, *other_texts})
        self._letters = _letters_of(self.path)
        self._numbers = {name: str(label) for label, name in enumerate(classes) if not set(name) <= self._letters}
        if self._numbers:
            legend = [f'{number} = {name}' for name, number in self._numbers.items()]
            if len(legend) > _NAMES_SHOWN:
                legend[_NAMES_SHOWN:] = ['...']
            print(
                f'No installed font has the letters of all classes, so pictures show numbers: {", ".join(legend)}. '
                'For the names, install a font for their script, such as one of Noto Sans.',
                file=sys.stderr,
            )

    def legible(self, text: str) -> str:
        """``text``, if the font can write it. Otherwise a class's number, or else an escape for each lacking letter."""
        if text in self._numbers:
            return self._numbers[text]
        return ''.join(letter if letter in self._letters else ascii(letter)[1:-1] for letter in text)

    def in_matplotlib(self) -> contextlib.AbstractContextManager:
        """Within it, matplotlib writes with this font, and takes no name with two dollar signs for a formula."""
        font_manager.fontManager.addfont(self.path)
        family = font_manager.get_font(self.path).family_name
        return mpl.rc_context({'font.family': 'sans-serif', 'font.sans-serif': [family], 'text.parse_math': False})


@contextlib.contextmanager
def legible_names(visualizer: Any) -> Iterator[None]:
    """Within it, an mmengine visualizer that has its ``dataset_meta`` writes legible class names."""
    meta = visualizer.dataset_meta or {}
    classes = list(map(str, meta.get('classes') or ()))
    font = Font(classes)
    if classes:
        visualizer.dataset_meta = {**meta, 'classes': tuple(map(font.legible, classes))}
    with font.in_matplotlib():
        yield


def _best_font(texts: set[str]) -> str:
    def merit(path: str) -> tuple[int, bool, bool]:
        letters = _letters_of(path)
        written = sum(set(text + _SCORE) <= letters for text in texts)
        is_regular = written > 0 and font_manager.get_font(path).style_name in ('Regular', 'Book')
        return written, path == _DEFAULT_FONT, is_regular

    if set(''.join(texts)) <= _letters_of(_DEFAULT_FONT):
        return _DEFAULT_FONT
    # macOS has a font of last resort, which draws a box for every letter.
    installed = [path for path in sorted(font_manager.findSystemFonts()) if 'lastresort' not in path.lower()]
    return max([_DEFAULT_FONT, *installed], key=merit)


def _letters_of(path: str) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # Such as a font of coloured emoji, which has a single size.
        return set()
    return set(map(chr, font.get_charmap())) if font.scalable else set()
