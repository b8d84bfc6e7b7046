"""The batch transforms for a plain PyTorch loop: typed batches in, typed batches out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._versions import never_compiled, tree_leaves, zip_strict
from ..plan import Colour, Source
from ..recipes import SEMANTIC, Clock, Recipe, TypedSample, typed_columns
from ..registry import MODELS
from ..render import RENDERERS
from ..structures import (
    Labels,
    PaddedImages,
    Piece,
    Pieces,
    TypedBatch,
    check_images,
    empty_like,
    instance_count,
    is_per_instance,
    lineage,
    names_instances,
)
from ..targets import Scene
from ..transforms import TransformConfig
from ._emit import Emitter, padding_masks
from ._images import ImageWriter, in_dtype, require_choice


@MODELS.register_module()
class BatchTransforms(nn.Module):
    """Run a recipe of batch transforms on what ``typed_collate`` gives, in one resample on the images' device.

    The random transforms run only in training mode. The targets follow the images in both modes.

    Args:
        transforms: Configs or instances of ``mmbatch.transforms``.
        mean: With ``std``, normalise the images to float32. Without them, the images keep their dtype and range.
        std: One number for each channel, like ``mean``.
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
        self._fixed_fields = tuple(fixed_fields)
        self._image_fields = set(fixed_fields)
        """Plain values that are known to have no row for each instance."""
        self._empty_fields: dict[str, Any] = {}
        """What the last batch with objects would have held for an image without any."""

    @never_compiled  # The planner is Python on the host, of which a compiler would make a graph for each batch.
    def forward(self, images: TypedBatch | PaddedImages, targets: Mapping[str, Any] | None = None) -> Any:
        """Return ``(images, targets)`` in the types they came in, or the images alone if there are no targets."""
        sources = _read_images(images)
        tensors = check_images([each.as_subclass(Tensor) for each in sources], [None] * len(sources))
        device = tensors[0].device
        values, columns = ({}, {}) if targets is None else self._read_targets(targets, len(sources))
        normalization = self._images.normalization(len(tensors[0]), None)
        samples = self._samples(tensors, values, columns, normalization.blank())

        scenes = self._run(samples)
        canvas = Emitter().canvas(scenes)
        pixels = self._images.write(scenes, canvas, normalization, device, self._renderer)
        if not self._normalises:
            pixels = in_dtype(pixels, tensors[0].dtype)
        if isinstance(images, PaddedImages):
            images = PaddedImages(pixels, padding_masks(scenes, canvas).to(device))
        else:
            pieces = [Piece(new[None], vars(old), True) for new, old in zip_strict(pixels, sources)]
            images = Pieces(images.kind, pieces).batch(pixels.flatten())
        if targets is None:
            return images

        moved = [samples[scene.origin.index].fields_of(scene, canvas) for scene in scenes]
        batches = {name: _batched([each[name] for each in moved], targets.get(name), device) for name in columns}
        return images, {**targets, **batches}

    def _read_targets(self, targets: Mapping[str, Any], count: int) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the fields that have a value for each image, and the column of each that follows the images."""
        typed, plain = _by_sample(targets, count)
        # An empty sample may have fewer axes than the others.
        columns = typed_columns({name: max(values, key=_axes) for name, values in typed.items()})
        counts = [instance_count({name: typed[name][index] for name in columns}) for index in range(count)]
        if counts[0] is not None:
            columns.update({name: name for name in self._per_instance(plain, [each or 0 for each in counts])})
            self._note_empty_fields({**typed, **plain}, columns)
        elif set(columns.values()) <= {SEMANTIC}:
            # A batch of images without objects may have no such fields, and still get objects from a mosaic's cache.
            empties = {name: empty for name, empty in self._empty_fields.items() if name not in plain}
            columns.update(typed_columns(empties))
            typed.update({name: [empty] * count for name, empty in empties.items()})
        arrays = {name: values for name, values in plain.items() if name in columns or max(map(_axes, values)) > 1}
        return {**typed, **arrays}, columns

    def _per_instance(self, plain: Mapping[str, Any], counts: Sequence[int]) -> list[str]:
        names = []
        for name, values in plain.items():
            if name not in self._image_fields and is_per_instance(name, values, counts):
                names.append(name)
            elif not names_instances(name):  # For good, or it would follow when a later batch matches it by chance.
                self._image_fields.add(name)
        return names

    def _note_empty_fields(self, values: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        empties = {name: empty_like(_with_a_type(values[name][0])) for name in columns}
        self._empty_fields = {name: empty for name, empty in empties.items() if empty is not None}

    def _samples(
        self, images: Sequence[Tensor], values: Mapping[str, Any], columns: Mapping[str, str], blank: Colour
    ) -> list[TypedSample]:
        samples = []
        for index, image in enumerate(images):
            target = {name: each[index] for name, each in values.items()}
            sample = TypedSample(Source(image), image.dtype, target, columns, self._flip_indices, index)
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
        for scene in scenes:
            if scene.new_targets is not None:
                samples[scene.origin.index].refuse_untyped_geometry(self._fixed_fields)
        return scenes


def _axes(value: Any) -> int:
    return getattr(value, 'ndim', 0)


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


def _by_sample(targets: Mapping[str, Any], count: int) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Return the samples of the typed batches, and those of the plain stacks and lists that have one for each image."""
    if not isinstance(targets, Mapping):
        raise TypeError(
            f'BatchTransforms takes its targets as one dict, but got a {type(targets).__name__}. If you have a dict '
            'for each sample, pass mmbatch.typed_collate(targets).'
        )
    typed = {}
    plain = {}
    for name, value in targets.items():
        if isinstance(value, TypedBatch):
            if len(value) != count:
                raise ValueError(f'targets[{name!r}] has {len(value)} samples, but there are {count} images.')
            typed[name] = value.to('cpu').to_samples()
        elif any(isinstance(leaf, TypedBatch) for leaf in tree_leaves(value)):
            raise ValueError(f'targets[{name!r}] has typed batches inside. Put each at the top level of targets.')
        elif (isinstance(value, (list, tuple)) or (isinstance(value, Tensor) and value.ndim)) and len(value) == count:
            plain[name] = list(value)
    return typed, plain
