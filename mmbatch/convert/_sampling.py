"""Whether the training loader gives a pipeline a fair sample of its dataset. A worker decides by the same rules."""

from __future__ import annotations

from typing import Any

from mmengine.registry import DATA_SAMPLERS, DATASETS

from ..config import Address, label, resolve, scope_of, value_at
from ..recipes import batches_evenly, loads_as_asked, samples_evenly, wraps_evenly
from ._pipelines import TOP


def why_uneven(settings: dict[str, Any], pipeline: Address) -> str | None:
    """Name the part of the loader that may give the pipeline at this address some images more often than others."""
    loader = settings['train_dataloader']
    scope = settings.get('default_scope')
    sampler = loader.get('sampler')
    if sampler and not samples_evenly(resolve(DATA_SAMPLERS, sampler, scope), shuffle=True):
        return f'the sampler {label(sampler)}'
    batch_sampler = loader.get('batch_sampler')
    if batch_sampler and not batches_evenly(resolve(DATA_SAMPLERS, batch_sampler, scope)):
        return f'the batch sampler {label(batch_sampler)}'

    # A hook gives its pipeline to the outermost dataset.
    owner = pipeline[: pipeline.index('pipeline')] if pipeline[: len(TOP)] == TOP else TOP
    for length in range(len(TOP), len(owner) + 1):
        dataset = value_at(settings, owner[:length])
        if not isinstance(dataset, dict):  # The list of a ConcatDataset.
            continue
        kind = resolve(DATASETS, dataset, scope)
        scope = scope_of(dataset, scope)
        if not (wraps_evenly(kind) or (length == len(owner) and loads_as_asked(kind))):
            return label(dataset)
    return None


def note_on_partners(settings: dict[str, Any], pipelines: list[Address]) -> str:
    """Say what the partners cost in the workers, for the pipelines in which a twin takes them from the dataset."""
    causes = (why_uneven(settings, address) for address in pipelines)
    cause = next((f'{cause} may pick some images more often than others' for cause in causes if cause), None)
    sampler = settings['train_dataloader'].get('sampler')
    if cause is None and isinstance(sampler, dict) and not sampler.get('shuffle', True):
        cause = "the sampler doesn't shuffle"
    if cause is None:
        return (
            "Mosaic and mixup take their partners from each worker's recent images, which are a fair sample of the "
            "dataset. So each file is decoded once, after a worker's first few batches."
        )
    return (
        f'Mosaic and mixup load each partner from the dataset, as the originals do, since {cause}. That takes a decode '
        'for each partner. --cache makes those cheap.'
    )
