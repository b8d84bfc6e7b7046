"""The twin of mmdet's ``Albu``, for albumentations' transforms that change only pixels."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..registry import MODELS
from ..targets import Scene
from ._base import Transform
from ._context import Context
from ._twin import Data, Nested, NoTwin, Twin

_CHANGE_FORMAT = ('FromFloat', 'Normalize', 'ToFloat', 'ToRGB')


@MODELS.register_module()
class Albu(Transform):
    """Apply albumentations' pixel transforms, each with its own probability ``p``.

    An image that none of them picks costs nothing, where mmdet's ``Albu`` converts and checks every box each time.
    albumentations draws their parameters from its own generators, and runs on the CPU.

    Args:
        transforms: Their configs, as in ``dict(type='Blur', p=0.01)``. They must keep the image's size and dtype.
    """

    twin = Twin(('mmdet.Albu',), Data.OTHER_PIXELS, keeps_size=True)

    def __init__(self, transforms: Sequence[Mapping[str, Any]]) -> None:
        import albumentations

        super().__init__()
        self._steps = []
        for config in transforms:
            name = config['type']
            arguments = {key: value for key, value in config.items() if key != 'type'}
            kind = getattr(albumentations, name, None)
            plain = isinstance(kind, type) and issubclass(kind, albumentations.ImageOnlyTransform)
            self.require(plain and name not in _CHANGE_FORMAT, f'{name} may change more than the values of pixels.')
            self._steps.append(getattr(albumentations, name)(**arguments))

    @classmethod
    def twin_arguments(cls, arguments: dict[str, Any], nested: Nested) -> dict[str, Any]:
        if find_spec('albumentations') is None:
            raise NoTwin('albumentations is not installed here')
        limits = (
            value for key, value in (arguments.get('bbox_params') or {}).items() if key.startswith(('min', 'max'))
        )
        if any(limits) or arguments.get('skip_img_without_anno'):
            raise NoTwin('it drops boxes or images, and its twin would not')
        if (arguments.get('keymap') or {'img': 'image'}).get('img') != 'image':
            raise NoTwin('its keymap picks another image')
        return {'transforms': arguments.get('transforms')}

    def edit(self, scene: Scene, context: Context) -> Scene:
        steps = [step for step in self._steps if context.rng.random() < step.p or getattr(step, 'always_apply', False)]
        return scene.computed(functools.partial(_applied, steps)) if steps else scene


def _applied(steps: Sequence[Any], image: Tensor) -> Tensor:
    array = np.array(image.permute(1, 2, 0).cpu().numpy(), order='C')
    for step in steps:
        array = step(force_apply=True, image=array)['image']
    return torch.from_numpy(np.ascontiguousarray(np.atleast_3d(array))).permute(2, 0, 1).to(image.device)
