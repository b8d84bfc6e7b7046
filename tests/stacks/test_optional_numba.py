"""Whatever is wrong with numba, the run goes on with OpenCV, and says why once."""

import functools
import os
import sys
import warnings
from argparse import ArgumentParser
from unittest import mock

import numpy as np
import pytest

from mmbatch.cli._convert import add_fast_arguments, convert_if_fast
from mmbatch.config import load_config
from mmbatch.plan import Projection, Source, Warp
from mmbatch.render import _compiled, load_kernels, render_array


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    monkeypatch.delitem(sys.modules, 'mmbatch.render._kernels', raising=False)
    monkeypatch.setattr(_compiled, '_load', functools.lru_cache(_compiled._load.__wrapped__))
    with mock.patch.dict(os.environ, MMBATCH_JIT='1'):
        yield


def fails_to_import(monkeypatch, tmp_path):
    """As beside coverage 7.4."""
    (tmp_path / 'numba.py').write_text("raise AttributeError('coverage has no Tracer')")
    monkeypatch.delitem(sys.modules, 'numba', raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    return 'cannot be imported .AttributeError: coverage has no Tracer.*pip install --upgrade numba numpy=='


def is_disabled(monkeypatch, tmp_path):
    monkeypatch.setattr(pytest.importorskip('numba').config, 'DISABLE_JIT', 1)
    return 'NUMBA_DISABLE_JIT is set'


def has_an_empty_cache_file(monkeypatch, tmp_path):
    cache_file = pytest.importorskip('numba.core.caching').IndexDataCacheFile
    (tmp_path / 'empty.nbi').touch()
    load_index = cache_file._load_index

    def load_the_empty_index(self):
        self._index_path = str(tmp_path / 'empty.nbi')
        return load_index(self)

    monkeypatch.setattr(cache_file, '_load_index', load_the_empty_index)
    return 'EOFError.*set NUMBA_CACHE_DIR'


def enlarged():
    image = np.full((200, 200, 3), 7, np.uint8)
    return render_array(Warp(Source(image), Projection.resize((200, 200), (300, 300)), None))


@pytest.mark.parametrize('fault', [fails_to_import, is_disabled, has_an_empty_cache_file])
def test_a_broken_numba_costs_one_warning(fault, monkeypatch, tmp_path):
    with pytest.warns(UserWarning, match=fault(monkeypatch, tmp_path)):
        assert (enlarged() == 7).all()
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        assert (enlarged() == 7).all()
    assert load_kernels() is None


def test_fast_says_what_would_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, 'numba', None)
    parser = ArgumentParser()
    add_fast_arguments(parser)
    report = convert_if_fast(load_config('mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'), parser.parse_args(['--fast']))
    assert report.count('numba is not installed') == 1
    assert f'pip install numba numpy=={np.__version__}' in report
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        assert (enlarged() == 7).all()
