"""The real ROS 2 graph, launched as users launch it, on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
import rclpy
from action_msgs.msg import GoalStatus
from graph_tools import (
    PATIENCE_S,
    client,
    counts,
    folds_in_real_time,
    labels,
    launched,
    listen,
    ros2,
    spin_until,
    wait,
)

from fold_core.arm import HOME_RAD
from fold_core.garments import GarmentType
from fold_core.knobs import Knobs
from fold_core.planning import Request
from fold_core.robot import Observation
from fold_dagger.bag_reader import Bag
from fold_msgs.action import FoldGarment, PlanChunk
from fold_policy.card import SHIPPED
from fold_ros import messages
from fold_trainer.player import Match, play
from fold_trainer.workers import in_order


def test_the_demo_in_lockstep_takes_the_same_actions_as_a_run_without_ros(tmp_path, probe):
    out = tmp_path / "with spaces"
    command = [
        sys.executable,
        "-m",
        "fold_bringup",
        "demo",
        "--out",
        out,
        "--lockstep",
        "--episodes=2",
    ]
    command += ["--seed=1000002", "--set=guidance_scale=1.2", "--set=candidates=2"]
    node_names = set()  # in the caller's ROS domain, where a real rig may be running
    with (
        (tmp_path / "demo.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as demo,
    ):
        for _ in range(3 * PATIENCE_S):
            node_names.update(probe.get_node_names())
            with suppress(subprocess.TimeoutExpired):
                demo.wait(1)
                break
        demo.kill()
    assert demo.returncode == 0, (tmp_path / "demo.log").read_text()
    assert "executor" not in node_names
    entries = json.loads((out / "result.json").read_text())["episodes"]
    match = Match(checkpoint=SHIPPED, overrides=("guidance_scale=1.2", "candidates=2"))
    episodes = in_order(partial(play, match, film=True), [1000002, 1000003], 2)
    for entry, episode in zip(entries, episodes, strict=True):
        bag = Path(entry["bag"])
        assert bag.parent == out / "bags"
        assert counts(bag) == {entry["steps"]}
        np.testing.assert_array_equal(
            [tick.command_rad() for tick in Bag(bag).ticks()], episode.actions_rad
        )
        for stored, live in zip(Bag(bag).ticks(), episode.frames, strict=True):
            assert np.array_equal(stored.images(), live)
        assert episode.outcome.model_dump(mode="json").items() <= entry.items()
        assert (entry["lost_frames"], entry["starved_ticks"]) == (0, 0)
    with av.open(out / "episode.mp4") as video:
        assert video.streams.video[0].frames == entries[-1]["steps"]

    # Replayed to the same policy it gives the same commands, none of which a robot could hear.
    overheard = listen(probe, "joint_commands"), listen(probe, "replay/joint_commands")
    replayed = listen(probe, "replay/fold/replay_commands")
    arguments = (f"bag:={bag}", "set:=guidance_scale=1.2 candidates=2", f"result_dir:={tmp_path}")
    with launched(tmp_path, "replay", *arguments, "lockstep:=true") as launch:
        spin_until(probe, lambda: launch.process.poll() is not None)
        assert launch.process.returncode == 0
    assert (bool(replayed), overheard) == (True, ([], []))
    assert "folded after" not in (tmp_path / "launch.log").read_text()
    figures = json.loads((tmp_path / "replay.json").read_text())["by_driver"]["policy"]
    assert (figures["ticks"], figures["largest_difference_rad"]) == (len(episode), 0)


def test_a_second_shell_can_look_tune_and_start_and_ctrl_c_closes_the_bag(tmp_path, probe):
    with launched(
        tmp_path, "sim", "record:=true", f"bag_dir:={tmp_path}/bags", "garment:=top_long"
    ) as launch:
        commands = listen(probe, "joint_commands")
        launch.wait_for("Ready")
        nodes, direct = launch.nodes(), ("--no-daemon", "--spin-time=3")
        assert "/camera/left_wrist/camera_info" in ros2("topic", "list", *direct)
        image = ("/camera/top/image_raw", "sensor_msgs/msg/Image")
        assert "encoding: rgb8" in ros2(
            "topic", "echo", "--once", "--no-arr", "--no-daemon", *image
        )
        knob = (*direct, "/executor", "top_long.candidates")
        assert "greater than or equal to 1" in ros2("param", "set", *knob, "0")
        assert "successful" in ros2("param", "set", *knob, "2")
        assert "value is: 2" in ros2("param", "get", *knob)
        rclpy.spin_once(probe, timeout_sec=0.1)
        assert not commands  # nothing moves until it is told to
        assert "success=True" in ros2("service", "call", "/fold/start", "std_srvs/srv/Trigger")
        spin_until(probe, lambda: len(commands) > 30)
        os.killpg(launch.process.pid, signal.SIGINT)
        assert launch.process.wait(PATIENCE_S) == 0
    assert "Traceback" not in launch.log
    assert not any(node.is_running() for node in nodes.values())
    [bag] = (tmp_path / "bags").iterdir()
    assert min(counts(bag)) > 25
    assert labels(bag)["ending"] == "interrupted"
    assert json.loads(labels(bag)["knobs"])["top_long"]["candidates"] == 2


@folds_in_real_time
def test_actions_in_a_namespace_at_20_hz_and_then_a_node_dies(tmp_path, probe):
    with launched(tmp_path, "sim", "namespace:=rig", "rate_hz:=20") as launch:
        commands, feedback = listen(probe, "rig/joint_commands"), []
        fold, planner = (
            client(probe, FoldGarment, "rig/fold/fold_garment"),
            client(probe, PlanChunk, "rig/fold/plan_chunk"),
        )

        def finish(goal):
            return wait(probe, goal.get_result_async())

        refused = finish(wait(probe, planner.send_goal_async(PlanChunk.Goal())))
        assert (refused.status, "image" in refused.result.error) == (
            GoalStatus.STATUS_ABORTED,
            True,
        )
        seen = Observation([np.zeros((48, 64, 3), np.uint8)] * 3, HOME_RAD)
        slow = Request(
            seen, GarmentType.TOP_LONG, np.empty((0, 12)), Knobs(euler_steps=100, candidates=8), 0
        )
        goal = wait(probe, planner.send_goal_async(messages.goal_message(slow, messages.header(1))))
        wait(probe, goal.cancel_goal_async())
        assert finish(goal).status == GoalStatus.STATUS_CANCELED

        unknown = finish(wait(probe, fold.send_goal_async(FoldGarment.Goal(garment_type="sock"))))
        assert "no garment type" in unknown.result.ending
        goal = wait(probe, fold.send_goal_async(FoldGarment.Goal(seed=4), feedback.append))
        assert not wait(probe, fold.send_goal_async(FoldGarment.Goal())).accepted
        spin_until(probe, lambda: len(feedback) > 3)
        assert 0 <= feedback[-1].feedback.prediction.success <= 1
        wait(probe, goal.cancel_goal_async())
        stopped = finish(goal)
        assert (stopped.status, stopped.result.ending) == (GoalStatus.STATUS_CANCELED, "stopped")

        whole = finish(wait(probe, fold.send_goal_async(FoldGarment.Goal(seed=1000003))))
        assert (whole.status, whole.result.ending) == (GoalStatus.STATUS_SUCCEEDED, "folded")

        wait(probe, fold.send_goal_async(FoldGarment.Goal()))
        sent = len(commands)
        spin_until(probe, lambda: len(commands) > sent + 15)
        nodes = launch.nodes()
        nodes["policy"].kill()
        assert launch.process.wait(PATIENCE_S) == 1
    assert "the policy node died" in launch.log
    assert not any(node.is_running() for node in nodes.values())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("chekpoint:=mine", "did you mean 'checkpoint'"),
        ("checkpoint:=/no/such", "/no/such is not a folder"),
    ],
)
def test_a_bad_argument_ends_the_launch_with_its_cause(tmp_path, argument, message):
    with launched(tmp_path, "sim", argument) as launch:
        assert launch.process.wait(PATIENCE_S) == 1
    assert message in launch.log
    assert "Traceback" not in launch.log
