"""The bridge's logic: when someone else's messages make a tick, and what goes back to them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fold_core.errors import FoldbotError
from fold_core.robot import JOINTS
from fold_sim_bridge.external import ExternalRobot, JointMerger, MonotonicStamps, Pacer

EXAMPLE = Path(__file__).resolve().parents[3] / "config/external.yaml"
POSE_RAD = np.linspace(-1, 1, 12)


def ticks(pacer, rate_hz, frames, start_s=100, sources="ab"):
    stamps_ns = [round((start_s + frame / rate_hz) * 1e9) for frame in range(frames)]
    heard = [pacer.hear(source, stamp_ns, stamp_ns) for stamp_ns in stamps_ns for source in sources]
    return [each for each in heard if each]


@given(st.integers(30, 240))
def test_faster_sources_are_thinned_to_the_rate_in_their_own_time(rate_hz):
    assert len(ticks(Pacer("ab", 30), rate_hz, 4 * rate_hz)) == pytest.approx(120, abs=1)


def test_nothing_ticks_while_a_topic_is_silent_and_a_reset_clock_is_followed():
    pacer = Pacer("ab", 30)
    assert len(ticks(pacer, 30, 10)) == 10
    assert (ticks(pacer, 30, 10, 101, "a"), pacer.silent) == ([], ["b"])
    assert len(ticks(pacer, 30, 10, 102)) == len(ticks(pacer, 30, 10, 0)) == 10


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"units": "degrees", "joints": {"left_Jaw": "left_gripper"}},
        {"commands": {"topic": "/array", "order": JOINTS[::-1]}},
    ],
)
def test_a_command_read_back_by_the_same_mapping_is_itself(changes):
    robot = ExternalRobot.load(EXAMPLE).updated(changes, "test")
    sent = [(sink, robot.command(sink, POSE_RAD)) for sink in robot.commands]
    merger = JointMerger(robot)
    for sink, command in sent:
        echo = SimpleNamespace(name=list(command), position=list(command.values()))
        merger.add_message(sink, echo)
    np.testing.assert_allclose(merger.pop_joints_rad(), POSE_RAD)
    assert ("Jaw" in sent[0][1]) == ("joints" in changes)


@pytest.mark.parametrize(
    ("commands", "why"),
    [
        (["/a", "/b"], "left_shoulder_pan is on 2 topics"),
        ({"topic": "/a", "prefix": "left_"}, "right_shoulder_pan is on 0 topics"),
        ({"topic": "/a", "order": ["elbow"]}, "'elbow' is none of our joints"),
    ],
)
def test_commands_that_would_miss_a_joint_are_refused(commands, why):
    with pytest.raises(FoldbotError, match=why):
        ExternalRobot.parse({"commands": commands}, "test")


@given(st.lists(st.integers(1, 50)))
def test_stamps_increase_whatever_the_clock_does(clock_s):
    stamps = MonotonicStamps()

    stamps_ns = [stamps.make_stamp(seconds * 10**9) for seconds in clock_s]

    assert (np.diff(stamps_ns) > 0).all()


def test_stamps_follow_the_clock_and_run_on_after_it_restarts():
    stamps = MonotonicStamps()

    stamps_s = [stamps.make_stamp(seconds * 10**9) / 1e9 for seconds in (5, 6, 1, 3)]

    assert stamps_s == pytest.approx([5, 6, 6, 8], abs=1e-3)


def add_joint_state(merger, names, positions):
    message = SimpleNamespace(name=list(names), position=list(positions), effort=[])
    merger.add_message(ExternalRobot().states[0], message)


def test_publishers_may_share_one_joint_state_topic():
    merger = JointMerger(ExternalRobot())

    add_joint_state(merger, JOINTS[6:], POSE_RAD[6:])
    add_joint_state(merger, ["wheel"], [7.0])
    add_joint_state(merger, JOINTS[:6], POSE_RAD[:6])

    np.testing.assert_allclose(merger.pop_joints_rad(), POSE_RAD)


def test_a_position_is_not_reused_after_its_publisher_stops():
    merger = JointMerger(ExternalRobot())
    add_joint_state(merger, JOINTS, POSE_RAD)
    merger.pop_joints_rad()

    add_joint_state(merger, JOINTS[:11], POSE_RAD[:11])

    assert not merger.is_complete
    assert "with a position for right_gripper." in merger.describe_missing_joints()
