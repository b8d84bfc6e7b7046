"""Find, read and edit mmengine configs, and build a loader, a preprocessor or a trained detector from them."""

from __future__ import annotations

from ._build import build_loader, build_preprocessor, loader_settings, toolbox_of
from ._detector import Detector, build_model, dataset_for_testing, load_detector, loads_labels
from ._edits import apply_edits, settings_of, value_at
from ._heads import TEXT_STEPS, check_labels, has_text_encoder, require_text_encoder
from ._load import config_files, find_config, full_name, load_config, read_config_file, shipped_configs
from ._options import check_steps, remove_steps, removing_steps
from ._small_model import SMALL_RTMDET
from ._variables import is_variable
from .tuning import Tuning, check_resumed_flags, tune, tune_for_checkpoint

__all__: list[str] = []
