"""Paste objects into a sample, and take what they cover out of the targets beneath."""

from __future__ import annotations

from collections.abc import Callable

from ..plan import Paste
from ._instances import Instances, cat_columns
from ._masks import Masks
from ._sample import LazySample
from ._targets import ANNOTATED


def require_masks(sample: LazySample, transform: object) -> None:
    if any(len(group) and 'masks' not in group.columns for group in sample.targets.annotated):
        raise ValueError(
            f'{sample.name} has no masks for mmbatch.{type(transform).__name__}. Set with_mask=True in LoadAnnotations.'
        )


def paste(
    under: LazySample, over: LazySample, hide: Callable[[Instances, Masks], Instances] = Instances.covered
) -> LazySample:
    """Paste all the instances of ``over`` through their masks. Both samples have one size, and masks.

    ``hide`` is given each group of ``under`` and the pasted masks, and returns what is left of the group.
    """
    if over.targets.is_background:
        return under
    under = under.padded_out()
    over = over.padded_out()
    pasted = {
        name: group.tightened().with_rendered_masks()
        for name, group in over.targets.groups.items()
        if name in ANNOTATED and group
    }
    cover = cat_columns([group.columns['masks'] for group in pasted.values()])
    left = {
        name: hide(group.tightened(), cover) if name in ANNOTATED and group else group
        for name, group in under.targets.groups.items()
    }
    parts = [
        sample.with_targets(sample.targets.with_groups(groups)) for sample, groups in ((under, left), (over, pasted))
    ]
    # The targets join as those of a blend do.
    return LazySample.cat(parts, weight=1).replaced(image=Paste(under.image, over.image, cover.crops(over.size)))
