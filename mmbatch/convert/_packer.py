"""mmbatch's ``PackDetInputs`` in the place of a stock one."""

from __future__ import annotations

import inspect
from typing import Any

from mmengine.registry import TRANSFORMS

from ..config import arguments_of, origin, resolve
from ._declarations import DECLARED, twins_in
from ._options import Options
from ._pipelines import Pipeline

_MMDETS = 'mmdet.PackDetInputs'
_MMYOLOS = 'mmyolo.PackDetInputs'
_OURS = 'mmbatch.PackDetInputs'


def packer_twin(pipeline: Pipeline, moved: Any, options: Options) -> dict[str, Any] | None:
    """The step that ends ``pipeline`` once the twins in ``moved`` have left it, or None if its own has to stay."""
    packer = pipeline.steps[-1] if pipeline.steps else None
    name = origin(resolve(TRANSFORMS, packer, pipeline.scope))
    if not isinstance(packer, dict) or name not in (_MMDETS, _MMYOLOS, _OURS) or options.keeps(packer, pipeline.scope):
        return None
    twin = {'type': _OURS, **arguments_of(packer)}
    if name == _MMYOLOS:
        twin['packer'] = name
    if twin.get('packer', _MMDETS) == _MMDETS:
        return twin
    # mmyolo's insists on every key, and the twins write these only after it.
    written_later = {key for cls in twins_in(moved) for key in DECLARED[cls].writes}
    parameters = inspect.signature(resolve(TRANSFORMS, twin['packer'], None)).parameters
    keys = twin.get('meta_keys', parameters['meta_keys'].default)
    if written_later.intersection(keys):
        twin['meta_keys'] = tuple(key for key in keys if key not in written_later)
    return twin
