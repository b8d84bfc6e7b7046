import pytest
import torch
from mmengine.structures import PixelData

from mmbatch import BatchPreprocessor, packed_collate
from tests.helpers import make_item, step, transform

pytestmark = pytest.mark.portable

MOSAIC = step('CachedMosaic', img_scale=(48, 32), center_ratio_range=(1, 1))
MIXUP = step('CachedMixUp', img_scale=(48, 32), ratio_range=(1, 1))
both = pytest.mark.parametrize('mix', [MOSAIC, MIXUP])


@both
def test_batches_of_two_find_partners_in_a_bounded_cache(mix):
    preprocessor = BatchPreprocessor(transforms=[dict(mix, max_cached_images=6, random_pop=False)])
    ages = set()
    for first in range(0, 80, 2):
        items = [make_item(boxes=1, labels=torch.tensor([number])) for number in (first, first + 1)]
        sample = preprocessor(packed_collate(items), True)['data_samples'][0]
        own, *others = sample.gt_instances.labels.tolist()
        assert own == first and len(others) == (3 if mix is MOSAIC else 1)
        ages |= {first - other for other in others}
    assert ages == {-1, 1, 2, 3, 4, 5, 6}


def test_uncached_twins_take_partners_as_loaded():
    items = [make_item(boxes=1, seed=seed) for seed in range(2)]
    counts = [
        len(transform(items, MOSAIC, dict(MIXUP, type=f'mmbatch.{name}'))[1][0].gt_instances)
        for name in ('MixUp', 'CachedMixUp')
    ]
    assert counts == [4 + 1, 4 + 4]


def named(key, kind, *prompts):
    """Items in which each instance also carries its prompt as a field."""
    return [
        make_item(boxes=len(texts), seed=n, meta={key: kind(texts)}, labels=torch.arange(len(texts)), name=list(texts))
        for n, texts in enumerate(prompts)
    ]


@both
@pytest.mark.parametrize(('key', 'kind'), [('texts', list), ('text', tuple)])
def test_prompts_merge_and_labels_follow(mix, key, kind):
    _, samples = transform(named(key, kind, ['cat', 'dog'], ['bus', 'cat', 'owl']), mix)
    assert [sample.get(key) for sample in samples] == [
        kind(['cat', 'dog', 'bus', 'owl']),
        kind(['bus', 'cat', 'owl', 'dog']),
    ]
    for sample in samples:
        assert [sample.get(key)[label] for label in sample.gt_instances.labels] == sample.gt_instances.name


@pytest.mark.parametrize('count', [3, 4, 8])
def test_texts_are_padded_or_thinned_on_request(count):
    items = named('texts', list, ['cat', 'dog'], ['owl'])
    items[0]['data_samples'].set_metainfo(dict(texts=['cat', 'dog', '', 'unseen']))
    _, flat = transform(items, MIXUP, step('PadTexts', count=count), output='flat')
    assert [len(texts) for texts in flat['texts']] == [count] * 2
    assert [flat['texts'][int(image)][int(label)] for image, label in flat['bboxes_labels'][:, :2]] == flat['name']
    assert ('unseen' in flat['texts'][0]) == (count > 3)
    with pytest.raises(ValueError, match=r'sample 0 .* 3 different texts'):
        transform(items, MIXUP, step('PadTexts', count=2))


SEMANTIC = dict(data=dict(gt_sem_seg=PixelData(sem_seg=torch.zeros(1, 32, 48))))


@pytest.mark.parametrize(
    ('mix', 'first', 'second', 'message'),
    [
        (MOSAIC, dict(meta=dict(text='a cat')), dict(meta=dict(text='a dog')), 'prompts differ'),
        (MOSAIC, dict(meta=dict(texts=['a', 'b'])), {}, 'prompts differ'),
        (MOSAIC, dict(masks='bitmap'), dict(masks='polygon'), "field 'masks'"),
        (MIXUP, dict(weights=torch.ones(2)), {}, "field 'weights'"),
        (MIXUP, SEMANTIC, SEMANTIC, 'gt_sem_seg'),
        (MOSAIC, SEMANTIC, {}, 'gt_sem_seg'),
        (MIXUP, dict(image=torch.zeros(3, 32, 48)), {}, 'dtype'),
    ],
)
def test_what_cannot_be_merged_is_an_error(mix, first, second, message):
    with pytest.raises(ValueError, match=rf'images/0.jpg.*images/1.jpg.*{message}'):
        transform([make_item(**first), make_item(seed=1, **second)], mix)


@pytest.mark.parametrize('name', ['MixUp', 'CachedMixUp'])
def test_the_cache_does_not_see_what_a_head_does_to_the_boxes(name):
    preprocessor = BatchPreprocessor(transforms=[{**MIXUP, **step(name, flip_ratio=1, prob=0)}])
    (unmixed,) = preprocessor(packed_collate([make_item(boxes=[[1, 2, 8, 9]])]), True)['data_samples']
    unmixed.gt_instances.bboxes.mul_(2)  # As BatchSyncRandomResize does.
    preprocessor.transforms.transforms[0].prob = 1
    (mixed,) = preprocessor(packed_collate([make_item(boxes=0, seed=1)]), True)['data_samples']
    assert mixed.gt_instances.bboxes.tolist() == [[1, 2, 8, 9]]
