"""What all other folders use: errors, versions, files, memory, walking a config, and patches to libraries."""

from __future__ import annotations

from ._available_memory import available_memory
from ._cache_folder import CacheFolder, Entry, Stamp, is_settled, short_digest, stamp_of
from ._configs import (
    KeyPath,
    ancestry,
    arguments_of,
    configs_in,
    datasets_in,
    dicts_in,
    innermost_datasets,
    plain_copy,
    qualified_name,
    resolve,
    scope_of,
    short_type_name,
    type_name,
    walk,
    walk_datasets,
    walk_dicts,
    without,
    wrapped_datasets,
)
from ._digests import digest_of, digest_of_file, fingerprint_of, pickled
from ._errors import InputError, MissingOptions, TargetError, pip_install
from ._files import PICTURE_MARK, absolute_path, check_output, is_own_picture, save_picture
from ._import_patches import SHIPPED_CONFIGS, find_base, patch_at_import
from ._later_patches import add_run_listener, escape_unencodable_text, follow_loaders, follow_runs, pin_as_a_whole
from ._memory import Block, Pool, TensorPickler, as_tensor, is_plain_data, lease, send, send_all, view
from ._shapes import CLASSES, write_shapes, write_yolo_shapes
from ._versions import (
    TORCH,
    UINT16,
    byte_count,
    fit_for_torch,
    item_size,
    lcm,
    never_compiled,
    pairwise,
    remove_prefix,
    remove_suffix,
    stand_in_for_xtcocotools,
    storage_id,
    synchronize,
    tree_leaves,
    zip_strict,
)

__all__: list[str] = []
