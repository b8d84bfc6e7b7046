"""The kernels, and the ways without them, give what OpenCV's plain calls give."""

import cv2
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mmbatch.lazy.backends import _opencv, kernels_for, render_array
from mmbatch.lazy.backends._host import render_planes
from mmbatch.lazy.plan import Blend, ColourTable, Projection, Recolour, SourceImage, Warped

IMAGE = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
IMAGE[:20] = IMAGE[:20, :, :1]  # Greys, which have no hue.
SEEDS = st.integers(0, 2**31)


@pytest.fixture(params=[False, True], ids=['OpenCV', 'kernels'])
def compiled(request, monkeypatch):
    monkeypatch.setenv('MMBATCH_JIT', str(int(request.param)))
    assert bool(kernels_for(IMAGE.size)) == request.param
    return request.param


def random_table(rng, gains):
    return (
        ColourTable.hsv_gains(rng.uniform(0.3, 1.7, 3)) if gains else ColourTable.hsv_shift(rng.integers(-200, 200, 3))
    )


def looked_up(image, table):
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.values.T[None].copy()), cv2.COLOR_HSV2BGR)


@settings(max_examples=20)
@given(SEEDS, st.booleans(), st.booleans())
def test_the_colours_of_a_window(compiled, seed, gains, in_place):
    table = random_table(np.random.default_rng(seed), gains)
    window, image = np.s_[5:261, 7:263], IMAGE.copy()
    expected, out = image.copy(), image if in_place else image.copy()
    expected[window] = looked_up(image[window], table)
    if compiled:
        planes = image.transpose(2, 0, 1).copy()
        kernels_for(planes.size).recolour(planes, (7, 5, 263, 261), table.fixed_point)
        out = planes.transpose(1, 2, 0)
    else:
        _opencv.look_up(image[window], table, out[window])
    assert np.abs(out.astype(int) - expected).max() <= compiled


def bilinear(image, warp):
    """In float64, with 7 where the image doesn't show."""
    result, shown = image.astype(float), np.ones(warp.size, bool)
    for axis, (gain, offset) in enumerate([warp.inverse[1][1:], warp.inverse[0][::2]]):
        centres, extent = gain * (np.arange(warp.size[axis]) + 0.5) + offset, image.shape[axis]
        shown &= np.expand_dims((centres > 0) & (centres < extent), 1 - axis)
        weights = np.maximum(1 - np.abs(np.clip(centres - 0.5, 0, extent - 1)[:, None] - np.arange(extent)), 0)
        result = np.moveaxis(np.tensordot(weights, result, (1, axis)), 0, axis)
    return np.where(shown[..., None], result, 7)


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([1, 2, 37, 300]), st.sampled_from([1, 2, 37, 300]))
def test_scaling_mirroring_and_recolouring_in_one_pass(seed, height, width):
    rng, image, size = np.random.default_rng(seed), IMAGE[-height:, :width].copy(), (192, 192)
    image.flags.writeable = False
    scales = np.exp(rng.uniform(-1.5, 2, 2)) * rng.choice([-1, 1], 2)
    warp = Projection.scaling(size, *scales, *(rng.uniform(0, 192, 2) - scales * (width / 2, height / 2)))
    edges = warp.matrix[:2] @ [[0, width], [0, height], [1, 1]]
    assume(np.abs(edges % 1 - 0.5).min() > 0.01)  # A pixel whose centre lies on an edge may fall either way.
    lazy_image, table = Warped(SourceImage(image), warp, (7, 7, 7)), random_table(rng, seed % 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMBATCH_JIT', '1')
        scaled, both = render_array(lazy_image), render_array(Recolour(lazy_image, table, size))
    errors = scaled - bilinear(image, warp)
    assert np.abs(errors).max() < 1.01  # One rounding, and a weight of 8 bits.
    assert abs(errors.mean()) < 0.1
    assert np.abs(both.astype(int) - looked_up(scaled, table)).max() <= 1


def test_a_flip_changes_no_pixel_before_the_colours(compiled):
    table, image = ColourTable.hsv_gains((1.01, 1.3, 0.8)), IMAGE[:256, :256]
    flipped = Warped(SourceImage(image), Projection.flip((256, 256), True, False), None)
    assert np.array_equal(render_array(flipped), image[:, ::-1])
    errors = render_array(Recolour(flipped, table, (256, 256))).astype(int) - looked_up(image, table)[:, ::-1]
    assert np.abs(errors).max() <= compiled


def with_and_without_kernels(image):
    results = []
    for switch in '10':
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv('MMBATCH_JIT', switch)
            planes = np.full((3, *image.size), 99, np.uint8)
            render_planes(image, planes)
            results.append(planes.astype(int))
    return results


SMOOTH = cv2.resize(IMAGE[100:130, :40], (200, 150), interpolation=cv2.INTER_CUBIC)


@settings(max_examples=30)
@given(SEEDS, st.sampled_from([(1, 1), (2, 2), (2, 200), (150, 3), (150, 200)]))
def test_a_rotation_and_a_shear_show_what_opencv_shows(seed, size):
    rng = np.random.default_rng(seed)
    image = SMOOTH[: size[0], : size[1]].copy()
    matrix = np.eye(3)
    matrix[:2] = cv2.getRotationMatrix2D((0, 0), rng.uniform(-180, 180), rng.uniform(0.7, 4))
    matrix[0, 1] += rng.uniform(-0.2, 0.2)
    matrix[:2, 2] = rng.uniform(40, 150, 2) - matrix[:2, :2] @ size[::-1] / 2
    lazy_image = Warped(SourceImage(image), Projection(matrix, (190, 200)), (7, 7, 7))
    compiled, plain = with_and_without_kernels(lazy_image)
    assert np.abs(compiled - plain).max() <= 2  # OpenCV 4 rounds each place to a 32nd of a pixel.
    assert abs((compiled - plain).mean()) < 0.1

    table = random_table(rng, seed % 2)
    recoloured, _ = with_and_without_kernels(Recolour(lazy_image, table, lazy_image.size))
    expected = looked_up(compiled.transpose(1, 2, 0).astype(np.uint8, order='C'), table)
    assert np.abs(recoloured.transpose(1, 2, 0) - expected).max() <= 1


@settings(max_examples=20)
@given(SEEDS, st.booleans(), st.booleans(), st.booleans())
def test_a_blend_of_flipped_images(seed, as_planes, mirrored, upside_down):
    weight = np.random.default_rng(seed).uniform() if seed % 2 else 0.5
    other = IMAGE[100:, 90:290].copy()
    source = SourceImage.of_planes(other.transpose(2, 0, 1).copy()) if as_planes else SourceImage(other)
    flipped = Warped(source, Projection.flip((200, 200), mirrored, upside_down), None)
    compiled, plain = with_and_without_kernels(Blend((SourceImage(IMAGE[:200, :200]), flipped), (200, 200), weight))
    assert np.abs(compiled - plain).max() <= (weight != 0.5)
    assert abs((compiled - plain).mean()) < 0.1


def test_a_look_up_leaves_the_padding_around_it(compiled):
    table = ColourTable.hsv_gains((1, 1, 0.5))
    grey = 114, 114, 114
    placed = Warped(SourceImage(IMAGE[:100, :100]), Projection.scaling((150, 150), left=20, top=20), grey)
    image = render_array(Warped(Recolour(placed, table, placed.size), Projection.scaling((200, 200)), grey))
    assert (image[150:] == 114).all() and (image[:, 150:] == 114).all() and (image[:20, :150] == 57).all()
    assert np.abs(image[20:120, 20:120].astype(int) - looked_up(IMAGE[:100, :100].copy(), table)).max() <= 1
