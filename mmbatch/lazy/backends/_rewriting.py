"""Rewrite render ops so that the back ends on the host have less to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..plan import Colour, ColourTable, Fill, LookUp, Paint, Region, RenderOp


def spread_look_ups(
    ops: Sequence[RenderOp], looked_up: Callable[[Colour, ColourTable], Colour], slanted: bool = False
) -> list[RenderOp]:
    """Return ops for the same image, in which a look-up follows each paint and none follows a fill.

    About a quarter of a mosaic is fill, whose colour then needs looking up only once. And each image on it is looked up
    on its own, while it is still in the processor's cache.

    Args:
        ops: A look-up stays as it is unless all that shows in its region are fills and paints.
        looked_up: Returns what a table makes of one colour.
        slanted: Whether it pays to look up a paint with slanted edges on its own.
    """
    result: list[RenderOp] = []
    for op in ops:
        if not isinstance(op, LookUp) or (start := _first_beneath(op, result, slanted)) is None:
            result.append(op)
            continue
        beneath = result[start:]
        del result[start:]
        if beneath[0].region != op.region:  # A fill that also shows around the look-up.
            result.append(beneath[0])
            beneath[0] = beneath[0]._replace(region=op.region)
        for part in beneath:
            if isinstance(part, Fill):
                result.append(Fill(part.layer, part.region, looked_up(part.colour, op.table)))
            else:
                result.append(part)
                result.append(LookUp(part.layer, part.region, op.table))
    return result


def _first_beneath(look_up: LookUp, earlier: Sequence[RenderOp], slanted: bool) -> int | None:
    """Return the index of the last op that covers the look-up's region, if those after it lie within that."""
    if look_up.region.edges:
        return None
    for index in reversed(range(len(earlier))):
        op = earlier[index]
        region = op.region
        if not isinstance(op, (Fill, Paint)) or op.layer != look_up.layer or (region.edges and not slanted):
            return None
        if region == look_up.region:
            return index
        if isinstance(op, Fill) and not region.edges and _within(look_up.region, region):
            return index
        if not _within(region, look_up.region):
            return None
    return None


def _within(inner: Region, outer: Region) -> bool:
    across = outer.left <= inner.left and inner.right <= outer.right
    return across and outer.top <= inner.top and inner.bottom <= outer.bottom


def as_levels(colour: Colour) -> list[int]:
    """Round a colour to bytes."""
    return [min(max(round(level), 0), 255) for level in colour]
