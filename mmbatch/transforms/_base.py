"""The base of all batch transforms."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Mapping, Union, cast

from torch import nn

from ..registry import MODELS
from ..targets import Scene
from ._context import Context
from ._detail import EVERY_PIXEL, Detail
from ._twin import Nested, Twin


class Transform(nn.Module):
    """Edits the plans and targets of a batch. The pixels are rendered afterwards.

    Most transforms override :meth:`edit`. One that needs the whole batch, or changes its size, overrides ``forward``.
    """

    training_only = True
    needs_batch = False
    """Whether it needs the whole batch, the clock or the preprocessor's settings, which a dataset's pipeline lacks."""
    twin: ClassVar[Twin | None] = None
    """Set it to let ``mmbatch convert`` put this class in the place of a stock step."""
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        transform = super().__new__(cls)
        transform._args = args
        transform._kwargs = kwargs
        return transform

    def __repr__(self) -> str:
        bound = inspect.signature(self.__init__).bind(*self._args, **self._kwargs)  # type: ignore[misc]
        bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                named.update(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL or value:
                named[name] = value
        listed = ', '.join(f'{name}={value!r}' for name, value in named.items())
        return f'{type(self).__name__}({listed})'

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        """Return the arguments with which this class acts as its original does with ``arguments``, or raise NoTwin."""
        return arguments

    def forward(self, scenes: list[Scene], context: Context) -> list[Scene]:
        edited = [self.edit(scene, context) for scene in scenes]
        return [scene for scene in edited if scene is not None]

    def edit(self, scene: Scene, context: Context) -> Scene | None:
        raise NotImplementedError

    def detail(self) -> Detail:
        """Return how much of an image's detail this keeps."""
        return EVERY_PIXEL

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


TransformConfig = Union[Mapping[str, Any], Transform]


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

    def detail(self) -> Detail:
        return Detail.of_chain(cast(Transform, transform).detail() for transform in self.transforms)

    def apply(self, fn: Callable[[nn.Module], None]) -> Compose:
        """As ``nn.Module.apply``, which would call the ``apply(image, rng)`` of a ``PixelTransform``."""
        for module in reversed(list(self.modules())):
            fn(module)
        return self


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
            'transforms belong directly in the dataset pipeline, and modules that take (inputs, data_samples) in '
            'batch_augments.'
        )
    return transform
