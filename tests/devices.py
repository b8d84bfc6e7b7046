"""A stand-in for a GPU, so that the code for one runs, and is checked, without one."""

import contextlib
import importlib
import os
import sys
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mmbatch._utils import UINT16, tree_leaves
from mmbatch._utils import _memory as _staging

aten = torch.ops.aten
DEVICES = ['meta', pytest.param('cuda', marks=pytest.mark.cuda)]
"""For a test that runs under ``watched``, where a tensor on 'meta' has values."""

_COPIES = (aten._to_copy.default, aten.copy_.default)
_WAITS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2)


class _Remote(torch.Tensor):
    """Claims to be on 'meta', and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        # By keyword, or torch 2.0 ignores the device.
        layout = dict(strides=values.stride(), storage_offset=values.storage_offset(), dtype=values.dtype)
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device='meta', **layout)
        tensor.values_on_host = values
        return tensor

    def untyped_storage(self):
        return self.values_on_host.untyped_storage()

    def __reduce_ex__(self, protocol):
        return _Remote, (self.values_on_host,)

    def __deepcopy__(self, memo):
        return _Remote(self.values_on_host.clone())

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _simulate(func, args, kwargs or {})


def _simulate(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = any(isinstance(tensor, _Remote) for tensor in tensors)
    if remote and func not in _COPIES:
        assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), f'{func} mixes devices'
    if func is aten.copy_.default:
        remote = isinstance(args[0], _Remote)
    if kwargs.get('device') is not None:
        remote, kwargs = kwargs['device'].type == 'meta', {**kwargs, 'device': torch.device('cpu')}
    args, kwargs = tree_map_only(_Remote, lambda tensor: tensor.values_on_host, (args, kwargs))
    result = func(*args, **kwargs)
    return tree_map_only(torch.Tensor, _Remote, result) if remote else result


class Watch(TorchDispatchMode):
    """Records the source of each copy to the device, and fails on whatever would wait for it or lacks a kernel."""

    def __init__(self, simulated):
        super().__init__()
        self.uploads, self._simulated, self._pinned = [], simulated, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_device = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and not leaf.is_cpu]
        if on_device:
            assert func.overloadpacket not in _WAITS, f'{func} waits for the device'
            if any(tensor.dtype == UINT16 for tensor in on_device):
                assert func.is_view or func in (*_COPIES, aten.record_stream.default), f'{func} may lack uint16'
        if func is aten._to_copy.default:
            self._check_copy(args[0], kwargs.get('device') or args[0].device, kwargs.get('non_blocking'))
        elif func is aten.copy_.default:
            self._check_copy(args[1], args[0].device, len(args) > 2 and args[2])
        if not self._simulated:
            return func(*args, **kwargs)
        if func is aten.is_pinned.default:
            return self._is_pinned(args[0])
        if func is aten._pin_memory.default or kwargs.get('pin_memory'):
            pinned = (
                args[0].clone() if func is aten._pin_memory.default else torch.empty(args[0], dtype=kwargs['dtype'])
            )
            self._pinned[pinned.untyped_storage().data_ptr()] = pinned
            return pinned
        return _simulate(func, args, kwargs)

    def _is_pinned(self, tensor):
        return tensor.untyped_storage().data_ptr() in self._pinned if self._simulated else tensor.is_pinned()

    def _check_copy(self, source, device, non_blocking):
        assert source.is_cpu or device.type != 'cpu', 'a tensor is read back from the device'
        if source.is_cpu and device.type != 'cpu' and source.numel():
            assert non_blocking and self._is_pinned(source), 'a copy to the device blocks'
            assert source.dtype != torch.float64, 'MPS has no float64'
            self.uploads.append(source)


@contextlib.contextmanager
def watched(device):
    """Watch what happens on ``device``, on which 'meta' acts as CUDA does."""
    with contextlib.ExitStack() as stack:
        if device == 'meta':
            stack.enter_context(mock.patch.object(_staging, '_ASYNCHRONOUS', {'meta'}))
        else:
            torch.cuda.set_sync_debug_mode('error')
            stack.callback(torch.cuda.set_sync_debug_mode, 'default')
        yield stack.enter_context(Watch(simulated=device == 'meta'))


@contextlib.contextmanager
def triton_kernel(interpreted):
    """Load a kernel of its own for the block. Triton decides between compiler and interpreter as it loads one."""
    function = pytest.importorskip('triton.runtime.interpreter').InterpretedFunction
    name = 'mmbatch.lazy.backends._triton_kernel'
    environment = mock.patch.dict(os.environ, TRITON_INTERPRET=str(int(interpreted)))
    # The launch has patched triton.language already. Doing so again for each inner call takes most of the time.
    patched_once = mock.patch.object(function, '__call__', lambda self, *args: self.rewrite()(*args))
    with environment, patched_once:
        sys.modules.pop(name, None)
        try:
            yield importlib.import_module(name)
        finally:
            sys.modules.pop(name, None)
