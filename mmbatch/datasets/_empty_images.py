"""Tell whether a config can train on images without objects.

When a step rejects an image, a plain dataset takes another. ``MultiImageMixDataset`` tries the same one again, and
then ends the run.
"""

from __future__ import annotations

from typing import Any

from ._config_parts import dicts_in, type_name


def _mixing_wrappers(loader: dict) -> list[dict]:
    return [each for each in dicts_in(loader) if type_name(each) == 'MultiImageMixDataset']


def step_that_fails_on_empty_images(loader: dict, hooks: Any) -> str | None:
    """Its name. ``hooks`` may hold later pipelines for the wrapper."""
    for wrapper in _mixing_wrappers(loader):
        for step in dicts_in([wrapper.get('pipeline'), hooks]):
            name = type_name(step)
            if name == 'RandomCrop' and not step.get('allow_negative_crop'):
                return name
            if name == 'Albu' and step.get('skip_img_without_anno'):
                return name
    return None


def relies_on_filter(loader: dict) -> bool:
    """Whether the wrapper is spared such images by its dataset, so that any of its steps might fail on them."""
    return any(each.get('filter_empty_gt') for wrapper in _mixing_wrappers(loader) for each in dicts_in(wrapper))
