"""A checkpoint is loaded once for its record, and again when it may have changed."""

from unittest.mock import Mock

import pytest
import torch

from mmbatch.engine import _record


@pytest.mark.parametrize(('is_settled', 'loads'), [(True, 2), (False, 4)])
def test_only_an_unchanged_checkpoint_is_not_loaded_again(is_settled, loads, tmp_path, monkeypatch):
    load = Mock(wraps=_record.read_checkpoint)
    monkeypatch.setattr(_record, 'read_checkpoint', load)
    monkeypatch.setattr(_record, 'is_settled', lambda stamp: is_settled)
    path = str(tmp_path / 'epoch_1.pth')
    for classes in (('cat',), ('dog', 'bird' * 100)):
        torch.save({'meta': {'dataset_meta': {'classes': classes}}}, path)
        assert _record.read_record(path).classes == classes
        assert _record.read_record(path).classes == classes
    assert load.call_count == loads
