"""The base of all transforms, what each declares about itself, and what it is told of the run."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, Callable, ClassVar, Mapping, NamedTuple, Protocol, Tuple, Union, cast

import numpy as np
from torch import nn

from .._utils import zip_strict
from ..lazy.plan import Projection, Shared, SourceImage, Warp, sources
from ..lazy.targets import LOSSLESS, LazySample
from ..registry import MODELS
from ..structures import Size

FITS = ('box', 'edges', 'stretch')
Scale = Tuple[int, int]
"""``(width, height)``"""
NextPartner = Callable[[], LazySample]
"""Each call gives another image, at the size that the mixing transform fits it to."""
TWINS: dict[str, Any] = {}
"""mmbatch's transform for each stock step that has one, by the step's package and class."""


class Data(Flag):
    """What a pipeline may load, and a twin may treat otherwise than its original."""

    NOTHING = 0
    SEMANTIC_MAPS = auto()
    KEYPOINTS = auto()
    PROPOSALS = auto()
    OTHER_TARGET_TYPES = auto()
    """Rotated boxes and quadrilaterals, and masks that are no longer mmdet's bitmaps or polygons."""
    OTHER_PIXELS = auto()
    """Images that are not uint8 BGR."""
    PROMPTS = auto()


GEOMETRY = Data.KEYPOINTS | Data.PROPOSALS | Data.OTHER_TARGET_TYPES
"""A twin that moves the image moves all of these. Most originals leave some behind."""


class Twin(NamedTuple):
    """A transform with the arguments and the distribution of a stock step."""

    of: tuple[str, ...]
    """Its originals, each as package and class: ``'mmdet.Resize'``."""
    differs_with: Data = Data.NOTHING
    """With such data, the original stays."""
    writes: tuple[str, ...] = ()
    """The metainfo that both write."""
    omits: tuple[str, ...] = ()
    """The metainfo that the original writes, and the twin doesn't in a preprocessor."""
    keeps_size: bool = False
    only_moves: bool = False
    """Whether it gives an image of bytes the result that it gives one of floats, but for rounding."""
    gives: Data = Data.NOTHING
    """What both hand on to the next step, whatever they were given."""
    rejects: Callable[[Mapping[str, Any]], bool] | None = None
    """Tells from its arguments whether it drops a sample that has no object left."""


class NoTwin(Exception):
    """Why a step has to stay as it is."""


class Nested(Protocol):
    """Answers questions about the configs within a step's arguments."""

    def qualified_name(self, config: Any) -> str:
        """Return package and class of a step, or its type as written if it is not registered."""

    def twin(self, config: Any) -> dict[str, Any]:
        """Return the config of a step's twin, or raise NoTwin."""


def refuse_single_fill(fill: Any) -> None:
    """Raise NoTwin for one number as the fill of an original that hands it straight to OpenCV."""
    if isinstance(fill, (int, float)) and fill:
        raise NoTwin(f'given the one number {fill}, OpenCV fills only the first channel, and its twin would fill all')


class MaxResolution(NamedTuple):
    """What a transform does depends on nothing but the image as resized to ``scale``, ``(width, height)``.

    Attributes:
        scale: None if it doesn't resize.
        fit: ``'box'`` fits the image inside ``scale``, as a mosaic does. ``'edges'`` takes ``scale`` for the long and
            the short edge, as ``Resize(keep_ratio=True)`` does. ``'stretch'`` doesn't keep the ratio.
        exact: Whether it always resizes to just that size, bilinearly. Otherwise that size is an upper bound.
        passes: Whether some images go on at their own size, so that the next transform has a say too.
    """

    scale: tuple[int, int] | None = None
    fit: str = 'box'
    exact: bool = False
    passes: bool = False

    def size(self, size: Size) -> Size:
        """Return what becomes of an image of ``size``. Both are ``(height, width)``."""
        if self.scale is None:
            return size
        width, height = self.scale
        if self.fit == 'stretch':
            return height, width
        if self.fit == 'edges':
            factor = min(max(self.scale) / max(size), min(self.scale) / min(size))
            return max(int(size[0] * factor + 0.5), 1), max(int(size[1] * factor + 0.5), 1)
        # In whole numbers one side comes out full, so fitting the result again changes nothing.
        return max(min(height, size[0] * width // size[1]), 1), max(min(width, size[1] * height // size[0]), 1)

    @staticmethod
    def of_any(resolutions: Iterable[MaxResolution]) -> MaxResolution:
        """Return enough for an image that may meet any one of ``resolutions``."""
        resolutions = list(resolutions)
        if EVERY_PIXEL in resolutions:
            return EVERY_PIXEL
        passes = any(each.passes for each in resolutions)
        sized = {each._replace(passes=passes) for each in resolutions if each.scale}
        if len(sized) < 2:
            return sized.pop() if sized else ANY_SIZE

        fits = {each.fit for each in sized}
        if len(fits) > 1 and 'stretch' in fits:
            return EVERY_PIXEL
        fit = 'edges' if 'edges' in fits else fits.pop()
        scales = [sorted(each.scale) if fit == 'edges' else each.scale for each in sized if each.scale]
        widths, heights = zip_strict(*scales)
        return MaxResolution((max(widths), max(heights)), fit, False, passes)

    @staticmethod
    def of_chain(resolutions: Iterable[MaxResolution]) -> MaxResolution:
        """Return enough for an image that meets ``resolutions`` in turn."""
        met = []
        for each in resolutions:
            met.append(each)
            if not each.passes:
                return MaxResolution.of_any(met)._replace(passes=False)
        return MaxResolution.of_any(met)


ANY_SIZE = MaxResolution(passes=True)
"""The resolution of a transform that acts alike at any size, as a flip does."""

EVERY_PIXEL = MaxResolution()
"""The resolution of a transform whose result depends on the size in pixels, as a crop's does."""


@dataclass
class Context:
    """What a transform knows beyond its own image. This is a preprocessor's, and a ``Fused`` has a subclass."""

    training: bool
    rng: np.random.Generator
    """The random numbers, which differ between ranks and between iterations."""
    shared_seed: int = 0
    """A seed that is the same on all ranks."""
    iteration: int = 0
    epoch: int = 0
    entered: Sequence[LazySample] = ()
    """The batch as it entered the recipe, before any transform."""
    is_retry: bool = False
    """Whether these images have been through the transforms already, and were rejected."""
    last_try: bool = False

    caches_source_images = True
    """Whether what :meth:`to_cached` returns may refer to far more pixels than it shows."""

    def __post_init__(self) -> None:
        self.rejected: set[int] = set()
        self._cached: dict[tuple[LazySample, Scale | None], LazySample] = {}

    def reject(self, sample: LazySample) -> LazySample | None:
        """Ask for the image to go through all the transforms again. The last try stands as it is."""
        if self.last_try:
            return sample
        self.rejected.add(sample.input.index)
        return None

    def maps_back(self, sample: LazySample) -> bool:
        """Whether predictions for the image may be mapped back to the original, by ``scale_factor`` alone."""
        return not self.training

    def partners_from_dataset(self, mixer: Any) -> NextPartner | None:
        """Return what gives ``mixer`` its partners, or None where there is no dataset to draw from."""
        return None

    def before_warp(self, sample: LazySample, warp: Warp) -> LazySample:
        """Return the sample from which a twin makes ``warp``. Here that joins the warps before it."""
        return sample

    def computed_at_once(self, sample: LazySample) -> LazySample:
        """Call the image's functions before the next sample can change what they depend on. A batch has no next."""
        return sample

    def to_cached(self, sample: LazySample, scale: Scale | None = None) -> LazySample:
        """Return the sample fitted to ``scale``, in a form that a cache may keep beyond this batch."""
        if (sample, scale) not in self._cached:
            self._cached[sample, scale] = self._kept(self._fitted(sample.padded_out(), scale))
        return self._cached[sample, scale]

    def _fitted(self, sample: LazySample, scale: Scale | None) -> LazySample:
        height, width = sample.size
        factor = 1 if scale is None else min(scale[1] / height, scale[0] / width)
        if factor == 1:
            return sample
        size = max(int(height * factor), 1), max(int(width * factor), 1)
        warp = Projection.scaling(size, factor, factor)
        return self.before_warp(sample, warp).warped(warp, border=LOSSLESS)

    def _kept(self, sample: LazySample) -> LazySample:
        for source in sources(sample.image):
            source.detach()
        is_plain = isinstance(sample.image, (SourceImage, Shared))
        image = sample.image if is_plain else Shared(sample.image, sample.size)
        # The targets are a copy. Heads and batch_augments edit the sample's own tensors in place.
        return sample.replaced(image=image, new_targets=sample.targets)


class Transform(nn.Module):
    """Edits the plans and targets of a batch. The pixels are rendered afterwards.

    Most transforms override :meth:`edit`. One that needs the whole batch, or changes its size, overrides ``forward``.
    """

    training_only = True
    needs_batch = False
    """Whether the transform needs the batch, the clock or the preprocessor's settings, which a pipeline lacks."""
    replaces: ClassVar[Twin | None] = None
    """Set it to let ``mmbatch convert`` put this class in the place of a stock step."""
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if vars(cls).get('replaces') and cls.__module__.startswith('mmbatch.'):
            TWINS.update(dict.fromkeys(vars(cls)['replaces'].of, cls))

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

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        edited = [self.edit(sample, context) for sample in samples]
        return [sample for sample in edited if sample is not None]

    def edit(self, sample: LazySample, context: Context) -> LazySample | None:
        raise NotImplementedError

    def max_resolution(self) -> MaxResolution:
        """Return the largest resolution of an image that this transform can use."""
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

    def forward(self, samples: list[LazySample], context: Context) -> list[LazySample]:
        for transform in self.transforms:
            if samples and (context.training or not transform.training_only):
                samples = transform(samples, context)
        return samples

    def max_resolution(self) -> MaxResolution:
        return MaxResolution.of_chain(cast(Transform, transform).max_resolution() for transform in self.transforms)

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
