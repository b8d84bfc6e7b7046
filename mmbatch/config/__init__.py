"""Find, read and edit mmengine configs, and build parts of a run from them."""

from __future__ import annotations

from ._build import build_loader, build_preprocessor, loader_settings, toolbox_of
from ._edits import apply_edits, check_steps, remove_steps, settings_of, value_at
from ._heads import check_labels
from ._load import find_config, load_config, read_config_file, shipped_configs
from ._small_model import SMALL_RTMDET

__all__: list[str] = []
