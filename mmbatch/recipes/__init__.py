"""Running a list of transforms: on one sample in a worker, or on a whole batch in the preprocessor."""

from __future__ import annotations

from ._clock import Clock, set_clocks
from ._fused import Fused
from ._own_code import TO_VALIDATION, TRUSTED_HOOKS, has_own_code, line_in_doubt, trusted_in
from ._recipe import Recipe
from ._run_checks import check_hooks, check_run
from ._samples import SampleOptions, scene_of_sample, to_sample
from ._sampling import batches_evenly, loads_as_asked, mark_even_datasets, samples_evenly, wraps_evenly
from ._typed import TargetReader, TypedSample
from ._typed_fields import is_typed
from ._worker_context import WorkerContext

__all__: list[str] = []
