"""The transforms for a plain PyTorch loop: on one sample in a dataset, or on a typed batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .._utils import Pool, never_compiled, tree_leaves, zip_strict
from ..lazy.backends import RENDERERS, Unrendered, UnrenderedPlanes, render_array
from ..lazy.plan import Colour, SourceImage, Warp
from ..lazy.targets import LazySample
from ..registry import MODELS
from ..structures import Labels, PaddedImages, Piece, Pieces, TypedBatch, check_images, lineage
from ..transforms import TransformConfig, WorkerContext
from ._images import ImageWriter, PixelRange, in_dtype, require_choice
from ._recipe import Clock, Recipe
from ._targets import Emitter, padding_masks
from ._typed_targets import TargetReader, TypedSample, is_typed

_PIL_MODES = ('RGB', 'RGBA', 'L', 'I;16', 'I', 'F')
_CPU = torch.device('cpu')


class SampleTransforms(nn.Module):
    """Run a recipe on one ``(image, target)``, in one resample: as a dataset's ``transforms``, or in ``v2.Compose``.

    The image is a PIL image, an ``(H, W, C)`` or ``(H, W)`` array, or a ``(C, H, W)`` tensor, and comes back as it
    came. The target is one sample of what :class:`BatchTransforms` takes. Mosaic and mixup take their other images from
    the last ones that went through. The random transforms run only in training mode, and follow ``torch.manual_seed``.

    Args:
        transforms: Configs or instances of ``mmbatch.transforms``.
        mean: With ``std``, return a normalised ``(C, H, W)`` tensor of float32, whatever the image came as.
        std: One number for each channel, like ``mean``. For bytes, both may be out of 255 or out of 1.
        flip_indices: The mirror image of each keypoint.
        fixed_fields: Targets that look like coordinates, maps or rows of instances, but needn't follow the image.
    """

    def __init__(
        self,
        transforms: Sequence[TransformConfig],
        *,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        flip_indices: Sequence[int] | None = None,
        fixed_fields: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._recipe = Recipe(transforms)
        for transform in self._recipe.modules():
            if getattr(transform, 'needs_batch', False):
                raise ValueError(
                    f"SampleTransforms: {type(transform).__name__} needs the whole batch or the run's clock, which a "
                    "worker doesn't have. Put it in mmbatch.BatchTransforms."
                )
        self._normalises = mean is not None
        self._images = ImageWriter(mean, std)
        self._pool = Pool()
        self._flip_indices = flip_indices
        self._reader = TargetReader(fixed_fields)
        self._range = PixelRange()

    def forward(self, *sample: Any) -> Any:
        """Return ``(image, target)``, or the image alone if it came alone."""
        if len(sample) == 1 and isinstance(sample[0], (tuple, list)):  # v2.Compose passes a pair as one argument.
            sample = tuple(sample[0])
        if len(sample) not in (1, 2):
            raise TypeError(f'SampleTransforms takes an image and a dict of targets, but got {len(sample)} values.')
        image = sample[0]
        target = sample[1] if len(sample) == 2 else None

        source, dtype = _read_image(image)
        self._range.learn([source])
        (values,), columns = self._reader.read(_as_one_sample(target), 1)
        typed = TypedSample(source, dtype, values, columns, self._flip_indices, self._range.is_unit)
        (lazy_sample,) = self._recipe.run([typed.lazy], _SampleContext(typed.lazy, self.training))

        if target is not None:
            target = {**target, **typed.fields_of(lazy_sample, lazy_sample.size)}
        image = self._render(lazy_sample, image)
        return image if len(sample) == 1 else (image, target)

    def _render(self, sample: LazySample, like: Any) -> Any:
        if self._normalises or isinstance(like, Tensor):
            return self._tensor(sample, like)
        array = render_array(sample.image)
        dtype = like.dtype if isinstance(like, np.ndarray) else np.asarray(like.crop((0, 0, 1, 1))).dtype
        if array.dtype != dtype and dtype.kind in 'iu':
            array = np.rint(array).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        array = array.astype(dtype, copy=False)
        if sample.channels == 1 and getattr(like, 'ndim', 2) == 2:
            array = array[..., 0]
        return array if isinstance(like, np.ndarray) else Image.fromarray(array)

    def _tensor(self, sample: LazySample, like: Any) -> Tensor:
        device = like.device if isinstance(like, Tensor) else _CPU
        if not self._normalises and sample.dtype == torch.uint8 and device == _CPU:
            pixels = UnrenderedPlanes(Unrendered(sample.image, sample.channels, np.dtype(np.uint8)), self._pool).make()
        else:
            normalization = self._range.fitted(self._images.normalization(sample.channels, None))
            (pixels,) = self._images.write([sample], sample.size, normalization, device, 'auto')
            if not self._normalises:
                pixels = in_dtype(pixels, like.dtype)
        if isinstance(like, Tensor):
            pixels = pixels.as_subclass(type(like))
            vars(pixels).update(vars(like))
        return pixels


class _SampleContext(WorkerContext):
    """The context of ``SampleTransforms``. Unlike in a ``Fused``, all warps join into one resample."""

    def __init__(self, entered: LazySample, training: bool) -> None:
        # A DataLoader seeds torch anew for each worker and each epoch.
        seed = int(torch.randint(2**62, ())) if training else 0
        super().__init__(entered, np.random.default_rng(seed), find_partners=lambda mixer, context: None)
        self.training = training

    def maps_back(self, sample: LazySample) -> bool:
        return not self.training

    def before_warp(self, sample: LazySample, warp: Warp) -> LazySample:
        return sample


def _read_image(image: Any) -> tuple[SourceImage, torch.dtype]:
    if isinstance(image, Tensor) and image.ndim == 3 and image.numel():
        return SourceImage(image.as_subclass(Tensor)), image.dtype
    is_pil = isinstance(image, Image.Image)
    if is_pil and image.mode not in _PIL_MODES:
        raise ValueError(f"SampleTransforms can't resample a PIL image of mode {image.mode}. Call its convert('RGB').")
    array = np.asarray(image) if is_pil else image
    if not isinstance(array, np.ndarray) or array.ndim not in (2, 3) or not array.size:
        found = f'{type(image).__name__} {tuple(getattr(image, "shape", ())) or ""}'.strip()
        raise TypeError(f'SampleTransforms takes a PIL image, an (H, W, C) array or a (C, H, W) tensor, not a {found}.')
    source = SourceImage(np.atleast_3d(array), own=is_pil)
    return source, torch.uint8 if source.dtype == np.uint8 else torch.float32


def _as_one_sample(target: Any) -> dict[str, list[Any]]:
    """Return each field as a list of one value."""
    if target is None:
        return {}
    if not isinstance(target, Mapping):
        raise TypeError(
            f'SampleTransforms takes its target as a dict, but got a {type(target).__name__}. Put it in one, or wrap '
            "one of torchvision's datasets with torchvision.datasets.wrap_dataset_for_transforms_v2."
        )
    for name, value in target.items():
        if isinstance(value, (Mapping, list, tuple)) and any(map(is_typed, tree_leaves(value))):
            raise ValueError(f'targets[{name!r}] has typed targets inside. Put each at the top level of the target.')
    return {name: [value] for name, value in target.items()}


@MODELS.register_module()
class BatchTransforms(nn.Module):
    """Run a recipe of batch transforms on what ``typed_collate`` gives, in one resample on the images' device.

    The random transforms run only in training mode. The targets follow the images in both modes. ``canvas_size`` and
    the masks get the size of the whole batch, padding included.

    The first batch that shows a plain field decides whether it has a row for each instance. ``labels``, ``area``,
    ``iscrowd``, ``category_id`` and ``*_labels`` always do. After mixing, other fields describe only the image that
    they came with. The transforms decide on clipping, whatever the ``clamping_mode``.

    Args:
        transforms: Configs or instances of ``mmbatch.transforms``.
        mean: With ``std``, normalise the images to float32. Without them, the images keep their dtype and range.
        std: One number for each channel, like ``mean``. For bytes, both may be out of 255 or out of 1.
        flip_indices: The mirror image of each keypoint.
        fixed_fields: Targets that look like coordinates or maps, but needn't follow the image.
        renderer: ``'auto'`` picks by device. The others force one.

    Attributes:
        epoch: Set this for ``Stage`` to switch by. If None, the epoch is that of mmengine's runner, or 0.
    """

    def __init__(
        self,
        transforms: Sequence[TransformConfig],
        *,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        flip_indices: Sequence[int] | None = None,
        fixed_fields: Sequence[str] = (),
        renderer: str = 'auto',
    ) -> None:
        super().__init__()
        self.epoch: int | None = None
        self._recipe = Recipe(transforms)
        self._clock = Clock()
        self._normalises = mean is not None
        self._images = ImageWriter(mean, std)
        self._renderer = require_choice('renderer', renderer, RENDERERS)
        self._flip_indices = flip_indices
        self._reader = TargetReader(fixed_fields)
        self._range = PixelRange()

    @never_compiled  # The planner is Python on the host, of which a compiler would make a graph for each batch.
    def forward(self, images: TypedBatch | PaddedImages, targets: Mapping[str, Any] | None = None) -> Any:
        """Return ``(images, targets)`` in the types they came in, or the images alone if there are no targets."""
        originals = _read_images(images)
        tensors = check_images([each.as_subclass(Tensor) for each in originals], [None] * len(originals))
        device = tensors[0].device
        values, columns = self._reader.read({} if targets is None else _by_sample(targets, len(tensors)), len(tensors))
        sources = [SourceImage(tensor) for tensor in tensors]
        self._range.learn(sources)
        normalization = self._range.fitted(self._images.normalization(len(tensors[0]), None))
        samples = self._typed_samples(sources, values, columns, normalization.blank())

        lazy_samples = self._run(samples)
        canvas = Emitter().canvas(lazy_samples)
        pixels = self._images.write(lazy_samples, canvas, normalization, device, self._renderer)
        if not self._normalises:
            pixels = in_dtype(pixels, tensors[0].dtype)
        if isinstance(images, PaddedImages):
            images = PaddedImages(pixels, padding_masks(lazy_samples, canvas).to(device))
        else:
            pieces = [Piece(new[None], vars(old), True) for new, old in zip_strict(pixels, originals)]
            images = Pieces(images.kind, pieces).batch(pixels.flatten())
        if targets is None:
            return images

        moved = [samples[sample.input.index].fields_of(sample, canvas) for sample in lazy_samples]
        batches = {name: _batched([each[name] for each in moved], targets.get(name), device) for name in columns}
        return images, {**targets, **batches}

    def _typed_samples(
        self,
        sources: Sequence[SourceImage],
        targets: Sequence[Mapping[str, Any]],
        columns: Mapping[str, str],
        blank: Colour,
    ) -> list[TypedSample]:
        samples = []
        for index, (source, target) in enumerate(zip_strict(sources, targets)):
            dtype = source.pixels.dtype
            sample = TypedSample(source, dtype, target, columns, self._flip_indices, self._range.is_unit, index)
            sample.lazy.input.blank = blank
            samples.append(sample)
        return samples

    def _run(self, samples: Sequence[TypedSample]) -> list[LazySample]:
        context = self._clock.context(self.training)
        if self.epoch is not None:
            context.epoch = self.epoch
        lazy_samples = self._recipe.run([sample.lazy for sample in samples], context)
        if len(lazy_samples) != len(samples):
            raise ValueError(
                f'BatchTransforms returns one image for each that it gets, but its transforms made '
                f'{len(lazy_samples)} of {len(samples)}. Use Tile and SpaceToBatch in BatchPreprocessor.'
            )
        return lazy_samples


def _with_a_type(rows: Any) -> Any:
    return Labels(rows) if type(rows) in (Tensor, np.ndarray, list, tuple) else rows


def _batched(rows: list[Any], original: Any, device: torch.device) -> Any:
    """Return the samples of a field as a typed batch, or as the list or plain stack that they came in if they fit."""
    if isinstance(original, (list, tuple)):
        return [each.to(device) if isinstance(each, Tensor) else each for each in rows]
    if isinstance(original, Tensor) and len(set(map(len, rows))) == 1:
        return torch.stack(rows).to(device)
    return TypedBatch.from_samples(list(map(_with_a_type, rows))).to(device)


def _read_images(images: TypedBatch | PaddedImages) -> list[Tensor]:
    if isinstance(images, PaddedImages):
        if images.mask is not None and images.mask[:, 0, 0].any():
            raise ValueError('BatchTransforms needs PaddedImages with padding only below and to the right.')
    elif not (isinstance(images, TypedBatch) and 'torchvision.Image' in lineage(images.kind)):
        found = images if isinstance(images, TypedBatch) else f'a {type(images).__name__}'
        raise TypeError(
            f'BatchTransforms takes PaddedImages or a typed batch of images, but got {found}. Wrap each image in '
            'torchvision.tv_tensors.Image (torchvision 0.16 or later) before typed_collate, or the stack in '
            'mmbatch.PaddedImages.'
        )
    if not len(images):
        raise ValueError('BatchTransforms got no images.')
    return images.to_samples()


def _by_sample(targets: Mapping[str, Any], count: int) -> dict[str, list[Any]]:
    """Return the samples of the typed batches, and those of the plain stacks and lists that have one for each image."""
    if not isinstance(targets, Mapping):
        raise TypeError(
            f'BatchTransforms takes its targets as one dict, but got a {type(targets).__name__}. If you have a dict '
            'for each sample, pass mmbatch.typed_collate(targets).'
        )
    fields = {}
    for name, value in targets.items():
        if isinstance(value, TypedBatch):
            if len(value) != count:
                raise ValueError(f'targets[{name!r}] has {len(value)} samples, but there are {count} images.')
            fields[name] = value.to('cpu').to_samples()
        elif any(isinstance(leaf, TypedBatch) for leaf in tree_leaves(value)):
            raise ValueError(f'targets[{name!r}] has typed batches inside. Put each at the top level of targets.')
        elif (isinstance(value, (list, tuple)) or (isinstance(value, Tensor) and value.ndim)) and len(value) == count:
            fields[name] = list(value)
    return fields
