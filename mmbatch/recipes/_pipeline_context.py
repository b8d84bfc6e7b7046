"""What a transform knows in a dataset's pipeline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..targets import Scene
from ..transforms import Context
from ._results import to_scene

_TRIES = 15


class PipelineContext(Context):
    dataset: Any = None
    """mmyolo's and YOLO-World's datasets put themselves in ``results``."""
    wrapped: Any = None
    """The dataset within a ``MultiImageMixDataset``."""

    def load_partner(self, pre_transform: Callable[[dict], dict | None] | None, user: str) -> Scene:
        """Load a random image as the stock steps do: through ``pre_transform``, or else from the wrapped dataset."""
        dataset = self.wrapped if pre_transform is None else self.dataset
        if dataset is None:
            return super().load_partner(pre_transform, user)
        for _ in range(_TRIES):
            index = int(self.rng.integers(len(dataset)))
            if pre_transform is None:
                results = dataset[index]
            else:
                results = pre_transform({**dataset.get_data_info(index), 'dataset': dataset})
            if results is not None:
                return to_scene(results)
        raise ValueError(
            f'mmbatch.{user}: {_TRIES} partners in a row were dropped while loading. Check its pre_transform.'
        )
