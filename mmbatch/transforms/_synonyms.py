"""Images must be mixed before one name is picked for each class."""

from __future__ import annotations

from typing import Any


def refuse_picked_synonyms(texts: Any, dataset: Any) -> None:
    """Raise an error if ``texts`` are single names, picked from the synonyms that YOLO-World's ``dataset`` holds.

    Two images may have got different names for one class, and each name would then be taught as the other's negative.
    """
    if texts and isinstance(texts[0], str):
        for names in getattr(dataset, 'class_texts', None) or ():
            if len(set(names)) > 1 and not isinstance(names, str):
                raise ValueError(
                    f"Images can't be mixed after RandomLoadText, because the class {names[0]!r} has the synonyms "
                    f'{list(names[1:])}, and would appear under several prompts. Put the mosaic and mixup in an '
                    'mmbatch.Fused in the pipeline, before RandomLoadText.'
                )
