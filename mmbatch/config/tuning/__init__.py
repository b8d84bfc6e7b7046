"""What ``--epochs``, ``--imgsz``, ``--batch`` and ``--weights`` change in a config."""

from __future__ import annotations

from ._flags import Tuning, tune

__all__: list[str] = []
