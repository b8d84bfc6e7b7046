"""The last step of a pipeline: from ``results`` to what a collate takes."""

from __future__ import annotations

from ._pack import PackDetInputs

__all__: list[str] = []
