"""What stands in for the functions of newer Pythons acts as they do."""

import pytest

from mmbatch._utils import lcm, pairwise, remove_prefix, remove_suffix, zip_strict

pytestmark = pytest.mark.portable


def test_zip_strict_pairs_items_of_any_kind():
    assert list(zip_strict([1, None], iter('ab'))) == [(1, 'a'), (None, 'b')]
    assert list(zip_strict()) == list(zip_strict([], [])) == []


@pytest.mark.parametrize('lengths', [(1, 2), (2, 1), (0, 1), (2, 2, 3)])
def test_zip_strict_refuses_different_lengths(lengths):
    with pytest.raises(ValueError, match='zip'):
        list(zip_strict(*map(range, lengths)))


def test_the_small_ones():
    assert list(pairwise(iter('abc'))) == [('a', 'b'), ('b', 'c')]
    assert list(pairwise('')) == []
    assert [lcm(), lcm(4, 6), lcm(4, 6, 5)] == [1, 12, 60]
    assert [remove_prefix('aab', prefix) for prefix in ('a', 'b', '')] == ['ab', 'aab', 'aab']
    assert [remove_suffix('abb', suffix) for suffix in ('b', 'a', '')] == ['ab', 'abb', 'abb']
