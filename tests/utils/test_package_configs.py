import sys

import pytest
from mmengine.config import Config

from mmbatch._utils import find_base

pytestmark = pytest.mark.quick


def test_a_shipped_config_is_a_base_without_pkg_resources(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'pkg_resources', None)
    (tmp_path / 'mine.py').write_text("_base_ = 'mmbatch::mask_rcnn.py'\ntrain_dataloader = dict(batch_size=3)")
    cfg = Config.fromfile(tmp_path / 'mine.py')
    assert cfg.model._scope_ == 'mmdet'
    assert cfg.train_dataloader.batch_size == 3
    assert cfg.train_dataloader.collate_fn == dict(type='packed_collate')


def test_a_local_base_is_beside_its_config():
    assert find_base('base.py', 'configs/mine.py') == ('configs/base.py', None)


def test_a_package_that_is_not_installed_is_named():
    with pytest.raises(ModuleNotFoundError, match='mmnothing, which is not installed'):
        find_base('mmnothing::a/b.py', 'mine.py')
