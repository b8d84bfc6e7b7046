"""mmdet's ``CocoDataset``, and the base that lets a dataset start sooner and use less memory."""

from __future__ import annotations

import contextlib
import os.path
import pickle
from typing import Any

from mmdet import datasets
from mmdet.datasets import BaseDetDataset
from mmengine.registry import TASK_UTILS

from .._utils import absolute_path, digest_of_file, pickled
from ..registry import DATASETS
from ._cache import CacheEntry, digest_of_code, parsing, return_freed_memory

_NO_PART_OF_THE_INDEX = ('pipeline', 'cache', 'max_refetch', 'data_list', '_source')


class IndexedDataset(BaseDetDataset):
    """The base of our datasets. With ``cache``, a folder, the index is kept there and mapped by all ranks."""

    _cached_attributes: tuple[str, ...] = ()
    """The attributes that reading the file sets, besides the samples."""
    _ranks_share_the_work = False
    """Whether all ranks build an index that the cache lacks. Otherwise one does, and the others wait for it."""

    def __init__(self, *args: Any, cache: str | None = None, **kwargs: Any) -> None:
        self.cache = cache
        super().__init__(*args, **kwargs)

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        if self.cache and self._can_be_cached():
            self._build_or_map_index(self.cache)
        else:
            self._build_index()

    def _is_users_subclass(self) -> bool:
        return not type(self).__module__.startswith('mmbatch.')

    def _can_be_cached(self) -> bool:
        is_local = os.path.exists(self.ann_file) and not self.backend_args
        # A user's subclass may read anything, and we couldn't tell when that has changed.
        return not self._is_users_subclass() and is_local and self.serialize_data and self.proposal_file is None

    def _digest_of_labels(self) -> str:
        return digest_of_file(self.ann_file)

    def _is_current(self, attributes: dict[str, Any]) -> bool:
        """Whether all else that a stored index depends on, beyond the file and the attributes, is as it was."""
        return True

    def _is_worth_keeping(self) -> bool:
        return True

    def _build_index(self) -> None:
        with parsing():
            super().full_init()
            attributes = pickled(self._cached_values())
            self.__dict__.update(dict.fromkeys(self._cached_values()))
        self.__dict__.update(pickle.loads(attributes))

    def _cached_values(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self._cached_attributes}

    def _build_or_map_index(self, cache: str) -> None:
        file_digest = self._digest_of_labels()
        settings = {name: value for name, value in vars(self).items() if name not in _NO_PART_OF_THE_INDEX}
        key = 'index', type(self).__name__, absolute_path(self.ann_file), settings
        entry = CacheEntry(cache, key, (file_digest, digest_of_code(self._classes_that_build_the_index())))
        if self._map_index(entry):
            return
        with contextlib.nullcontext() if self._ranks_share_the_work else entry.locked():
            if not self._ranks_share_the_work and self._map_index(entry):
                return
            self._build_index()
            if self._is_worth_keeping() and self._digest_of_labels() == file_digest:
                self._store_index(entry)

    def _classes_that_build_the_index(self) -> list[type]:
        classes: list[type] = [type(self)]
        if hasattr(self, 'COCOAPI'):
            classes.append(self.COCOAPI)
        batch_shapes = getattr(self, 'batch_shapes_cfg', None)
        if batch_shapes:
            classes.append(type(TASK_UTILS.build(batch_shapes)))
        return classes

    def _store_index(self, entry: CacheEntry) -> None:
        with entry.locked():
            if not self._map_index(entry):  # Another rank may have been first.
                entry.write((self._cached_values(), self.data_address), self.data_bytes)
                self._map_index(entry)
        return_freed_memory()

    def _map_index(self, entry: CacheEntry) -> bool:
        content = entry.read(lambda value: self._is_current(value[0]))
        if content is None:
            return False
        attributes, addresses = content.value
        self.__dict__.update(attributes)
        self.data_address = addresses
        self.data_bytes = content.bulk
        self._fully_initialized = True
        return True


@DATASETS.register_module()
class CocoDataset(IndexedDataset, datasets.CocoDataset):
    """mmdet's ``CocoDataset``, with the same arguments and samples. It starts sooner, and uses less memory.

    Args:
        cache: A folder in which to keep the parsed file, for all ranks and for later runs.
    """

    _cached_attributes = ('cat_ids', 'cat2label', 'cat_img_map')
