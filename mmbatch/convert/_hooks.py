"""The hooks of a config, and what each does to the training pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.registry import HOOKS

from ..config import Address, ancestry, label, origin, resolve
from ..recipes import has_own_code, line_in_doubt

PIPELINE_SWITCH = 'mmdet.PipelineSwitchHook'
"""It replaces the dataset's pipeline."""
SKIPPING_SWITCH = 'mmdet.YOLOXModeSwitchHook'
"""It has a ``MultiImageMixDataset`` leave out steps."""
REBUILDING_SWITCH = 'mmyolo.YOLOXModeSwitchHook'
"""It builds the loader anew, with another pipeline."""
_SWITCHES = (PIPELINE_SWITCH, SKIPPING_SWITCH, REBUILDING_SWITCH)


@dataclass(frozen=True)
class ConfiguredHook:
    """A hook as a config describes it."""

    address: Address
    config: Any
    kind: Any
    """Its class, or None if that is not registered here."""

    @property
    def label(self) -> str:
        return label(self.config)

    @property
    def origin(self) -> str:
        return origin(self.kind)

    @property
    def switch(self) -> str | None:
        """The stock switch that it is, or derives from."""
        return next((name for name in ancestry(self.kind) if name in _SWITCHES), None)

    @property
    def is_known(self) -> bool:
        """Whether all its code is mmengine's, mmbatch's or that of a known stock hook."""
        return not has_own_code(self.kind)

    @property
    def _arguments(self) -> dict[str, Any]:
        return self.config if isinstance(self.config, dict) else {}

    @property
    def pipelines(self) -> dict[str, Sequence[Any]]:
        """Its arguments that are pipelines."""
        named = {key: value for key, value in self._arguments.items() if key.endswith('pipeline')}
        return {key: steps for key, steps in named.items() if isinstance(steps, (list, tuple)) and steps}

    @property
    def skipped(self) -> Sequence[str]:
        """The types of the steps that it turns off."""
        default = ('Mosaic', 'RandomAffine', 'MixUp') if self.switch == SKIPPING_SWITCH else ()
        return self._arguments.get('skip_type_keys', default)

    def epoch(self, max_epochs: int) -> int:
        """When a stock switch acts, by its own arithmetic. That is counted from 0, and may come out negative."""
        if self.switch == PIPELINE_SWITCH:
            return self._arguments['switch_epoch']
        return max_epochs - self._arguments.get('num_last_epochs', 15) - 1

    def line_that_changes_pipeline(self) -> str | None:
        """Return where its own code may change in any way what a sample goes through."""
        return line_in_doubt(self.kind)


def hooks_of(settings: dict[str, Any]) -> list[ConfiguredHook]:
    configs: dict[Address, Any] = {}
    for key, config in (settings.get('default_hooks') or {}).items():
        if config is not None:
            configs['default_hooks', key] = config
    for index, config in enumerate(settings.get('custom_hooks') or ()):
        configs['custom_hooks', index] = config
    scope = settings.get('default_scope')
    return [ConfiguredHook(address, config, resolve(HOOKS, config, scope)) for address, config in configs.items()]
