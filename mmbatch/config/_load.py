"""Find a config by the name that a command takes, and read it."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from .._errors import InputError
from ..compat import SHIPPED_CONFIGS, find_base


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob('*.py'))}


def find_config(name: str) -> Path:
    """The file meant by a path, by ``package::path`` or by the name of a shipped config."""
    path = Path(find_base(name, '')[0])
    if path.is_file():
        return path
    if name in shipped_configs():
        return shipped_configs()[name]
    raise InputError(f'{name} is neither a file nor one of the shipped configs ({", ".join(shipped_configs())}).')


def load_config(name: str, options: dict[str, Any] | None = None) -> Config:
    """Read the config that :func:`find_config` finds, with ``options`` (dotted keys) on top, ready for a Runner."""
    try:
        cfg = Config.fromfile(find_config(name))
        cfg.merge_from_dict(options or {})
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # A config is a program, and may raise anything.
        raise InputError(f'cannot read the config {name}: {type(error).__name__}: {error}') from error
    if 'coco_folder' in cfg:
        from ..datasets import expand_coco_folder

        expand_coco_folder(cfg)
    return cfg
