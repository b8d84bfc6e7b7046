"""The data preprocessors, and the modules that run transforms in a plain PyTorch loop."""

from __future__ import annotations

from ._heads import check_heads
from ._plain_loop import BatchTransforms, SampleTransforms
from ._preprocessor import BatchPreprocessor
from ._recipe import set_clocks
from ._run_checks import check_hooks, check_run
from ._seg_preprocessor import SegPreprocessor, suit_seg_preprocessor

__all__ = ['BatchPreprocessor', 'BatchTransforms', 'SampleTransforms', 'SegPreprocessor']
