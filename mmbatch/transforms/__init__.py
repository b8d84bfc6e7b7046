"""The steps of a pipeline, and the transforms that ``Fused`` and the preprocessors run.

Only their constructors are public, and the methods that a subclass of one of the two bases implements.
"""

from __future__ import annotations

from ._annotations import FilterAnnotations, PadTexts
from ._base import EVERY_PIXEL, TWINS, Compose, Context, Data, MaxResolution, NoTwin, Transform, TransformConfig, Twin
from ._checks import HOW_TO_GIVE_BOXES, refuse_picking_dataset, refuse_unknown_fields, refuse_untyped_geometry
from ._colour import PhotoMetricDistortion, PPYOLOERandomDistort, YOLOv5HSVRandomAug, YOLOXHSVRandomAug
from ._control import RandomChoice, Stage
from ._copy_paste import CopyPaste, YOLOv5CopyPaste
from ._crop import MinIoURandomCrop, PPYOLOERandomCrop, RandomCenterCropPad, RandomCrop
from ._fused import Fused
from ._geometry import Expand, Pad, PadToBlock, RandomFlip
from ._image_cache import CachedReader
from ._image_stores import bytes_cached_in, room_in_memory
from ._load_annotations import LoadAnnotations, LoadSegAnnotations
from ._loading import LoadResizedImage, LoadShrunkImage, is_cacheable_resize
from ._mixing import CachedMixUp, CachedMosaic, Mixing, MixUp, Mosaic
from ._own_code import TO_VALIDATION, TRUSTED_HOOKS, find_step_access, has_own_code, trusted_in
from ._packing import PackDetInputs, PackSegInputs, Polygon2Mask
from ._partners import batches_evenly, loads_as_asked, mark_even_datasets, samples_evenly, wraps_evenly
from ._pixel import Albu, PixelTransform
from ._resize import FixScaleResize, Letterbox, MultiScale, RandomChoiceResize, RandomResize, Resize, Shrink
from ._seg import SegPhotoMetricDistortion, SegRandomCrop
from ._tile import BatchToSpace, SpaceToBatch, Tile
from ._warp import ElasticDistortion, GeometricTransform, GridSample, RandomAffine, RandomPerspective
from ._worker_context import WorkerContext
from ._yolo_geometry import YOLOFilterAnnotations, YOLORandomAffine, YOLORandomFlip, YOLOResize, YOLOv5RandomAffine
from ._yolo_mixing import YOLOMosaic, YOLOMosaic9, YOLOv5MixUp, YOLOXMixUp
from ._yolo_resize import LetterResize, PPYOLOEBatchRandomResize, YOLOv5KeepRatioResize

__all__ = [
    'Albu',
    'BatchToSpace',
    'CachedMixUp',
    'CachedMosaic',
    'CopyPaste',
    'ElasticDistortion',
    'Expand',
    'FilterAnnotations',
    'FixScaleResize',
    'Fused',
    'GeometricTransform',
    'GridSample',
    'LetterResize',
    'Letterbox',
    'LoadAnnotations',
    'LoadResizedImage',
    'LoadSegAnnotations',
    'LoadShrunkImage',
    'MinIoURandomCrop',
    'MixUp',
    'Mosaic',
    'MultiScale',
    'PPYOLOEBatchRandomResize',
    'PPYOLOERandomCrop',
    'PPYOLOERandomDistort',
    'PackDetInputs',
    'PackSegInputs',
    'Pad',
    'PadTexts',
    'PadToBlock',
    'PhotoMetricDistortion',
    'PixelTransform',
    'Polygon2Mask',
    'RandomAffine',
    'RandomCenterCropPad',
    'RandomChoice',
    'RandomChoiceResize',
    'RandomCrop',
    'RandomFlip',
    'RandomPerspective',
    'RandomResize',
    'Resize',
    'SegPhotoMetricDistortion',
    'SegRandomCrop',
    'Shrink',
    'SpaceToBatch',
    'Stage',
    'Tile',
    'YOLOFilterAnnotations',
    'YOLOMosaic',
    'YOLOMosaic9',
    'YOLORandomAffine',
    'YOLORandomFlip',
    'YOLOResize',
    'YOLOXHSVRandomAug',
    'YOLOXMixUp',
    'YOLOv5CopyPaste',
    'YOLOv5HSVRandomAug',
    'YOLOv5KeepRatioResize',
    'YOLOv5MixUp',
    'YOLOv5RandomAffine',
]
