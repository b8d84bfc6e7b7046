"""Keep a work folder in order, and find its checkpoints and its config.

The newest run's checkpoints, results and config lie at its top, and those of earlier runs beside their logs.
"""

from __future__ import annotations

import itertools
import logging
import re
import shutil
import time
import zipfile
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.logging import print_log
from mmengine.runner import Runner

from .._utils import InputError, dicts_in
from ._record import read_checkpoint
from ._results import MAIN_METRICS, BestCheckpointHook, ResultsHook, result_files

_POINTER = 'last_checkpoint'
_STOCK_NAME = r'(?:epoch|iter)_(\d+)\.pth'
_PUBLISHED = re.compile(r'-[0-9a-f]{8}(?=\.pth$)')
_EXPERIMENT = re.compile(r'(.*?)_?(\d{8}_\d{6})')


def _checkpoint_folder(work_dir: str, out_dir: str | None) -> Path:
    """Return the folder in which a ``CheckpointHook`` with this ``out_dir`` saves."""
    work = Path(work_dir).absolute()
    return Path(work_dir) if out_dir in (None, str(work)) else Path(str(out_dir), work.name)


def _step_of(name: str, template: str | None) -> int | None:
    """Return the epoch or the iteration in a checkpoint's name. ``template`` is the hook's ``filename_tmpl``."""
    pattern = r'(\d+)'.join(map(re.escape, re.split(r'\{.*?\}', template))) if template else _STOCK_NAME
    match = re.fullmatch(pattern, name)
    if match is None:
        return None
    return int(match[1]) if match.groups() else 0


def save_test_config(runner: Runner, cfg: Config) -> None:
    """Save the config of a test under its own name if that is free, and never over the one that training saved."""
    if not is_main_process():
        return
    path = _config_path(runner, cfg)
    if path.exists():
        path = path.with_name(f'{path.stem}_test{path.suffix}')
    if path.exists() and (_is_input(path, cfg) or not _is_saved_config(path)):
        path = Path(runner.log_dir, path.name)
    cfg.dump(path)


class WorkFolderHook(Hook):
    """Moves aside what a run would write over, and saves its config ``cfg``.

    It waits for the end of the first iteration. Every rank has then read its inputs, and a run that fails to start
    changes nothing. ``resumed`` is the checkpoint from which the run resumes, if any.
    """

    priority = 'HIGHEST'

    def __init__(self, runner: Runner, cfg: Config, resumed: str | None) -> None:
        saver = next((hook for hook in runner.hooks if isinstance(hook, CheckpointHook)), None)
        out_dir = getattr(saver, 'out_dir', None)
        self._cfg = cfg
        self._saver = saver if saver is not None and (saver.interval > 0 or saver.save_last) else None
        self._work_dir = Path(runner.work_dir)
        self._folder = _checkpoint_folder(runner.work_dir, out_dir)
        self._template = getattr(saver, 'filename_tmpl', None)
        self._is_remote = '://' in str(out_dir)
        self._is_done = False
        # Resuming from any other file starts a new run, as far as this folder goes.
        is_own = resumed and _is_same(Path(resumed), self._folder / Path(resumed).name)
        self._resumed = self._folder / Path(str(resumed)).name if is_own else None
        self._resumed_step = self._step(self._resumed) if self._resumed else None
        if self._is_remote and not resumed and (self._work_dir / _POINTER).exists():
            raise InputError(
                f'an earlier run of {self._work_dir} has its checkpoints in {out_dir}, where they cannot be moved '
                'aside. Choose another --work-dir, or add --resume.'
            )

    def hooks_for_results(self) -> list[Hook]:
        """Return the hooks that write the run's results. A config's own ``save_best`` holds, even if it is None."""
        hooks: list[Hook] = [ResultsHook(continues=self._resumed_step is not None)]
        settings = dicts_in([self._cfg.get('default_hooks'), self._cfg.get('custom_hooks')])
        if self._saver and not self._is_remote and not any('save_best' in hook for hook in settings):
            hooks.append(BestCheckpointHook(self._folder, self._saver.by_epoch))
        return hooks

    def before_train(self, runner: Runner) -> None:
        """Forget the kept and best checkpoints of another run, which a resumed run would go on to delete."""
        if self._is_remote:
            return
        hub = runner.message_hub
        if self._resumed_step is None:
            hub.pop_info('keep_ckpt_ids')
        for key in [key for key in hub.runtime_info if key.startswith('best_ckpt')]:
            best = self._folder / Path(str(hub.pop_info(key))).name
            if self._resumed_step is not None and best != self._resumed:
                hub.update_info(key, str(best))

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if self._is_done:
            return
        self._is_done = True
        barrier()
        if is_main_process():
            self._move_earlier_run(runner)
            self._save_config(runner)

    def _step(self, path: Path) -> int | None:
        """Return the epoch or the iteration in the name of any checkpoint, be it a best or a published one."""
        name = _PUBLISHED.sub('', path.name)
        starts = [match.end() for match in re.finditer('_', name)] if name.startswith('best_') else []
        for start, template in itertools.product([0, *starts], (self._template, None)):
            step = _step_of(name[start:], template)
            if step is not None:
                return step
        return None

    def _move_earlier_run(self, runner: Runner) -> None:
        steps = {path: step for path in self._folder.glob('*') if (step := self._step(path)) is not None}
        checkpoints = [path for path in steps if self._resumed_step is None or steps[path] > self._resumed_step]
        own_config = _config_path(runner, self._cfg)
        stem, timestamp = _run_that_saved([path for path in checkpoints or steps if path.is_file()], own_config)

        configs = [own_config] if _is_saved_config(own_config) else []
        for path in self._work_dir.glob('*') if self._resumed_step is None else ():
            # If its run has a config beside its log, the one of that name at the top was that run's input.
            is_that_runs = path.stem == stem and not (self._work_dir / timestamp / path.name).exists()
            if path != own_config and is_that_runs and _is_saved_config(path):
                configs.append(path)
        if not checkpoints:
            configs = [path for path in configs if not _is_input(path, self._cfg)]

        results = result_files(self._work_dir) if checkpoints or self._resumed_step is None else []
        # Where the run has a config beside its log, another of that name must not pass for that of its checkpoints.
        others = [path for path in configs if (self._work_dir / timestamp / path.name).exists()]
        self._move([path for path in others if not _is_input(path, self._cfg)], timestamp)
        name = self._move([path for path in checkpoints + configs + results if path not in others], timestamp)
        if checkpoints:
            runner.logger.info(f'{len(checkpoints)} earlier checkpoints have moved to {self._folder / name}.')
            pointer = self._work_dir / _POINTER
            pointer.unlink(missing_ok=True)
            if self._resumed_step is not None:
                pointer.write_text(str(self._resumed))

    def _move(self, files: list[Path], timestamp: str) -> str:
        """Move each file into a subfolder named for ``timestamp`` in which none is in the way. Return its name."""
        names = (timestamp if number == 1 else f'{timestamp}_{number}' for number in itertools.count(1))
        name = next(name for name in names if not any((path.parent / name / path.name).exists() for path in files))
        for path in files:
            target = path.parent / name / path.name
            target.parent.mkdir(exist_ok=True)
            if self._cfg.get('load_from') and _is_same(Path(self._cfg.load_from), path):
                self._cfg.load_from = str(target)
            if _is_input(path, self._cfg):
                shutil.copy2(path, target)
                continue
            try:
                path.rename(target)
            except PermissionError:  # On Windows, a spreadsheet program locks the file that it shows.
                if path not in result_files(self._work_dir):
                    raise
                shutil.copy2(path, target)
        return name

    def _save_config(self, runner: Runner) -> None:
        path = _config_path(runner, self._cfg)
        if path.exists():
            runner.logger.info(f"{path} stays as it is, and this run's config is saved in {runner.log_dir}.")
            path = Path(runner.log_dir, path.name)
        if not path.exists():  # Two runs within a second share a log folder.
            self._cfg.dump(path)


def _run_that_saved(checkpoints: list[Path], config: Path) -> tuple[str, str]:
    """Return the stem of the config, and the name of the log folder, of the run that saved ``checkpoints``.

    If no checkpoint tells, they come from ``config`` and from a file's time.
    """
    newest_first = sorted(checkpoints, key=lambda path: path.stat().st_mtime, reverse=True)
    for path in newest_first:
        try:
            experiment = read_checkpoint(str(path))['meta']['experiment_name']
        except (InputError, KeyError, TypeError):
            continue
        if match := _EXPERIMENT.fullmatch(Path(str(experiment)).name):
            return match[1], match[2]
    saved_at = next((path.stat().st_mtime for path in (*newest_first, config) if path.exists()), None)
    return config.stem, time.strftime('%Y%m%d_%H%M%S', time.localtime(saved_at))


def _config_path(runner: Runner, cfg: Config) -> Path:
    return Path(runner.work_dir, Path(cfg.filename or f'{runner.timestamp}.py').name)


def _is_same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _is_input(path: Path, cfg: Config) -> bool:
    """Whether ``path`` is the config's file, or one of its bases, whose paths mmengine puts in its text."""
    files = [cfg.filename or '', *(line for line in cfg.text.splitlines() if line.endswith(path.name))]
    return any(_is_same(Path(file), path) for file in files)


def _is_saved_config(path: Path) -> bool:
    """Whether a run wrote this config: it has the settings that the scripts add, or a log folder has its copy."""
    if path.suffix not in ('.py', '.json', '.yaml', '.yml') or not path.is_file():
        return False
    text = path.read_bytes()
    words = set(re.findall(rb'\w+', text))
    if {b'launcher', b'work_dir'} <= words and words.isdisjoint({b'_base_', b'read_base'}):
        return True
    return any(logged.read_bytes() == text for logged in path.parent.glob('*/vis_data/config.py'))


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            whole = archive.testzip() is None
    except (zipfile.BadZipFile, EOFError):
        whole = False
    if not whole:
        print_log(f'{path} was not written to its end, and is passed over.', 'current', logging.WARNING)
    return whole


def _saved_at(path: Path) -> str:
    """Return the time that is stored in a checkpoint. A copy keeps that, and loses the file's own time."""
    return read_checkpoint(str(path)).get('meta', {}).get('time', '')


def _numbered_checkpoints(folder: Path, template: str | None) -> list[Path]:
    """Return the checkpoints whose name has an epoch or an iteration, the highest first."""
    numbers = {path: step for path in folder.glob('*') if (step := _step_of(path.name, template)) is not None}
    return sorted(numbers, key=numbers.__getitem__, reverse=True)


def newest_checkpoint(cfg: Config) -> str | None:
    """Return the newest whole checkpoint in the run's folder, wherever that folder was when it was written."""
    hook = (cfg.get('default_hooks') or {}).get('checkpoint') or {}
    work_dir = Path(cfg.work_dir)
    pointer = work_dir / _POINTER
    last = pointer.read_text(errors='replace').strip('\0 \r\n') if pointer.is_file() else ''
    if '://' in last:
        return last
    folder = _checkpoint_folder(cfg.work_dir, hook.get('out_dir'))
    numbered = _numbered_checkpoints(folder, hook.get('filename_tmpl'))
    candidate = folder / Path(last).name
    named = candidate if candidate.is_file() and _is_whole(candidate) else None
    for path in numbered:
        if path == named:
            break
        # Beyond the one that is named lies either its successor, or what is left of an earlier and longer run.
        if _is_whole(path) and (named is None or _saved_at(path) >= _saved_at(named)):
            return str(path)
    if named is not None:
        return str(named)
    is_elsewhere = not numbered and Path(last).is_file() and _is_whole(Path(last))
    return last if is_elsewhere else None


def _best_checkpoint(folder: Path) -> str | None:
    """Return the best checkpoint in ``folder``. Of several, it is the newest of those that go by mAP."""
    paths = [path for path in sorted(folder.glob('best_*[0-9].pth')) if not _PUBLISHED.search(path.name)]
    paths = list(filter(_is_whole, paths))
    groups = ([path for path in paths if f'_{metric}_' in path.name] for metric in MAIN_METRICS)
    paths = next(filter(None, groups), paths)
    if len(paths) > 1:
        paths.sort(key=lambda path: (_saved_at(path), len(path.name)))
    return str(paths[-1]) if paths else None


def find_run(folder: Path, checkpoint: str | None = None) -> tuple[str, str]:
    """Return the config and the checkpoint of the run in a work folder: ``checkpoint``, its best, or else its last."""
    checkpoint = checkpoint or _best_checkpoint(folder)
    if checkpoint is None:
        last = newest_checkpoint(Config(dict(work_dir=str(folder))))
        if last is None:
            runs = sorted({str(path.parent) for path in folder.glob('*/*.pth')})
            hint = f'These folders have some: {", ".join(runs[:5])}' if runs else 'Give the work folder of a run.'
            raise InputError(f'{folder} has no checkpoint, such as epoch_12.pth. {hint}')
        checkpoint = _best_checkpoint(Path(last).parent) or last  # With an out_dir, they lie elsewhere.

    # A run's config lies beside its log if its place at the top was taken, or if a later run has moved it.
    is_file = Path(checkpoint).is_file()
    stem, timestamp = _run_that_saved([Path(checkpoint)] if is_file else [], folder / 'config')
    for place in (folder / timestamp, folder):
        saved = [path for path in sorted(place.glob('*')) if _is_saved_config(path)]
        configs = [path for path in saved if path.stem == stem]
        configs = configs or [path for path in saved if not path.stem.endswith('_test')]
        if len(configs) == 1:
            return str(configs[0]), checkpoint
    problem = f'several configs ({", ".join(path.name for path in configs)})' if configs else 'no config of a run'
    raise InputError(f'{folder} has {problem}. In its place, give the config and then {checkpoint}')


def first_weights(work_dir: str, checkpoint: str) -> str | None:
    """Return the ``load_from`` with which the run of ``checkpoint`` began, if its saved config is there to tell."""
    for folder in (Path(checkpoint).parent, Path(work_dir)):
        try:
            cfg = Config.fromfile(find_run(folder, checkpoint)[0], import_custom_modules=False)
        except Exception:  # A config is a program, and may raise anything.
            continue
        return None if cfg.get('resume') else cfg.get('load_from')
    return None
