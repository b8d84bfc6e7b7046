"""Draw a preprocessor's output as a contact sheet. Axes count pixel edges, as boxes do."""

from __future__ import annotations

import math
import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from mmengine.structures import BaseDataElement, InstanceData
from PIL import Image
from torch import Tensor, nn

from .._utils import InputError, zip_strict
from ..lazy.targets import box_corners
from ..structures import Size, as_array, is_polygons, stride_of, unflatten
from ._drawing import Font, hues, white_level

_SWAPS_CHANNELS = ('_channel_conversion', 'channel_conversion', 'to_rgb')  # Each toolbox has its own word.
_IGNORED_CLASS = 255
_PADDING_COLOUR = (1, 0, 1)
_COLUMNS = 4
_INCHES = 4


@dataclass
class Cell:
    """One input of the model. Maps have the image's size."""

    image: np.ndarray  # RGB, from 0 to 1
    name: str
    prompts: str
    padding: np.ndarray
    regions: np.ndarray  # The instance whose mask shows at each pixel, or else -1.
    classes: np.ndarray | None  # The semantic map.
    boxes: np.ndarray  # (N, 4, 2) corners
    labels: list[str]
    numbers: np.ndarray  # (N,), of the classes
    ignored: np.ndarray  # (M, 4, 2) corners
    keypoints: np.ndarray  # (P, 2), the visible ones
    limbs: np.ndarray  # (L, 2, 2), the ends of the skeleton's links between visible keypoints


def read_cells(
    data: Mapping[str, Any],
    preprocessor: nn.Module,
    classes: Sequence[str],
    toolbox: str | None = None,
    skeleton: Sequence[Sequence[int]] = (),
) -> Iterator[Cell]:
    """Yield a cell for each image in a preprocessor's output. ``skeleton`` has the pairs of keypoints to link."""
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
        samples = [_as_detection_sample(sample, toolbox, size, classes) for sample in samples]
    for index, (image, sample) in enumerate(zip_strict(inputs, samples)):
        truth = sample.get('gt_instances', {})
        prompts = sample.get('texts') or sample.get('text') or ()
        names = classes if isinstance(prompts, str) else prompts or classes
        semantic = sample.get('gt_sem_seg')
        keypoints, limbs = _keypoints_and_limbs(truth, skeleton)
        yield Cell(
            image=_denormalised(image, preprocessor),
            name=Path(sample.get('img_path', '')).name,
            prompts=prompts if isinstance(prompts, str) else ', '.join(str(text) for text in prompts if text),
            padding=_padding(sample, size) if paddings is None else as_array(paddings[index]),
            regions=_regions(sample, size),
            classes=None
            if semantic is None
            else _on_canvas(as_array(semantic.sem_seg)[0], sample, size, _IGNORED_CLASS),
            boxes=_corners(truth),
            labels=_labels(truth, names),
            numbers=_class_numbers(truth, names, classes),
            ignored=_corners(sample.get('ignored_instances', {})),
            keypoints=keypoints,
            limbs=limbs,
        )


def _as_detection_sample(sample: Any, toolbox: str, size: Size, classes: Sequence[str]) -> BaseDataElement:
    """Return what can be shown of another toolbox's sample, in the fields of a detector's.

    Only mmseg keeps ``img_shape`` up to date, so the others' images are taken to fill the input of ``size``.
    """
    shown = BaseDataElement(metainfo={'img_path': sample.get('img_path', ''), 'img_shape': size})
    if toolbox == 'mmseg' and 'gt_sem_seg' in sample:
        shown.set_metainfo({'img_shape': tuple(sample.img_shape)})
        shown.gt_sem_seg = BaseDataElement(sem_seg=sample.gt_sem_seg.data)
    if 'keypoints' in sample.get('gt_instances', ()):
        shown.gt_instances = _people(sample.gt_instances)
    if 'gt_label' in sample:
        labels = as_array(sample.gt_label).ravel().tolist()
        shown.text = ', '.join(str(classes[label] if label < len(classes) else label) for label in labels)
    return shown


def _people(instances: Any) -> InstanceData:
    people = InstanceData(keypoints=instances.get('transformed_keypoints', instances.keypoints))
    if 'keypoints_visible' in instances:
        visible = instances.keypoints_visible
        people.keypoints_visible = visible if visible.ndim == 2 else visible[..., 0]  # Beside it may stand a weight.
    return people


def _denormalised(image: Tensor, preprocessor: nn.Module) -> np.ndarray:
    """Undo the normalisation and the channel swap, taking images to be loaded as BGR."""
    pixels = (image.float() * getattr(preprocessor, 'std', 1) + getattr(preprocessor, 'mean', 0)).numpy()
    if len(pixels) < 3:
        order = [0, 0, 0]
    elif any(getattr(preprocessor, name, False) for name in _SWAPS_CHANNELS):
        order = [0, 1, 2]
    else:
        order = [2, 1, 0]
    return (pixels[order].transpose(1, 2, 0) / white_level(pixels)).clip(0, 1)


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
    """Return the name of each instance's class, or its number if it has no name."""
    labels = as_array(truth.get('labels', [])).tolist()
    return [str(names[label] if 0 <= label < len(names) else label) for label in labels]


def _class_numbers(truth: Any, names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Return the number of each instance's class. Labels that index shuffled prompts go by their text."""
    labels = as_array(truth.get('labels', [])).astype(int)
    if names is classes:
        return labels
    places = {str(name): number for number, name in enumerate(classes)}
    return np.array([places.get(name, zlib.crc32(ascii(name).encode())) for name in _labels(truth, names)], np.int64)


def _corners(group: Any) -> np.ndarray:
    boxes = as_array(group.get('bboxes', []))
    return box_corners(boxes) if len(boxes) else np.empty((0, 4, 2))


def _keypoints_and_limbs(truth: Any, skeleton: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    points = as_array(truth.get('keypoints', np.empty((0, 0, 2))))
    visible = as_array(truth.get('keypoints_visible', points[..., 2:3].min(axis=-1, initial=1)))
    visible = visible.reshape(points.shape[:2]) > 0
    links = np.array([link for link in skeleton if max(link) < points.shape[1]], int).reshape(-1, 2)
    return points[visible, :2], points[:, links, :2][visible[:, links].all(axis=2)]


def _colours(cell: Cell, instances: np.ndarray) -> np.ndarray:
    """Return the colours of these instances' classes, as ``predict`` has them. Without labels, each has its own."""
    is_labelled = instances.max(initial=-1) < len(cell.numbers)
    return hues(cell.numbers[instances] if is_labelled else instances)


def _painted(cell: Cell) -> np.ndarray:
    """Return the image with its maps and masks tinted, and its padding striped."""
    picture = cell.image.copy()
    if cell.classes is not None:
        known = cell.classes != _IGNORED_CLASS
        picture[known] += (hues(cell.classes[known]) - picture[known]) * 0.25
    covered = cell.regions >= 0
    picture[covered] += (_colours(cell, cell.regions[covered]) - picture[covered]) * 0.45
    rows, columns = np.indices(cell.padding.shape)
    stripe = max(max(cell.padding.shape) // 100, 1)
    picture[cell.padding & ((rows + columns) // stripe % 4 == 0)] = _PADDING_COLOUR
    return picture


def _draw_cell(axes: Axes, cell: Cell, font: Font, with_names: bool) -> None:
    height, width = cell.image.shape[:2]
    colours = _colours(cell, np.arange(len(cell.boxes)))
    axes.imshow(_painted(cell), extent=(0, width, height, 0))
    axes.add_collection(PolyCollection(list(cell.boxes), facecolors='none', edgecolors=colours, linewidths=1))
    axes.add_collection(PolyCollection(list(cell.ignored), facecolors='none', edgecolors='white', linestyles='--'))
    axes.add_collection(LineCollection(list(cell.limbs), colors='yellow', linewidths=1))
    x, y = cell.keypoints.T
    axes.scatter(x, y, s=8, c='white', edgecolors='black', linewidths=0.5, zorder=3)
    for (left, top), label, colour in zip(cell.boxes[:, 0], cell.labels if with_names else (), colours):
        plate = {'facecolor': 'black', 'edgecolor': 'none', 'alpha': 0.6, 'pad': 0.5}
        axes.text(left, top, font.legible(label), color=(colour + 1) / 2, size=6, va='top', bbox=plate, clip_on=True)
    axes.set(xlim=(0, width), ylim=(height, 0))
    heading = f'{font.legible(cell.name)[-48:]}  {height}x{width}'
    prompts = ', '.join(map(font.legible, cell.prompts.split(', ')))
    axes.set_title('\n'.join([heading, *textwrap.wrap(prompts, 64, max_lines=2)]), size=7)


def render_sheet(cells: Sequence[Cell], classes: Sequence[str], with_names: bool = True) -> Image.Image:
    texts = [text for cell in cells for text in (cell.name, cell.prompts, *cell.labels)]
    font = Font(classes if with_names else (), texts)
    columns = min(_COLUMNS, len(cells))
    rows = math.ceil(len(cells) / columns)
    tallest = min(max(cell.image.shape[0] / cell.image.shape[1] for cell in cells), 1.5)
    figure = Figure((columns * _INCHES, rows * (_INCHES * tallest + 0.4)), dpi=100, layout='constrained')
    canvas = FigureCanvasAgg(figure)
    with font.in_matplotlib():
        for index, cell in enumerate(cells, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.set_axis_off()
            _draw_cell(axes, cell, font, with_names)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert('RGB')
