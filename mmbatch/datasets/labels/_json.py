"""Read a JSON file of labels, and the lists of entries with ids that COCO and Label Studio's notes have."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..._utils import InputError, remove_suffix
from ._records import Id


def read_json(path: str, **options: Any) -> Any:
    try:
        # Given bytes, json finds the encoding and skips a byte-order mark.
        return json.loads(Path(path).read_bytes(), **options)
    except ValueError as error:
        raise InputError(f'{path} is not valid JSON in UTF-8: {error}') from error
    except RecursionError:
        raise InputError(f'{path} is nested too deeply to be a file of labels.') from None


def category_names(path: str, content: Any) -> dict[Id, str]:
    """The name of each id in the ``categories`` of a JSON file."""
    categories = entries_by_id(path, content, 'categories', 'name')
    return {key: str(category['name']) for key, category in categories.items()}


def error_for_no_list(path: str, section: str) -> InputError:
    return InputError(f"{path} has no list '{section}', so it is not a COCO annotation file.")


def entries_of(path: str, content: Any, section: str, *required: str) -> list[dict]:
    """The list ``section`` of a file, each of whose entries must have the ``required`` keys."""
    entries = content.get(section) if isinstance(content, dict) else None
    if not isinstance(entries, list):
        raise error_for_no_list(path, section)
    for position, entry in enumerate(entries):
        for key in required:
            if not isinstance(entry, dict) or entry.get(key) is None:
                raise InputError(f"{path}: {section}[{position}] has no '{key}'.")
    return entries


def entries_by_id(path: str, content: Any, section: str, name_key: str) -> dict[Id, dict]:
    found: dict[Id, dict] = {}
    for entry in entries_of(path, content, section, 'id', name_key):
        first = found.setdefault(as_id(entry['id']), entry)
        if first[name_key] != entry[name_key]:
            raise InputError(
                f'{path}: the {section} {first[name_key]!r} and {entry[name_key]!r} both have the id '
                f'{entry["id"]!r}. Give each its own.'
            )
    if not found:
        raise InputError(f'{path} lists no {section}.')
    return found


def as_id(written: Any) -> Id:
    """Make 7, 7.0 and '7' the same id."""
    if type(written) is int and written >= 0:
        return written
    text = str(written)
    if isinstance(written, float):
        text = remove_suffix(text, '.0')
    if text.isdecimal() and text == str(int(text)):
        return int(text)
    return text
