"""A collate of the user's own that wraps ``packed_collate``, and the loader's pinning."""

import sys

import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.registry import FUNCTIONS, MODELS, DefaultScope
from mmengine.runner import Runner
from torch.utils.data import DataLoader
from torch.utils.data._utils import pin_memory as pinning

from mmbatch import Batch, BatchPreprocessor, packed_collate
from tests.collate.plain_items import Numbered, in_slot
from tests.helpers import assert_same, make_item

EXAMPLE = """
import torch
from mmengine.registry import FUNCTIONS, MODELS

import mmbatch


@FUNCTIONS.register_module()
def counting_collate(samples):
    batch = mmbatch.packed_collate(samples)
    batch['counts'] = torch.tensor([len(sample['data_samples'].gt_instances) for sample in samples])
    return batch


@MODELS.register_module()
class CountingPreprocessor(mmbatch.BatchPreprocessor):
    def forward(self, data, training=False):
        result = super().forward(data, training)
        if training:
            result['counts'] = data['counts'].to(self.device)
        return result
"""


class Model(BaseModel):
    def __init__(self, data_preprocessor):
        super().__init__(data_preprocessor)
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, inputs, data_samples, mode, counts):
        self.seen.append((inputs[:, 0, 0, 0].tolist(), counts.tolist()))
        return dict(loss=self.weight * inputs.mean())


class Watch(Hook):
    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        assert data_batch['counts'].tolist() == [1, 1]
        assert isinstance(data_batch, Batch) and data_batch.is_packed
        assert sys.platform != 'linux' or in_slot(data_batch['inputs'][0])
        runner.model.seen.append('hook')


def test_the_manuals_example_from_a_config(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(DefaultScope, '_instance_dict', DefaultScope._instance_dict.copy())  # A Runner sets its own.
    for registry in (FUNCTIONS, MODELS):
        monkeypatch.setattr(registry, '_module_dict', dict(registry.module_dict))
    (tmp_path / 'counting.py').write_text(EXAMPLE)
    (tmp_path / 'config.py').write_text(f"""
custom_imports = dict(imports=['counting'])
train_dataloader = dict(
    collate_fn=dict(type='counting_collate'), batch_size=2, num_workers=1,
    dataset=dict(type='{Numbered.__module__}.Numbered', length=4), sampler=dict(type='DefaultSampler', shuffle=False),
)
model = dict(type='{__name__}.Model', data_preprocessor=dict(type='CountingPreprocessor'))
custom_hooks = [dict(type='{__name__}.Watch')]
train_cfg = dict(by_epoch=True, max_epochs=1)
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))
default_hooks = dict(checkpoint=None)
work_dir = {str(tmp_path)!r}
""")
    model = Runner.from_cfg(Config.fromfile(tmp_path / 'config.py')).train()
    assert model.seen == [([0, 1], [1, 1]), 'hook', ([2, 3], [1, 1]), 'hook']


def read_first(items):
    batch = packed_collate(items)
    batch['ids'] = [sample.img_id for sample in batch['data_samples']]
    return batch


def as_new_dict(items):
    return {**packed_collate(items), 'ids': [item['data_samples'].img_id for item in items]}


@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
@pytest.mark.parametrize('collate', [read_first, as_new_dict])
def test_a_wrapper_that_reads_the_batch_keeps_the_fast_transport(collate):
    items = [make_item((120, 130 + seed), 3, 'bitmap', seed) for seed in range(3)]
    items[1]['inputs'] = items[1]['inputs'].permute(1, 2, 0).contiguous().permute(2, 0, 1)
    (batch,) = DataLoader(items, 3, num_workers=1, collate_fn=collate)
    assert_same(batch, dict(pseudo_collate(items), ids=[0, 1, 2]))
    assert all(map(in_slot, batch['inputs']))
    assert not any(sample.gt_instances.labels.is_shared() for sample in batch['data_samples'])
    assert_same(*(BatchPreprocessor(pad_mask=True)(each, True) for each in (batch, packed_collate(items))))


def test_keys_are_set_replaced_and_deleted_as_in_a_dict():
    items = [dict(make_item(seed=seed), note='old', spare=0) for seed in range(2)]
    batch, expected = packed_collate(items), pseudo_collate(items)
    for each in (batch, expected):
        each.update(note='new', weight=2, inputs=[item['inputs'] // 2 for item in items])
        del each['spare']
        with pytest.raises(KeyError):
            del each['spare']
    assert_same(dict(batch), expected)
    assert_same(BatchPreprocessor()(batch, True), BatchPreprocessor()(expected, True))


def test_samples_that_a_wrapper_has_edited_are_checked_again():
    batch = packed_collate([make_item()])
    batch['data_samples'][0].gt_instances.bboxes.tensor[0, 0] = float('nan')
    with pytest.raises(ValueError, match='not finite'):
        BatchPreprocessor()(batch, True)


def test_the_loader_pins_a_batch_once_and_as_a_whole(monkeypatch):
    pinned = []  # Pinning needs an accelerator, so a copy stands in for it.
    monkeypatch.setattr(torch.Tensor, 'pin_memory', lambda tensor, *_: pinned.append(tensor.numel()) or tensor.clone())
    batch = packed_collate([make_item(), make_item()])
    (result,) = pinning.pin_memory([batch])
    assert isinstance(result, Batch)
    assert pinned == [2 * 3 * 32 * 48]
    batch['weights'] = torch.ones(7)
    assert pinning.pin_memory(batch)['weights'].tolist() == [1] * 7
    assert sorted(pinned[1:]) == [7, 2 * 3 * 32 * 48]
