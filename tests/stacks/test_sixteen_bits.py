"""Before torch 2.3 no tensor holds 16-bit pixels. They must reach the model all the same."""

import numpy as np
import pytest

from mmbatch import BatchPreprocessor, Fused, PackDetInputs, packed_collate, typed_collate
from tests.helpers import step

pytestmark = pytest.mark.portable

LEVELS = [0, 256, 40000, 65535]
IMAGE = np.tile(np.array(LEVELS, np.uint16)[:, None], (2, 1, 3))
FLIP = step('RandomFlip', prob=1.0)


@pytest.mark.parametrize('in_workers', [True, False])
def test_from_the_pipeline_to_the_model(in_workers):
    results = dict(img=IMAGE.copy(), img_shape=(2, 4))
    if in_workers:
        results = Fused([FLIP])(results)
    item = PackDetInputs(meta_keys=('img_shape',))(results)
    preprocessor = BatchPreprocessor(transforms=[] if in_workers else [FLIP])
    images = preprocessor(packed_collate([item]), True)['inputs']
    assert images.tolist() == [[[LEVELS[::-1]] * 2] * 3]


def test_a_later_step_of_the_pipeline_still_gets_sixteen_bits():
    image = Fused([FLIP])(dict(img=IMAGE.copy(), img_shape=(2, 4)))['img']
    np.testing.assert_array_equal(image, IMAGE[:, ::-1], strict=True)


def test_typed_collate_stacks_such_arrays():
    assert typed_collate([IMAGE, IMAGE]).tolist() == [IMAGE.tolist()] * 2
