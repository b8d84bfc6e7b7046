"""Images must be mixed before one name is picked for each class."""

from __future__ import annotations

from typing import Any

from .._errors import InputError


def _steps(dataset: Any) -> dict[str, Any]:
    pipeline = getattr(dataset, 'pipeline', ())
    return {type(step).__name__: step for step in getattr(pipeline, 'transforms', pipeline)}


def _refuse(*holders: Any) -> None:
    """Two images may have got different names for one class, and each would then be taught as the other's negative."""
    lists = [holder.class_texts for holder in holders if getattr(holder, 'class_texts', None)]
    for names in lists[0] if lists else ():
        if not isinstance(names, str) and len(set(names)) > 1:
            raise InputError(
                f"Images can't be mixed after RandomLoadText, because the class {names[0]!r} has the synonyms "
                f'{list(names[1:])}, and would appear under several prompts. Put the mosaic and mixup in an '
                'mmbatch.Fused in the pipeline, before RandomLoadText.'
            )


def refuse_picked_synonyms(texts: Any, dataset: Any) -> None:
    """Raise an error if ``texts`` are single names, picked from the synonyms that YOLO-World's ``dataset`` holds."""
    if texts and isinstance(texts[0], str):
        steps = _steps(dataset)
        if 'RandomLoadText' in steps or 'LoadText' not in steps:  # LoadText always takes the first name.
            _refuse(dataset, steps.get('RandomLoadText'))


def refuse_picking_dataset(dataset: Any) -> None:
    """Raise an error if ``dataset``, or one that it wraps, picks among synonyms."""
    if picker := _steps(dataset).get('RandomLoadText'):
        _refuse(dataset, picker)
    if getattr(dataset, 'datasets', None):
        for inner in dataset.datasets:
            refuse_picking_dataset(inner)
    elif hasattr(dataset, 'dataset'):
        refuse_picking_dataset(dataset.dataset)
