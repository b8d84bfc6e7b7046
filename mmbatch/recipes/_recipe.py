"""Run a list of transforms on a batch."""

from __future__ import annotations

from ..targets import Scene
from ..transforms import Compose, Context

_TRIES = 10


class Recipe(Compose):
    """A whole list of transforms. Whoever runs it gives it the time and the random numbers, in a ``Context``."""

    def run(self, entered: list[Scene], context: Context) -> list[Scene]:
        """Transform a batch. Where mmdet would fetch another sample, the same image gets new draws."""
        context.entered = pending = entered
        done: list[Scene] = []
        for attempt in range(1, _TRIES + 1):
            context.rejected = set()
            context.is_retry = attempt > 1
            context.last_try = attempt == _TRIES
            done += self(pending, context)
            missing = context.rejected - {scene.origin.index for scene in done}
            pending = [scene for scene in pending if scene.origin.index in missing]
            if not pending:
                break
        return sorted(done, key=lambda scene: (scene.place, scene.origin.index))
