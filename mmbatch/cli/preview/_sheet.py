"""Render cells on a sheet. Axes count pixel edges, as boxes do."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image

from .._fonts import Font
from ._cells import Cell

_COLUMNS = 4
_INCHES = 4
_PALETTE = np.array([mpl.colormaps['hsv'](hue * 0.382 % 1)[:3] for hue in range(21)])
_PADDING = (1, 0, 1)
_IGNORED_CLASS = 255


def _colours(numbers: np.ndarray) -> np.ndarray:
    return _PALETTE[numbers % len(_PALETTE)]


def _painted(cell: Cell) -> np.ndarray:
    picture = cell.picture.copy()
    if cell.classes is not None:
        known = cell.classes != _IGNORED_CLASS
        picture[known] += (_colours(cell.classes[known]) - picture[known]) * 0.25
    covered = cell.regions >= 0
    picture[covered] += (_colours(cell.regions[covered]) - picture[covered]) * 0.45
    rows, columns = np.indices(cell.padding.shape)
    stripe = max(max(cell.padding.shape) // 100, 1)
    picture[cell.padding & ((rows + columns) // stripe % 4 == 0)] = _PADDING
    return picture


def _render(axes: Axes, cell: Cell, font: Font, with_names: bool) -> None:
    height, width = cell.picture.shape[:2]
    colours = _colours(np.arange(len(cell.boxes)))
    axes.imshow(_painted(cell), extent=(0, width, height, 0))
    axes.add_collection(PolyCollection(list(cell.boxes), facecolors='none', edgecolors=colours, linewidths=1))
    axes.add_collection(PolyCollection(list(cell.ignored), facecolors='none', edgecolors='white', linestyles='--'))
    axes.scatter(cell.keypoints[:, 0], cell.keypoints[:, 1], s=8, c='white', edgecolors='black', linewidths=0.5)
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
    tallest = min(max(cell.picture.shape[0] / cell.picture.shape[1] for cell in cells), 1.5)
    figure = Figure((columns * _INCHES, rows * (_INCHES * tallest + 0.4)), dpi=100, layout='constrained')
    canvas = FigureCanvasAgg(figure)
    with font.in_matplotlib():
        for index, cell in enumerate(cells, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.set_axis_off()
            _render(axes, cell, font, with_names)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert('RGB')
