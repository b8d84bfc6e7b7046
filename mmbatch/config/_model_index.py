"""Look up the models that mmdet and mmyolo list in their model indices: their configs and their published weights."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import mmengine

from .._utils import InputError, remove_prefix, remove_suffix

_PACKAGES = ('mmdet', 'mmyolo')
_LEAST_LIKENESS = 0.6


class Model(NamedTuple):
    names: tuple[str, ...]
    """Its name in the index, that of its config's file, and its aliases."""
    config: str
    """As ``package::path``."""
    weights: str | None


@functools.lru_cache(maxsize=None)
def listed_models() -> tuple[Model, ...]:
    """Return the models of the installed packages whose configs are installed too."""
    models = []
    for package in _PACKAGES:
        spec = find_spec(package)
        root = Path(spec.origin).parent / '.mim' if spec and spec.origin else None
        if not root or not (root / 'model-index.yml').is_file():
            continue
        files = [root / name for name in mmengine.load(root / 'model-index.yml')['Import']]
        for entry in (entry for file in files if file.is_file() for entry in mmengine.load(file).get('Models') or ()):
            path = entry.get('Config') or ''
            aliases = entry.get('Alias') or []
            if (root / path).is_file():
                names = (entry['Name'], Path(path).stem, *([aliases] if isinstance(aliases, str) else aliases))
                models.append(Model(names, f'{package}::{remove_prefix(path, "configs/")}', entry.get('Weights')))
    return tuple(models)


def find_model(name: str) -> Model | None:
    """Return the model of that name. An entry's own name counts before that of its file, which others may share."""
    matches = [model for model in listed_models() if name.lower() in map(str.lower, model.names)]
    return min(matches, key=lambda model: (model.names[0] != name, model.names[1] != name), default=None)


def nearest_models(name: str, count: int = 5) -> list[str]:
    """Return the names that are most like ``name``, such as the whole name for its beginning."""
    wanted = _letters(name)

    def distance(candidate: str) -> tuple[float, int]:
        letters = _letters(candidate)
        likeness = [difflib.SequenceMatcher(None, wanted, each).ratio() for each in (letters, letters[: len(wanted)])]
        return -max(likeness), len(candidate)

    distances = {each: distance(each) for each in {model.names[0] for model in listed_models()}}
    near = [each for each in sorted(distances) if -distances[each][0] > _LEAST_LIKENESS]
    return sorted(near, key=distances.__getitem__)[:count]


def _letters(name: str) -> str:
    return re.sub(r'[^a-z0-9]', '', name.lower())


def names_in_index(config_files: Iterable[Path]) -> list[str]:
    """Return the names under which a config may be listed, given its file and those that it inherits from.

    A run saves its config under the name that it had, and ``convert`` adds ``_fast``.
    """
    names = []
    for file in config_files:
        names.append(remove_suffix(file.stem, '_fast'))
        if '.mim' in file.parts and '_base_' not in file.parts:
            break  # What a package's own config inherits from is another model.
    return names


def published_weights(names: Sequence[str]) -> str:
    """Return the address of the weights of the first of these models that is listed."""
    model = next(filter(None, map(find_model, names)), None)
    if model and model.weights and '://' in model.weights:
        return model.weights
    raise InputError(
        f'--weights pretrained: the model indices of {" and ".join(_PACKAGES)} list no weights for '
        f'{names[0] if names else "the config"}. Give a file or a URL instead.'
    )
