"""The base of all batch transforms, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import nn

from ..plan._scene import Scene
from ..registry import MODELS
from ._context import Context

_TRIES = 10


class Transform(nn.Module):
    """Edits the plans and targets of a batch, and touches no pixels.

    Most transforms override :meth:`edit`. One that needs the whole batch, or changes its size, overrides ``forward``.
    """

    training_only = True

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        return [result for scene in scenes if (result := self.edit(scene, context)) is not None]

    def edit(self, scene: Scene, context: Context) -> Scene | None:
        raise NotImplementedError

    def require(self, condition: object, problem: str) -> None:
        """Refuse an argument."""
        if not condition:
            raise ValueError(f'mmbatch.{type(self).__name__}: {problem}')

    def require_range(self, name: str, values: Any, lowest: float = 0) -> tuple[Any, Any]:
        pair = isinstance(values, Sequence) and len(values) == 2 and lowest < values[0] <= values[1]
        self.require(pair, f'{name} must be (low, high) with {lowest} < low <= high, but got {values!r}.')
        return values[0], values[1]

    def require_size(self, name: str, size: Any) -> tuple[int, int]:
        """Return a pair of whole numbers from a pair or from one number."""
        pair = (size, size) if isinstance(size, int) else size
        good = isinstance(pair, Sequence) and len(pair) == 2 and all(isinstance(v, int) and v > 0 for v in pair)
        self.require(good, f'{name} must be a positive whole number or a pair of them, but got {size!r}.')
        return pair[0], pair[1]

    def require_probability(self, name: str, value: float) -> float:
        self.require(0 <= value <= 1, f'{name} must be from 0 to 1, but got {value!r}.')
        return value


TransformConfig = Mapping[str, Any] | Transform


class Compose(Transform):
    """Transforms in a row."""

    training_only = False

    def __init__(self, transforms: Iterable[TransformConfig]) -> None:
        super().__init__()
        self.transforms = nn.ModuleList(_build(transform) for transform in transforms)

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        for transform in self.transforms:
            if scenes and (context.training or not transform.training_only):
                scenes = transform(scenes, context)
        return scenes

    def run(self, originals: list[Scene], context: Context) -> list[Scene]:
        """Transform a batch. Where mmdet would fetch another sample, the same image gets new draws."""
        context.originals = pending = originals
        done: list[Scene] = []
        for attempt in range(1, _TRIES + 1):
            context.rejected, context.last_try = set(), attempt == _TRIES
            done += self(pending, context)
            missing = context.rejected - {scene.index for scene in done}
            pending = [scene for scene in pending if scene.index in missing]
            if not pending:
                break
        return sorted(done, key=lambda scene: (scene.place, scene.index))


def _build(config: TransformConfig) -> Transform:
    transform: Any = config
    if isinstance(config, Mapping):
        kind = config.get('type')
        if isinstance(kind, str) and kind in MODELS.module_dict:  # The default scope wouldn't find it.
            config = {**config, 'type': f'mmbatch.{kind}'}
        transform = MODELS.build(dict(config))
    if not isinstance(transform, Transform):
        raise TypeError(
            f'transforms holds a {type(transform).__name__}, which is no batch transform of mmbatch. Per-sample '
            'transforms belong in the dataset pipeline, and modules that take (inputs, data_samples) in batch_augments.'
        )
    return transform
