"""Tell a config of mmseg, mmpose or mmpretrain from a detector's."""

from __future__ import annotations

from typing import Any

from mmengine.registry import TRANSFORMS

from ._names import ancestry, resolve, short_label
from ._walk import dicts_in

TOOLBOXES = ('mmseg', 'mmpose', 'mmpretrain')


def toolbox_of_steps(steps: Any, scope: str | None) -> str | None:
    """The toolbox whose samples the steps within ``steps`` pack. Its parts may serve any other, so only that tells."""
    for step in dicts_in(steps):
        if short_label(step).startswith('Pack'):
            for name in ancestry(resolve(TRANSFORMS, step, scope)):
                if name == 'mmbatch.PackSegInputs':
                    return 'mmseg'
                package = name.partition('.')[0]
                if package in TOOLBOXES:
                    return package
    return None


def toolbox_of(settings: Any) -> str | None:
    """That of a config or of its settings, or None if it trains a detector."""
    return toolbox_of_steps(settings.get('train_dataloader'), settings.get('default_scope'))
