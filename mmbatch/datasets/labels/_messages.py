"""Parts that the messages about a user's labels share."""

from __future__ import annotations

from collections.abc import Sequence

from ..._utils import InputError

_NAMED_IN_A_MESSAGE = 5


class BadLine(InputError):
    """A fault at a line of a user's file."""

    def __init__(self, path: str, line: int, fault: str) -> None:
        super().__init__(f'{path}, line {line}: {fault}')


def some(items: Sequence[str]) -> str:
    """List the first few items, and say how many more there are."""
    text = ', '.join(items[:_NAMED_IN_A_MESSAGE])
    if len(items) > _NAMED_IN_A_MESSAGE:
        text += f' and {len(items) - _NAMED_IN_A_MESSAGE} more'
    return text


def setting(name: str, value: object = True) -> str:
    """Name a setting both as the dataset's argument and as the command's option."""
    return f'{name}={value!r} (--cfg-options coco_folder.{name}={value})'
