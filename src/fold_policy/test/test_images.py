"""Every way of resizing a frame gives the same pixels, to within one grey level."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from fold_policy import checkpoint
from fold_policy.gpu.resizing import letterbox_on_device
from fold_policy.images import compute_letterbox_region, letterbox


@given(
    shape=st.tuples(st.integers(1, 500), st.integers(1, 700)),
    size=st.sampled_from([(224, 224), (96, 128), (48, 64)]),
)
@example(shape=(480, 640), size=(224, 224))
@example(shape=(720, 1280), size=(224, 224))
def test_resizing_on_the_device_is_within_one_grey_level_of_the_host(shape, size):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    device = checkpoint.pick_device("auto")

    [resized] = letterbox_on_device([frame], size, device).cpu().numpy()

    assert abs(resized.astype(int) - letterbox(frame, size)).max() <= 1


@given(shape=st.tuples(st.integers(1, 767), st.integers(512, 1023)))
@example(shape=(480, 640))
def test_sparse_filters_are_within_one_grey_level_of_pillow(shape):
    frame = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)

    resized = letterbox(frame, (96, 128))[compute_letterbox_region(shape, (96, 128))]

    expected = Image.fromarray(frame).resize(resized.shape[1::-1], Image.Resampling.BILINEAR)
    assert abs(resized.astype(int) - np.asarray(expected)).max() <= 1
