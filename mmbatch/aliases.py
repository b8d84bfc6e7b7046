"""Importing this makes the names ``yolow_collate`` and ``yolov5_collate`` resolve to :func:`mmbatch.flat_collate`."""

from __future__ import annotations

from typing import Any

from mmengine.dataset import COLLATE_FUNCTIONS

from .collate import flat_collate

__all__: list[str] = []

_look_up = COLLATE_FUNCTIONS.get


def _get(key: str) -> Any:
    return flat_collate if key in ('yolow_collate', 'yolov5_collate') else _look_up(key)


# Registering the names instead would make a later `import mmyolo` or `import yolo_world` fail on a duplicate.
COLLATE_FUNCTIONS.get = _get
