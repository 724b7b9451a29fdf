"""One running graph, included by an integrator's launch file as Nav2's would be."""

import os
import pty
from pathlib import Path

import numpy as np
import psutil
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from graph_tools import PATIENCE_S, call, labels, launched, listen, spin_until
from rcl_interfaces.srv import GetParameters
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from simulation_interfaces.msg import SimulationState
from simulation_interfaces.srv import SetSimulationState
from tf2_msgs.msg import TFMessage
from tf2_ros import Buffer

from fold_core.robot import CAMERAS
from fold_ros import messages, qos

PARENT_LAUNCH_FILE = """
from ament_index_python import get_package_share_path
from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch_ros.actions import PushRosNamespace

def generate_launch_description():
    path = get_package_share_path("fold_bringup") / "launch/sim.launch.py"
    include = IncludeLaunchDescription(str(path), launch_arguments={arguments!r}.items())
    return LaunchDescription([GroupAction([PushRosNamespace({namespace!r}), include])])
"""
PARAMS_FILE = """
executor:
  ros__parameters:
    top_long:
      candidates: 2
policy:
  ros__parameters:
    set: compiled=false
"""


def write_parent_launch_file(directory, namespace, **arguments):
    path = directory / "parent.launch.py"
    path.write_text(PARENT_LAUNCH_FILE.format(namespace=namespace, arguments=arguments))
    return path


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    """A simulated graph under /cell, with use_sim_time and a params_file."""
    directory = tmp_path_factory.mktemp("include")
    (directory / "params.yaml").write_text(PARAMS_FILE)
    arguments = {"use_sim_time": "True", "params_file": str(directory / "params.yaml")}
    with launched(directory, write_parent_launch_file(directory, "cell", **arguments)) as launch:
        launch.wait_for("Ready. To fold")
        yield launch


def get_parameter(probe, node_name, name):
    [value] = call(probe, f"cell/{node_name}/get_parameters", GetParameters, names=[name]).values
    return rclpy.parameter.parameter_value_to_python(value)


def set_simulation_state(probe, state):
    call(probe, "cell/set_simulation_state", SetSimulationState, state=SimulationState(state=state))


def test_the_params_file_reaches_the_nodes(simulation, probe):
    assert get_parameter(probe, "executor", "top_long.candidates") == 2
    assert get_parameter(probe, "policy", "set") == "compiled=false"


@pytest.mark.parametrize("node_name", ["executor", "policy", "simulator"])
def test_every_node_follows_the_simulators_clock(simulation, probe, node_name):
    def has_subscription():
        return node_name in [
            i.node_name for i in probe.get_subscriptions_info_by_topic("/cell/clock")
        ]

    assert get_parameter(probe, node_name, "use_sim_time") is True
    spin_until(probe, has_subscription)


def test_simulated_time_stands_still_during_a_pause(simulation, probe):
    clocks = listen(probe, "cell/clock", Clock)
    spin_until(probe, lambda: clocks)

    set_simulation_state(probe, SimulationState.STATE_PAUSED)
    set_simulation_state(probe, SimulationState.STATE_PLAYING)
    clock_count = len(clocks)
    spin_until(probe, lambda: len(clocks) > clock_count + 3)

    stamps_ns = [messages.nanoseconds(message.clock) for message in clocks]
    assert set(np.diff(stamps_ns)) == {10**9 // 30}


def test_the_simulator_publishes_diagnostics(simulation, probe):
    reports = listen(probe, "cell/diagnostics", DiagnosticArray)

    spin_until(probe, lambda: len(reports) > 1)

    [status] = reports[-1].status
    values = {entry.key: entry.value for entry in status.values}
    assert status.hardware_id == "mujoco"
    assert values["state"] == "playing"
    assert float(values["rate_hz"]) > 0


@pytest.mark.parametrize("camera", CAMERAS)
def test_each_images_frame_is_in_tf(simulation, probe, camera):
    frames = Buffer()
    images = listen(probe, f"cell/camera/{camera}/image_raw", Image)
    fixed = listen(probe, "cell/tf_static", TFMessage, qos.LATCHED)
    moving = listen(probe, "cell/tf", TFMessage)
    spin_until(probe, lambda: images and fixed and moving)

    for transform in (*fixed[0].transforms, *moving[0].transforms):
        frames.set_transform_static(transform, "test")

    assert frames.can_transform("world", images[0].header.frame_id, Time())


def test_a_second_launch_on_the_same_names_is_refused(simulation, tmp_path):
    with launched(tmp_path, "real", "robot:=emulated", "namespace:=cell") as second:
        assert second.process.wait(PATIENCE_S) == 1

    assert "another foldbot launch already runs /cell/executor" in second.log
    assert "process started" not in second.log
    assert simulation.process.poll() is None


def test_a_hangup_holds_the_arms_closes_the_bag_and_leaves_nothing(tmp_path, probe):
    """It is included in a group, whose namespace has ended by the time that the driver starts."""
    bag_directory = tmp_path / "bags"
    arguments = {"robot": "emulated", "record": "true", "bag_dir": str(bag_directory)}
    launch_file = write_parent_launch_file(tmp_path, "hangup", set="compiled=false", **arguments)
    controller, terminal = pty.openpty()
    with launched(tmp_path, launch_file, terminal=terminal) as launch:
        commands = listen(probe, "hangup/joint_commands")
        launch.wait_for("Ready. To fold")
        rig_directory = Path(launch.log.partition("rig is ready: ")[2].splitlines()[0]).parent
        nodes = psutil.Process(launch.process.pid).children()
        assert call(probe, "hangup/fold/start").success
        spin_until(probe, lambda: len(commands) > 10)

        os.close(controller)

        assert launch.process.wait(PATIENCE_S) == 0
    os.close(terminal)
    [bag] = bag_directory.iterdir()
    assert labels(bag)["ending"]
    assert "holding, with torque on" in launch.log
    assert "Parking" not in launch.log
    assert "Traceback" not in launch.log
    assert not rig_directory.exists()
    assert not any(node.is_running() for node in nodes)
