"""What a scene began as."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..plan import Colour
from ..structures import Size, name_sample
from ._errors import TargetError
from ._targets import Annotations, Targets

NO_ANNOTATIONS = Annotations({}, {})


class Origin:
    """The size, the metainfo and the annotations that an image arrived with."""

    index = 0
    """The image's place in its batch."""
    blank: Colour = (0.0,)
    """The source colour that normalises to the preprocessor's ``pad_value``."""
    seg_fill: float = 255
    """What a semantic map is padded with, unless a transform says otherwise."""

    def __init__(self, size: Size, meta: Mapping[str, Any], annotations: Annotations = NO_ANNOTATIONS) -> None:
        self.size = size
        self.meta = meta
        self._annotations = annotations
        self._targets: Targets | None = None

    @property
    def name(self) -> str:
        return name_sample(self.index, self.get('img_path') or self.get('img_id'))

    def get(self, key: str, default: Any = None) -> Any:
        return self.meta.get(key, default)

    def annotations(self) -> Annotations:
        return self._annotations

    @property
    def targets(self) -> Targets:
        """Copied on first use, so that a recipe without moves pays nothing for them, and refuses none."""
        if self._targets is None:
            try:
                self._targets = Targets.of(self.annotations(), self.size)
            except TargetError as error:
                raise ValueError(f'{self.name} {error}') from None
        return self._targets
