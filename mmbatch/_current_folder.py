"""Import the modules that a config names from the current folder, and run no other file there.

That folder may be a download. On ``sys.path``, it would answer each optional import of a library, such as mmdet's of
``imagecorruptions``. So a finder looks there, and only when a config asks, or a module that was found in this way.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import tempfile
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import FrameType
from typing import Any

_IMPORT_SYSTEM = ('importlib', 'importlib.util', 'importlib._bootstrap', 'importlib._bootstrap_external')
# What imports for a config: its lazy imports and scopes; its custom_imports, dotted types and bases in packages.
_IMPORTING_MODULES = ('mmengine.config.lazy', 'mmengine.registry.registry')
_IMPORTING_FUNCTIONS = ('import_modules_from_strings', 'get_object_from_string', 'get_installed_path', 'find_base')


def _importer() -> FrameType | None:
    """Return the frame of the code that has asked for the import which is under way."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get('__name__') in (*_IMPORT_SYSTEM, __name__):
        frame = frame.f_back
    return frame


class _Finder:
    """Finds modules in one folder. It comes after all other finders, so that it hides no installed package.

    A spawned worker inherits ``sys.path``, but no finder. So each module that is found gets a stub in the folder
    ``stubs``, which is on that path.
    """

    def __init__(self, folder: str, stubs: str | None = None) -> None:
        self._folder = folder
        self._stubs = stubs
        self._found: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        frame = _importer()
        if path is not None or frame is None:  # A package finds its own modules.
            return None
        module = str(frame.f_globals.get('__name__'))
        is_config = '_base_' in frame.f_globals
        is_for_config = module in _IMPORTING_MODULES or frame.f_code.co_name in _IMPORTING_FUNCTIONS
        is_users = module.partition('.')[0] in self._found
        return self.look_up(name) if is_config or is_for_config or is_users else None

    def look_up(self, name: str) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [self._folder])
        if spec is not None:
            self._found.add(name)
            if self._stubs:
                stub = f'import {__name__}\n{__name__}.replace_stub(__name__, {self._folder!a})\n'
                Path(self._stubs, f'{name}.py').write_text(stub)
                sys.path_importer_cache.pop(self._stubs, None)
        return spec


def replace_stub(name: str, folder: str) -> None:
    """Import the module ``name`` from ``folder``, in the place of the stub that is being imported."""
    finder = _Finder(folder)
    sys.meta_path.append(finder)
    spec = finder.look_up(name)
    if spec is None:
        raise ModuleNotFoundError(f'{name} is no longer in {folder}.', name=name)
    module = module_from_spec(spec)
    sys.modules[name] = module
    if spec.loader:
        spec.loader.exec_module(module)


@contextlib.contextmanager
def importing_named_modules(folder: str) -> Iterator[None]:
    """Within the block, the modules that a config names are also looked for in ``folder``."""
    path = sys.path.copy()
    with tempfile.TemporaryDirectory(prefix='mmbatch-') as stubs:
        finder = _Finder(folder, stubs)
        sys.meta_path.append(finder)
        sys.path.append(stubs)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            sys.path[:] = path
