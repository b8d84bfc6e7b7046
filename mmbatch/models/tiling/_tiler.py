"""Detection on one large image: cut it into views, run a detector on them, and map its results back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable, List, Sequence

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor

from ..._utils import InputError, zip_strict
from ...lazy.backends import Normalization, render
from ...lazy.plan import Projection, SourceImage, TileGrid, Warped
from ...lazy.targets import cat_columns, clip_boxes, select_rows
from ...ops import fit_masks
from ...structures import Shape4D, Size, fields, is_box_type, updated
from ._masks import ScaledCrop, joined, run_lengths
from ._matching import Detections
from ._merging import merge

_BLOCK = 2048  # A renderer may copy what it reads, so it gets at most about this square of the image at a time.

Detect = Callable[[List[Tensor], List[Any]], Sequence[Any]]
"""Takes images and their samples, and returns samples with ``pred_instances`` in the frame of ``ori_shape``."""

MAX_MASK_BYTES = 2**34
_REMEDY = 'Remove Resize and Pad from the pipelines of val_dataloader and test_dataloader, and from tta_pipeline.'

# Metainfo that is true of the image, but not of its tiles. CenterNet's head always reads `border`.
_OF_THE_IMAGE = ('instances', 'pad_param', 'homography_matrix', 'pad_shape', 'batch_input_shape')
_OF_A_TILE = {'scale_factor': (1.0, 1.0), 'border': (0, 0, 0, 0)}


@dataclass
class Tiler:
    """Cuts an image into views, and merges what a detector finds in them. :class:`TiledDetector` has the settings."""

    grid: TileGrid
    input_size: Size
    chunk_size: int = 8
    whole_image: bool = False
    match_thr: float = 0.5
    score_thr: float = 0.0
    max_per_img: int | None = None
    rle_masks: bool = False

    def detect(
        self, image: Tensor, sample: Any, name: str, detect: Detect, fill: float | Sequence[float], rescale: bool = True
    ) -> InstanceData:
        """Return the instances in a ``(C, H, W)`` image, on the CPU. ``rescale`` maps them to ``ori_shape``."""
        size = image.shape[1], image.shape[2]
        tiles = self.grid.windows(size, name)
        self._check_sample(sample, name, len(image), fill)
        self._check_resizing(image, sample, name)
        windows, contents = self._views(tiles, size)
        results = self._run(image, sample, windows, contents, detect, fill)
        parts = [
            _placed(self._read(result, name), window, content, size)
            for result, window, content in zip_strict(results, windows.tolist(), contents)
        ]
        columns, views = self._gather(parts)

        crops = columns.pop('masks', None)
        pixel = max(self.grid.size[0] / self.input_size[0], self.grid.size[1] / self.input_size[1])
        found = Detections(columns['bboxes'], columns['scores'], columns['labels'], views, windows, pixel, crops)
        merged = merge(found, self.match_thr)
        columns = _select(columns, merged.leaders)
        columns.update(bboxes=merged.boxes, scores=merged.scores)

        back = _to_original(sample, size) if rescale else Projection.scaling(size)
        columns = _warped(columns, back)
        columns['bboxes'] = clip_boxes(columns['bboxes'], back.size)
        kept = np.flatnonzero(_have_area(columns['bboxes']))[: self.max_per_img]
        result = {key: _as_tensor(column) for key, column in _select(columns, kept).items()}
        if crops is not None:
            pieces: dict[int, list[ScaledCrop]] = {number: [] for number in kept.tolist()}
            for crop, number in zip_strict(crops, merged.objects.tolist()):
                if number in pieces:
                    pieces[number].append(crop.warped(back))
            result['masks'] = self._masks(list(pieces.values()), back.size, name)
        return InstanceData(**result)

    def _views(self, tiles: np.ndarray, size: Size) -> tuple[np.ndarray, list[Size]]:
        """Return the window of each view, and its content: the size that the window has in the model's input."""
        content_height, content_width = np.minimum(size, self.grid.size) * self.input_size / self.grid.size
        content = max(round(content_height), 1), max(round(content_width), 1)
        contents = [content] * len(tiles)
        if not self.whole_image or len(tiles) == 1:
            return tiles, contents
        height, width = size
        return np.vstack([tiles, (0, 0, width, height)]), [*contents, _fitted(size, self.input_size)]

    def _gather(self, parts: list[dict[str, Any]]) -> tuple[dict[str, Any], np.ndarray]:
        """Return the detections of all views that are worth merging, and the number of each one's view."""
        views = np.arange(len(parts)).repeat([len(part['scores']) for part in parts])
        filled = [part for part in parts if len(part['scores'])]  # A view that found nothing may lack some fields.
        if not filled:
            filled = parts[:1]
        columns = {key: cat_columns([part[key] for part in filled]) for key in filled[0]}
        valid = _have_area(columns['bboxes']) & (columns['scores'] >= self.score_thr)
        if valid.all():
            return columns, views
        return _select(columns, np.flatnonzero(valid)), views[valid]

    def _check_sample(self, sample: Any, name: str, channels: int, fill: float | Sequence[float]) -> None:
        if 'proposals' in sample:
            raise InputError(f"mmbatch.TiledDetector can't tile the proposals of {name}. Use a detector with an RPN.")
        if np.size(fill) not in (1, channels):
            raise InputError(f'mmbatch.TiledDetector: {name} has {channels} channels, but pad_val is {fill}.')

    def _check_resizing(self, image: Tensor, sample: Any, name: str) -> None:
        """Raise unless the sample tells the way back to its file, and the pipeline has left something to tile."""
        if 'ori_shape' not in sample:
            return
        size = image.shape[1], image.shape[2]
        original = tuple(map(int, sample.ori_shape[:2]))
        if not (_agrees_with_scale(image, sample) if 'scale_factor' in sample else original == size):
            raise InputError(
                f'mmbatch.TiledDetector: the pipeline has turned {name} from the (height, width) {original} to {size}, '
                f"and no scale_factor and pad_param in PackDetInputs' meta_keys say how, so its boxes would be "
                f'misplaced. {_REMEDY}'
            )

        # Halving an image may be meant, to save time. So may any one view of test-time augmentation, which has 'flip'.
        is_one_tile_now = self._fits_a_tile(size) and not self._fits_a_tile(original) and 'flip' not in sample
        if is_one_tile_now or max(sample.get('scale_factor', (1,))) < 0.49:
            raise InputError(
                f'mmbatch.TiledDetector: the pipeline has shrunk {name} from the (height, width) {original} to {size}, '
                f'which loses what tiling is for. {_REMEDY} To run on shrunk tiles, set tile_size above input_size.'
            )

    def _fits_a_tile(self, size: Sequence[int]) -> bool:
        return size[0] <= self.grid.size[0] and size[1] <= self.grid.size[1]

    def _run(
        self,
        image: Tensor,
        sample: Any,
        windows: np.ndarray,
        contents: list[Size],
        detect: Detect,
        fill: float | Sequence[float],
    ) -> Iterator[Any]:
        meta = {key: value for key, value in sample.metainfo_items() if key not in _OF_THE_IMAGE}
        meta.update(_OF_A_TILE)
        # Padding counts as image, since the heads of YOLOv5-Ins and YOLACT stretch their whole input to `ori_shape`.
        meta.update(ori_shape=self.input_size, img_shape=self.input_size)
        blank = updated(type(sample)(), None, meta)
        for start in range(0, len(windows), self.chunk_size):
            stop = start + self.chunk_size
            chunk = zip_strict(windows[start:stop].tolist(), contents[start:stop])
            images = [_view(image, window, content, self.input_size, fill) for window, content in chunk]
            yield from detect(images, [updated(blank) for _ in images])

    def _read(self, result: BaseDataElement, name: str) -> dict[str, Any]:
        """Return the fields of a view's instances as arrays and lists, with crops for masks."""
        data = fields(result)
        maps = [key for key, value in data.items() if isinstance(value, PixelData)]
        found = fields(data['pred_instances']) if 'pred_instances' in data else {}
        if isinstance(found.get('masks'), Tensor):
            found = {**found, 'masks': fit_masks(found['masks'], self.input_size, name=name)}
        columns = {key: _on_host(value) for key, value in found.items()}
        has_upright_boxes = {'bboxes', 'scores', 'labels'} <= columns.keys() and columns['bboxes'].shape[1:] == (4,)
        if maps or not has_upright_boxes:
            shapes = {key: getattr(column, 'shape', 'a list') for key, column in columns.items()}
            raise InputError(
                'mmbatch.TiledDetector merges instances with upright bboxes, scores and labels, but no rotated boxes '
                f'and no semantic or panoptic maps. For {name} the detector gave {maps or shapes}.'
            )
        if 'masks' in columns:
            columns['masks'] = [ScaledCrop.of(mask) for mask in np.ascontiguousarray(columns['masks'], bool)]
            if len(columns['bboxes']) and not columns['bboxes'].any():  # SOLO leaves its boxes at zero.
                columns['bboxes'] = np.array([crop.bounds for crop in columns['masks']], np.float32)
        return columns

    def _masks(self, objects: list[list[ScaledCrop]], size: Size, name: str) -> Any:
        if self.rle_masks:
            return [run_lengths(*joined(crops, size), size) for crops in objects]
        nbytes = len(objects) * math.prod(size)
        if nbytes > MAX_MASK_BYTES:
            raise InputError(
                f'mmbatch.TiledDetector: the {len(objects)} masks of {name} would take {nbytes / 2**30:.0f} GiB, and '
                f'the limit is {MAX_MASK_BYTES / 2**30:.0f}. Set rle_masks=True, or score_thr or max_per_img.'
            )
        masks = np.zeros((len(objects), *size), bool)
        for mask, crops in zip_strict(masks, objects):
            part, left, top = joined(crops, size)
            mask[top : top + part.shape[0], left : left + part.shape[1]] = part
        return torch.from_numpy(masks)


def _fitted(size: Size, within: Size) -> Size:
    """Return the largest size of the same proportions that fits."""
    factor = min(within[0] / size[0], within[1] / size[1])
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _view(image: Tensor, window: Sequence[int], content: Size, size: Size, fill: float | Sequence[float]) -> Tensor:
    """Return a window of a ``(C, H, W)`` image, resized to ``content`` and padded to ``size`` if it must be."""
    left, top, right, bottom = window
    pixels = image[:, top:bottom, left:right]
    if pixels.shape[1:] != content:
        pixels = _resized(pixels, content)
    if content == size:
        return pixels
    padded = pixels.new_empty(len(pixels), *size)
    padded[:] = torch.tensor(fill).view(-1, 1, 1)
    padded[:, : content[0], : content[1]] = pixels
    return padded


def _resized(image: Tensor, size: Size) -> Tensor:
    channels = len(image)
    out = torch.empty(1, channels, *size, dtype=torch.float32, device=image.device)
    unchanged = Normalization(tuple(range(channels)), (0.0,) * channels, (1.0,) * channels)
    y_scale = size[0] / image.shape[1]
    x_scale = size[1] / image.shape[2]
    largest_block = Shape4D(height=math.ceil(_BLOCK * y_scale), width=math.ceil(_BLOCK * x_scale))
    for start, block in Shape4D(1, *size).tiles(largest_block):
        end = start + block
        # The part of the image that the block shows, and one pixel more on each side to interpolate with.
        top = max(int(start.height / y_scale) - 1, 0)
        left = max(int(start.width / x_scale) - 1, 0)
        bottom = math.ceil(end.height / y_scale) + 1
        right = math.ceil(end.width / x_scale) + 1
        x_shift = left * x_scale - start.width
        y_shift = top * y_scale - start.height
        block_from_part = Projection.scaling((block.height, block.width), x_scale, y_scale, x_shift, y_shift)
        resized = Warped(SourceImage(image[:, top:bottom, left:right]), block_from_part, None)
        render([resized], unchanged, out[..., start.height : end.height, start.width : end.width])
    return out[0]


def _placed(columns: dict[str, Any], window: Sequence[int], content: Size, size: Size) -> dict[str, Any]:
    """Move a view's detections from the model's input to the image, which is of ``size``."""
    left, top, right, bottom = window
    height, width = content
    image_from_input = Projection.scaling(size, (right - left) / width, (bottom - top) / height, left, top)
    return _warped({**columns, 'bboxes': clip_boxes(columns['bboxes'], content)}, image_from_input)


def _scale_and_offset(sample: Any) -> tuple[float, float, float, float]:
    """Return by what the pipeline has scaled x and y, and the padding that it has put to the left and above."""
    x_scale, y_scale = map(float, sample.get('scale_factor', (1, 1))[:2])
    top, _, left, _ = map(float, sample.get('pad_param', sample.get('border', (0, 0, 0, 0))))
    return x_scale, y_scale, left, top


def _agrees_with_scale(image: Tensor, sample: Any) -> bool:
    """Whether the scaled file ends within ``image``, and only flat padding follows it."""
    x_scale, y_scale, left, top = _scale_and_offset(sample)
    bottom = round(top + sample.ori_shape[0] * y_scale)
    right = round(left + sample.ori_shape[1] * x_scale)
    if bottom > image.shape[1] + 1 or right > image.shape[2] + 1:
        return False
    margins = image[:, bottom + 1 :], image[:, :, right + 1 :]
    return all(bool((margin == margin[:, :1, :1]).all()) for margin in margins)


def _to_original(sample: Any, size: Size) -> Projection:
    """Return the way back through the pipeline's resize and padding."""
    x_scale, y_scale, left, top = _scale_and_offset(sample)
    unscaled = round(size[0] / y_scale), round(size[1] / x_scale)
    height, width = sample.get('ori_shape', unscaled)[:2]
    return Projection.scaling((int(height), int(width)), 1 / x_scale, 1 / y_scale, -left / x_scale, -top / y_scale)


def _on_host(column: Any) -> Any:
    if is_box_type(column):
        column = column.tensor
    if not isinstance(column, Tensor):
        return column
    if column.dtype in (torch.float16, torch.bfloat16):  # Half precision can't hold a position in a large image.
        column = column.float()
    return column.numpy(force=True)


def _as_tensor(column: Any) -> Any:
    return torch.from_numpy(column) if isinstance(column, np.ndarray) else column


def _select(columns: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {key: select_rows(column, rows) for key, column in columns.items()}


def _warped(columns: dict[str, Any], warp: Projection) -> dict[str, Any]:
    """Return the columns with a warp applied to all that have a position."""
    warped = {**columns, 'bboxes': warp.boxes(columns['bboxes'])}
    if len(columns.get('keypoints', ())):
        keypoints = columns['keypoints'].copy()
        keypoints[..., :2] = warp.points(keypoints[..., :2])
        warped['keypoints'] = keypoints
    if 'masks' in columns:
        warped['masks'] = [crop.warped(warp) for crop in columns['masks']]
    return warped


def _have_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] < boxes[:, 2]) & (boxes[:, 1] < boxes[:, 3])
