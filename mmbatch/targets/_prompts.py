"""Merge the text prompts of images that are mixed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import TargetError

PROMPT_KEYS = ('texts', 'text', 'tokens_positive')


def cat_prompts(parts: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], list[np.ndarray | None]]:
    """Return the prompts of the mixed image, and for each part a table from its labels to the new ones.

    Lists of names are joined. The first part keeps its labels, unless it lists the same synonyms twice.
    """
    first = parts[0]
    if not any(parts):
        return {}, [None] * len(parts)
    if all(list(part) == ['texts'] and _are_synonyms(part['texts']) for part in parts):
        return _cat_synonyms([part['texts'] for part in parts])
    if all(part == first for part in parts[1:]):
        return dict(first), [None] * len(parts)
    key = next(iter(first), '')
    if (
        not all(list(part) == [key] and isinstance(part[key], (list, tuple)) for part in parts)
        or key == 'tokens_positive'
    ):
        raise TargetError(
            f"can't be mixed: their prompts differ, and only lists of names in 'texts' or 'text' can be merged. They "
            f'have {[dict(part) for part in parts]}. Remove mosaic and mixup for data with captions.'
        )
    names = list(first[key])
    tables: list[np.ndarray | None] = [None]
    for part in parts[1:]:
        table = []
        for name in part[key]:
            if name not in names:
                names.append(name)
            table.append(names.index(name))
        tables.append(np.array(table, int))
    return {key: type(first[key])(names)}, tables


def _are_synonyms(texts: Any) -> bool:
    """YOLO-World has a list of names for each class, until ``RandomLoadText`` picks one."""
    return isinstance(texts, (list, tuple)) and not any(isinstance(entry, str) for entry in texts[:1])


def _cat_synonyms(parts: Sequence[Sequence[Sequence[str]]]) -> tuple[dict[str, Any], list[np.ndarray | None]]:
    labels: dict[tuple[str, ...], int] = {}
    tables: dict[int, np.ndarray | None] = {}
    for texts in parts:
        if id(texts) not in tables:  # A detection set gives all its images one list, of up to thousands of classes.
            table = [labels.setdefault(names, len(labels)) for names in map(tuple, texts)]
            tables[id(texts)] = None if table == list(range(len(table))) else np.array(table, int)
    return {'texts': list(labels)}, [tables[id(texts)] for texts in parts]
