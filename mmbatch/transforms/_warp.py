"""Transforms that are one matrix or one dense grid for each image."""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from ..lazy.plan import Grid, Projection, Warp
from ..lazy.targets import Border, LazySample
from ..registry import MODELS
from ..structures import Size, as_array
from ._base import GEOMETRY, Context, Data, Nested, Transform, Twin, refuse_single_fill

_ELASTIC_CELLS = 16  # How many cells of an elastic field lie between two of its random points.


class GeometricTransform(Transform):
    """The base for a transform of your own: implement :meth:`draw`, and every target and renderer follows.

    In a preprocessor it runs in training only. A ``Fused`` runs it in any pipeline.

    Args:
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows, in the source's units and channel order.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self, prob: float = 1.0, border_val: float | Sequence[float] = 114, bbox_clip_border: bool = True
    ) -> None:
        super().__init__()
        self.prob = self.require_probability('prob', prob)
        self.border_val = border_val
        self.bbox_clip_border = bbox_clip_border

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> Any:
        """Return the warp for one image of ``size``, ``(height, width)``. Take all random numbers from ``rng``.

        To look at the objects, add the argument ``boxes``, and ``labels`` if you need them. They are ``(N, 4)``, as
        left, top, right and bottom in the image so far, and ``(N,)``. Regions to ignore are not among them.

        Returns:
            Either a ``(3, 3)`` or ``(2, 3)`` matrix that takes ``(x, y, 1)`` of the input to the output, in pixels,
            where the image spans ``[0, width] x [0, height]``. Or an ``(H, W, 2)`` grid that gives for each output
            pixel the ``(x, y)`` that it shows, from -1 to 1, as for ``grid_sample`` with ``align_corners=False``.
            Or a pair of a matrix and the ``(height, width)`` of its output.
        """
        raise NotImplementedError(f'{type(self).__name__} must implement draw(size, rng).')

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the size of the output of a matrix. A grid has a size of its own."""
        return size

    @functools.cached_property
    def _looks_at(self) -> set[str]:
        """Which of the optional arguments ``boxes`` and ``labels`` the subclass's ``draw`` takes."""
        return {'boxes', 'labels'}.intersection(list(inspect.signature(self.draw).parameters)[2:])

    def _objects(self, sample: LazySample) -> dict[str, np.ndarray]:
        """Return copies of what ``draw`` asks for, alike in a pipeline and in a preprocessor."""
        objects = {'boxes': np.empty((0, 4)), 'labels': np.empty(0, np.int64)}
        if group := sample.targets.groups.get('gt_instances'):
            group = group.tightened()
            rows = np.logical_not(group.columns.get('ignore_flags', np.zeros(len(group))))
            labels = np.asarray(group.columns.get('labels', np.zeros(len(group), np.int64)))
            objects = {'boxes': group.upright_boxes()[rows], 'labels': labels[rows]}
        return {name: objects[name] for name in self._looks_at}

    def _draw_warp(self, size: Size, rng: np.random.Generator) -> Warp:
        return self._as_warp(self.draw(size, rng), size)

    def _as_warp(self, drawn: Any, size: Size) -> Warp:
        """Check what ``draw`` has returned for an image of ``size``, and make a ``Projection`` or a ``Grid`` of it."""
        output_size = None
        if isinstance(drawn, tuple) and len(drawn) == 2 and np.shape(drawn[1]) == (2,):
            drawn, given_size = drawn
            output_size = self.require_size('the size that draw gives', np.asarray(given_size).tolist())
        drawn = as_array(drawn)
        self.require(np.isfinite(drawn).all(), 'drew numbers that are not finite.')
        if drawn.ndim == 3 and output_size is None:
            self._require_field(drawn)
            height, width = drawn.shape[:2]
            displacement = ((drawn + 1) * np.array(size[::-1], np.float32) / 2).astype(np.float32)
            displacement[..., 0] -= (np.arange(width) + 0.5) * (size[1] / width)
            displacement[..., 1] -= (np.arange(height)[:, None] + 0.5) * (size[0] / height)
            return Grid(displacement, size, (height, width))
        self.require(
            drawn.shape in ((3, 3), (2, 3)),
            f'must draw a (3, 3) or (2, 3) matrix, alone or with a size, or an (H, W, 2) grid, not {drawn.shape}.',
        )
        matrix = np.eye(3)
        matrix[: len(drawn)] = drawn
        depth = matrix[2] @ (size[1] / 2, size[0] / 2, 1)
        self.require(
            depth != 0 and abs(np.linalg.det(matrix / depth)) > 1e-12,
            f'drew a matrix with no inverse: {drawn.tolist()}.',
        )
        return Projection(matrix / depth, output_size or self.output_size(size))

    def _require_field(self, field: np.ndarray) -> None:
        self.require(
            field.ndim == 3 and field.shape[2] == 2 and min(field.shape) >= 2 and np.isfinite(field).all(),
            f'a grid or displacement must be finite, (H, W, 2) and at least 2 x 2, but got shape {field.shape}.',
        )

    def edit(self, sample: LazySample, context: Context) -> LazySample:
        if context.rng.random() >= self.prob:
            return sample
        if self._looks_at:
            warp = self._as_warp(self.draw(sample.size, context.rng, **self._objects(sample)), sample.size)
        else:
            warp = self._draw_warp(sample.size, context.rng)
        if self.replaces is not None:
            sample = context.before_warp(sample, warp)
        return sample.warped(warp, self._fill(sample), Border(self.bbox_clip_border))

    def _fill(self, sample: LazySample) -> float | Sequence[float]:
        return self.border_val


@MODELS.register_module()
class RandomAffine(GeometricTransform):
    """Scale, rotate and shear about the top left corner, and translate, as mmdet's ``RandomAffine`` does.

    Args:
        max_rotate_degree: The largest rotation, to either side.
        max_translate_ratio: The largest shift, as a share of the output's width and height.
        scaling_ratio_range: The lowest and highest scale.
        max_shear_degree: The largest shear of each axis, to either side.
        border: ``(width, height)`` to add to each side of the output. After a mosaic it is negative.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    replaces = Twin(('mmdet.RandomAffine',), GEOMETRY | Data.SEMANTIC_MAPS)

    def __init__(
        self,
        max_rotate_degree: float = 10.0,
        max_translate_ratio: float = 0.1,
        scaling_ratio_range: Sequence[float] = (0.5, 1.5),
        max_shear_degree: float = 2.0,
        border: Sequence[int] = (0, 0),
        border_val: float | Sequence[float] = (114, 114, 114),
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(1.0, border_val, bbox_clip_border)
        self.max_translate_ratio = self.require_probability('max_translate_ratio', max_translate_ratio)
        self.scaling_ratio_range = self.require_range('scaling_ratio_range', scaling_ratio_range)
        self.max_rotate_degree = max_rotate_degree
        self.max_shear_degree = max_shear_degree
        self.border = border

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        refuse_single_fill(arguments.get('border_val'))
        return arguments

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[0] + 2 * self.border[1], size[1] + 2 * self.border[0]

    def _fill(self, sample: LazySample) -> float | Sequence[float]:
        """Return the border colour. The stock steps give OpenCV three numbers, so a fourth channel gets 0."""
        fill = self.border_val
        return (*fill, 0) if sample.channels == 4 and isinstance(fill, Sequence) and len(fill) == 3 else fill

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return self._draw_about_corner(self.output_size(size), rng)[0]

    def _draw_about_corner(self, output_size: Size, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Return the ``(3, 3)`` matrix, and its scale."""
        height, width = output_size
        turn, x_lean, y_lean, x_shift, y_shift = rng.uniform(-1, 1, 5).tolist()
        scale = rng.uniform(*self.scaling_ratio_range)
        angle = math.radians(turn * self.max_rotate_degree)
        cos = scale * math.cos(angle)
        sin = scale * math.sin(angle)
        x_shear = math.tan(math.radians(x_lean * self.max_shear_degree))
        y_shear = math.tan(math.radians(y_lean * self.max_shear_degree))
        left = x_shift * self.max_translate_ratio * width
        top = y_shift * self.max_translate_ratio * height
        rows = [  # Turn and scale, then shear, then shift.
            [cos + x_shear * sin, x_shear * cos - sin, left],
            [y_shear * cos + sin, cos - y_shear * sin, top],
            [0.0, 0.0, 1.0],
        ]
        return np.array(rows), scale


@MODELS.register_module()
class RandomPerspective(GeometricTransform):
    """Move each corner of the image inwards, by up to ``distortion_scale`` of half the width and height.

    Args:
        distortion_scale: How far a corner may move, from 0 to 0.5.
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self,
        distortion_scale: float = 0.2,
        prob: float = 1.0,
        border_val: float | Sequence[float] = 114,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(prob, border_val, bbox_clip_border)
        # Beyond a half, the four corners may stop being convex.
        self.require(
            0 <= distortion_scale <= 0.5, f'distortion_scale must be from 0 to 0.5, but got {distortion_scale}.'
        )
        self.distortion_scale = distortion_scale

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        moved = corners + (0.5 - corners) * rng.uniform(0, self.distortion_scale, (4, 2))
        return cv2.getPerspectiveTransform(*((points * size[::-1]).astype(np.float32) for points in (corners, moved)))


@MODELS.register_module()
class GridSample(GeometricTransform):
    """Resample each image through a grid or a displacement field.

    Give one of the two, as an array, the path of a ``.npy`` file, or a function of ``(size, rng)`` that draws one.

    Args:
        grid: ``(H, W, 2)``: for each output pixel the ``(x, y)`` that it shows, from -1 to 1, as for ``grid_sample``
            with ``align_corners=False``. The output is ``H`` by ``W``.
        displacement: ``(h, w, 2)``: the output at ``(x, y)`` shows the input at ``(x + dx, y + dy)``, in pixels. It
            is stretched over the image, so it may be coarse. The output keeps its size.
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self,
        grid: Any = None,
        displacement: Any = None,
        prob: float = 1.0,
        border_val: float | Sequence[float] = 114,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(prob, border_val, bbox_clip_border)
        self.require((grid is None) != (displacement is None), 'give either grid or displacement.')
        self._is_grid = grid is not None
        field = grid if self._is_grid else displacement
        if not callable(field):
            field = as_array(np.load(field) if isinstance(field, (str, os.PathLike)) else field)
            self._require_field(field)
        self._field: np.ndarray | Callable[[Size, np.random.Generator], Any] = field

    def draw(self, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return as_array(self._field(size, rng)) if callable(self._field) else self._field

    def _draw_warp(self, size: Size, rng: np.random.Generator) -> Warp:
        if self._is_grid:
            return super()._draw_warp(size, rng)
        displacement = self.draw(size, rng)
        self._require_field(displacement)
        return Grid(np.array(displacement, np.float32, order='C'), size, size)  # A copy: it is read when rendering.


@MODELS.register_module()
class ElasticDistortion(GridSample):
    """Push points ``spacing`` pixels apart by up to ``magnitude`` pixels, and bend the image smoothly between.

    Args:
        magnitude: The longest push along each axis, in pixels. It is at most a quarter of ``spacing``.
        spacing: The distance between the points, which is 8 pixels or more.
        prob: The probability of applying it to an image.
        border_val: The colour where no image shows.
        bbox_clip_border: Clip boxes to the output.
    """

    def __init__(
        self,
        magnitude: float = 8.0,
        spacing: float = 64.0,
        prob: float = 1.0,
        border_val: float | Sequence[float] = 114,
        bbox_clip_border: bool = True,
    ) -> None:
        super().__init__(None, self._displacement, prob, border_val, bbox_clip_border)
        self.require(
            spacing >= 8 and 0 <= magnitude <= spacing / 4,
            f'needs a spacing of 8 or more and a magnitude of a quarter of it at most, or the image tears. Got '
            f'magnitude {magnitude} and spacing {spacing}.',
        )
        self.magnitude = magnitude
        self.spacing = spacing

    def _displacement(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        rows, columns = (max(int(side / self.spacing), 1) for side in size)
        pushes = rng.uniform(-self.magnitude, self.magnitude, (rows, columns, 2)).astype(np.float32)
        return cv2.resize(pushes, (columns * _ELASTIC_CELLS, rows * _ELASTIC_CELLS), interpolation=cv2.INTER_CUBIC)
