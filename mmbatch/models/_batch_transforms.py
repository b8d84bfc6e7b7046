"""The batch transforms for a plain PyTorch loop: typed batches in, typed batches out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._versions import never_compiled, tree_leaves, zip_strict
from ..plan import Colour, Source
from ..recipes import Clock, Recipe, TargetReader, TypedSample
from ..registry import MODELS
from ..render import RENDERERS
from ..structures import Labels, PaddedImages, Piece, Pieces, TypedBatch, check_images, lineage
from ..targets import Scene
from ..transforms import TransformConfig
from ._emit import Emitter, padding_masks
from ._images import ImageWriter, PixelRange, in_dtype, require_choice


@MODELS.register_module()
class BatchTransforms(nn.Module):
    """Run a recipe of batch transforms on what ``typed_collate`` gives, in one resample on the images' device.

    The random transforms run only in training mode. The targets follow the images in both modes.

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
        sources = [Source(tensor) for tensor in tensors]
        self._range.learn(sources)
        normalization = self._range.fitted(self._images.normalization(len(tensors[0]), None))
        samples = self._samples(sources, values, columns, normalization.blank())

        scenes = self._run(samples)
        canvas = Emitter().canvas(scenes)
        pixels = self._images.write(scenes, canvas, normalization, device, self._renderer)
        if not self._normalises:
            pixels = in_dtype(pixels, tensors[0].dtype)
        if isinstance(images, PaddedImages):
            images = PaddedImages(pixels, padding_masks(scenes, canvas).to(device))
        else:
            pieces = [Piece(new[None], vars(old), True) for new, old in zip_strict(pixels, originals)]
            images = Pieces(images.kind, pieces).batch(pixels.flatten())
        if targets is None:
            return images

        moved = [samples[scene.origin.index].fields_of(scene, canvas) for scene in scenes]
        batches = {name: _batched([each[name] for each in moved], targets.get(name), device) for name in columns}
        return images, {**targets, **batches}

    def _samples(
        self, sources: Sequence[Source], targets: Sequence[Mapping[str, Any]], columns: Mapping[str, str], blank: Colour
    ) -> list[TypedSample]:
        samples = []
        for index, (source, target) in enumerate(zip_strict(sources, targets)):
            dtype = source.pixels.dtype
            sample = TypedSample(source, dtype, target, columns, self._flip_indices, self._range.is_unit, index)
            sample.scene.origin.blank = blank
            samples.append(sample)
        return samples

    def _run(self, samples: Sequence[TypedSample]) -> list[Scene]:
        context = self._clock.context(self.training)
        if self.epoch is not None:
            context.epoch = self.epoch
        scenes = self._recipe.run([sample.scene for sample in samples], context)
        if len(scenes) != len(samples):
            raise ValueError(
                f'BatchTransforms returns one image for each that it gets, but its transforms made {len(scenes)} of '
                f'{len(samples)}. Use Tile and SpaceToBatch in BatchPreprocessor.'
            )
        return scenes


def _with_a_type(rows: Any) -> Any:
    return Labels(rows) if type(rows) in (Tensor, np.ndarray, list, tuple) else rows


def _batched(rows: list[Any], original: Any, device: torch.device) -> Any:
    """A plain stack or list comes back as it came, unless its rows no longer stack."""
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
