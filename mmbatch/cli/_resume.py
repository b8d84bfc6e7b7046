"""Find the checkpoint from which to resume. ``last_checkpoint`` alone can't tell: it may be empty or out of date."""

from __future__ import annotations

import logging
import re
import zipfile
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.runner import CheckpointLoader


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


def newest_checkpoint(cfg: Config) -> str | None:
    """The newest whole checkpoint in the run's folder, wherever that folder was when it was written."""
    hook, work_dir = (cfg.get('default_hooks') or {}).get('checkpoint') or {}, Path(cfg.work_dir)
    pointer = work_dir / 'last_checkpoint'
    last = pointer.read_text(errors='replace').strip('\0 \r\n') if pointer.is_file() else ''
    if '://' in last:
        return last
    folder = Path(hook['out_dir'], work_dir.name) if hook.get('out_dir') not in (None, cfg.work_dir) else work_dir
    name = re.sub(r'\\\{.*?\\\}', r'(\\d+)', re.escape(hook.get('filename_tmpl') or '')) or r'(?:epoch|iter)_(\d+)\.pth'
    steps = {path: int(match[1]) for path in folder.glob('*') if (match := re.fullmatch(name, path.name))}
    named = folder / Path(last).name
    if not (named.is_file() and _is_whole(named)):
        named = folder
    for path in sorted(steps, key=steps.__getitem__, reverse=True):
        if path == named:
            break
        # Beyond the one that is named lies either its successor, or what is left of an earlier and longer run.
        if _is_whole(path) and (named == folder or _saved_at(path) >= _saved_at(named)):
            return str(path)
    if named != folder:
        return str(named)
    return last if not steps and Path(last).is_file() and _is_whole(Path(last)) else None
