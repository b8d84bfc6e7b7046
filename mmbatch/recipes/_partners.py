"""Partners for the twins whose originals load theirs from the whole dataset.

A partner begins as a random image of that dataset, in the form in which images enter the ``Fused``. It is dealt from a
deck if the loader goes through the dataset evenly, and is loaded otherwise, or while the deck has none to give.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable, Dict, NamedTuple, Optional

import numpy as np
from mmengine.dataset import Compose

from ..plan import sources
from ..targets import Scene
from ..transforms import Detail, Mixing, NextPartner, Scale, Transform
from ._deck import Deck
from ._results import scene_of_results
from ._sampling import even_batch_size, loads_as_asked
from ._worker_context import WorkerContext

_TRIES = 15

Load = Callable[[int], Optional[Dict[str, Any]]]


class _Supply(NamedTuple):
    """Where one mixing transform gets its partners."""

    dataset: Any
    load: Load
    """Returns the ``results`` at an index, or None if a step has dropped them."""
    earlier: Sequence[Transform] = ()
    """The transforms that a partner then goes through, as the image itself has."""
    deck: Deck | None = None


class Partners:
    """Those of one ``Fused``, in one worker."""

    def __init__(self, step: object, transforms: Sequence[Transform]) -> None:
        self._step = step
        self._transforms = transforms
        self._datasets: tuple[Any, Any] = None, None
        self._supplies: dict[Mixing, _Supply | None] = {}
        self._decks: dict[tuple[int, Scale | None], Deck] = {}
        self._now = 0
        self._loaded: set[int] = set()
        """The indices of the partners that were loaded for the current sample."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(Partners(self._step, self._transforms))  # A spawned worker starts afresh.

    def draw_from(self, dataset: Any, wrapped: Any) -> None:
        """Name the dataset that has put itself in ``results``, and the one within a ``MultiImageMixDataset``."""
        if dataset is not self._datasets[0] or wrapped is not self._datasets[1]:
            self._datasets = dataset, wrapped
            self._supplies.clear()
            self._decks.clear()

    def for_mixer(self, mixer: Mixing, context: WorkerContext) -> NextPartner | None:
        """Return None if there is no dataset to draw from."""
        if mixer not in self._supplies:
            self._supplies[mixer] = self._find_supply(mixer)
        supply = self._supplies[mixer]
        return None if supply is None else functools.partial(self._next, mixer, supply, context)

    def admit(self, entered: Scene, context: WorkerContext) -> None:
        """Add the image of the sample that was just made to each deck."""
        for (_, scale), deck in self._decks.items():
            deck.add(context.held(entered, scale), self._now)
        self._now += 1
        self._loaded.clear()

    def _next(self, mixer: Mixing, supply: _Supply, context: WorkerContext) -> Scene:
        for _ in range(_TRIES):
            scene = None if supply.deck is None else supply.deck.deal(self._now, context.rng)
            if scene is not None and not supply.earlier:
                return scene
            if scene is None:
                results = supply.load(self._new_index(len(supply.dataset), context.rng))
                scene = None if results is None else _own_scene(results)
            if scene is not None and supply.earlier:
                scene = context.for_partner(scene).run(supply.earlier)
            if scene is not None:
                return scene if mixer.img_scale is None else context.held(scene, mixer.img_scale)
        raise ValueError(
            f'mmbatch.{type(mixer).__name__}: {_TRIES} partners in a row were dropped while loading. Check its '
            'pre_transform, and the crops and filters before it.'
        )

    def _new_index(self, count: int, rng: np.random.Generator) -> int:
        """Draw without replacement, unless the dataset has too few images for that."""
        for _ in range(_TRIES):
            index = int(rng.integers(count))
            if index not in self._loaded:
                break
        self._loaded.add(index)
        return index

    def _find_supply(self, mixer: Mixing) -> _Supply | None:
        dataset, wrapped = self._datasets
        if mixer.partners != 'dataset':
            supply = self._like_own_images(mixer)
            if supply is not None or not mixer.pre_transform:
                return supply
        if mixer.pre_transform:
            return None if dataset is None else _Supply(dataset, _through(mixer.pre_transform, dataset))
        return None if wrapped is None else _Supply(wrapped, wrapped.__getitem__)

    def _like_own_images(self, mixer: Mixing) -> _Supply | None:
        """Return a supply that loads a partner as the worker's own images are loaded, so that they can stand in."""
        if mixer.as_loaded:
            earlier: Sequence[Transform] = ()
        elif mixer in self._transforms:
            earlier = self._transforms[: self._transforms.index(mixer)]
        else:  # It is in a branch.
            return None

        dataset, wrapped = self._datasets
        steps = getattr(getattr(dataset, 'pipeline', None), 'transforms', ())
        if wrapped is not None and mixer.from_dataset and mixer.partners == 'cache':
            supply = _Supply(wrapped, wrapped.__getitem__, earlier)
        elif isinstance(steps, list) and self._step in steps:
            supply = _Supply(dataset, _through(steps[: steps.index(self._step)], dataset), earlier)
            if not loads_as_asked(type(dataset)):
                return supply
        else:
            return None

        batch_size = even_batch_size(supply.dataset)
        if batch_size is None:
            return supply
        scale = _first_fit(earlier) if earlier else mixer.img_scale
        deck = Deck(batch_size, mixer.max_cached_images, mixer.max_cached_mb * 2**20)
        return supply._replace(deck=self._decks.setdefault((id(supply.dataset), scale), deck))


def _own_scene(results: dict[str, Any]) -> Scene:
    """A partner is rendered later, when a loader that reuses its buffer has overwritten it."""
    scene = scene_of_results(results)
    for source in sources(scene.picture):
        source.detach()
    return scene


def _through(steps: Sequence[Any], dataset: Any) -> Load:
    """Load as mmyolo's and YOLO-World's mixing steps do. Configs are built here, in the scope of the running worker."""
    pipeline = Compose(steps)
    return lambda index: pipeline({**dataset.get_data_info(index), 'dataset': dataset})


def _first_fit(transforms: Sequence[Transform]) -> Scale | None:
    """Return what the transforms begin by fitting every image to, as a mosaic does."""
    detail = Detail.of_chain(transform.detail() for transform in transforms)
    return detail.scale if detail.exact and detail.fit == 'box' and not detail.passes else None
