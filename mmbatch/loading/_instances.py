"""A dataset's ``instances``, as they would be for a resized image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._errors import InputError
from ..structures import Size
from ._run_lengths import resized_code


def scaled_instances(instances: Iterable[dict], original: Size, size: Size, with_mask: bool, path: str) -> list[dict]:
    """Return copies for an image that went from ``original`` to ``size``. Their masks follow only ``with_mask``."""
    y_scale = size[0] / original[0]
    x_scale = size[1] / original[1]

    def scaled_points(coordinates: Sequence[float]) -> list[float]:
        scaled = list(coordinates)
        scaled[0::2] = [x * x_scale for x in scaled[0::2]]
        scaled[1::2] = [y * y_scale for y in scaled[1::2]]
        return scaled

    def scaled_mask(mask: object) -> object:
        if isinstance(mask, list):
            return [scaled_points(polygon) for polygon in mask]
        if not (isinstance(mask, dict) and mask.get('size') and isinstance(mask.get('counts'), (list, str))):
            return mask  # mmdet ignores an object with any other code.
        if tuple(mask['size']) != original:
            raise InputError(
                f'{path} is {original} (height, width), but has a run-length mask of {mask["size"]}. Export the masks '
                'at the size of their image.'
            )
        return resized_code(mask, size)

    copies = [dict(instance) for instance in instances]
    for instance in copies:
        if 'bbox' in instance:
            instance['bbox'] = scaled_points(instance['bbox'])
        if with_mask and 'mask' in instance:
            instance['mask'] = scaled_mask(instance['mask'])
    return copies
