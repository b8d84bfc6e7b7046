"""``_base_ = 'mmbatch::rtmdet.py'``, and ``mmdet::`` bases that do without ``pkg_resources``.

mmengine accepts only the packages on its own list, and finds them through ``pkg_resources``, which setuptools has
dropped. This module can go once mmengine looks up any installed package with importlib.
"""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, a checkout beside it.
SHIPPED_CONFIGS = _PACKAGE / 'configs' if (_PACKAGE / 'configs').is_dir() else _PACKAGE.parent / 'configs'

_stock_lookup = Config._get_cfg_path


def find_base(cfg_path: str, filename: str) -> tuple[str, str | None]:
    """The file that the config ``filename`` means by ``cfg_path``, and the scope of the types in it."""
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


def install() -> None:
    """Make mmengine look up the bases of a config with :func:`find_base`."""
    Config._get_cfg_path = staticmethod(find_base)
