from mmengine.config import ConfigDict
from torch import zeros
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from mmbatch._utils import datasets_in, innermost_datasets, walk_datasets


def test_wrappers_in_a_config_are_walked_with_their_key_paths():
    config = ConfigDict(type='Repeat', dataset=dict(type='Concat', datasets=[dict(type='A'), dict(type='B')]))
    assert [(path, part['type']) for path, part in walk_datasets(config)] == [
        ((), 'Repeat'),
        (('dataset',), 'Concat'),
        (('dataset', 'datasets', 0), 'A'),
        (('dataset', 'datasets', 1), 'B'),
    ]
    for part in innermost_datasets(config):
        part.pipeline = []
    assert config.dataset.datasets[1] == dict(type='B', pipeline=[])


def test_built_wrappers_are_walked_alike():
    first, second = TensorDataset(zeros(1)), TensorDataset(zeros(1))
    second.dataset = dict(images=[])  # Its own records, and no dataset.
    joined = ConcatDataset([first, second])
    subset = Subset(joined, [0])
    assert datasets_in(subset) == [subset, joined, first, second]
    assert innermost_datasets(subset) == [first, second]
    assert datasets_in(None) == []
