"""What ends an episode on the emulated rig, and that nothing moves or is trained on afterwards.

The tests share one launch, which the last of them hangs up.
"""

import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import rclpy
from graph_tools import call, client, labels, launched, listen, spin_for, spin_until, wait
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode
from fold_dagger.bag_reader import Bag
from fold_hw_so101.emulator.rig import PARK_RAD
from fold_msgs.action import FoldGarment
from fold_msgs.msg import CommandStatus, DriverState
from fold_msgs.srv import InjectFault
from fold_ros import messages, qos

Result = FoldGarment.Result


def get_positions(joint_states):
    return np.array([message.position for message in joint_states])


class Session:
    def __init__(self, launch, node, bag_directory):
        self.launch = launch
        self.node = node
        self.bag_directory = bag_directory
        self.goals = listen(node, topics.EMULATOR_GOALS)
        self.commands = listen(node, topics.JOINT_COMMANDS)
        self.statuses = listen(node, topics.COMMAND_STATUS, CommandStatus)
        self.driver_states = listen(node, topics.DRIVER_STATE, DriverState, qos.LATCHED)
        self.action = client(node, FoldGarment, topics.FOLD_GARMENT)

    def send_goal(self):
        """Returns the future of its result."""
        return wait(self.node, self.action.send_goal_async(FoldGarment.Goal())).get_result_async()

    def start_episode(self):
        assert call(self.node, topics.ARM).success
        self.commands.clear()
        future = self.send_goal()
        spin_until(self.node, lambda: len(self.commands) > 12 or future.done())
        assert not future.done(), future.result().result.ending
        return future

    def get_result(self, future):
        return wait(self.node, future).result

    def inject(self, fault, target=""):
        response = call(self.node, topics.INJECT_FAULT, InjectFault, fault=fault, target=target)
        assert not response.error

    def assert_still(self):
        spin_for(self.node, 0.4)
        self.goals.clear()
        spin_until(self.node, lambda: len(self.goals) > 12)
        assert not np.ptp(get_positions(self.goals), axis=0).any()

    def send_commands(self, publisher, age_s=0):
        for _ in range(6):
            header = messages.header(time.time_ns() - int(age_s * 1e9))
            publisher.publish(messages.joints_message(HOME_RAD + 0.3, header))
            spin_for(self.node, 0.05)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    directory = tmp_path_factory.mktemp("session")
    arguments = ("robot:=emulated", "garment:=top_long", "record:=true")
    with launched(directory, "real", *arguments, f"bag_dir:={directory}/bags") as launch:
        launch.wait_for("Ready. To fold")
        rclpy.init()
        node = rclpy.create_node("probe")
        try:
            yield Session(launch, node, directory / "bags")
        finally:
            node.destroy_node()
            rclpy.shutdown()


@pytest.fixture
def create_publisher(session):
    publishers = []

    def create():
        publisher = session.node.create_publisher(JointState, topics.JOINT_COMMANDS, qos.LATEST)
        publishers.append(publisher)
        spin_until(session.node, lambda: publisher.get_subscription_count() > 2)
        return publisher

    yield create
    for publisher in publishers:
        session.node.destroy_publisher(publisher)


def test_a_publisher_that_appears_after_an_episode_moves_nothing(session, create_publisher):
    future = session.start_episode()
    call(session.node, topics.FOLDED)
    assert session.get_result(future).error_code == Result.NONE
    spin_for(session.node, 0.4)
    expected_rad = session.goals[-1].position

    session.send_commands(create_publisher())

    assert session.goals[-1].position == expected_rad
    assert "second publisher of joint commands appeared: /probe" in session.driver_states[-1].reason


def test_a_second_sender_ends_the_episode(session, create_publisher):
    publisher = create_publisher()
    future = session.start_episode()

    session.send_commands(publisher)

    assert session.get_result(future).error_code == Result.DRIVER_FAULT
    session.assert_still()


@pytest.mark.parametrize("cause", ["camera", "policy", "executor"])
def test_only_the_operator_resumes_after_a_long_hold(session, cause):
    future = session.start_episode()

    if cause == "camera":
        session.inject("freeze", "top")
        spin_for(session.node, 2.3)
        session.inject("clear")
    else:
        process = session.launch.nodes()[cause]
        process.suspend()
        if cause == "policy":  # the hold begins once its last chunk has been played
            spin_until(
                session.node, lambda: np.ptp(get_positions(session.commands[-8:]), 0).max() == 0
            )
        spin_for(session.node, 2.3)
        process.resume()

    session.assert_still()
    result = session.get_result(future)
    assert result.error_code == Result.HOLD_TIMEOUT
    assert labels(Path(result.bag))["ending"].startswith("held for over 2 s")
    assert session.get_result(session.send_goal()).error_code == Result.START_FAILED


def test_commands_that_the_driver_did_not_accept_are_not_trainable(session):
    future = session.start_episode()
    session.statuses.clear()

    # The driver refuses commands on its way to the start pose, and the episode then ends.
    call(session.node, topics.GO_TO_START)
    bag = Path(session.get_result(future).bag)

    accepted_ns = {messages.nanoseconds(s.header.stamp) for s in session.statuses if s.accepted}
    commands = [tick.latest.messages["/joint_commands"].message for tick in Bag(bag).ticks()]
    command_ns = np.array([messages.nanoseconds(command.header.stamp) for command in commands])
    is_refused = ~np.isin(command_ns, list(accepted_ns)) & (command_ns > min(accepted_ns))
    held = read_episode(bag, NameMap()).held
    assert is_refused.sum() > 4
    assert held[is_refused].all()
    assert not held.all()


def test_parking_ends_the_episode_and_refuses_a_start(session):
    park = session.node.create_client(Trigger, topics.PARK)
    future = session.start_episode()

    parked = park.call_async(Trigger.Request())
    started = call(session.node, topics.START)
    result = session.get_result(future)
    armed = call(session.node, topics.ARM)

    assert not started.success
    assert "parking" in armed.message
    assert wait(session.node, parked).message == "parked"
    assert result.error_code == Result.PARKED
    assert labels(Path(result.bag))["ending"] == "parking"
    spin_until(session.node, lambda: not any(session.goals[-1].effort))
    np.testing.assert_allclose(session.goals[-1].position, PARK_RAD, atol=0.004)


def test_a_hang_up_closes_the_bag_with_its_outcome(session):
    session.start_episode()
    processes = list(session.launch.nodes().values())

    os.killpg(session.launch.process.pid, signal.SIGHUP)

    _, alive = psutil.wait_procs(processes, timeout=30)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    bag = max(session.bag_directory.iterdir())
    assert labels(bag)["ending"] == "interrupted"
    assert labels(bag)["voted_type"]  # which only the episode's last event carries
    assert "Parking" not in session.launch.log
