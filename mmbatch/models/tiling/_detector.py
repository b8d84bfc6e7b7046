"""Any detector, with tiled validation and inference."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS as ALL_MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..._utils import zip_strict
from ...collate import read_batch
from ...lazy.plan import TileGrid, size_pair
from ...registry import MODELS
from ...structures import describe, fields, is_box_type, updated
from ._tiler import Detect, Tiler

_NAME = 'mmbatch.TiledDetector'


@MODELS.register_module()
class TiledDetector(nn.Module):
    """A detector that predicts tile by tile, and merges what it finds. It trains as it always did.

    The result is an instance of the detector's own class too, with the same attributes and ``state_dict``. So
    checkpoints pass between the two in both directions, and hooks find ``bbox_head`` where they expect it. Any data
    preprocessor will do.

    Predictions come on the CPU, by falling score. Fields other than boxes, masks and keypoints are those of an
    object's best detection.

    Args:
        detector: The detector's type, or its config. Keywords not listed here are added to that config. mmdet's
            ``init_detector`` reads ``model.backbone``, so it needs the type.
        tile_size: One number, or ``(height, width)``, in pixels of the image.
        overlap: Of neighbouring tiles: a share of the tile below 1, or whole pixels. One value, or ``(height, width)``.
        input_size: Resize each tile to this, ``(height, width)``. It must suit the model's stride.
        chunk_size: How many tiles the detector gets at a time.
        whole_image: Also run on the whole image, shrunk to fit the input, to find objects larger than a tile.
        match_thr: How far two detections must agree, on what both of their tiles show, to be one object.
        score_thr: Drop detections with a lower score before merging.
        max_per_img: Keep only so many objects, the best. The detector's own limit applies to each tile.
        rle_masks: Return masks as a list in COCO's run-length encoding, and not as an ``(N, H, W)`` tensor.
            ``CocoMetric`` reads those, and mmdet's visualiser doesn't.
        pad_val: Fills the input around a smaller image, before normalisation. The detector takes it for image.
    """

    data_preprocessor: nn.Module

    def __init__(
        self,
        detector: str | type | Mapping[str, Any],
        tile_size: int | Sequence[int],
        overlap: float | Sequence[float] = 0.2,
        *,
        input_size: int | Sequence[int] | None = None,
        chunk_size: int = 8,
        whole_image: bool = False,
        match_thr: float = 0.5,
        score_thr: float = 0.0,
        max_per_img: int | None = None,
        rle_masks: bool = False,
        pad_val: float | Sequence[float] = 114,
        **settings: Any,
    ) -> None:
        grid = TileGrid(_NAME, tile_size, overlap)
        input_size = grid.size if input_size is None else size_pair(_NAME, 'input_size', input_size)
        _check_count('chunk_size', chunk_size)
        if max_per_img is not None:
            _check_count('max_per_img', max_per_img)
        if not 0 < match_thr <= 1:
            raise ValueError(f'{_NAME}: match_thr must be above 0 and at most 1, but got {match_thr!r}.')
        if not 0 <= score_thr <= 1:
            raise ValueError(f'{_NAME}: score_thr must be from 0 to 1, but got {score_thr!r}.')
        config = detector if isinstance(detector, Mapping) else {'type': detector}
        built = ALL_MODELS.build({**config, **settings})
        if not (isinstance(built, BaseModel) and hasattr(built, 'predict')) or isinstance(built, TiledDetector):
            raise TypeError(f'{_NAME}: detector must name a plain mmdet detector, but got a {type(built).__name__}.')
        # Become the built detector, under a class that has our methods in front of its own.
        bases: tuple[type, ...] = type(self), type(built)
        self.__class__ = _combined(*bases)
        self.__dict__ = built.__dict__
        self._tiler = Tiler(grid, input_size, chunk_size, whole_image, match_thr, score_thr, max_per_img, rle_masks)
        self._tile_fill = pad_val

    def __reduce__(self) -> tuple[Any, ...]:
        return _new, type(self).__bases__, self.__dict__  # The combined class can't be found by its name.

    def test_step(self, data: Any) -> list[Any]:
        """Predict on a batch from a loader. The images stay on the host, and only a chunk at a time is normalised."""
        plain = dict(data) if isinstance(data, Mapping) else data
        images, samples = read_batch(plain, torch.device('cpu'), False, 'samples')
        return self._predict_images(images, samples, self._predict_raw_tiles, self._tile_fill, rescale=True)

    val_step = test_step

    def predict(self, batch_inputs: Tensor, batch_data_samples: Sequence[Any], rescale: bool = True) -> list[Any]:
        """Predict on images that the preprocessor has already normalised and padded."""
        sizes = [sample.get('img_shape', batch_inputs.shape[2:]) for sample in batch_data_samples]
        images = [image[:, : size[0], : size[1]] for image, size in zip_strict(batch_inputs, sizes)]
        fill = getattr(self.data_preprocessor, 'pad_value', 0)
        return self._predict_images(images, batch_data_samples, self._predict_normalised_tiles, fill, rescale)

    def _predict_images(
        self,
        images: Sequence[Tensor],
        samples: Sequence[Any] | None,
        detect: Detect,
        fill: float | Sequence[float],
        rescale: bool,
    ) -> list[Any]:
        from mmdet.structures import DetDataSample

        if not samples:
            samples = [DetDataSample()] * len(images)
        results = []
        for index, (image, sample) in enumerate(zip_strict(images, samples)):
            # Metrics read boxes as tensors, which the preprocessor would have seen to.
            data = {
                name: updated(group, {'bboxes': group.bboxes.tensor})
                for name, group in fields(sample).items()
                if isinstance(group, InstanceData) and is_box_type(group.get('bboxes'))
            }
            with torch.no_grad():
                data['pred_instances'] = self._tiler.detect(
                    image, sample, describe(index, sample), detect, fill, rescale
                )
            results.append(updated(sample, data))
        return results

    def _predict_raw_tiles(self, tiles: list[Tensor], samples: list[Any]) -> list[Any]:
        batch = self.data_preprocessor({'inputs': tiles, 'data_samples': samples}, False)
        return super().predict(batch['inputs'], batch['data_samples'])  # type: ignore[misc]

    def _predict_normalised_tiles(self, tiles: list[Tensor], samples: list[Any]) -> list[Any]:
        inputs = torch.stack(tiles)
        shapes = dict.fromkeys(['batch_input_shape', 'pad_shape'], tuple(inputs.shape[2:]))
        samples = [updated(sample, None, shapes) for sample in samples]
        return super().predict(inputs, samples)  # type: ignore[misc]


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f'{_NAME}: {name} must be a positive whole number, but got {count!r}.')


@functools.lru_cache(maxsize=None)
def _combined(tiled: type, detector: type) -> Any:
    return type(f'Tiled{detector.__name__}', (tiled, detector), {'__module__': __name__})


def _new(tiled: type, detector: type) -> Any:
    return object.__new__(_combined(tiled, detector))
