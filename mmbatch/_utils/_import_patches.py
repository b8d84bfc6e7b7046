"""The four things that ``import mmbatch`` patches: what mmdet's own scripts need to run a config of ours.

Any other patch is applied by the command, or by the part that needs it: see ``_later_patches.py``.
"""

from __future__ import annotations

import pkgutil
from importlib.abc import Loader
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from mmengine.utils.dl_utils import misc

from . import _checkpoints, _mmcv_ops

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED_CONFIGS = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'

_stock_lookup = Config._get_cfg_path


def patch_at_import() -> None:
    """Apply those of the four patches that the installed versions need."""
    _mmcv_ops.install()
    Config._get_cfg_path = staticmethod(find_base)
    if _checkpoints.IS_NEEDED:
        CheckpointLoader.load_checkpoint = staticmethod(_checkpoints.load_checkpoint)
    if not hasattr(pkgutil, 'find_loader'):
        misc.pkgutil = SimpleNamespace(find_loader=_find_loader)  # The standard library stays as it is.


def find_base(cfg_path: str, filename: str) -> tuple[str, str | None]:
    """Return the file that the config ``filename`` means by its base ``cfg_path``, and the scope of the types in it.

    mmengine accepts only the packages on its own list, and finds them through ``pkg_resources``, which setuptools has
    dropped. This can go once mmengine looks up any installed package with importlib.
    """
    package, separator, name = cfg_path.partition('::')
    if not separator:
        return _stock_lookup(cfg_path, filename)
    if package == 'mmbatch':
        return str(SHIPPED_CONFIGS / name), None
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f'{cfg_path} is a config of {package}, which is not installed.', name=package)
    path = Path(spec.origin).parent / '.mim' / 'configs' / name
    return (str(path), package) if path.is_file() else _stock_lookup(cfg_path, filename)


def _find_loader(name: str) -> Loader | None:
    """Stand in for ``pkgutil.find_loader``, by which mmengine looks for mmcv's ops. Python 3.14 has dropped it."""
    spec = find_spec(name)
    return None if spec is None else spec.loader
