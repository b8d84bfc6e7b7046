"""Find the checkpoint from which to resume. ``last_checkpoint`` alone can't tell: it may be empty or out of date."""

from __future__ import annotations

import logging
import zipfile
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.runner import CheckpointLoader

from ..runs import checkpoint_folder, step_of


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
    """A copy keeps this time, and loses the file's own."""
    return CheckpointLoader.load_checkpoint(str(path), 'cpu').get('meta', {}).get('time', '')


def _numbered_checkpoints(folder: Path, template: str | None) -> list[Path]:
    """Those whose name holds an epoch or an iteration, the highest first."""
    numbers = {path: step for path in folder.glob('*') if (step := step_of(path.name, template)) is not None}
    return sorted(numbers, key=numbers.__getitem__, reverse=True)


def newest_checkpoint(cfg: Config) -> str | None:
    """The newest whole checkpoint in the run's folder, wherever that folder was when it was written."""
    hook = (cfg.get('default_hooks') or {}).get('checkpoint') or {}
    work_dir = Path(cfg.work_dir)
    pointer = work_dir / 'last_checkpoint'
    last = pointer.read_text(errors='replace').strip('\0 \r\n') if pointer.is_file() else ''
    if '://' in last:
        return last
    folder = checkpoint_folder(cfg.work_dir, hook.get('out_dir'))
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
