"""The last step of a pipeline: from ``results`` to what a collate takes."""

from ._pack import PackDetInputs

__all__: list[str] = []
