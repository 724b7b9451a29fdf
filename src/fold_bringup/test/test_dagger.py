"""Corrections in the real graph: by leader arms on emulated servos, and by the teacher."""

import itertools
import json
import os
import pty
import select
import signal
import struct
import time

import numpy as np
import pytest
from graph_tools import PATIENCE_S, call, labels, launched, listen, spin_for, spin_until
from sensor_msgs.msg import JointState

from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.name_map import NameMap
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_dagger.bag_episodes import read_episode
from fold_dagger.bag_reader import Bag
from fold_dagger.recovery import recover
from fold_dagger.shelf import find_bags
from fold_msgs.msg import Driving
from fold_policy.card import SHIPPED
from fold_policy.policy import Policy
from fold_ros import messages, qos

LEFT, RIGHT = b"\x1b[D", b"\x1b[C"


def until(probe, driving, mode):
    spin_until(probe, lambda: driving and driving[-1].mode == mode)


def test_an_operator_corrects_with_keys_a_pedal_and_the_leader_arms(tmp_path, probe):
    (keyboard, terminal), bags, pedals = pty.openpty(), tmp_path / "bags", tmp_path / "pedals"
    os.mkfifo(pedals)
    os.set_blocking(keyboard, False)
    arguments = ("robot:=emulated", "dagger:=true", "handover_s:=0.5", "garment:=top_long")
    with launched(
        tmp_path, "real", *arguments, f"bag_dir:={bags}", f"pedals:={pedals}", terminal=terminal
    ) as launch:
        launch.wait_for("Ready. To fold")
        driving, leaders = (
            listen(probe, "fold/driving", Driving),
            listen(probe, "fold/leader_states"),
        )
        hands = probe.create_publisher(JointState, "fold/emulator/hands", qos.EVERY_MESSAGE)
        screen = bytearray()

        def shows(text):
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 2**16))
            return text.encode() in screen[-1500:]

        assert "not armed" in call(probe, "fold/take_over").message
        os.write(keyboard, RIGHT)
        spin_until(probe, lambda: shows("THE POLICY DRIVES") and shows("Predicted success"))
        spin_for(probe, 0.5)
        pedals.write_bytes(struct.pack("llHHi", 0, 0, 1, 57, 1))
        until(probe, driving, "human")
        spin_for(probe, 0.2)
        start_rad = messages.joints_of(leaders[-1])
        for turn_rad in np.linspace(0, 0.4, 20):
            hands.publish(
                messages.joints_message(start_rad + turn_rad * np.eye(12)[4], messages.header(0))
            )
            spin_for(probe, 0.05)
        spin_until(probe, lambda: shows("YOU DRIVE"))
        assert call(probe, "fold/hand_back").success
        until(probe, driving, "policy")
        spin_for(probe, 1)
        os.write(keyboard, RIGHT)
        spin_until(probe, lambda: shows("1 saved"))
        [bag] = find_bags(bags)
        for saved in (0, 1):  # discard, then undo
            spin_for(probe, 0.8)
            os.write(keyboard, LEFT)
            spin_until(probe, lambda n=saved: len(find_bags(bags)) == n)
        os.write(keyboard, b"\x1b")
        launch.wait_for("Arms: stopped")
        os.write(keyboard, b"\x03")
        assert launch.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in launch.log

    episode, modes = (
        read_episode(bag, NameMap()),
        [t.extra("fold/driving").mode for t in Bag(bag).ticks()],
    )
    runs = [(mode, len(list(run))) for mode, run in itertools.groupby(modes)]
    assert [mode for mode, _ in runs] == ["policy", "handover", "human", "handover", "policy"]
    assert min(ticks for _, ticks in runs) >= 9
    assert (episode.outcome.success, episode.outcome.garment_type) == (True, "top_long")
    assert np.ptp(episode.actions_rad[episode.intervention, 4]) == pytest.approx(0.4, abs=0.1)
    for tick in np.flatnonzero(np.array(modes[1:]) != modes[:-1]):
        assert abs(episode.actions_rad[tick + 1] - episode.actions_rad[tick]).max() < 0.02
    # The policy predicts from the frames alone, so it says the same of the bag's as it did live.
    policy, compared = Policy.load(SHIPPED, device="cpu"), 0
    for tick in Bag(bag).ticks():
        said, seen = tick.extra("fold/prediction"), Observation(tick.images(), tick.joints_rad())
        command = tick.latest.messages["/joint_commands"].message
        if said and said.header.stamp == command.header.stamp:
            plan = policy.plan(
                Request(seen, GarmentType.TOP_LONG, np.empty((0, 12)), Knobs(euler_steps=1), 0)
            )
            assert plan.prediction.completion == pytest.approx(said.completion, abs=1e-5)
            compared += 1
    assert compared > 10


def test_the_teacher_corrects_a_policy_whose_cameras_were_knocked(tmp_path):
    arguments = (
        "dagger:=true",
        "operator:=teacher",
        "camera_knock:=4",
        "lockstep:=true",
        "seed:=2",
    )
    with launched(
        tmp_path,
        "sim",
        *arguments,
        "episodes:=1",
        f"bag_dir:={tmp_path}/bags",
        f"result_dir:={tmp_path}",
    ) as launch:
        assert launch.process.wait(PATIENCE_S) == 0
    [entry] = json.loads((tmp_path / "result.json").read_text())["episodes"]
    episode = read_episode(*find_bags(tmp_path / "bags"), NameMap())
    assert (entry["success"], entry["lost_frames"], entry["steps"]) == (True, 0, len(episode))
    assert (episode.intervention[0], episode.intervention[-1]) == (False, True)
    assert entry["human_ticks"] == pytest.approx(episode.intervention.sum(), abs=1)


def test_teleoperation_goes_on_past_a_stalled_recorder_and_a_kill_costs_under_a_second(
    tmp_path, probe
):
    arguments = (
        "checkpoint:=none",
        "operator:=teacher",
        "garment:=top_long",
        f"bag_dir:={tmp_path}/bags",
    )
    with launched(tmp_path, "sim", *arguments) as launch:
        launch.wait_for("Ready. To fold")
        commands, nodes = listen(probe, "joint_commands"), launch.nodes()
        assert "policy" not in nodes
        assert call(probe, "fold/start").success
        spin_until(probe, lambda: len(commands) > 15)
        nodes["recorder"].send_signal(signal.SIGSTOP)
        spin_until(probe, lambda: len(commands) > 45)
        nodes["recorder"].send_signal(signal.SIGCONT)
        spin_until(probe, lambda: len(commands) > 120)
        nodes["recorder"].kill()
        killed_ns = time.time_ns()
        assert launch.process.wait(PATIENCE_S) == 1
    [bag] = (tmp_path / "bags").iterdir()
    repaired = recover(bag).bag
    ticks = list(Bag(repaired).ticks())
    assert killed_ns - ticks[-1].time_ns < 10**9
    assert labels(repaired)["ending"] == "interrupted"
    assert read_episode(repaired, NameMap()).notes.strategy == "demonstration"
