"""Whatever is wrong with llvmlite, the run goes on with OpenCV, and says why once."""

import functools
import sys
import warnings

import numpy as np
import pytest

from mmbatch._utils import InputError
from mmbatch.lazy.backends import _compiled, _vectors, kernels_for, load_kernels, render_array
from mmbatch.lazy.plan import Projection, SourceImage, Warped


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    monkeypatch.setattr(_compiled, '_load', functools.lru_cache(_compiled._load.__wrapped__))
    monkeypatch.delenv('MMBATCH_JIT', raising=False)


def fails_to_import(monkeypatch):
    monkeypatch.delitem(sys.modules, _vectors.__name__)
    monkeypatch.setitem(sys.modules, 'llvmlite.binding', None)
    return 'ModuleNotFoundError.*pip install --upgrade llvmlite'


def may_not_run_its_code(monkeypatch):
    def refuse(*arguments):
        raise OSError('cannot allocate executable memory')

    monkeypatch.setattr(_vectors.llvm, 'create_mcjit_compiler', refuse)
    return 'executable memory'


def enlarged():
    image = np.full((200, 200, 3), 7, np.uint8)
    return render_array(Warped(SourceImage(image), Projection.resize((200, 200), (300, 300)), None))


@pytest.mark.parametrize('fault', [fails_to_import, may_not_run_its_code])
def test_a_broken_llvmlite_costs_one_warning(fault, monkeypatch):
    with pytest.warns(UserWarning, match=fault(monkeypatch)):
        assert (enlarged() == 7).all()
    with warnings.catch_warnings():
        warnings.simplefilter('error')
        load_kernels()
        assert (enlarged() == 7).all()


def test_the_instruction_set_is_the_best_or_the_one_that_is_asked_for(monkeypatch):
    assert kernels_for(10**6).instruction_set == _vectors.supported_instruction_sets()[0]
    monkeypatch.setenv('MMBATCH_JIT', 'portable')
    assert kernels_for(10**6).instruction_set == 'portable'
    monkeypatch.setenv('MMBATCH_JIT', 'avx3')
    with pytest.raises(InputError, match=r"MMBATCH_JIT is 'avx3'.*portable"):
        kernels_for(10**6)
