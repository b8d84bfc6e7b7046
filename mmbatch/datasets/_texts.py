"""The phrases by which an open-vocabulary model knows each class, from their names or from the file of ``--texts``."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._utils import InputError
from .labels import some

_FORMS = 'a list with the phrases of each class, as in [["red cell", "erythrocyte"], ["platelet"]], or a dict by name'


def class_texts(classes: Sequence[str], file: str | None = None) -> dict[str, tuple[str, ...]]:
    """Return the phrases of each class, in the order of ``classes``. One that ``file`` leaves out has its name."""
    texts: dict[str, tuple[str, ...]] = {name: (name,) for name in classes}
    if file is None:
        return texts
    try:
        content = json.loads(Path(file).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f'cannot read the texts in {file}: {error}. It must be JSON: {_FORMS}.') from None

    if isinstance(content, list):
        texts.update(_by_class([_phrases(entry, file) for entry in content], classes, file))
    elif isinstance(content, dict):
        if unknown := [name for name in content if name not in texts]:
            raise InputError(f'{file} has texts for {_quoted(unknown)}, but the classes are {_quoted(classes)}.')
        texts.update({name: _phrases(entry, file) for name, entry in content.items()})
    else:
        raise InputError(f'{file} must hold {_FORMS}.')

    owners: dict[tuple[str, ...], str] = {}
    for name, phrases in texts.items():
        other = owners.setdefault(phrases, name)
        if other != name:  # A mosaic would make one class of them.
            raise InputError(f'{file} gives {other!r} and {name!r} the same phrases. Give each class its own.')
    return texts


def _phrases(entry: Any, file: str) -> tuple[str, ...]:
    phrases = entry if isinstance(entry, list) else [entry]
    if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise InputError(f'{file} has {json.dumps(entry)} in the place of the phrases of a class. It must be {_FORMS}.')
    return tuple(phrase.strip() for phrase in phrases)


def _by_class(entries: list[tuple[str, ...]], classes: Sequence[str], file: str) -> dict[str, tuple[str, ...]]:
    """Pair the entries of a list with the classes: by their order, unless the names among the phrases show another."""
    advice = f'List the phrases in the order {_quoted(classes)}, or write a dict by name.'
    if len(entries) != len(classes):
        raise InputError(f'{file} has {len(entries)} entries, and the data has {len(classes)} classes. {advice}')
    by_spelling = {_spelling(name): name for name in classes}
    named = [{by_spelling[each] for each in map(_spelling, phrases) if each in by_spelling} for phrases in entries]
    misplaced = [index for index, names in enumerate(named) if names and classes[index] not in names]
    if not misplaced:
        return dict(zip(classes, entries))
    by_name = {min(names): phrases for names, phrases in zip(named, entries) if len(names) == 1}
    if len(by_name) == len(classes):
        return by_name
    index = misplaced[0]
    raise InputError(
        f'entry {index + 1} of {file} names the class {min(named[index])!r}, but stands in the place of '
        f'{classes[index]!r}. {advice}'
    )


def _spelling(text: str) -> str:
    return text.replace('_', ' ').casefold()


def _quoted(names: Sequence[str]) -> str:
    return some([repr(name) for name in names])
