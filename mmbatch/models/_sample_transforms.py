"""The transforms for a plain PyTorch dataset: one ``(image, target)`` in, and one out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .._versions import tree_leaves
from ..plan import Move, Source
from ..recipes import Recipe, TargetReader, TypedSample, WorkerContext, is_typed
from ..render import Unrendered, UnrenderedPlanes, render_array
from ..targets import Scene
from ..transforms import TransformConfig
from ..transport import Pool
from ._images import ImageWriter, PixelRange, in_dtype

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
        if len(sample) == 1 and isinstance(sample[0], (tuple, list)):  # As v2.Compose hands on a pair.
            sample = tuple(sample[0])
        if len(sample) not in (1, 2):
            raise TypeError(f'SampleTransforms takes an image and a dict of targets, but got {len(sample)} values.')
        image = sample[0]
        target = sample[1] if len(sample) == 2 else None

        source, dtype = _read_image(image)
        self._range.learn([source])
        (values,), columns = self._reader.read(_as_one_sample(target), 1)
        typed = TypedSample(source, dtype, values, columns, self._flip_indices, self._range.is_unit)
        (scene,) = self._recipe.run([typed.scene], _Context(typed.scene, self.training))

        if target is not None:
            target = {**target, **typed.fields_of(scene, scene.size)}
        image = self._render(scene, image)
        return image if len(sample) == 1 else (image, target)

    def _render(self, scene: Scene, like: Any) -> Any:
        if self._normalises or isinstance(like, Tensor):
            return self._tensor(scene, like)
        array = render_array(scene.picture)
        dtype = like.dtype if isinstance(like, np.ndarray) else np.asarray(like.crop((0, 0, 1, 1))).dtype
        if array.dtype != dtype and dtype.kind in 'iu':
            array = np.rint(array).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        array = array.astype(dtype, copy=False)
        if scene.channels == 1 and getattr(like, 'ndim', 2) == 2:
            array = array[..., 0]
        return array if isinstance(like, np.ndarray) else Image.fromarray(array)

    def _tensor(self, scene: Scene, like: Any) -> Tensor:
        device = like.device if isinstance(like, Tensor) else _CPU
        if not self._normalises and scene.dtype == torch.uint8 and device == _CPU:
            pixels = UnrenderedPlanes(Unrendered(scene.picture, scene.channels, np.dtype(np.uint8)), self._pool).make()
        else:
            normalization = self._range.fitted(self._images.normalization(scene.channels, None))
            (pixels,) = self._images.write([scene], scene.size, normalization, device, 'auto')
            if not self._normalises:
                pixels = in_dtype(pixels, like.dtype)
        if isinstance(like, Tensor):
            pixels = pixels.as_subclass(type(like))
            vars(pixels).update(vars(like))
        return pixels


class _Context(WorkerContext):
    """A worker's, in which moves join as they do in ``BatchTransforms``."""

    def __init__(self, entered: Scene, training: bool) -> None:
        # A DataLoader seeds torch anew for each worker and each epoch.
        seed = int(torch.randint(2**62, ())) if training else 0
        super().__init__(entered, np.random.default_rng(seed), find_partners=lambda mixer, context: None)
        self.training = training

    def maps_back(self, scene: Scene) -> bool:
        return not self.training

    def before_move(self, scene: Scene, move: Move) -> Scene:
        return scene


def _read_image(image: Any) -> tuple[Source, torch.dtype]:
    if isinstance(image, Tensor) and image.ndim == 3 and image.numel():
        return Source(image.as_subclass(Tensor)), image.dtype
    is_pil = isinstance(image, Image.Image)
    if is_pil and image.mode not in _PIL_MODES:
        raise ValueError(f"SampleTransforms can't resample a PIL image of mode {image.mode}. Call its convert('RGB').")
    array = np.asarray(image) if is_pil else image
    if not isinstance(array, np.ndarray) or array.ndim not in (2, 3) or not array.size:
        found = f'{type(image).__name__} {tuple(getattr(image, "shape", ())) or ""}'.strip()
        raise TypeError(f'SampleTransforms takes a PIL image, an (H, W, C) array or a (C, H, W) tensor, not a {found}.')
    source = Source(np.atleast_3d(array), own=is_pil)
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
