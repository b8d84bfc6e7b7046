"""What ``--epochs``, ``--imgsz``, ``--batch`` and ``--weights`` change in a config."""

from __future__ import annotations

from ._flags import Tuning, check_resumed_flags, tune, tune_for_checkpoint

__all__: list[str] = []
