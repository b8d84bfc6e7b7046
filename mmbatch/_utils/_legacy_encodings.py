"""mmengine writes its log and ``last_checkpoint`` in the locale's encoding, which on Windows lacks most letters.

A work folder with such a letter would end the run at its first checkpoint. This module can go with the support for
Python 3.14, the last whose default is not UTF-8.
"""

from __future__ import annotations

import codecs
import functools
import locale
import logging
from typing import Any

from mmengine.hooks import checkpoint_hook
from mmengine.logging import MMLogger

_ESCAPE = 'backslashreplace'


def install() -> None:
    """Letters that the encoding lacks are escaped. All others are written as before."""
    if codecs.lookup(locale.getpreferredencoding(False)).name == 'utf-8':
        return
    checkpoint_hook.open = functools.partial(open, errors=_ESCAPE)
    stock_init = MMLogger.__init__

    @functools.wraps(stock_init)
    def init(logger: MMLogger, *args: Any, **kwargs: Any) -> None:
        stock_init(logger, *args, **kwargs)
        for handler in logger.handlers:
            if isinstance(handler, logging.FileHandler) and handler.stream is not None:
                handler.stream.reconfigure(errors=_ESCAPE)

    MMLogger.__init__ = init
