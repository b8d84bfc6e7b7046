"""A run's results in its work folder: the tables, the curves and the best checkpoint."""

from __future__ import annotations

import codecs
import csv
import math
import re
import time
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from typing import Any, Dict

from mmengine.dataset import InfiniteSampler
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from .._utils import InputError, is_own_picture, remove_prefix, remove_suffix, save_picture
from ._record import read_checkpoint

Row = Dict[str, Any]

_EPOCHS_FILE = 'results.csv'
_CLASSES_FILE = 'classes.csv'
_CURVES_FILE = 'results.png'
MAIN_METRICS = ('segm_mAP', 'bbox_mAP', 'mAP', 'segm_AP', 'bbox_AP', 'AP', 'PQ', 'mIoU', 'top1')
"""The first of these that a validation gives decides which checkpoint is the best."""

_HEADER = b'epoch,iter,'
_OF_A_CLASS = '_precision'  # How CocoMetric's classwise ends the name of a class's AP.
_SECONDS_BETWEEN_DRAWINGS = 30  # A drawing takes a few tenths of a second.
_MOST_PASSES = 1000  # An iteration-based run with more passes over its data has a row for several.
_MOST_CURVES = 8
_MOST_DOTS = 60
_IS_TEXT = re.compile(r'(?!(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W*\d+$)[^\W\d]', re.I)


def result_files(folder: Path) -> list[Path]:
    """Return the tables and the curves that a run wrote into ``folder``. Other files may have their names."""
    tables = [path for path in (folder / _EPOCHS_FILE, folder / _CLASSES_FILE) if path.is_file()]
    files = [path for path in tables if path.read_bytes().lstrip(codecs.BOM_UTF8).startswith(_HEADER)]
    return [*files, folder / _CURVES_FILE] if is_own_picture(folder / _CURVES_FILE) else files


def _main_metric(names: Collection[str]) -> str | None:
    """Return the one of the metrics' names, such as ``coco/bbox_mAP``, by which models are compared."""
    return next((name for main in MAIN_METRICS for name in names if name.rpartition('/')[2] == main), None)


class ResultsHook(Hook):
    """Writes the tables and the curves, on the first rank.

    Args:
        continues: Whether the run resumes one in the same work folder, whose rows it then keeps up to its start.
    """

    priority = 'LOWEST'

    def __init__(self, continues: bool) -> None:
        self._rows: list[Row] = []
        self._class_rows: list[Row] = []
        self._paths: dict[str, Path] = {}
        self._continues = continues
        self._losses: dict[str, None] = {}
        self._iterations = 0  # Since the last row.
        self._started = 0.0
        self._drawn_at = -math.inf
        self._is_drawn = True

    def before_train(self, runner: Runner) -> None:
        folder = Path(runner.work_dir)
        own = result_files(folder)
        for name in (_EPOCHS_FILE, _CLASSES_FILE, _CURVES_FILE):
            is_taken = (folder / name).exists() and folder / name not in own
            self._paths[name] = Path(runner.log_dir if is_taken else folder, name)
            if is_taken:
                runner.logger.info(f"{folder / name} stays as it is, and this run's is saved in {runner.log_dir}.")
        if self._continues:
            self._rows = _read_table(self._paths[_EPOCHS_FILE], runner.iter)
            self._class_rows = _read_table(self._paths[_CLASSES_FILE], runner.iter)
        earlier_seconds = _number(self._rows[-1].get('seconds')) if self._rows else math.nan
        self._started = time.monotonic() - (0 if math.isnan(earlier_seconds) else earlier_seconds)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self._continues:  # The files may have just moved aside, with later checkpoints.
            self._continues = False
            self._save(runner, with_classes=True)
        self._iterations += 1
        self._losses.update(dict.fromkeys(outputs or ()))
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            length = _epoch_length(runner)
            period = length * math.ceil(runner.max_iters / length / _MOST_PASSES)
            if (runner.iter + 1) % period == 0:
                self._add_row(runner, runner.iter + 1)
                self._save(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        if self._iterations:
            self._add_row(runner, runner.iter)
            self._save(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        if self._iterations:
            self._add_row(runner, runner.iter)
        if not self._rows or not is_main_process():  # A user's hook may validate before the first iteration.
            return
        row = self._rows[-1]
        scalars = {name: float(value) for name, value in (metrics or {}).items() if isinstance(value, Real)}
        overall = {name: value for name, value in scalars.items() if not name.endswith(_OF_A_CLASS)}
        row.update({f'val/{name}': _cell(value) for name, value in overall.items()})
        for name, figures in _class_figures(runner, scalars):
            # A class has no figure for a size of which it has no object.
            cells = {key: each if isinstance(each, str) else _cell(each) for key, each in figures.items()}
            cells = {key: '' if cell == 'nan' else cell for key, cell in cells.items()}
            self._class_rows.append({'epoch': row['epoch'], 'iter': row['iter'], 'class': _as_text(name), **cells})
        self._save(runner, with_classes=True)

    def after_train(self, runner: Runner) -> None:
        self.draw(runner)

    def summary(self, runner: Runner) -> str:
        """Return the best figure of the run, and where its results are."""
        lines = ['Training has ended.']
        if name := _main_metric(_columns(self._rows)):
            rows = [row for row in reversed(self._rows) if not math.isnan(_number(row.get(name)))]
            for best in sorted(rows, key=lambda row: -_number(row[name]))[:1]:
                lines[0] += f' The best {name.rpartition("/")[2]} was {best[name]}, in epoch {best["epoch"]}.'
        files = [*Path(runner.work_dir).glob('best_*.pth'), *filter(Path.exists, self._paths.values())]
        return '\n    '.join([*lines, *map(str, files)])

    def _add_row(self, runner: Runner, iteration: int) -> None:
        is_by_iteration = isinstance(runner.train_loop, IterBasedTrainLoop)
        epoch = _cell(round(iteration / _epoch_length(runner), 2)) if is_by_iteration else runner.epoch + 1
        row = {'epoch': epoch, 'iter': iteration, 'seconds': round(time.monotonic() - self._started, 1)}
        histories = runner.message_hub.log_scalars
        if 'train/lr' in histories:
            row['lr'] = _cell(histories['train/lr'].current())
        for name in self._losses:
            if f'train/{name}' in histories:
                row[f'train/{name}'] = _cell(histories[f'train/{name}'].mean(self._iterations))
        self._rows.append(row)
        self._iterations = 0

    def _save(self, runner: Runner, with_classes: bool = False) -> None:
        if not is_main_process() or not self._rows:
            return
        self._is_drawn = False
        try:
            _write_table(self._paths[_EPOCHS_FILE], self._rows, 'utf-8')
            if with_classes and self._class_rows:  # Without the byte-order mark, Excel misreads other scripts.
                _write_table(self._paths[_CLASSES_FILE], self._class_rows, 'utf-8-sig')
        except PermissionError as error:  # On Windows, a spreadsheet program locks the file that it shows.
            runner.logger.warning(f'The results are not saved for now: {error}')
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWINGS:
            self.draw(runner)

    def draw(self, runner: Runner) -> None:
        """Bring the curves up to date. The hook does so only now and then, so call this if a run ends early."""
        if self._is_drawn:
            return
        try:
            _draw_curves(self._rows, self._paths[_CURVES_FILE])
        except PermissionError as error:
            runner.logger.warning(f'The curves are not saved for now: {error}')
        self._is_drawn = True
        self._drawn_at = time.monotonic()


def _epoch_length(runner: Runner) -> int:
    """Return the iterations of one pass over the data. An infinite sampler's length is that for a single rank."""
    loader = runner.train_dataloader
    sampler = getattr(loader.batch_sampler, 'sampler', None)
    return max(math.ceil(len(loader) / (runner.world_size if isinstance(sampler, InfiniteSampler) else 1)), 1)


def _class_figures(runner: Runner, metrics: dict[str, float]) -> list[tuple[str, Row]]:
    """Return each class's name and figures: from our ``CocoMetric``, or else those that ``classwise`` gives."""
    own = [pair for metric in runner.val_evaluator.metrics for pair in getattr(metric, 'class_figures', ())]
    names = [name for name in metrics if name.endswith(_OF_A_CLASS)]
    return own or [(remove_suffix(name, _OF_A_CLASS).split('/', 1)[-1], {'mAP': metrics[name]}) for name in names]


def _columns(rows: list[Row]) -> list[str]:
    return list({key: None for row in rows for key in row})


def _cell(value: float) -> str:
    return f'{value:.5g}'


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return math.nan


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would take for a formula, a number or a date."""
    return name if _IS_TEXT.match(name) else f"'{name}"


def _read_table(path: Path, last_iteration: int) -> list[Row]:
    if not path.is_file():
        return []
    with path.open(encoding='utf-8-sig', errors='replace', newline='') as file:
        rows = [row for row in csv.DictReader(file) if _number(row['iter']) <= last_iteration]
    return [{key: cell for key, cell in row.items() if key} for row in rows]


def _write_table(path: Path, rows: list[Row], encoding: str) -> None:
    """Replace the file at once, so that neither a reader nor an interruption finds half of it."""
    draft = path.with_name(f'.{path.name}.new')
    with draft.open('w', encoding=encoding, errors='backslashreplace', newline='') as file:
        writer = csv.DictWriter(file, _columns(rows), lineterminator='\n')
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(path)


def _draw_curves(rows: list[Row], path: Path) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
    from PIL import Image

    columns = _columns(rows)
    validated = [name for name in columns if name.startswith('val/')]
    # DETRs repeat each loss for every layer, as d0.loss_cls.
    losses = sorted((name for name in columns if 'loss' in name), key=lambda name: '.' in name)
    overall = [name for name in validated if _main_metric([remove_suffix(name, '_50')])]
    panels = {'losses': losses, 'validation': overall or validated, 'learning rate': ['lr']}

    figure = Figure((13, 4), dpi=100)
    figure.subplots_adjust(left=0.05, right=0.99, bottom=0.13, top=0.92, wspace=0.2)
    for axes, (title, names) in zip(figure.subplots(1, len(panels)), panels.items()):
        for name in names[:_MOST_CURVES]:
            points = [(_number(row.get('epoch')), _number(row[name])) for row in rows if row.get(name, '') != '']
            label = name.rpartition('/')[2] if title == 'validation' else remove_prefix(name, 'train/')
            axes.plot(*zip(*points), marker='.' if len(points) < _MOST_DOTS else '', label=label)
        axes.set(title=title, xlabel='epoch', xlim=(0, _number(rows[-1].get('epoch')) * 1.03 or 1))
        axes.set_ylim(bottom=min(axes.dataLim.y0, 0))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
        if axes.lines and names != ['lr']:
            axes.legend()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    save_picture(Image.frombytes('RGBA', canvas.get_width_height(), bytes(canvas.buffer_rgba())).convert('RGB'), path)


class BestCheckpointHook(Hook):
    """Keeps the checkpoint with the highest mAP in ``folder``, under the name that ``save_best`` would give it.

    ``save_best`` itself would need the metric's name beforehand, and with each best checkpoint it saves an ordinary one
    too, whatever the interval.
    """

    priority = 'LOWEST'  # After EMAHook has swapped its weights back.

    def __init__(self, folder: Path, by_epoch: bool) -> None:
        self._folder = folder
        self._by_epoch = by_epoch
        self._scores: dict[Path, float] | None = None
        self._has_trained = False

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._has_trained = True  # Until now, the folder may have held another run's checkpoints.

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        name = _main_metric(metrics or ())
        if not metrics or name is None or not self._has_trained or not is_main_process():
            return
        stem = f'best_{name}'.replace('/', '_')
        if self._scores is None:
            self._scores = dict(_saved_scores(self._folder, stem))
        score = float(metrics[name])
        if not score >= max(self._scores.values(), default=-math.inf):
            return
        is_by_iteration = isinstance(runner.train_loop, IterBasedTrainLoop) or not self._by_epoch
        step = f'iter_{runner.iter}' if is_by_iteration else f'epoch_{runner.epoch}'
        path = self._folder / f'{stem}_{step}.pth'
        meta = dict(epoch=runner.epoch, iter=runner.iter, best_score=score)
        runner.save_checkpoint(
            str(self._folder), path.name, save_optimizer=False, save_param_scheduler=False, meta=meta
        )
        runner.logger.info(f'The best checkpoint so far, with {name} {score:.3f}, is {path.name}.')
        for earlier in self._scores:
            if earlier.resolve() not in (path.resolve(), Path(runner.cfg.get('load_from') or '').resolve()):
                earlier.unlink(missing_ok=True)
        self._scores = {path: score}


def _saved_scores(folder: Path, stem: str) -> list[tuple[Path, float]]:
    """Return the best checkpoints that a resumed run has saved before, with their scores. A user's copy is none."""
    scores = []
    for path in folder.glob('best_*.pth'):
        if re.fullmatch(rf'{re.escape(stem)}_(epoch|iter)_\d+\.pth', path.name):
            try:
                scores.append((path, read_checkpoint(str(path))['meta']['best_score']))
            except (InputError, KeyError):
                continue
    return scores
