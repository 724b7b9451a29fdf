"""The guard's state machine, with time passed in."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.arm import HOME_RAD, LIMITS_RAD
from fold_core.errors import FoldbotError
from fold_hw_so101.rig import Limits
from fold_hw_so101.safety import Guard, Mode

LIMITS, TICK_S = Limits(), 0.05
PAN = np.eye(12)[0]


class Arms:
    """A guard over servos that reach their goals within a tick, unless they are blocked."""

    def __init__(self):
        self.guard, self.now_s = Guard(LIMITS_RAD, LIMITS, 20), 0.0
        self.measured_rad, self.blocked = HOME_RAD, np.zeros(12, bool)
        self.guard.arm(HOME_RAD)

    def tick(self, target_rad=None, blind=None):
        """Returns how far the goal moved."""
        before_rad, self.now_s = self.guard.goal_rad, self.now_s + TICK_S
        self.measured_rad = np.where(self.blocked, self.measured_rad, before_rad)
        self.guard.sense(self.measured_rad, blind, self.now_s)
        if target_rad is not None:
            self.guard.follow(target_rad, 0.01, self.now_s)
        return abs(self.guard.goal_rad - before_rad).max()


def test_nothing_is_followed_before_the_start():
    guard = Guard(LIMITS_RAD, LIMITS, 20)
    guard.sense(HOME_RAD, None, 0)
    with pytest.raises(FoldbotError, match="not started"):
        guard.follow(HOME_RAD, 0, 0)
    assert guard.goal_rad is None


def test_a_distant_first_command_is_approached_gently_all_the_way():
    arms = Arms()
    steps_rad = [arms.tick(HOME_RAD + 1.8 * PAN) for _ in range(36)]
    np.testing.assert_allclose(steps_rad, LIMITS.gentle_speed_rad_s * TICK_S)


def test_full_speed_is_earned_and_is_lost_again_in_a_pause():
    arms = Arms()
    steps_rad = [arms.tick(arms.guard.goal_rad + 0.3 * PAN * (-1) ** tick) for tick in range(12)]
    assert steps_rad[0] == pytest.approx(0.04)
    assert steps_rad[-1] == pytest.approx(LIMITS.speed_rad_s * TICK_S)
    assert [arms.tick() for _ in range(6)] == [0] * 6
    assert arms.tick(HOME_RAD + PAN) == pytest.approx(0.04)


@given(
    st.lists(
        st.sampled_from(["wild", "flood", "wait", "blind", "stop", "arm", "glide"]), max_size=60
    ),
    st.integers(0, 99),
)
def test_whatever_happens_the_goal_keeps_its_limits_and_moves_only_when_it_may(events, seed):
    arms, rng = Arms(), np.random.default_rng(seed)
    guard = arms.guard
    for event in events:
        before_rad, may_move = guard.goal_rad, guard.mode is Mode.ARMED and event != "blind"
        arms.tick(blind="frozen" if event == "blind" else None)
        try:
            for _ in range({"wild": 1, "blind": 1, "flood": 20}.get(event, 0)):
                guard.follow(rng.uniform(-9, 9, 12), 0, arms.now_s)
            if event == "glide":
                guard.glide([rng.uniform(-9, 9, 12)], arms.now_s)
        except FoldbotError:
            assert not may_move or guard.is_moving_to_pose or guard.mode is not Mode.ARMED
        if event == "stop":
            guard.disarm(Mode.STOPPED, "stopped")
        elif event == "arm":
            guard.arm(guard.goal_rad)
        assert (
            abs(guard.goal_rad - before_rad).max() <= may_move * LIMITS.speed_rad_s * TICK_S + 1e-9
        )
        np.testing.assert_array_equal(guard.goal_rad, guard.goal_rad.clip(*LIMITS_RAD))


@pytest.mark.parametrize(
    ("age_s", "word"), [(0.2, r"0\.200 s old"), (1.8e9, "old"), (-3, r"3\.000 s ahead")]
)
def test_a_stale_unstamped_or_future_command_is_refused_with_its_skew(age_s, word):
    with pytest.raises(FoldbotError, match=word):
        Arms().guard.follow(HOME_RAD, age_s, 0)


def test_a_stop_does_not_hide_a_fault():
    guard = Arms().guard
    guard.disarm(Mode.FAULT, "hot")
    guard.disarm(Mode.STOPPED, "stopped")
    assert (guard.mode, guard.reason) == (Mode.FAULT, "hot")


def test_a_blocked_arm_does_not_wind_up_and_ends_a_glide():
    arms = Arms()
    arms.blocked[0] = True
    for _ in range(20):
        arms.tick(HOME_RAD + 1.8 * PAN)
    assert arms.guard.goal_rad[0] == pytest.approx(0.5)
    arms.guard.glide([HOME_RAD + 1.8 * PAN], arms.now_s)
    arms.tick()
    assert "left_shoulder_pan is blocked" in arms.guard.reason


def test_a_stalled_jaw_keeps_a_light_squeeze_and_still_opens():
    arms, jaw = Arms(), np.eye(12)[5]
    arms.blocked[5] = True
    for _ in range(10):
        arms.tick(HOME_RAD - 0.65 * jaw)
    for target_rad in [HOME_RAD - 0.65 * jaw] * 20 + [None] * 20:
        arms.tick(target_rad)
        assert HOME_RAD[5] - arms.guard.goal_rad[5] == pytest.approx(LIMITS.gripper_squeeze_rad)
    arms.blocked[5] = False
    for _ in range(15):
        arms.tick(HOME_RAD + 0.3 * jaw)
    assert arms.measured_rad[5] == pytest.approx(HOME_RAD[5] + 0.3)


def push_blocked_joint(joint_index):
    arms = Arms()
    arms.blocked[joint_index] = True
    for _ in range(20):
        arms.tick(HOME_RAD + 0.8 * np.eye(12)[joint_index])
    return arms


@pytest.mark.parametrize("joint_index", [0, 5])
@pytest.mark.parametrize("mode", [Mode.STOPPED, Mode.FAULT])
def test_a_blocked_joint_stays_still_when_freed_after_a_stop(mode, joint_index):
    arms = push_blocked_joint(joint_index)

    arms.guard.disarm(mode, "test")
    arms.tick()
    arms.blocked[:] = False
    arms.tick()

    np.testing.assert_array_equal(arms.measured_rad, HOME_RAD)


@pytest.mark.parametrize("hold_reason", [None, "no frames"])
def test_a_blocked_joint_stays_still_when_freed_after_commands_end(hold_reason):
    arms = push_blocked_joint(0)

    for _ in range(6):
        arms.tick(blind=hold_reason)
    arms.blocked[:] = False
    arms.tick()

    np.testing.assert_array_equal(arms.measured_rad, HOME_RAD)


def test_an_arm_that_sags_is_not_lowered_further_by_repeated_stops():
    guard = Arms().guard
    sag_rad = 0.05

    for tick in range(10):
        guard.disarm(Mode.STOPPED, "stopped")
        guard.sense(guard.goal_rad - sag_rad, None, tick * TICK_S)

    np.testing.assert_allclose(guard.goal_rad[:5], HOME_RAD[:5] - sag_rad)


def test_a_joint_that_is_blocked_for_2_s_is_a_fault():
    arms = push_blocked_joint(0)

    for _ in range(30):
        with suppress(FoldbotError):
            arms.tick(HOME_RAD + 0.8 * PAN)

    assert arms.guard.reason.startswith("left_shoulder_pan is blocked")
    np.testing.assert_array_equal(arms.guard.goal_rad, HOME_RAD)


def hold(arms, cause, duration_s):
    if cause == "suspended":
        arms.now_s += duration_s
        return
    for _ in range(round(duration_s / TICK_S)):
        arms.tick(blind="no frames" if cause == "no frames" else None)
        with suppress(FoldbotError):
            if cause != "no commands":
                arms.guard.follow(HOME_RAD + PAN, 1 if cause == "old" else 0, arms.now_s)


HOLD_CAUSES = ["no commands", "no frames", "old", "suspended"]


@pytest.mark.parametrize("cause", HOLD_CAUSES)
def test_motion_resumes_by_itself_after_a_short_hold(cause):
    arms = Arms()
    arms.tick(HOME_RAD + PAN)

    hold(arms, cause, 1.9)

    assert arms.tick(HOME_RAD + PAN) == pytest.approx(0.04)


@pytest.mark.parametrize("cause", HOLD_CAUSES)
def test_only_the_operator_resumes_after_a_long_hold(cause):
    arms = Arms()
    arms.tick(HOME_RAD + PAN)

    hold(arms, cause, 2.1)

    with pytest.raises(FoldbotError, match="held for over 2 s"):
        arms.tick(HOME_RAD + PAN)
    arms.guard.resume()
    assert arms.tick(HOME_RAD + PAN) == pytest.approx(0.04)


def test_the_hold_timeout_starts_with_the_first_command():
    arms = Arms()

    hold(arms, "no commands", 10)

    assert arms.tick(HOME_RAD + PAN) == pytest.approx(0.04)


def test_a_move_to_a_pose_does_not_resume_after_a_long_hold():
    arms = Arms()
    arms.guard.glide([HOME_RAD + PAN], arms.now_s)

    hold(arms, "no frames", 2.1)

    assert arms.tick() == 0
    assert arms.guard.reason == "held for over 2 s: no frames"


def test_repeating_one_pose_does_not_skip_the_ramp():
    arms = Arms()
    for _ in range(30):
        arms.tick(HOME_RAD)

    assert arms.tick(HOME_RAD + 0.3 * PAN) == pytest.approx(0.04)


@pytest.mark.parametrize("move", ["glide", "park"])
def test_a_sender_that_ignores_a_move_to_a_pose_is_not_followed_afterwards(move):
    arms = Arms()
    getattr(arms.guard, move)([HOME_RAD + 0.3 * PAN], arms.now_s)

    for _ in range(30):
        with pytest.raises(FoldbotError):
            arms.tick(HOME_RAD - PAN)

    np.testing.assert_allclose(arms.measured_rad, HOME_RAD + 0.3 * PAN)


def test_parking_cannot_be_resumed_or_redirected():
    guard = Arms().guard
    guard.park([HOME_RAD + PAN], 0)

    with pytest.raises(FoldbotError, match="parking"):
        guard.resume()
    with pytest.raises(FoldbotError, match="parking"):
        guard.glide([HOME_RAD], 0)
