"""The table and arm-to-arm limits, checked against the arm's own forward kinematics."""

import numpy as np
import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from fold_core.arm import HOME_RAD, JAW_OPEN_RAD, JAW_SHUT_RAD, LIMITS_RAD, hand_poses, reach
from fold_core.errors import FoldbotError
from fold_core.robot import GRIPPERS
from fold_hw_so101.collision import find_collision, limit_step
from fold_hw_so101.discovery import TEMPLATE
from fold_hw_so101.emulator.rig import PARK_RAD
from fold_hw_so101.rig import Geometry, Limits, Rig
from fold_hw_so101.safety import Guard

TICK_S = 0.05


def solve_pose(left_m, right_m, gripper_rad=JAW_SHUT_RAD):
    return np.column_stack([reach(np.array([left_m, right_m])), [gripper_rad] * 2]).ravel()


def follow(target_rad, geometry=None, start_rad=HOME_RAD):
    """Return the goal after 4 s of commands, and the first refusal."""
    guard = Guard(LIMITS_RAD, Limits(), 20, geometry or Geometry())
    guard.arm(start_rad)
    refusals = []
    for tick in range(80):
        guard.sense(guard.goal_rad, None, tick * TICK_S)
        try:
            guard.follow(target_rad, 0, tick * TICK_S)
        except FoldbotError as error:
            refusals.append(str(error))
    return guard.goal_rad, next(iter(refusals), None)


def test_a_command_under_the_table_ends_at_the_tolerance():
    goal_rad, refusal = follow(solve_pose((-0.2, 0, 0.1), (0.2, 0, -0.1)))

    assert "the right arm would press into the table" in refusal
    assert hand_poses(goal_rad)[0][1, 2] == pytest.approx(-0.025, abs=0.01)


@pytest.mark.parametrize("right_x_m", [0, -0.1])
def test_the_grippers_neither_meet_nor_pass_through_each_other(right_x_m):
    goal_rad, refusal = follow(solve_pose((-right_x_m, 0, 0.05), (right_x_m, 0, 0.05)))

    left_m, right_m = hand_poses(goal_rad)[0]
    assert "the arms would collide" in refusal
    assert right_m[0] - left_m[0] > 0


@pytest.mark.parametrize("y_m", [-0.15, 0, 0.1])
@pytest.mark.parametrize("x_m", [0.015, 0.2])
def test_a_grasp_on_the_table_with_15_mm_of_error_is_followed_side_by_side(x_m, y_m):
    target_rad = solve_pose((-x_m, y_m, -0.015), (x_m, y_m, -0.015))
    above_rad = solve_pose((-x_m, y_m, 0.005), (x_m, y_m, 0.005))

    goal_rad, refusal = follow(target_rad, start_rad=above_rad)

    assert refusal is None
    np.testing.assert_allclose(goal_rad, target_rad)


@pytest.mark.parametrize(
    ("geometry", "target_rad"),
    [
        (Geometry(table_height_m=-0.1), solve_pose((-0.2, 0, -0.1), (0.2, 0, -0.1))),
        (Geometry(base_spacing_m=0.52), solve_pose((0, 0, 0.05), (0, 0, 0.05))),
    ],
)
def test_the_limits_follow_the_rig_geometry(geometry, target_rad):
    assert follow(target_rad)[1] is not None
    assert follow(target_rad, geometry)[1] is None


def test_arms_that_start_beyond_a_limit_can_leave_it():
    start_rad = solve_pose((-0.2, 0, -0.06), (0.2, 0, -0.06))

    goal_rad, refusal = follow(HOME_RAD, start_rad=start_rad)

    assert refusal is None
    np.testing.assert_allclose(goal_rad, HOME_RAD)


def test_a_gripper_opens_at_a_limit():
    start_rad, _ = follow(solve_pose((-0.2, 0, -0.1), (0.2, 0, -0.1)))

    goal_rad, _ = follow(solve_pose((-0.2, 0, -0.1), (0.2, 0, -0.1), JAW_OPEN_RAD), None, start_rad)

    np.testing.assert_allclose(goal_rad[GRIPPERS], JAW_OPEN_RAD)


def test_a_move_to_a_pose_under_the_table_is_a_fault():
    guard = Guard(LIMITS_RAD, Limits(), 20, Geometry())
    guard.arm(HOME_RAD)
    guard.glide([solve_pose((-0.2, 0, -0.1), (0.2, 0, 0.1))], 0)

    for tick in range(80):
        guard.sense(guard.goal_rad, None, tick * TICK_S)

    assert "the left arm would press into the table" in guard.reason
    assert find_collision(Geometry(), guard.goal_rad) is None


@given(st.integers(0, 10**6))
def test_the_way_to_the_park_pose_is_clear_from_any_folding_pose(seed):
    positions_m = np.random.default_rng(seed).uniform((0.015, -0.15, 0), (0.3, 0.12, 0.15), (2, 3))
    start_rad = solve_pose(positions_m[0] * (-1, 1, 1), positions_m[1])
    assume(find_collision(Geometry(), start_rad) is None)

    assert limit_step(Geometry(), start_rad, HOME_RAD)[1] is None
    assert limit_step(Geometry(), HOME_RAD, PARK_RAD)[1] is None


def test_a_rig_file_without_geometry_gets_the_template_values():
    values = yaml.safe_load(TEMPLATE.read_text())
    del values["geometry"]

    assert Rig.parse(values, "test").geometry == Rig.load(TEMPLATE).geometry
