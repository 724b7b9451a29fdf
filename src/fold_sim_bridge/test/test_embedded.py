import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from fold_core import arm
from fold_core.garments import GARMENT_TYPES, GarmentType, Split, garment, garment_for_seed
from fold_core.success import FoldRule, Level, Referee
from fold_sim_bridge.embedded.chances import Chances
from fold_sim_bridge.embedded.cuts import cut_out
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import HEAVY, LIGHT, Scenery, Spread, Staging
from fold_sim_bridge.teacher import Teacher, advise

HARD = Scenery(level=Level.HARD)


@pytest.fixture
def simulator():
    with closing(EmbeddedSimulator()) as simulator:
        yield simulator


def physics(simulator):
    return simulator.snapshot().state["physics"].tobytes()


def teach(simulator, steps=600, disturb=lambda step, targets_rad: targets_rad):
    teacher, referee = Teacher(simulator.joints_rad(), simulator.rate_hz), Referee(steps)
    while not referee.done:
        simulator.step(disturb(referee.steps, teacher.act(simulator.garment_state())))
        referee.watch(simulator.garment_state(), simulator.joints_rad())
    return referee


@pytest.mark.parametrize("seed", range(8))
def test_the_teacher_folds(simulator, seed):
    simulator.reset(garment_for_seed(seed), seed)
    state = simulator.garment_state()
    assert not state.rule.passed(state.keypoints_m).all()
    assert np.median(state.keypoints_m[:, 2]) < 0.01  # it has fallen, and lies on the table
    assert teach(simulator).success


def test_the_teacher_folds_at_20_hz():
    simulator = EmbeddedSimulator(rate_hz=20)
    simulator.reset(garment_for_seed(0), 0)
    assert teach(simulator).success


def test_the_teacher_pinches_again_after_a_miss(simulator):
    def hold_the_left_hand_up(step, targets_rad):
        return targets_rad - 0.5 * (step < 55) * np.eye(12)[1]

    simulator.reset(garment_for_seed(3), 3)
    undisturbed = teach(simulator).steps
    simulator.reset(garment_for_seed(3), 3)
    referee = teach(simulator, disturb=hold_the_left_hand_up)
    assert referee.success
    assert referee.steps > undisturbed + 20


@pytest.mark.parametrize("step", [30, 65, 100, 160])
def test_a_new_teacher_takes_over_at_any_stage(simulator, step):
    simulator.reset(garment_for_seed(4), 4)
    teach(simulator, step)
    assert teach(simulator).success


@pytest.mark.parametrize("scenery", [Scenery(), Scenery(level=Level.HARD, spread=LIGHT)])
@pytest.mark.parametrize("step", [0, 70, 110])
def test_a_snapshot_replays_bit_for_bit_in_another_simulator(simulator, step, scenery):
    actions, snapshots = [], []

    def keep(_, targets_rad):
        snapshots.append(simulator.snapshot())
        actions.append(targets_rad)
        return targets_rad

    simulator.reset(garment_for_seed(1), 1, scenery=scenery)
    teach(simulator, step + 40, keep)
    with closing(EmbeddedSimulator()) as other:
        other.reset(garment_for_seed(2), 9)
        other.restore(snapshots[step])
        for action in actions[step:]:
            other.step(action)
        assert physics(other) == physics(simulator)
        np.testing.assert_array_equal(other.render(), simulator.render())


def test_a_seed_fixes_the_episode_whatever_came_before(simulator):
    def start(seed):
        simulator.reset(garment_for_seed(0), seed)
        return physics(simulator), np.array(simulator.render()).tobytes()

    first = start(5)
    teach(simulator, 60)
    assert start(5) == first
    assert start(6)[0] != first[0]


def test_the_top_camera_sees_the_garments_colour_below_the_arms(simulator):
    plain = next(
        each for each in map(garment_for_seed, range(40)) if each.fabric.pattern == "plain"
    )
    simulator.reset(plain, 0)
    top = simulator.render()[0].astype(float)

    def rows_coloured(colour):
        cosines = top @ colour / np.linalg.norm(colour) / (np.linalg.norm(top, axis=-1) + 1e-6)
        return np.nonzero(cosines > 0.999)[0]

    cloth, arms = (
        rows_coloured(np.array(plain.fabric.ground)),
        rows_coloured(np.array([1, 0.78, 0.1])),
    )
    assert top.shape == (192, 256, 3)
    assert min(len(cloth), len(arms)) > 1000
    assert np.median(arms) < 48 < np.median(cloth)


def test_the_physical_arms_have_the_cores_kinematics(simulator):
    simulator.reset(garment_for_seed(0), 0)
    teach(simulator, 30)
    for side, tip_m in zip(
        ("left", "right"), arm.hand_poses(simulator.joints_rad())[0], strict=True
    ):
        palm = simulator.data.body(f"{side}_palm")
        np.testing.assert_allclose(
            palm.xpos + palm.xmat.reshape(3, 3) @ arm.PINCH_POINT_M, tip_m, atol=1e-9
        )


@pytest.mark.parametrize("garment_type", GARMENT_TYPES)
@pytest.mark.parametrize("index", range(0, 10, 3))
def test_flat_half_folded_and_bunched_garments_fail(garment_type, index):
    chosen = garment(garment_type, Split.SEEN, index)
    cut = cut_out(chosen)
    flat = np.pad(cut.points_m[cut.keypoints], ((0, 0), (0, 1)))
    rule, half, whole = FoldRule.for_garment(chosen, flat), flat.copy(), flat.copy()
    if garment_type.is_top:
        half[2:4, 0] = whole[2:4, 0] = (-0.03, 0.03)  # the sleeves alone
        whole[4:] = flat[:2]
    elif garment_type is GarmentType.PANT_LONG:
        half[4], whole[4:] = flat[0], flat[:2]  # one leg alone
    else:
        half[0], whole[::2] = flat[1], flat[1::2]  # the waist alone
    assert rule.passed(whole).all()
    for keypoints_m in (flat, half, 0.25 * flat, 0.5 * whole):
        assert not rule.passed(keypoints_m).all()


def test_a_simulated_top_with_only_its_sleeves_in_fails(simulator):
    simulator.reset(garment_for_seed(0), 0)
    teach(simulator, 110)
    state = simulator.garment_state()
    assert state.rule.passed(state.keypoints_m).tolist() == [False, True, False, True, True]


def test_the_hard_level_draws_what_the_benchmark_says():
    def drawn(scenery):
        chosen = garment_for_seed(0)
        return [Chances.drawn(Staging(garment=chosen, seed=n, scenery=scenery)) for n in range(400)]

    hard = drawn(HARD)
    shifts_m = np.array([each.drop_m[:2] for each in hard])
    turns_deg = np.array([each.drop_turn.as_euler("xyz", degrees=True)[2] for each in hard])
    zeros_deg = np.degrees([each.joint_zeros_rad for each in hard])
    drags_m = np.linalg.norm([each.dragged_m(30) for each in hard], axis=1)
    for values, span in (shifts_m, 0.1), (turns_deg, 70), (zeros_deg, 4):
        assert np.ptp(values, axis=0) == pytest.approx(span, rel=0.03)
    assert (drags_m.min(), drags_m.max()) == pytest.approx((0.03, 0.05), rel=0.02)
    slips = np.isfinite([each.slips_after_s(pinch) for each in hard for pinch in range(4)])
    assert slips.mean() == pytest.approx(0.25, abs=0.03)
    for each in drawn(Scenery()):
        assert not np.any([*each.joint_zeros_rad, *each.dragged_m(30), each.slips_after_s(0) < 30])


@pytest.mark.parametrize("seed", range(4))
def test_the_teacher_folds_at_hard(simulator, seed):
    simulator.reset(garment_for_seed(seed), seed, scenery=HARD)
    assert teach(simulator, Level.HARD.max_steps).success


def test_other_looks_change_the_frames_and_not_the_physics(simulator):
    def played(scenery):
        simulator.reset(garment_for_seed(0), 0, scenery=scenery)
        teach(simulator, 60)
        return physics(simulator), np.array(simulator.render(), float)

    light = Scenery(spread=LIGHT)
    plain, first, second = map(played, (Scenery(), light, light.restaged(HEAVY, 1)))
    assert plain[0] != first[0] == second[0]
    assert abs(first[1] - second[1]).mean() > 5


@pytest.mark.parametrize("seed", range(4))
def test_advice_alone_folds_when_five_steps_of_each_chunk_are_played(simulator, seed):
    simulator.reset(garment_for_seed(seed), seed, scenery=Scenery(level=Level.HARD))
    referee = Referee()
    while not referee.done:
        [chunk_rad] = advise([simulator.garment_state()], simulator.joints_rad()[None], 30)
        for targets_rad in chunk_rad[:5]:
            simulator.step(targets_rad)
            referee.watch(simulator.garment_state(), simulator.joints_rad())
    assert referee.success


def test_the_teacher_pinches_though_it_misjudges_the_height(simulator):
    simulator.reset(garment_for_seed(3), 3)
    teacher = Teacher(simulator.joints_rad())
    for _ in range(50):
        # The arms are 10 mm higher than it believes. Without pressing, both would shut on air.
        targets_rad = teacher.act(simulator.garment_state()).reshape(2, 6).copy()
        targets_rad[:, :5] = arm.reach(arm.hand_poses(targets_rad.ravel())[0] + (0, 0, 0.01))
        simulator.step(targets_rad.ravel())
    assert simulator.garment_state().pinching.all()


def test_advice_on_many_states_is_the_advice_on_each(simulator):
    states, joints_rad = [], []

    def keep(step, targets_rad):
        if step % 9 == 0:
            states.append(simulator.garment_state())
            joints_rad.append(simulator.joints_rad())
        return targets_rad

    simulator.reset(garment_for_seed(0), 0)
    teach(simulator, disturb=keep)
    each = [advise([a], b[None], 30)[0] for a, b in zip(states, joints_rad, strict=True)]
    np.testing.assert_allclose(advise(states, np.array(joints_rad), 30), each, atol=1e-9)


def test_redrawn_looks_change_every_third_step_and_leave_the_physics_alone(simulator):
    def run(spread):
        simulator.reset(garment_for_seed(0), 0, scenery=Scenery(level=Level.HARD, spread=spread))
        views = []
        for _ in range(7):
            views.append(simulator.render()[0].astype(int))
            simulator.step(simulator.joints_rad())
        return physics(simulator), abs(np.diff(views, axis=0)).mean((1, 2, 3)) > 2, views[-1]

    steady, redrawn = run(Spread()), run(Spread(redrawn=True))
    assert steady[0] == redrawn[0]
    assert (steady[1].any(), redrawn[1].tolist()) == (False, [False, False, True] * 2)
    simulator.restore(simulator.snapshot())  # its looks must not depend on those before
    np.testing.assert_allclose(simulator.render()[0].mean(), redrawn[2].mean(), atol=0.2)


def test_without_an_opengl_driver_the_error_names_its_packages(tmp_path):
    program = "from fold_sim_bridge.embedded.cameras import Cameras; Cameras(64, 48)"
    no_driver = os.environ | {"__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=no_driver, capture_output=True)
    assert b"FoldbotError: the simulator needs OpenGL. Run: sudo apt install" in done.stderr
