"""What every simulator promises. Isaac's side is the real worker, on a stand-in for LeHome."""

from contextlib import closing

import numpy as np
import pytest

from fold_core import arm
from fold_core.garments import GARMENT_TYPES, garment_for_seed
from fold_core.success import Referee
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.scenery import Scenery, Spread
from fold_sim_bridge.self_check import self_check
from fold_sim_bridge.teacher import Teacher

OURS = Scenery(home="foldbot")


@pytest.fixture(scope="module", params=["mujoco", "isaac"])
def simulator(request):
    if request.param == "isaac":
        request.getfixturevalue("lehome")
    with closing(
        Backend(robot=request.param, image_size="64x48", self_check=False).open()
    ) as opened:
        yield opened


def start(simulator, seed, scenery=OURS):
    simulator.reset(garment_for_seed(seed), seed, scenery=scenery)
    return simulator.garment_state()


def teach(simulator, steps=600):
    teacher, referee = Teacher(simulator.joints_rad()), Referee(steps)
    while not referee.done:
        simulator.step(teacher.act(simulator.garment_state()))
        referee.watch(simulator.garment_state(), simulator.joints_rad())
    return referee.success


def test_cloth_falls_and_can_be_lifted(simulator):
    self_check(simulator, garment_for_seed(2))
    assert simulator.garment_state().pinching.any()


@pytest.mark.parametrize("seed", range(4))
def test_each_type_is_dropped_flat_and_can_be_folded(simulator, seed):
    state = start(simulator, seed)
    assert state.rule.garment_type is GARMENT_TYPES[seed]
    assert (state.rule.passed(state.keypoints_m).all(), state.pinching.any()) == (False, False)
    assert abs(np.median(state.keypoints_m[:, 2])) < 0.01
    assert teach(simulator)


def test_a_seed_fixes_the_start_whatever_came_before(simulator):
    first = start(simulator, 3).keypoints_m
    teach(simulator, 60)
    assert abs(start(simulator, 43).keypoints_m - first).max() > 0.005  # the same garment
    start(simulator, 0)
    np.testing.assert_allclose(start(simulator, 3).keypoints_m, first, atol=1e-4)


def test_the_arms_start_at_home_and_follow_radians_in_our_order(simulator):
    start(simulator, 3, Scenery(home="challenge"))
    np.testing.assert_allclose(simulator.joints_rad(), arm.CHALLENGE_HOME_RAD, atol=0.03)
    targets_rad = arm.HOME_RAD + np.linspace(-0.2, 0.2, 12)
    for _ in range(30):
        simulator.step(targets_rad)
    np.testing.assert_allclose(simulator.joints_rad(), targets_rad, atol=0.02)


def test_frames_are_rgb_with_the_arms_at_the_top_and_are_ours_to_keep(simulator):
    start(simulator, 0)
    frames = simulator.render()
    kept = np.array(frames)
    assert (kept.shape, kept.dtype) == ((3, 48, 64, 3), np.uint8)
    red, _, blue = np.moveaxis(frames[0].astype(int), -1, 0)
    assert np.median(np.nonzero(red > blue + 120)[0]) < 12  # the arms are yellow
    teach(simulator, 20)
    np.testing.assert_array_equal(frames, kept)
    assert all((now != then).any() for now, then in zip(simulator.render(), kept, strict=True))


def test_a_snapshot_in_mid_air_is_returned_to_and_can_be_finished(simulator):
    start(simulator, 2)
    teach(simulator, 70)
    snapshot, state, joints_rad = (
        simulator.snapshot(),
        simulator.garment_state(),
        simulator.joints_rad(),
    )
    frames = np.array(simulator.render(), float)
    start(simulator, 1)
    simulator.restore(snapshot)
    assert (state.pinching.all(), simulator.garment_state().pinching.all()) == (True, True)
    np.testing.assert_allclose(simulator.garment_state().keypoints_m, state.keypoints_m, atol=1e-5)
    np.testing.assert_allclose(simulator.joints_rad(), joints_rad, atol=1e-5)
    assert abs(simulator.render() - frames).mean() < 0.1
    assert teach(simulator)


def test_a_second_drop_keeps_the_shape_and_sends_the_arms_home(simulator):
    start(simulator, 0)
    teach(simulator, 110)
    simulator.drop_again()
    state = simulator.garment_state()
    assert state.rule.ratios(state.keypoints_m)[1] < 2  # the cuffs are still in
    assert np.median(state.keypoints_m[:, 2]) < 0.02
    np.testing.assert_allclose(simulator.joints_rad(), arm.HOME_RAD, atol=0.03)


def test_at_any_scale_lengths_are_metres_and_only_a_fold_passes(simulator):
    sizes, ratios = [], []
    for seed in (3, 43, 123):
        flat = start(simulator, seed, Scenery(home="foldbot", spread=Spread(garment_scale=0.2)))
        sizes.append(np.linalg.norm(flat.keypoints_m[0] - flat.keypoints_m[1]))
        ratios.append(flat.rule.ratios(flat.keypoints_m)[0])
        assert teach(simulator)
    assert 0.15 < min(sizes) < max(sizes) - 0.01 < 0.3
    assert ratios == pytest.approx([1 / 0.3] * 3, rel=0.05)
