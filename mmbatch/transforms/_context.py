"""What a transform is told about the batch and the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..targets import Scene


@dataclass
class Context:
    """What a transform knows beyond its own image."""

    training: bool
    rng: np.random.Generator
    """Differs between ranks and between steps."""
    shared_seed: int = 0
    """The same on all ranks."""
    iteration: int = 0
    epoch: int = 0
    originals: Sequence[Scene] = ()
    """The batch before any transform."""
    last_try: bool = False

    def __post_init__(self) -> None:
        self.rejected: set[int] = set()

    def reject(self, scene: Scene) -> Scene | None:
        """Ask for the image to go through all the transforms again. The last try stands as it is."""
        if self.last_try:
            return scene
        self.rejected.add(scene.index)
        return None

    def load_partner(self, pre_transform: Callable[[dict], dict | None] | None, user: str) -> Scene:
        raise ValueError(
            f"mmbatch.{user}: partners='dataset' works only inside mmbatch.Fused, and needs either a pre_transform and "
            "one of mmyolo's or YOLO-World's datasets, or a MultiImageMixDataset. Otherwise, remove it."
        )
