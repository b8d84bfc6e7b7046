import pytest
from mmengine.config import Config
from mmengine.registry import MODELS
from torch import nn

from mmbatch import flat_collate
from mmbatch._utils import InputError
from mmbatch.cli._checks import check_collate

OURS, MMDET = 'mmbatch.BatchPreprocessor', 'mmdet.DetDataPreprocessor'
YOLO, PPYOLOE = 'mmyolo.YOLOv5DetDataPreprocessor', 'mmyolo.PPYOLOEDetDataPreprocessor'
PACKED, FLAT, SAMPLES = dict(type='packed_collate'), dict(type='flat_collate'), dict(type='pseudo_collate')
LISTED = dict(FLAT, use_ms_training=True)


def check(collate, preprocessor, split='train', head=None, **options):
    if preprocessor.startswith('mmyolo'):
        pytest.importorskip('mmyolo')
    model = nn.Module()
    model.data_preprocessor = MODELS.build(dict(type=preprocessor, **options))
    model.bbox_head = head or nn.Identity()
    loader = dict(collate_fn=collate, dataset=dict(type='mmdet.CocoDataset'))
    check_collate(Config({f'{split}_dataloader': loader}), model, split)


@pytest.mark.parametrize(
    ('split', 'preprocessor', 'accepted'),
    [
        ('train', OURS, [PACKED, FLAT, LISTED, SAMPLES]),
        ('train', MMDET, [SAMPLES]),
        ('train', YOLO, [FLAT]),
        ('train', PPYOLOE, [LISTED]),
        ('val', OURS, [PACKED, SAMPLES]),
        ('val', MMDET, [SAMPLES]),
        ('test', YOLO, [SAMPLES]),
    ],
)
def test_each_pair_is_accepted_or_names_its_line(split, preprocessor, accepted):
    for collate in (PACKED, FLAT, LISTED, SAMPLES):
        if collate in accepted:
            check(collate, preprocessor, split)
        else:
            with pytest.raises(InputError, match=rf'{split}_dataloader\.collate_fn'):
                check(collate, preprocessor, split)


@pytest.mark.parametrize(
    ('collate', 'message'),
    [
        (dict(type=flat_collate), "model.data_preprocessor.type to 'mmbatch.BatchPreprocessor', or"),
        (dict(type='mmbatch.packed_collate'), 'cannot take the batches of packed_collate'),
        (dict(type='paked_collate'), "'paked_collate', which is not registered"),
        ('packed_collate', 'must be a dict with a type'),
    ],
)
def test_other_ways_to_name_a_collate(collate, message):
    with pytest.raises(InputError, match=message):
        check(collate, MMDET)


def test_flat_output_for_an_mmdet_head_is_refused():
    head = MODELS.build(dict(type='mmdet.RPNHead', in_channels=4, _scope_='mmdet'))
    with pytest.raises(InputError, match=r'RPNHead cannot take flat targets\. Set model\.data_preprocessor\.output'):
        check(PACKED, OURS, head=head, output='flat')
