"""Detection on one large image: cut it, run a detector on the views, map their results back and merge them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable, List, Sequence

import numpy as np
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from torch import Tensor

from .._versions import zip_strict
from ..plan import Projection, TileGrid
from ..structures import Size, fields, is_box_type, updated
from ..targets import cat_columns, clip_boxes, select_rows
from ._masks import Patch, joined, run_lengths
from ._matching import Detections
from ._merging import merge
from ._views import fitted, view

Detect = Callable[[List[Tensor], List[Any]], Sequence[Any]]
"""Takes images and their samples, and returns samples with ``pred_instances`` in the frame of ``ori_shape``."""

MAX_MASK_BYTES = 2**34

# Metainfo that is true of the image, but not of its tiles. CenterNet's head always reads `border`.
_OF_THE_IMAGE = ('instances', 'pad_param', 'homography_matrix', 'pad_shape', 'batch_input_shape')
_OF_A_TILE = {'scale_factor': (1.0, 1.0), 'border': (0, 0, 0, 0)}


@dataclass
class Tiler:
    """See :class:`TiledDetector` for the settings."""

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
        windows = self.grid.windows(size, name)
        self._check(sample, name, len(windows), len(image), fill)
        shown = np.minimum(size, self.grid.size) * self.input_size / self.grid.size
        contents = [(max(round(shown[0]), 1), max(round(shown[1]), 1))] * len(windows)
        if self.whole_image and len(windows) > 1:
            windows = np.vstack([windows, (0, 0, *size[::-1])])
            contents.append(fitted(size, self.input_size))

        parts = []
        results = self._run(image, sample, windows, contents, detect, fill)
        for result, (left, top, right, bottom), content in zip_strict(results, windows.tolist(), contents):
            part = self._read(result, name)
            part['bboxes'] = clip_boxes(part['bboxes'], content)
            place = Projection.scaling(size, (right - left) / content[1], (bottom - top) / content[0], left, top)
            parts.append(_moved(part, place))
        views = np.arange(len(parts)).repeat([len(part['scores']) for part in parts])
        # A view that found nothing may lack some fields.
        parts = [part for part in parts if len(part['scores'])] or parts[:1]
        columns = {key: cat_columns([part[key] for part in parts]) for key in parts[0]}
        valid = _have_area(columns['bboxes']) & (columns['scores'] >= self.score_thr)
        if not valid.all():
            columns, views = _select(columns, np.flatnonzero(valid)), views[valid]

        pixel = max(self.grid.size[0] / self.input_size[0], self.grid.size[1] / self.input_size[1])
        patches = columns.pop('masks', None)
        found = Detections(columns['bboxes'], columns['scores'], columns['labels'], views, windows, pixel, patches)
        merged = merge(found, self.match_thr)
        columns = {**_select(columns, merged.leaders), 'bboxes': merged.boxes, 'scores': merged.scores}
        back = _to_original(sample, size) if rescale else Projection.scaling(size)
        columns = _moved(columns, back)
        columns['bboxes'] = clip_boxes(columns['bboxes'], back.size)
        kept = np.flatnonzero(_have_area(columns['bboxes']))[: self.max_per_img]
        result = {
            key: torch.from_numpy(c) if isinstance(c, np.ndarray) else c for key, c in _select(columns, kept).items()
        }
        if patches is not None:
            pieces: dict[int, list[Patch]] = {number: [] for number in kept.tolist()}
            for patch, number in zip_strict(patches, merged.objects.tolist()):
                if number in pieces:
                    pieces[number].append(patch.moved(back))
            result['masks'] = self._masks(list(pieces.values()), back.size, name)
        return InstanceData(**result)

    def _check(self, sample: Any, name: str, tiles: int, channels: int, fill: float | Sequence[float]) -> None:
        if 'proposals' in sample:
            raise ValueError(f"mmbatch.TiledDetector can't tile the proposals of {name}. Use a detector with an RPN.")
        if np.size(fill) not in (1, channels):
            raise ValueError(f'mmbatch.TiledDetector: {name} has {channels} channels, but pad_val is {fill}.')
        # Halving a scene may be meant, to save time.
        if max(sample.get('scale_factor', (1,))) < (1 if tiles == 1 else 0.49):
            warnings.warn(
                'mmbatch.TiledDetector got an image that the pipeline has shrunk to a single tile, or by more than '
                'half. Remove Resize and Pad from the pipelines of val_dataloader and test_dataloader, and from '
                'tta_pipeline.',
                stacklevel=1,
            )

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
        # Padding counts as image, since the heads of YOLOv5-Ins and YOLACT stretch their whole input to `ori_shape`.
        blank = updated(
            type(sample)(), None, {**meta, **_OF_A_TILE, **dict.fromkeys(['ori_shape', 'img_shape'], self.input_size)}
        )
        for start in range(0, len(windows), self.chunk_size):
            stop = start + self.chunk_size
            chunk = list(zip_strict(windows[start:stop].tolist(), contents[start:stop]))
            yield from detect(
                [view(image, window, content, self.input_size, fill) for window, content in chunk],
                [updated(blank) for _ in chunk],
            )

    def _read(self, result: BaseDataElement, name: str) -> dict[str, Any]:
        """Return the fields of a view's instances as arrays and lists, with patches for masks."""
        data = fields(result)
        maps = [key for key, value in data.items() if isinstance(value, PixelData)]
        found = fields(data['pred_instances']) if 'pred_instances' in data else {}
        columns = {key: _on_host(value) for key, value in found.items()}
        if maps or not {'bboxes', 'scores', 'labels'} <= columns.keys() or columns['bboxes'].shape[1:] != (4,):
            shapes = {key: getattr(column, 'shape', 'a list') for key, column in columns.items()}
            raise ValueError(
                'mmbatch.TiledDetector merges instances with upright bboxes, scores and labels, but no rotated boxes '
                f'and no semantic or panoptic maps. For {name} the detector gave {maps or shapes}.'
            )
        if 'masks' in columns:
            columns['masks'] = [Patch.of(mask) for mask in np.ascontiguousarray(columns['masks'], bool)]
            if len(columns['bboxes']) and not columns['bboxes'].any():  # SOLO leaves its boxes at zero.
                columns['bboxes'] = np.array([patch.bounds for patch in columns['masks']], np.float32)
        return columns

    def _masks(self, objects: list[list[Patch]], size: Size, name: str) -> Any:
        if self.rle_masks:
            return [run_lengths(*joined(patches, size), size) for patches in objects]
        if (count := len(objects) * math.prod(size)) > MAX_MASK_BYTES:
            raise ValueError(
                f'mmbatch.TiledDetector: the {len(objects)} masks of {name} would take {count / 2**30:.0f} GiB, and '
                f'the limit is {MAX_MASK_BYTES / 2**30:.0f}. Set rle_masks=True, or score_thr or max_per_img.'
            )
        masks = np.zeros((len(objects), *size), bool)
        for mask, patches in zip_strict(masks, objects):
            part, left, top = joined(patches, size)
            mask[top : top + part.shape[0], left : left + part.shape[1]] = part
        return torch.from_numpy(masks)


def _to_original(sample: Any, size: Size) -> Projection:
    """Return the way back through the pipeline's resize and padding."""
    x, y = map(float, sample.get('scale_factor', (1, 1))[:2])
    top, _, left, _ = map(float, sample.get('pad_param', sample.get('border', (0, 0, 0, 0))))
    height, width = sample.get('ori_shape', (round(size[0] / y), round(size[1] / x)))[:2]
    return Projection.scaling((int(height), int(width)), 1 / x, 1 / y, -left / x, -top / y)


def _on_host(column: Any) -> Any:
    if isinstance(column, Tensor):  # Half precision can't hold a position in a large image.
        return (column.float() if column.dtype in (torch.float16, torch.bfloat16) else column).numpy(force=True)
    return _on_host(column.tensor) if is_box_type(column) else column


def _select(columns: dict[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {key: select_rows(column, rows) for key, column in columns.items()}


def _moved(columns: dict[str, Any], move: Projection) -> dict[str, Any]:
    """Move everything that has a position."""
    moved = {**columns, 'bboxes': move.boxes(columns['bboxes'])}
    if len(columns.get('keypoints', ())):
        moved['keypoints'] = keypoints = columns['keypoints'].copy()
        keypoints[..., :2] = move.points(keypoints[..., :2])
    if 'masks' in columns:
        moved['masks'] = [patch.moved(move) for patch in columns['masks']]
    return moved


def _have_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] < boxes[:, 2]) & (boxes[:, 1] < boxes[:, 3])
