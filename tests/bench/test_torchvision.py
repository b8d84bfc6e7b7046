"""The benchmark's contenders do the same work."""

import pytest
import torch

pytest.importorskip('torchvision.tv_tensors')
_torchvision = pytest.importorskip('mmbatch.bench._torchvision')


def test_the_padded_baseline_gives_the_same_batch():
    (_, pairs, ours), (_, _, peer) = _torchvision._padded(torch.uint8)
    assert all(map(torch.equal, ours(pairs)[0].decompose(), peer(pairs)[0]))


def test_the_typed_baseline_carries_as_much():
    (_, samples, ours), (_, peer_samples, peer) = _torchvision._typed(8)
    theirs = peer(peer_samples)
    for name, batch in ours(samples).items():
        assert batch.data.nbytes == sum(part.nbytes for part in theirs[name])
