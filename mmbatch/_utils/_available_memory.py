"""How much more memory this process can take on Linux, within the limits of its container or its job."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path('/proc')


class _Controller(NamedTuple):
    """The names that one version of cgroups gives to its memory controller's files and counters."""

    limits: tuple[str, ...]
    usage: str
    page_cache: tuple[str, ...]
    """The counters of the usage that the kernel drops when it needs room. Shared memory is not among them."""


_CONTROLLERS = {
    'cgroup': _Controller(
        ('memory.limit_in_bytes',), 'memory.usage_in_bytes', ('total_active_file', 'total_inactive_file')
    ),
    'cgroup2': _Controller(('memory.max', 'memory.high'), 'memory.current', ('active_file', 'inactive_file')),
}


def available_memory() -> int:
    """Return the bytes that are left, by the tightest of the machine and each cgroup above this process.

    Where that can't be told, as on other systems, it is 0.
    """
    if sys.platform != 'linux':  # Wine shows Linux's /proc too.
        return 0
    try:
        machine = _counters(_PROC / 'meminfo')['MemAvailable:'] * 1024
    except (OSError, KeyError):
        return 0
    amounts = [machine]
    with contextlib.suppress(OSError):  # A kernel without cgroups.
        for folder, controller in _cgroups():
            with contextlib.suppress(OSError):  # A cgroup without the controller.
                amounts += _left_in(folder, controller)
    return max(min(amounts), 0)


def _lines(path: Path) -> list[str]:
    return path.read_text('utf-8', 'surrogateescape').splitlines()


def _counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, _lines(path))}


def _cgroups() -> Iterator[tuple[Path, _Controller]]:
    """Yield the folder of this process's cgroup, and of each above it that can be seen. Slurm limits one of those."""
    own = {}
    for line in _lines(_PROC / 'self/cgroup'):
        _, controllers, path = line.split(':', 2)
        if not controllers or 'memory' in controllers.split(','):
            own['cgroup' if controllers else 'cgroup2'] = PurePosixPath(path)
    for line in _lines(_PROC / 'self/mountinfo'):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(' ')
        if kind in own and (kind == 'cgroup2' or 'memory' in options.split(',')):
            yield Path(mount_point), _CONTROLLERS[kind]
            for cgroup in (own[kind], *own[kind].parents):
                if PurePosixPath(root) in cgroup.parents:  # A container may see only its own part of the tree.
                    yield Path(mount_point, cgroup.relative_to(root)), _CONTROLLERS[kind]


def _left_in(folder: Path, controller: _Controller) -> list[int]:
    """Return the bytes that are left under each of a cgroup's limits."""
    limits = [_lines(folder / name)[0] for name in controller.limits if (folder / name).exists()]
    used = int(_lines(folder / controller.usage)[0])
    with contextlib.suppress(OSError):  # Some sandboxes have no statistics.
        counters = _counters(folder / 'memory.stat')
        used -= sum(counters.get(name, 0) for name in controller.page_cache)
    return [int(limit) - used for limit in limits if limit != 'max']
