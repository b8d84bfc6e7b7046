"""Read a preprocessor's output, in either format, as pictures and plain arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement
from torch import Tensor, nn

from ..._errors import InputError
from ..._versions import zip_strict
from ...structures import Size, as_array, is_polygons, stride_of, unflatten
from ...targets import box_corners
from ._toolboxes import as_detectors

_SWAPS_CHANNELS = ('_channel_conversion', 'channel_conversion', 'to_rgb')  # Each toolbox has its own word.


@dataclass
class Cell:
    """One input of the model. Maps have the picture's size."""

    picture: np.ndarray  # RGB, from 0 to 1
    name: str
    prompts: str
    padding: np.ndarray
    regions: np.ndarray  # The instance whose mask shows at each pixel, or else -1.
    classes: np.ndarray | None  # The semantic map.
    boxes: np.ndarray  # (N, 4, 2) corners
    labels: list[str]
    ignored: np.ndarray  # (M, 4, 2) corners
    keypoints: np.ndarray  # (P, 2), the visible ones


def read_cells(
    data: Mapping[str, Any], preprocessor: nn.Module, classes: Sequence[str], toolbox: str | None = None
) -> Iterator[Cell]:
    inputs = data['inputs']
    samples = data['data_samples']
    if not isinstance(inputs, Tensor) or inputs.ndim != 4 or samples is None:
        raise InputError(f'{type(preprocessor).__name__} gives no plain batch of images with targets to show.')
    size = inputs.shape[2], inputs.shape[3]
    paddings = None
    if isinstance(samples, Mapping):
        flat = dict(samples)
        paddings = flat.pop('padding_mask', None)
        samples = unflatten(flat, [size] * len(inputs), BaseDataElement)
    if toolbox:
        samples = [as_detectors(sample, toolbox, size, classes) for sample in samples]
    for index, (image, sample) in enumerate(zip_strict(inputs, samples)):
        truth = sample.get('gt_instances', {})
        prompts = sample.get('texts') or sample.get('text') or ()
        names = classes if isinstance(prompts, str) else prompts or classes
        semantic = sample.get('gt_sem_seg')
        yield Cell(
            picture=_picture(image, preprocessor),
            name=Path(sample.get('img_path', '')).name,
            prompts=prompts if isinstance(prompts, str) else ', '.join(str(text) for text in prompts if text),
            padding=_padding(sample, size) if paddings is None else as_array(paddings[index]),
            regions=_regions(sample, size),
            classes=None if semantic is None else _on_canvas(as_array(semantic.sem_seg)[0], sample, size, 255),
            boxes=_corners(truth),
            labels=_labels(truth, names),
            ignored=_corners(sample.get('ignored_instances', {})),
            keypoints=_keypoints(truth),
        )


def _picture(image: Tensor, preprocessor: nn.Module) -> np.ndarray:
    """Undo the normalisation and the channel swap, taking images to be loaded as BGR."""
    pixels = (image.float() * getattr(preprocessor, 'std', 1) + getattr(preprocessor, 'mean', 0)).numpy()
    if len(pixels) < 3:
        order = [0, 0, 0]
    elif any(getattr(preprocessor, name, False) for name in _SWAPS_CHANNELS):
        order = [0, 1, 2]
    else:
        order = [2, 1, 0]
    brightest = float(pixels.max())
    white = 1 if brightest <= 1 else max(brightest, 255)
    return (pixels[order].transpose(1, 2, 0) / white).clip(0, 1)


def _padding(sample: Any, size: Size) -> np.ndarray:
    if 'padding_mask' in sample:
        return as_array(sample.padding_mask)
    height, width = sample.get('img_shape', size)[:2]
    padding = np.ones(size, bool)
    padding[:height, :width] = False
    return padding


def _on_canvas(values: np.ndarray, sample: Any, size: Size, fill: int) -> np.ndarray:
    """Enlarge a map that is downsampled, and pad one that covers only its own image."""
    own = values.shape[0], values.shape[1]
    stride = stride_of(own, sample.get('img_shape', size)[:2]) or stride_of(own, size) or 1
    large = values.repeat(stride, axis=0).repeat(stride, axis=1)[: size[0], : size[1]]
    canvas = np.full(size, fill)
    canvas[: large.shape[0], : large.shape[1]] = large
    return canvas


def _regions(sample: Any, size: Size) -> np.ndarray:
    if 'gt_panoptic_seg' in sample:
        return _on_canvas(as_array(sample.gt_panoptic_seg.pan_seg)[0], sample, size, 0) - 1
    masks = sample.get('gt_instances', {}).get('masks')
    if masks is None or not len(masks):
        return np.full(size, -1)
    masks = as_array(masks.to_ndarray() if is_polygons(masks) else masks).astype(bool)
    regions = np.full(masks.shape[1:], -1)
    for row in np.argsort(-masks.sum(axis=(1, 2))):  # Small objects on top.
        regions[masks[row]] = row
    return _on_canvas(regions, sample, size, -1)


def _labels(truth: Any, names: Sequence[str]) -> list[str]:
    """A label that has no name shows as its number."""
    labels = as_array(truth.get('labels', [])).tolist()
    return [str(names[label] if 0 <= label < len(names) else label) for label in labels]


def _corners(group: Any) -> np.ndarray:
    boxes = as_array(group.get('bboxes', []))
    return box_corners(boxes) if len(boxes) else np.empty((0, 4, 2))


def _keypoints(truth: Any) -> np.ndarray:
    points = as_array(truth.get('keypoints', np.empty((0, 0, 2))))
    visible = as_array(truth.get('keypoints_visible', points[..., 2:3].min(axis=-1, initial=1)))
    return points[visible.reshape(points.shape[:2]) > 0, :2]
