"""Find, read and edit mmengine configs, and build parts of a run from them."""

from __future__ import annotations

from ._build import build_loader, build_preprocessor, find_preprocessor, loader_settings
from ._edits import Edit, apply_edits, edited, settings_of, value_at
from ._idle_options import RUNNER_KEYS
from ._load import find_config, load_config, read_config_file, shipped_configs
from ._names import ancestry, arguments_of, label, origin, resolve, scope_of, short_label, without
from ._small_model import SMALL_RTMDET
from ._stale import WRITTEN_BY_CONVERT, explain_stale
from ._steps import check_steps, remove_steps
from ._toolboxes import TOOLBOXES, toolbox_of, toolbox_of_steps
from ._walk import Address, dicts_in, plain_copy, walk

__all__: list[str] = []
