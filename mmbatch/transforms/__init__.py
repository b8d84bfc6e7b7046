"""Batch transforms, for ``BatchPreprocessor(transforms=[...])``.

Their constructors and :class:`GeometricTransform`'s ``draw`` and ``output_size`` are public, and nothing else is.
"""

from ._annotations import FilterAnnotations, PadTexts
from ._blocks import BatchToSpace, SpaceToBatch
from ._colour import YOLOXHSVRandomAug
from ._control import RandomChoice, Stage
from ._crop import RandomCrop
from ._fit import Letterbox, MultiScale
from ._flip import RandomFlip
from ._grid_sample import ElasticDistortion, GridSample
from ._mixup import CachedMixUp, MixUp
from ._mosaic import CachedMosaic, Mosaic
from ._pack import PackDetInputs
from ._pad import Pad, PadToBlock
from ._resize import RandomChoiceResize, RandomResize, Resize
from ._tile import Tile
from ._warp import GeometricTransform, RandomAffine, RandomPerspective

__all__ = [
    'BatchToSpace',
    'CachedMixUp',
    'CachedMosaic',
    'ElasticDistortion',
    'FilterAnnotations',
    'GeometricTransform',
    'GridSample',
    'Letterbox',
    'MixUp',
    'Mosaic',
    'MultiScale',
    'PackDetInputs',
    'Pad',
    'PadTexts',
    'PadToBlock',
    'RandomAffine',
    'RandomChoice',
    'RandomChoiceResize',
    'RandomCrop',
    'RandomFlip',
    'RandomPerspective',
    'RandomResize',
    'Resize',
    'SpaceToBatch',
    'Stage',
    'Tile',
    'YOLOXHSVRandomAug',
]
