"""The first steps of a pipeline: from a file and its annotations to ``results``."""

from __future__ import annotations

from ._annotations import LoadAnnotations
from ._cache_folder import CacheFolder, Entry, Stamp, is_settled, stamp_of
from ._image_cache import CachedReader, ImageCache
from ._resized_image import LoadResizedImage, is_cacheable_resize
from ._run_lengths import run_lengths
from ._seg_annotations import LoadSegAnnotations
from ._shrunk_image import LoadShrunkImage

__all__: list[str] = []
