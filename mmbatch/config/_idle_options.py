"""Warn of ``--cfg-options`` that set a variable from which the config has already been made."""

from __future__ import annotations

from collections.abc import Iterable

from mmengine.config import Config

from ._walk import walk

RUNNER_KEYS = (
    'default_scope',
    'custom_imports',
    'runner_type',
    'coco_folder',
    'model',
    'data_preprocessor',
    *(f'{split}_{part}' for split in ('test', 'val') for part in ('dataloader', 'evaluator', 'cfg')),
    'tta_model',
    'tta_pipeline',
    'train_dataloader',
    'train_cfg',
    'optim_wrapper',
    'param_scheduler',
    'auto_scale_lr',
    'custom_hooks',
    'default_hooks',
    'env_cfg',
    'randomness',
    'log_level',
    'log_processor',
    'visualizer',
    'model_wrapper_cfg',
    'find_unused_parameters',
    'sync_bn',
    'activation_checkpointing',
    'efficient_conv_bn_eval',
    'compile',
    'work_dir',
    'experiment_name',
    'load_from',
    'resume',
    'launcher',
)
"""The settings at the top of a config that a run reads. All others only served to write these."""
_PLACES_SHOWN = 3


def idle_options(cfg: Config, keys: Iterable[str]) -> list[str]:
    """A warning for each of these dotted keys that no run reads."""
    return [_warning(cfg, key) for key in keys if key.partition('.')[0] not in RUNNER_KEYS]


def _warning(cfg: Config, key: str) -> str:
    name = key.rpartition('.')[2]
    settings = {top: cfg._cfg_dict[top] for top in RUNNER_KEYS if top in cfg}
    places = ['.'.join(map(str, address)) for address, _ in walk(settings) if address[-1:] == (name,)]
    more = ', ...' if len(places) > _PLACES_SHOWN else ''
    hint = f': {", ".join(places[:_PLACES_SHOWN])}{more}' if places else ''
    return (
        f'--cfg-options {key}=... changes nothing, unless code of your own reads it. Options are set after the '
        f'pipelines and the model have been written from such variables. Set each place that uses it{hint}.'
    )
