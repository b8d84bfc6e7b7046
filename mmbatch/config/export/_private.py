"""Keep what is private out of an exported config.

Numbers go out, and so do the types of the parts and the names of the classes. Any other text goes out only if it is a
plain word or a relative path, and doesn't say where data, logs or results lie.
"""

from __future__ import annotations

import re
from typing import Any

from ..._utils import InputError, KeyPath, walk
from .._edits import dotted
from ._ours import is_from_host

PLACEHOLDER_ROOT = 'data/'
TEXTS_FILE = 'texts.json'
TEXTS_PATH = '{{fileDirname}}/' + TEXTS_FILE
"""The exported texts, wherever the config is moved with them."""

_PLAIN = re.compile(r'(?![/~]|\.\./)(?!.*:/)[^\\@]*')
_PUBLISHED = re.compile(r'((torchvision|open-?mmlab|mmcls)://|https?://download\.openmmlab\.com/)[\w./-]+')
_ALWAYS_PUBLIC = {'type', '_scope_', 'classes', 'caption_prompt', 'priority'}
# The patterns below match keys. A config runs without the needless ones, which become None.
_NEEDLESS = re.compile(
    r'(backend|file_client)_args|init_method|(\w*out|save)_dir'
    r'|\w*(password|passwd|secret|credentials?|(api|access|auth|hf|private|secret)_?(key|token))|token'
)
_INITIAL_WEIGHTS = re.compile(r'init_cfg|\w*(pretrained|checkpoint|ckpt|weights)\w*')
_PLACE = re.compile(r'(\w+_)?(root|dir|file|path|ann)|(data|outfile|img|seg)_prefix')


def without_private(settings: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return a copy that may be handed on, and notes on what it lacks.

    Raises ``InputError`` if the model or the test pipeline can't do without a private text.
    """
    cleaner = _Cleaner(settings.get('default_scope'))
    public = cleaner.clean(settings, (), {})
    notes = []
    if cleaner.has_data_paths:
        notes.append(
            f'The paths under {PLACEHOLDER_ROOT} are placeholders, which predicting does not need. To train or test, '
            "name your files. They must list the classes in the order of the config's."
        )
    if cleaner.withheld:
        notes.append(f'These may be private, and are left out or have a placeholder: {", ".join(cleaner.withheld)}.')
    if cleaner.lacks_initial_weights:
        notes.append('The model has lost the weights that it started from. To train it, give weights.pth as load_from.')
    return public, notes


class _Cleaner:
    """Copies settings without their private texts, and notes what it has withheld."""

    def __init__(self, scope: str | None) -> None:
        self._scope = scope
        self.withheld: list[str] = []
        self.has_data_paths = False
        self.lacks_initial_weights = False

    def clean(self, value: Any, key_path: KeyPath, owner: dict[str, Any]) -> Any:
        """Return the public form of ``value``. ``owner`` is the innermost part with a type around it."""
        key = str(key_path[-1]) if key_path else ''
        if key in _ALWAYS_PUBLIC or (key == 'class_text_path' and value == TEXTS_PATH):
            return value
        texts = [item for _, item in walk(value) if isinstance(item, str) and item]
        if key == 'vis_backends' and set(texts) - {'LocalVisBackend', 'mmdet'}:
            self.withheld.append(dotted(key_path))
            return [dict(type='LocalVisBackend')]
        if _NEEDLESS.fullmatch(key) and texts:
            self.withheld.append(dotted(key_path))
            return None
        if key_path[:1] == ('model',) and _INITIAL_WEIGHTS.fullmatch(key) and any(map(_names_own_file, texts)):
            self.withheld.append(dotted(key_path))
            self.lacks_initial_weights = True
            return None

        if isinstance(value, dict):
            owner = value if 'type' in value else owner
            return {name: self.clean(item, (*key_path, name), owner) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(self.clean(item, (*key_path, index), owner) for index, item in enumerate(value))
        return self._text(value, key_path, owner) if texts else value

    def _text(self, text: str, key_path: KeyPath, owner: dict[str, Any]) -> str:
        top, *keys = (key for key in key_path if isinstance(key, str))
        is_plain = _PLAIN.fullmatch(text) or _PUBLISHED.fullmatch(text)
        if top in ('model', 'test_pipeline'):
            if not is_plain:
                raise InputError(
                    f'{dotted(key_path)} is an absolute path or an address, which may be private and is not exported. '
                    'Give a relative path or a public name there, in the config or with --cfg-options.'
                )
            return text

        # A step, or the description of a dataset, may name a file that comes with the project.
        is_of_step = any('pipeline' in key for key in keys)
        is_place = any(map(_PLACE.fullmatch, keys)) and not is_of_step and 'metainfo' not in keys
        if top.endswith(('_dataloader', '_evaluator')) and (is_place or not is_plain):
            self.has_data_paths = True
            return _placeholder(text, key_path, owner)
        # What a user's own hook makes of a word is unknown: it may be the key to a service.
        is_of_hook = top.endswith('_hooks') and owner and not is_of_step
        if not is_plain or (is_of_hook and not is_from_host(owner, self._scope)):
            self.withheld.append(dotted(key_path))
            return _placeholder(text, key_path, owner)
        return text


def _names_own_file(text: str) -> bool:
    is_file = not _PLAIN.fullmatch(text) or re.search(r'/|\.(pth?|tar|pkl|ckpt|bin|safetensors)$', text)
    return bool(is_file) and not _PUBLISHED.fullmatch(text)


def _placeholder(text: str, key_path: KeyPath, owner: dict[str, Any]) -> str:
    """Return a placeholder that keeps only the suffix of ``text``. A dataset and its metric get the same file."""
    keys = [key for key in key_path if isinstance(key, str)]
    root = '' if owner.get('data_root') else PLACEHOLDER_ROOT
    suffix = ''.join(re.findall(r'\.(?:jsonl?|txt|csv|pkl|yaml|odgt)$', text))
    if keys[-1] == 'data_root':
        return PLACEHOLDER_ROOT
    if keys[-1] == 'ann_file':
        return f'{root}{"train" if keys[0] == "train_dataloader" else "val"}{suffix}'
    if 'data_prefix' in keys:
        return f'{root}{"images" if keys[-1] == "img" else keys[-1]}/'
    return f'{PLACEHOLDER_ROOT}{keys[-1]}{suffix}'
