"""`real.launch.py`, `doctor` and `align`, with the unmodified driver on the emulated rig."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
import system_ros2
from diagnostic_msgs.msg import DiagnosticArray
from graph_tools import (
    PATIENCE_S,
    call,
    counts,
    folds_in_real_time,
    labels,
    launched,
    listen,
    spin_for,
    spin_until,
)
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from PIL import Image
from rclpy.time import Time
from sensor_msgs.msg import Image as ImageMessage
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from tf2_ros import Buffer, TransformListener

from fold_bringup.doctor import Doctor
from fold_core import arm
from fold_core.robot import JOINTS
from fold_hw_so101.discovery import TEMPLATE
from fold_hw_so101.emulator.rig import PARK_RAD, EmulatedRig
from fold_msgs.srv import InjectFault
from fold_ros import messages, qos
from fold_trainer.collect import collect
from fold_trainer.player import Match

FOLDBOT = [sys.executable, "-m", "fold_bringup"]
# The log of goals is sampled at the driver's own rate, so one sample can span two of its steps.
LARGEST_STEP_RAD = 2 * 4.5 / 20 + 0.01
RELEASE_RAD = 0.1


@contextmanager
def emulated(tmp_path, probe, *arguments, **options):
    """Yields the launch, and a growing log of the goals that the servos hold."""
    with launched(
        tmp_path, "real", "robot:=emulated", "garment:=top_long", *arguments, **options
    ) as launch:
        launch.wait_for("Ready. To fold")
        yield launch, listen(probe, "fold/emulator/goals")


@contextmanager
def standing_rig(tmp_path, probe):
    """Yields the rig file of an emulator that outlives any launch, as hardware does."""
    with subprocess.Popen([*FOLDBOT, "emulate", "--out", tmp_path]) as emulator:
        try:
            spin_until(probe, (tmp_path / "rig.yaml").exists)
            yield tmp_path / "rig.yaml"
        finally:
            emulator.send_signal(signal.SIGINT)


def held(goals, since_s=0):
    """The goals in radians, (n, 12), while torque was on."""
    late = [each for each in goals if messages.nanoseconds(each.header.stamp) / 1e9 >= since_s]
    return np.array([each.position for each in late if all(each.effort)]).reshape(-1, 12)


def start_and_wait_for_the_policy_to_move(probe, goals):
    commands = listen(probe, "joint_commands")
    assert call(probe, "fold/start").success
    spin_until(probe, lambda: len(commands) > 8 and np.ptp(held(goals)[-4:], axis=0).max() > 0.02)


def assert_held_since(probe, goals, began_s):
    spin_until(probe, lambda: len(held(goals, began_s + 0.25)) > 15)
    # A stop resets a goal that is ahead of its joint, as on the table, to the measured angle.
    assert np.ptp(held(goals, began_s + 0.25), axis=0).max() < RELEASE_RAD
    assert not np.ptp(held(goals)[-4:], axis=0).any()
    assert abs(np.diff(held(goals), axis=0)).max() < LARGEST_STEP_RAD
    assert all(goals[-1].effort)


@pytest.mark.parametrize("victim", ["policy", "executor"])
def test_when_a_node_is_killed_the_arms_hold_and_do_not_park(tmp_path, probe, victim):
    with (
        standing_rig(tmp_path, probe) as rig,
        launched(tmp_path, "real", f"rig:={rig}", "checkpoint:=shipped") as launch,
    ):
        goals = listen(probe, "fold/emulator/goals")
        launch.wait_for("Ready. To fold")
        start_and_wait_for_the_policy_to_move(probe, goals)
        launch.nodes()[victim].kill()
        killed_s = time.time()
        spin_until(probe, lambda: launch.process.poll() is not None)
        assert_held_since(probe, goals, killed_s)
    assert launch.process.returncode == 1
    assert f"the {victim} node died" in launch.log
    assert "holding, with torque on" in launch.log


def test_an_operators_session(tmp_path, probe):
    keyboard, terminal = pty.openpty()
    bags = tmp_path / "bags"
    with emulated(tmp_path, probe, "record:=true", f"bag_dir:={bags}", terminal=terminal) as (
        launch,
        goals,
    ):
        sender = probe.create_publisher(JointState, "joint_commands", qos.EVERY_MESSAGE)
        reports = listen(probe, "diagnostics", DiagnosticArray)

        def send(times, position=arm.HOME_RAD, name=JOINTS, age_s=0):
            for _ in range(times):
                head = messages.header(time.time_ns() - int(age_s * 1e9))
                sender.publish(JointState(header=head, name=name, position=list(position)))
                spin_for(probe, 0.05)

        def inject(fault, target=""):
            assert not call(
                probe, "fold/emulator/inject_fault", InjectFault, fault=fault, target=target
            ).error

        def reported(text):
            spin_until(
                probe, lambda: reports and any(text in each.message for each in reports[-1].status)
            )

        # Nothing moves before the start, and no bad command moves anything after it.
        spin_until(probe, lambda: sender.get_subscription_count() > 1 and goals)
        send(5)
        assert not any(goals[-1].effort)
        assert call(probe, "fold/arm").success
        send(3, position=arm.HOME_RAD * np.nan)
        send(3, name=[name.replace("left", "port") for name in JOINTS])
        send(3, age_s=1)
        np.testing.assert_allclose(
            held(goals), np.tile(PARK_RAD, (len(held(goals)), 1)), atol=0.004
        )

        # The stop key latches against any sender.
        start_and_wait_for_the_policy_to_move(probe, goals)
        os.write(keyboard, b" ")
        began_s = time.time()
        send(12)
        assert_held_since(probe, goals, began_s)

        # A frozen camera is reported. An unplugged arm ends the attempt and keeps its bag.
        inject("freeze", "top")
        reported("no frame for")
        inject("clear")
        start_and_wait_for_the_policy_to_move(probe, goals)
        inject("unplug", "right")
        assert_held_since(probe, goals, time.time())
        reported("no answer from right_shoulder_pan")
        assert not call(probe, "fold/start").success

        # After the repair, Ctrl-C parks the arms, and only then lets go.
        inject("clear")
        inject("overheat", "left_elbow_flex")
        assert call(probe, "fold/arm").success
        reported("left_elbow_flex at 60 C")
        os.write(keyboard, b"\x03")
        spin_until(probe, lambda: not any(goals[-1].effort))
        np.testing.assert_allclose(held(goals)[-1], PARK_RAD, atol=0.004)
        assert abs(np.diff(held(goals), axis=0)).max() < LARGEST_STEP_RAD
        assert launch.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in launch.log
    stopped, unplugged = sorted(bags.iterdir())
    assert labels(stopped)["ending"] == "stopped"
    assert "no answer from right_shoulder_pan" in labels(unplugged)["ending"]
    assert json.loads(labels(unplugged)["calibration"])["left_gripper"]["id"] == 6
    assert min(counts(unplugged)) > 8


def test_stamps_frames_and_the_lifecycle(tmp_path, probe):
    with emulated(tmp_path, probe):
        states, images = (
            listen(probe, "joint_states"),
            listen(probe, "camera/top/image_raw", ImageMessage),
        )
        urdfs, frames = listen(probe, "robot_description", String, qos.LATCHED), Buffer()
        listener = TransformListener(frames, probe)
        spin_until(
            probe,
            lambda: (
                urdfs and len(images) > 20 and frames.can_transform("world", "right_palm", Time())
            ),
        )
        listener.unregister()
        assert all(f'joint name="{joint}"' in urdfs[0].data for joint in JOINTS)
        turn = frames.lookup_transform("world", "right_palm", Time()).transform
        tips_m, palms = arm.hand_poses(PARK_RAD)
        origin_m = [turn.translation.x, turn.translation.y, turn.translation.z]
        np.testing.assert_allclose(origin_m + palms[1] @ arm.PINCH_POINT_M, tips_m[1], atol=0.002)
        # Frames carry the time that they were captured, not that of the tick that sent them.
        captured, read = (
            {messages.nanoseconds(m.header.stamp) for m in each} for each in (images, states)
        )
        assert len(captured) == len(images)
        assert captured.isdisjoint(read)

        def change(transition):
            assert call(
                probe, "driver/change_state", ChangeState, transition=Transition(id=transition)
            ).success

        change(Transition.TRANSITION_DEACTIVATE)
        assert "not active" in call(probe, "fold/arm").message
        for step in ("CLEANUP", "CONFIGURE", "ACTIVATE"):
            change(getattr(Transition, f"TRANSITION_{step}"))
        assert call(probe, "fold/park").message == "parked"


@folds_in_real_time
def test_the_shipped_policy_folds_on_emulated_servos_under_a_ros2_without_our_packages(tmp_path):
    arguments = ("robot:=emulated", "episodes:=1", "seed:=1000003", f"result_dir:={tmp_path}")
    with launched(tmp_path, "real", *arguments, ros2_command=system_ros2.COMMAND) as launch:
        assert launch.process.wait(PATIENCE_S) == 0, launch.log
    assert json.loads((tmp_path / "result.json").read_text())["success_rate"] == 1
    assert "Parking" in launch.log
    assert "holding" not in launch.log
    assert "Traceback" not in launch.log


def test_without_hardware_or_a_named_checkpoint_the_launch_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def refusal(*arguments):
        with launched(tmp_path, "real", *arguments) as launch:
            assert launch.process.wait(PATIENCE_S) == 1
        assert "process started" not in launch.log
        return launch.log

    assert "foldbot doctor --write-rig" in refusal()
    assert "LEFT_FOLLOWER does not exist. Plug it in" in refusal(f"rig:={TEMPLATE}")
    with closing(EmulatedRig(tmp_path, (64, 48))) as rig:
        assert "name the policy to run on real arms" in refusal(f"rig:={rig.path}")
        assert "leave out episodes" in refusal(
            f"rig:={rig.path}", "checkpoint:=shipped", "episodes:=1"
        )


def test_doctor_names_a_park_pose_under_the_table(tmp_path):
    path = tmp_path / "rig.yaml"
    path.write_text(TEMPLATE.read_text().replace("[0, -97, 88, 58,", "[0, 50, 10, 30,"))

    line = next(line for line in Doctor().examine(path, None, "cpu") if "geometry" in line)

    assert line.startswith("FAIL  geometry: at park_pose, the left arm would press into the table")


def test_doctor_and_align(tmp_path, probe):
    def foldbot(*words, typed=""):
        return subprocess.run(
            [*FOLDBOT, *map(str, words)], input=typed, capture_output=True, text=True
        )

    def offsets(done):
        assert done.returncode == 0, done.stderr
        found = re.search(r"top: (\d+) px \w+, (\d+) px \w+, turned (\S+) deg", done.stdout)
        return [float(value) for value in found.groups()]

    collect(Match(), 1, 2, tmp_path / "data", 1)
    align = ("align", tmp_path / "data", "--frame=15", "--out", tmp_path)
    with standing_rig(tmp_path, probe) as rig:
        healthy = foldbot("doctor", "--rig", rig)
        assert (healthy.returncode, healthy.stdout.count("\nok  ")) == (0, 7), (
            healthy.stdout + healthy.stderr
        )
        aligned = foldbot(*align, "--rig", rig, "--seconds=0", typed="yes\n")
        assert offsets(aligned) == pytest.approx([0, 0, 0], abs=1)
        assert Image.open(tmp_path / "overlay.png").size == (1920, 512)
    assert offsets(foldbot(*align, "--simulator")) == pytest.approx([0, 0, 0], abs=1)
