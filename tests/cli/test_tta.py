from mmengine.config import Config

from mmbatch.cli._test import _use_tta


def test_tta_reaches_each_of_several_joined_datasets():
    part = dict(type='CocoDataset', pipeline=[], batch_shapes_cfg=dict(type='BatchShapePolicy'))
    joined = dict(type='ConcatDataset', datasets=[part, dict(type='RepeatDataset', dataset=part)])
    steps = [dict(type='TestTimeAug')]
    settings = dict(model=dict(type='RTMDet'), tta_model=dict(type='DetTTAModel'), tta_pipeline=steps)
    cfg = Config(dict(settings, test_dataloader=dict(dataset=joined)))
    _use_tta(cfg)
    first, second = cfg.test_dataloader.dataset.datasets
    assert first == second.dataset == dict(type='CocoDataset', pipeline=steps)
    assert 'pipeline' not in cfg.test_dataloader.dataset
