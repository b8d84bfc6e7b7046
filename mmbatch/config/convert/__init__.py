"""``--fast`` and ``mmbatch convert``: put a stock config on mmbatch, and report what changed."""

from __future__ import annotations

from ._conversion import convert, make_fast
from ._loading import turn_off_image_cache
from ._pipelines import hooks_of
from ._report import report
from ._result import Conversion, Options
from ._run import use_our_metric
from ._text import Code, assignment
from ._write import config_files, write_converted

__all__: list[str] = []
