"""Put a stock config on mmbatch, in memory or as a new file, and report what changed."""

from __future__ import annotations

from ._conversion import convert
from ._fast import make_fast
from ._hooks import hooks_of
from ._metric import use_our_metric
from ._options import Options
from ._report import report
from ._result import Conversion, Row
from ._source import assignment
from ._write import config_files, write_converted

__all__: list[str] = []
