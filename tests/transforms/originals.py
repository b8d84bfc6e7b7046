"""Compare a twin with its original, both in a ``Fused`` and in a preprocessor."""

import contextlib
import copy
from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.registry import TRANSFORMS, DefaultScope

from mmbatch import BatchPreprocessor, Fused, packed_collate
from mmbatch.models._recipe import Clock
from mmbatch.transforms import Context, PackDetInputs
from tests.devices import triton_kernel, watched
from tests.helpers import step
from tests.transforms.comparisons import assert_same_results, assert_twins
from tests.versions import ks_pvalues


def original(name, arguments):
    """mmdet's step of that name, or else mmyolo's."""
    in_mmyolo = name.startswith(('YOLOv5', 'PPYOLOE', 'Polygon2Mask'))
    scope = 'mmyolo' if in_mmyolo else 'mmdet'
    pytest.importorskip(scope)
    with DefaultScope.overwrite_default_scope(scope):
        return TRANSFORMS.build(dict(type=name, **arguments))


def assert_equals_original(steps, results, rng, pixels=1e-3):
    """``steps`` are pairs of name and arguments."""
    theirs, twins = copy.deepcopy(results), [step(name, **arguments) for name, arguments in steps]
    for transform in [original(*each) for each in steps]:
        with rng.patched():
            theirs = transform(theirs)
    theirs['img_shape'] = theirs['img_shape'][:2]
    if theirs['img'].dtype == np.float64:  # mmyolo's turn of the hue leaves that.
        theirs['img'] = theirs['img'].astype(np.float32)
    if len(steps) > 1:
        theirs.pop('homography_matrix', None)  # Not all of them record theirs.
    assert_same_results(fused([results], *twins, rng=rng), theirs, pixels)
    images, samples = preprocessed([results], twins, rng)
    assert_twins(images[0], samples[0], theirs)


def preprocessed(results, twins, rng, **options):
    items = [PackDetInputs()(copy.deepcopy(each)) for each in results]
    with mock.patch.object(Clock, 'context', return_value=Context(True, rng)):
        return tuple(BatchPreprocessor(transforms=twins, **options)(packed_collate(items), True).values())


def assert_renderers_agree(results, twins, seed=0, atol=1.01):
    """torch's, Triton's and torch's on a device that fails on whatever would wait for it, against OpenCV's."""
    expected, _ = preprocessed(results, twins, np.random.default_rng(seed))
    batch = packed_collate([PackDetInputs()(copy.deepcopy(each)) for each in results])
    for renderer, device in (('torch', 'cpu'), ('torch', 'meta'), ('triton', 'cpu')):
        preprocessor = BatchPreprocessor(transforms=twins, renderer=renderer).to(device)
        if renderer == 'triton':
            setting = triton_kernel(True)
        else:
            setting = watched(device) if device == 'meta' else contextlib.nullcontext()
        with mock.patch.object(Clock, 'context', return_value=Context(True, np.random.default_rng(seed))), setting:
            images = preprocessor(batch, True)['inputs']
        torch.testing.assert_close(getattr(images, 'values_on_host', images), expected, atol=atol, rtol=0)


def assert_same_distribution(name, arguments, results, count=400, **extra):
    """A fixed share can't show that two draws are independent, so compare real ones too."""

    def features(transform):
        each = transform(copy.deepcopy(results))
        boxes, pixels = each['gt_bboxes'].numpy().astype(float), each['img'].reshape(-1, 3).astype(float)
        sums = [*boxes.sum(axis=0), *(boxes[:, 2:] - boxes[:, :2]).sum(axis=0), *pixels.mean(0), *pixels.std(0)]
        return [*each['img'].shape[:2], len(boxes), *np.round(sums, 1)]

    np.random.seed(0)
    both = Fused([step(name, **arguments, **extra)]), original(name, arguments)
    mine, theirs = ([features(transform) for _ in range(count)] for transform in both)
    assert len(np.unique(mine, axis=0)) > 3
    odds = ks_pvalues(mine, theirs)
    assert odds.min() > 1e-3, odds.round(4).tolist()


def fused(results, *transforms, rng):
    """The last of ``results`` goes through a new ``Fused``, after the others have filled its caches."""
    step = Fused(transforms)
    with mock.patch('mmbatch.transforms._fused._generator', return_value=rng):
        return [step(copy.deepcopy(each)) for each in results][-1]


def on_batch(name, arguments, results, rng):
    """The first image and sample that a preprocessor with this twin makes of ``results``."""
    items = [PackDetInputs()(copy.deepcopy(each)) for each in results]
    with mock.patch.object(Clock, 'context', return_value=Context(True, rng)):
        output = BatchPreprocessor(transforms=[step(name, **arguments)])(packed_collate(items), True)
    height, width = output['data_samples'][0].img_shape
    return output['inputs'][0, :, :height, :width], output['data_samples'][0]
