"""How a transform says which stock step it stands in for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Flag, auto
from typing import Any, NamedTuple, Protocol


class Data(Flag):
    """What a pipeline may load, and a twin may treat otherwise than its original."""

    NOTHING = 0
    SEMANTIC_MAPS = auto()
    KEYPOINTS = auto()
    PROPOSALS = auto()
    OTHER_TARGET_TYPES = auto()
    """Rotated boxes and quadrilaterals, and masks that are no longer mmdet's bitmaps or polygons."""
    OTHER_PIXELS = auto()
    """Images that are not uint8 BGR."""
    PROMPTS = auto()


GEOMETRY = Data.KEYPOINTS | Data.PROPOSALS | Data.OTHER_TARGET_TYPES
"""A twin that moves the image moves all of these. Most originals leave some behind."""


class Twin(NamedTuple):
    """A transform with the arguments and the distribution of a stock step."""

    of: tuple[str, ...]
    """Its originals, each as package and class: ``'mmdet.Resize'``."""
    differs_with: Data = Data.NOTHING
    """With such data, the original stays."""
    writes: tuple[str, ...] = ()
    """The metainfo that both write."""
    omits: tuple[str, ...] = ()
    """The metainfo that the original writes, and the twin doesn't in a preprocessor."""
    keeps_size: bool = False
    only_moves: bool = False
    """Whether it gives an image of bytes the result that it gives one of floats, but for rounding."""
    gives: Data = Data.NOTHING
    """What both hand on to the next step, whatever they were given."""
    rejects: Callable[[Mapping[str, Any]], bool] | None = None
    """Tells from its arguments whether it drops a sample that has no object left."""


class NoTwin(Exception):
    """Why a step has to stay as it is."""


class Nested(Protocol):
    """Answers questions about the configs within a step's arguments."""

    def origin(self, config: Any) -> str:
        """Return package and class of a step, or its type as written if it is not registered."""

    def twin(self, config: Any) -> dict[str, Any]:
        """Return the config of a step's twin, or raise NoTwin."""


def refuse_single_fill(fill: Any) -> None:
    """For an original that hands its fill value straight to OpenCV."""
    if isinstance(fill, (int, float)) and fill:
        raise NoTwin(f'given the one number {fill}, OpenCV fills only the first channel, and its twin would fill all')
