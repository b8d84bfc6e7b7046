"""Tell the datasets of each loader that a Runner builds how it goes through them.

A worker can't see its loader's sampler, and a mosaic needs to know whether the images that it meets are a fair sample.
This can go when mmengine gives a pipeline that knowledge.
"""

from __future__ import annotations

import functools
from typing import Any

from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..transforms import mark_even_datasets


def install() -> None:
    """The loader itself is built as before."""
    build = Runner.build_dataloader

    @functools.wraps(build)
    def build_dataloader(*args: Any, **kwargs: Any) -> Any:
        loader = build(*args, **kwargs)
        if isinstance(loader, DataLoader):
            mark_even_datasets(loader)
        return loader

    Runner.build_dataloader = staticmethod(build_dataloader)  # type: ignore[method-assign]
