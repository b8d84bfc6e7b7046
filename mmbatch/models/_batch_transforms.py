"""The batch transforms for a plain PyTorch loop: typed batches in, typed batches out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor, nn

from .._versions import never_compiled, tree_leaves, zip_strict
from ..recipes import Clock, Recipe, SampleOptions, scene_of_sample
from ..registry import MODELS
from ..render import RENDERERS
from ..structures import (
    Labels,
    PaddedImages,
    Piece,
    Pieces,
    Size,
    TypedBatch,
    check_images,
    check_targets,
    empty_like,
    instance_count,
    is_per_instance,
    lineage,
    names_instances,
    updated,
)
from ..transforms import TransformConfig
from ._emit import Emitter
from ._images import ImageWriter, require_choice
from ._upload import upload

_COLUMNS = {
    'torchvision.BoundingBoxes': 'bboxes',
    'mmdet.BaseBoxes': 'bboxes',
    'torchvision.Mask': 'masks',
    'mmdet.BitmapMasks': 'masks',
    'mmdet.PolygonMasks': 'masks',
    'torchvision.KeyPoints': 'keypoints',
}
_SEMANTIC = 'gt_sem_seg'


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
        self._normalises = mean is not None
        self._recipe, self._clock = Recipe(transforms), Clock()
        self._options = SampleOptions(True, flip_indices=flip_indices, fixed_fields=tuple(fixed_fields))
        self._images, self._renderer = ImageWriter(mean, std), require_choice('renderer', renderer, RENDERERS)
        self._emitter = Emitter(pad_mask=True, pad_seg=True, boxtype2tensor=False)
        self._empty_fields: dict[str, Any] = {}
        self._image_fields = set(fixed_fields)

    @never_compiled  # The planner is Python on the host, of which a compiler would make a graph for each batch.
    def forward(self, images: TypedBatch | PaddedImages, targets: Mapping[str, Any] | None = None) -> Any:
        """Return ``(images, targets)`` in the types they came in, or the images alone if there are no targets."""
        sources = _read_images(images)
        fields, others = _read_targets({} if targets is None else targets, len(sources))
        if targets is not None:
            fields += self._implied_fields(fields, others, len(sources))
        samples = [_sample(index, source, fields, others) for index, source in enumerate(sources)]
        pixels, samples = self._run(
            [each.as_subclass(Tensor) for each in sources], samples, isinstance(images, PaddedImages)
        )
        if not self._normalises:
            pixels = (pixels if sources[0].is_floating_point() else pixels.round_()).to(sources[0].dtype)
        if isinstance(images, PaddedImages):
            images = PaddedImages(pixels, torch.stack([sample.padding_mask for sample in samples]))
        else:
            pieces = [Piece(new[None], vars(old), True) for new, old in zip_strict(pixels, sources)]
            images = Pieces(images.kind, pieces).batch(pixels.flatten())
        if targets is None:
            return images
        canvas = pixels.shape[2], pixels.shape[3]
        return images, {**targets, **{field.name: field.restore(samples, canvas, pixels.device) for field in fields}}

    def _implied_fields(self, fields: Sequence[_Field], others: dict[str, Any], count: int) -> list[_Field]:
        """Return the fields of instances that came as no typed batch. Those among ``others`` are taken out of it."""
        counts = [instance_count({field.name: field.samples[index] for field in fields}) for index in range(count)]
        if counts[0] is None:
            # A batch of images without objects may have no such fields, and still get objects from a mosaic's cache.
            if any(field.column != _SEMANTIC for field in fields):
                return []
            empties = {name: empty for name, empty in self._empty_fields.items() if name not in others}
            return [_Field(name, TypedBatch.from_samples([empty] * count)) for name, empty in empties.items()]
        implied: list[_Field] = []
        for name, value in list(others.items()):
            if name not in self._image_fields and is_per_instance(name, list(value), [n or 0 for n in counts]):
                implied.append(_PlainField(name, others.pop(name)))
            elif not names_instances(name):  # For good, or it would follow when a later batch matches it by chance.
                self._image_fields.add(name)
        empties = {field.name: empty_like(field.samples[0]) for field in (*fields, *implied)}
        self._empty_fields = {name: empty for name, empty in empties.items() if empty is not None}
        return implied

    def _run(
        self, images: list[Tensor], samples: list[BaseDataElement], padding_mask: bool
    ) -> tuple[Tensor, list[BaseDataElement]]:
        check_targets(check_images(images, samples), samples)
        normalization = self._images.normalization(len(images[0]), samples[0])
        options, device = self._options._replace(blank=normalization.blank()), images[0].device
        context = self._clock.context(self.training)
        if self.epoch is not None:
            context.epoch = self.epoch
        scenes = [scene_of_sample(image, samples[index], index, options) for index, image in enumerate(images)]
        scenes = [scene.with_padding(mask=padding_mask) for scene in self._recipe.run(scenes, context)]
        if len(scenes) != len(images):
            raise ValueError(
                f'BatchTransforms returns one image for each that it gets, but its transforms made {len(scenes)} of '
                f'{len(images)}. Use Tile and SpaceToBatch in BatchPreprocessor.'
            )
        canvas = self._emitter.canvas(scenes)
        pixels = self._images.write(scenes, canvas, normalization, device, self._renderer)
        samples = self._emitter.samples(scenes, canvas, pad=True, bits=False)
        return pixels, samples if device.type == 'cpu' else upload(samples, device)


class _Field:
    """A typed batch of targets, and the ``column`` under which the transforms know it."""

    def __init__(self, name: str, batch: TypedBatch) -> None:
        self.name, self.samples = name, batch.to('cpu').to_samples()
        self.ndim = max(getattr(sample, 'ndim', 1) for sample in self.samples)
        self.column = next((_COLUMNS[base] for base in lineage(batch.kind) if base in _COLUMNS), name)
        if self.column == 'masks' and self.ndim == 2:
            self.column = _SEMANTIC

    def read(self, index: int, size: Size) -> Any:
        sample = self.samples[index]
        canvas = tuple(getattr(sample, 'canvas_size', size))
        if canvas != size and len(sample):
            raise ValueError(
                f'targets[{self.name!r}] of sample {index} has canvas_size {canvas}, but its image is {size}. Give the '
                "image's (height, width)."
            )
        if not isinstance(sample, Tensor):
            return sample
        rows = sample.as_subclass(Tensor)
        if self.column == 'bboxes':
            return _convert_boxes(rows if rows.is_floating_point() else rows.float(), sample, inwards=True)
        if self.column == 'masks' and not len(rows):
            return rows.new_empty(0, *size)
        return rows[:, None] if self.column == 'keypoints' and rows.ndim == 2 else rows

    def restore(self, samples: Sequence[BaseDataElement], canvas: Size, device: torch.device) -> Any:
        restored = []
        for sample, like in zip_strict(samples, self.samples):
            value = sample.gt_sem_seg.sem_seg[0] if self.column == _SEMANTIC else sample.gt_instances.get(self.column)
            if isinstance(like, Tensor):
                if self.column == 'bboxes':
                    value = _convert_boxes(value, like, inwards=False)
                elif self.column == 'keypoints' and self.ndim == 2:
                    value = value[:, 0]
                value = value.as_subclass(type(like))
                vars(value).update(vars(like), **{'canvas_size': canvas} if hasattr(like, 'canvas_size') else {})
            restored.append(value)
        return TypedBatch.from_samples(restored).to(device)


class _PlainField(_Field):
    """A stack or a list with a row for each instance. It comes back as it came, unless its rows no longer stack."""

    def __init__(self, name: str, values: Any) -> None:
        super().__init__(name, TypedBatch.from_samples([Labels(value) for value in values]))
        self.values = values

    def restore(self, samples: Sequence[BaseDataElement], canvas: Size, device: torch.device) -> Any:
        batch = super().restore(samples, canvas, device)
        rows = [each.as_subclass(Tensor) for each in batch]
        if isinstance(self.values, Tensor):
            return torch.stack(rows) if len({len(each) for each in rows}) == 1 else batch
        return [_like(new, old) for new, old in zip_strict(rows, self.values)]


def _like(rows: Tensor, original: Any) -> Any:
    if isinstance(original, Tensor):
        return rows
    return rows.tolist() if isinstance(original, (list, tuple)) else rows.numpy(force=True)


def _convert_boxes(rows: Tensor, like: Any, inwards: bool) -> Tensor:
    """Convert between the format of ``like`` and mmdet's, whose angles are clockwise radians."""
    from torchvision.transforms.v2.functional import convert_bounding_box_format as convert

    if rows.shape[1] == 4:
        return convert(rows, like.format, 'XYXY') if inwards else convert(rows, 'XYXY', like.format)
    units = rows.new_tensor([1, 1, 1, 1, -math.pi / 180])
    return convert(rows, like.format, 'CXCYWHR') * units if inwards else convert(rows / units, 'CXCYWHR', like.format)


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


def _read_targets(targets: Mapping[str, Any], count: int) -> tuple[list[_Field], dict[str, Any]]:
    """Return the fields that follow the images, and the plain values, which must not look as if they should."""
    if not isinstance(targets, Mapping):
        raise TypeError(
            f'BatchTransforms takes its targets as one dict, but got a {type(targets).__name__}. If you have a dict '
            'for each sample, pass mmbatch.typed_collate(targets).'
        )
    fields: dict[str, _Field] = {}
    others = {}
    for name, value in targets.items():
        if not isinstance(value, TypedBatch):
            if any(isinstance(leaf, TypedBatch) for leaf in tree_leaves(value)):
                raise ValueError(f'targets[{name!r}] has typed batches inside. Put each at the top level of targets.')
            if (isinstance(value, (list, tuple)) or (isinstance(value, Tensor) and value.ndim)) and len(value) == count:
                others[name] = value
            continue
        if len(value) != count:
            raise ValueError(f'targets[{name!r}] has {len(value)} samples, but there are {count} images.')
        field = _Field(name, value)
        if field.column == name and name not in _COLUMNS.values() and 'mmbatch.Labels' not in lineage(value.kind):
            raise TypeError(f"targets[{name!r}] holds {value.kind.__name__}, which transforms can't move as a target.")
        if field.column in fields:
            raise ValueError(
                f'targets[{fields[field.column].name!r}] and targets[{name!r}] are both {field.column}, and transforms '
                'move one such field. Concatenate them, with Labels that tell them apart.'
            )
        if field.ndim:  # A single label describes the image, and no instance.
            fields[field.column] = field
    return list(fields.values()), others


def _sample(index: int, image: Tensor, fields: Sequence[_Field], others: Mapping[str, Any]) -> BaseDataElement:
    columns = {field.column: field.read(index, (image.shape[-2], image.shape[-1])) for field in fields}
    data = {name: value[index] for name, value in others.items() if getattr(value[index], 'ndim', 0) > 1}
    if _SEMANTIC in columns:
        data[_SEMANTIC] = PixelData(sem_seg=columns.pop(_SEMANTIC)[None])
    counts = {field.name: len(columns[field.column]) for field in fields if field.column in columns}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f'sample {index} has {counts} rows, but each field needs one for each instance. Give a semantic map as an '
            '(H, W) Mask, and a label of the whole image as a single number.'
        )
    return updated(BaseDataElement(), {**data, 'gt_instances': InstanceData(**columns)})
