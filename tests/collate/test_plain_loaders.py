"""``padded_collate`` and ``typed_collate`` in real workers, from configs, and without the optional packages."""

import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.runner import Runner
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

import mmbatch
from mmbatch import Labels, PaddedImages, padded_collate, typed_collate
from mmbatch._utils import zip_strict
from tests.versions import SIXTEEN_BIT

tv = pytest.importorskip('torchvision.tv_tensors')


def sample(index, size=(64, 64)):
    count = index % 3 * 4
    generator = torch.Generator().manual_seed(index)
    target = dict(
        boxes=tv.BoundingBoxes(torch.rand(count, 4, generator=generator), format='XYWH', canvas_size=size),
        masks=tv.Mask(torch.rand(count, *size, generator=generator) < 0.5),
        labels=Labels(torch.arange(count)),
        id=torch.tensor(index),
        name=f'{index}.jpg',
    )
    return tv.Image(torch.randint(65536, (3, *size), generator=generator).to(SIXTEEN_BIT)), target


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert vars(actual) == vars(expected)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple, mmbatch.structures.TypedBatch)):
        for pair in zip_strict(actual, expected):
            assert_same(*pair)
    elif isinstance(expected, (PaddedImages, types.SimpleNamespace)):
        assert_same(vars(actual), vars(expected))
    else:
        assert actual == expected


def both_collates(samples):
    return padded_collate(samples, 48), typed_collate(samples)


def test_batches_that_are_all_kept_equal_those_made_in_this_process():
    samples = [sample(index) for index in range(36)]
    batches = list(DataLoader(samples, 3, num_workers=1, collate_fn=both_collates))
    assert_same(batches, list(DataLoader(samples, 3, collate_fn=both_collates)))


def test_padded_targets_can_be_anything():
    large = torch.arange(60000.0).view(200, 300)
    target = types.SimpleNamespace(
        views=[large.T, large[1, ::2][:1], large[:0], torch.ones(1).expand(3), large.bfloat16()],
        special=[torch.ones(2, requires_grad=True), torch.eye(2).to_sparse(), torch.tensor([1j]).conj()],
        arrays=[large.numpy(), large.numpy().T, large.numpy()[::-1], np.array(['a', None])],
        nothing=None,
    )
    ((_, targets),) = DataLoader([(torch.ones(1, 2, 2), target)], num_workers=1, collate_fn=padded_collate)
    assert_same(targets, (target,))


def edit_after_collating(samples):
    images, targets = padded_collate(samples)
    targets[0]['boxes'].canvas_size = (1, 2)
    targets[0]['labels'] = targets[0]['labels'][:1]
    return images, targets


def test_a_wrapper_around_the_collate_can_edit_the_targets():
    ((_, (target,)),) = DataLoader([sample(1)], num_workers=1, collate_fn=edit_after_collating)
    assert (target['boxes'].canvas_size, target['labels'].tolist()) == ((1, 2), [0])


@pytest.mark.skipif(sys.platform != 'linux', reason='counts descriptors in /proc')
@pytest.mark.parametrize('collate', [padded_collate, typed_collate])
def test_a_batch_keeps_no_descriptor_for_its_tensors(collate):
    samples = [sample(index, (64, 64 + index * (collate is padded_collate))) for index in range(64)]
    iterator = iter(DataLoader(samples * 2, 64, num_workers=1, collate_fn=collate))
    before = len(os.listdir('/proc/self/fd'))
    batches = [next(iterator), next(iterator)]
    assert len(os.listdir('/proc/self/fd')) <= before + 1  # The janitor of the slots may be looking at one.
    assert len(batches[1][0]) == 64


@pytest.mark.parametrize('collate', [padded_collate, typed_collate])
def test_the_loaders_pinning_reaches_every_tensor(collate, monkeypatch):
    # Pinning needs an accelerator, so moving to the meta device stands in for it.
    monkeypatch.setattr(torch.Tensor, 'pin_memory', lambda tensor, *device: tensor.to('meta'))
    images, targets = pin_memory(collate([sample(1), sample(2)]))
    if collate is padded_collate:
        tensors = [*images.decompose(), targets[1]['boxes'], targets[1]['labels']]
    else:
        tensors = [images.data, targets['boxes'].data, targets['masks'][1], targets['labels'].data]
    assert all(tensor.is_meta for tensor in tensors)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a CUDA device')
def test_real_pinning():
    loader = DataLoader([sample(1), sample(2)], 2, num_workers=1, collate_fn=both_collates, pin_memory=True)
    (((padded, _), (images, targets)),) = loader
    assert all(tensor.is_pinned() for tensor in (*padded.decompose(), images.data, targets['boxes'].data))


@pytest.mark.parametrize(
    ('config', 'length'), [(dict(type='padded_collate', block_size=48), 96), (dict(type='typed_collate'), 64)]
)
def test_from_a_config(config, length):
    def first_images(**extra):
        dataset = [sample(1), sample(2)]
        loader = dict(dataset=dataset, sampler=[0, 1], batch_size=2, collate_fn={**config, **extra})
        return next(iter(Runner.build_dataloader(loader)))[0]

    images = first_images(_scope_='mmdet')
    assert (images.tensors if isinstance(images, PaddedImages) else images.data).shape == (2, 3, length, length)
    with pytest.raises(TypeError, match='blok_size'):
        first_images(blok_size=32)


SPAWN_SCRIPT = """
import fractions, sys
sys.modules.update(dict.fromkeys(['mmdet', 'mmcv', 'torchvision']))  # Importing any of them now fails.
import torch, mmbatch

mmbatch.register_collate_rule(fractions.Fraction, sum)

def each(collates, samples):
    return [collate(samples) for collate in collates]

if __name__ == '__main__':
    import functools
    samples = [
        (torch.full((3, 90, 90), i / 2), dict(labels=mmbatch.Labels([7] * i), share=fractions.Fraction(1, 2)))
        for i in range(2)
    ]
    collate = functools.partial(each, [mmbatch.make_padded_collate(32), mmbatch.typed_collate])
    loader = torch.utils.data.DataLoader(samples, 2, num_workers=1, collate_fn=collate, multiprocessing_context='spawn')
    [[(padded, targets), (images, typed)]] = loader
    print(tuple(padded.mask.shape), padded.tensors.sum().item(), repr(targets[1]['labels']))
    print(images.sum().item(), typed['labels'].to_samples(), typed['share'])
    resized, _ = mmbatch.BatchTransforms([dict(type='Letterbox', size=32)])(padded, typed)
    print(tuple(resized.tensors.shape))
"""


def test_spawn_workers_without_mmdet_mmcv_or_torchvision(tmp_path):
    (tmp_path / 'train.py').write_text(SPAWN_SCRIPT)
    environment = {**os.environ, 'PYTHONPATH': str(Path(mmbatch.__file__).parents[1])}
    result = subprocess.run([sys.executable, 'train.py'], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == [
        '(2, 96, 96) 12150.0 Labels([7])',
        '12150.0 [Labels([], dtype=torch.int64), Labels([7])] 1',
        '(2, 3, 32, 32)',
    ], result.stderr
