"""Late, repeated and garbled servo replies, and calibrations that no SO-101 can have."""

import json
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fold_core.errors import FoldbotError
from fold_hw_so101.arms import Arms, BusError
from fold_hw_so101.emulator import servos
from fold_hw_so101.emulator.rig import PARK_RAD, EmulatedRig
from fold_hw_so101.rig import Rig

QUANTIZATION_RAD = 2 / servos.TICKS_PER_RAD
SERIAL_TIMEOUT_S = 0.05


@pytest.fixture
def rig(tmp_path):
    with closing(EmulatedRig(tmp_path, (64, 48))) as rig:
        yield rig


def open_followers(rig):
    return closing(Arms("follower", Rig.load(rig.path).followers))


def check_operation(arms, operation):
    """Every register differs from every other, so a reply to another request shows."""
    if operation == "connect":
        arms.connect()  # a wrong calibration register raises an error other than BusError
    elif operation == "engage":
        np.testing.assert_allclose(arms.engage(), PARK_RAD, atol=QUANTIZATION_RAD)
    elif operation == "torque":
        assert arms.limp_servos() == []
    else:
        state = arms.read_state()
        np.testing.assert_allclose(state.joints_rad, PARK_RAD, atol=QUANTIZATION_RAD)
        np.testing.assert_array_equal(state.temperature_c, 35)
        assert state.alarms == {}


@settings(max_examples=15)
@example([(1.6, 0)] * 3, 0, ["state", "torque"] * 3)
@example([(1.2, 0)] + [(0.6, 0)] * 4, 0, ["torque", "state"] * 3)
@example([(1.2, 8), (0.3, 0)], 0, ["connect", "state"])
@given(
    delays=st.lists(
        st.tuples(st.sampled_from([0.3, 1.2, 1.6, 3.5]), st.integers(0, 9)), max_size=3
    ),
    repeat_count=st.integers(0, 4),
    operations=st.lists(st.sampled_from(["state", "torque", "engage", "connect"]), max_size=6),
)
def test_a_late_or_repeated_reply_is_never_taken_for_another_register(
    tmp_path_factory, delays, repeat_count, operations
):
    """`delays` holds a delay in timeouts, and the number of punctual replies before it."""
    directory = tmp_path_factory.mktemp("rig")
    with closing(EmulatedRig(directory, (64, 48))) as rig, open_followers(rig) as arms:
        arms.connect()
        arms.engage()
        bus = rig.buses["follower", "left"]
        for timeout_count, punctual_count in delays:
            bus.reply_delays_s.extend([0] * punctual_count + [timeout_count * SERIAL_TIMEOUT_S])
        bus.replies_to_repeat = repeat_count

        for operation in operations:
            for _ in range(20):
                with suppress(BusError):
                    check_operation(arms, operation)
                    break
            else:
                pytest.fail(f"the bus did not recover for {operation}")

        goals_rad = [servo.goal_rad for servo in rig.followers]
        np.testing.assert_allclose(goals_rad, PARK_RAD, atol=QUANTIZATION_RAD)


def set_range(rig, joint, range_min, range_max):
    servo = rig.servo(f"left_{joint}")
    servo.put(servos.MIN_LIMIT, range_min)
    servo.put(servos.MAX_LIMIT, range_max)
    path = rig.path.with_name("follower_left.json")
    calibration = json.loads(path.read_text())
    calibration[joint] |= {"range_min": range_min, "range_max": range_max}
    path.write_text(json.dumps(calibration))


@pytest.mark.parametrize(
    ("joint", "range_min", "range_max", "message"),
    [
        ("shoulder_lift", 0, 4095, "shoulder_lift is calibrated over 360 degrees"),
        ("gripper", 3, 4090, "gripper is calibrated over 359 degrees"),
        ("elbow_flex", 3000, 1000, "elbow_flex has range_min=3000 and range_max=1000"),
        ("shoulder_pan", 1500, 2500, "shoulder_pan .* 88 degrees.* both end stops"),
        ("shoulder_lift", 1500, 3800, "shoulder_lift stands 49 degrees outside"),
    ],
)
def test_a_wrong_calibration_is_named(rig, joint, range_min, range_max, message):
    set_range(rig, joint, range_min, range_max)

    with open_followers(rig) as arms, pytest.raises(FoldbotError, match=message) as raised:  # noqa: PT012
        arms.connect()
        arms.check_calibration()

    assert "lerobot-calibrate" in str(raised.value)


@pytest.mark.parametrize(
    ("joint", "range_min", "range_max"),
    [("wrist_roll", 0, 4095), ("shoulder_pan", 690, 3410), ("gripper", 1400, 2900)],
)
def test_a_plausible_calibration_passes(rig, joint, range_min, range_max):
    set_range(rig, joint, range_min, range_max)

    with open_followers(rig) as arms:
        arms.connect()
        arms.check_calibration()
        assert arms.calibration[f"left_{joint}"]["range_max"] == range_max


def test_torque_stays_off_for_a_joint_that_would_jump_into_its_range(rig):
    set_range(rig, "shoulder_lift", 1500, 3800)

    with open_followers(rig) as arms:
        arms.connect()
        with pytest.raises(FoldbotError, match="outside its calibrated range"):
            arms.engage()

    assert not any(servo.is_powered for servo in rig.followers)
