"""A stand-in for ``mmcv._ext``, without which ``mmdet.models`` cannot be imported.

mmcv publishes no wheels with compiled ops for current torch. This module can go once it does, or once mmcv falls back
to torchvision by itself.

Every spawned process runs this file, outside the package, so its top level imports only the standard library.
"""

from __future__ import annotations

import functools
import logging
import multiprocessing
import operator
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from torch import Tensor

_NAME = 'mmcv._ext'
_AVERAGE = 1  # mmcv's code for pool_mode='avg'


def _refuse(op: str) -> NoReturn:
    raise NotImplementedError(
        f"The mmcv op '{op}' needs compiled mmcv, and the installed mmcv has no compiled ops (mmbatch supplies only "
        'nms and roi_align). To build them, with a C++ compiler and for a GPU the CUDA toolkit: pip uninstall '
        "mmcv-lite && pip install 'setuptools<80' wheel && pip install --no-build-isolation mmcv==2.1.0"
    )


@functools.lru_cache(maxsize=None)
def _announce() -> None:
    """Say once, as a model first calls an op, where it comes from."""
    if multiprocessing.current_process().name == 'MainProcess' and os.environ.get('RANK', '0') == '0':
        logging.getLogger('mmbatch').warning(
            'mmcv has no compiled ops: mmbatch serves nms and roi_align from torchvision.'
        )


def _widened(tensor: Tensor) -> Tensor:
    import torch

    # torchvision has no bfloat16 kernels, and box areas overflow float16.
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class _TorchvisionOps(ModuleType):
    """The functions that the wrappers in ``mmcv.ops`` call, with the extension's signatures."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        # Each wrapper checks at import that its functions exist, so a missing op may fail only when it is called.
        if name.startswith('_'):
            raise AttributeError(name)
        return lambda *args, **kwargs: _refuse(name)

    @staticmethod
    def get_compiler_version() -> str:
        return 'n/a'  # What mmcv's collect_env says without the extension.

    get_compiling_cuda_version = get_compiler_version

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        import torch
        from torchvision.ops import nms

        _announce()
        boxes = _widened(boxes)
        if offset:
            boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
        return nms(boxes, scores.to(boxes.dtype), iou_threshold)

    @staticmethod
    def roi_align_forward(
        input: Tensor,
        rois: Tensor,
        output: Tensor,
        *argmax: Tensor,
        spatial_scale: float,
        sampling_ratio: int,
        pool_mode: int,
        aligned: bool,
        **size: Any,
    ) -> None:
        import torch
        import torchvision  # noqa: F401  (it registers the kernel)

        if pool_mode != _AVERAGE:
            _refuse('roi_align with pool_mode=max')
        _announce()
        input = _widened(input)
        # The kernel is deterministic. When asked for that, the public function compiles a far hungrier version anyway.
        output.copy_(
            torch.ops.torchvision.roi_align(
                input, rois.to(input.dtype), spatial_scale, *output.shape[2:], sampling_ratio, aligned
            )
        )

    @staticmethod
    def roi_align_backward(
        grad_output: Tensor,
        rois: Tensor,
        argmax_y: Tensor,
        argmax_x: Tensor,
        grad_input: Tensor,
        *,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool,
        **size_and_mode: Any,
    ) -> None:
        import torch

        grad = _widened(grad_output)
        if torch.are_deterministic_algorithms_enabled() and not grad.is_cpu:  # torch refuses the kernel's atomic sums.
            from mmbatch._utils._roi_gradient import roi_align_gradient

            grad_input.copy_(roi_align_gradient(grad, rois, grad_input.shape, spatial_scale, sampling_ratio, aligned))
            return
        # The public function offers its gradient only by way of a second forward pass.
        grad_input.copy_(
            torch.ops.torchvision._roi_align_backward(
                grad, rois.to(grad.dtype), spatial_scale, *grad.shape[2:], *grad_input.shape, sampling_ratio, aligned
            )
        )


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


# Unpickling this runs the file, and gives the same object again, for that process's own children.
_FOR_CHILDREN = _Call(operator.getitem, _Call(runpy.run_path, __file__, None, '__spawned__'), '_FOR_CHILDREN')


def install() -> None:
    """Put the stand-in in place if mmcv is installed without compiled ops. Imports neither mmcv nor torchvision."""
    if _NAME in sys.modules:
        return
    mmcv = find_spec('mmcv')
    if mmcv is None or PathFinder.find_spec(_NAME, mmcv.submodule_search_locations):
        return
    ops = sys.modules[_NAME] = _TorchvisionOps(_NAME)
    # With no loader in the spec, mmengine's mmcv_full_available() goes on answering False.
    ops.__spec__ = ModuleSpec(_NAME, loader=None)
    # A spawned worker unpickles its dataset, and so imports mmdet, before anything of ours, but after these settings.
    multiprocessing.current_process()._config['mmbatch'] = _FOR_CHILDREN  # type: ignore[attr-defined]


if __name__ == '__spawned__':
    install()
