"""Frames from a camera driver that has ROS's default DDS settings, through the bridge node."""

import ipaddress
import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from ament_index_python import get_package_prefix
from graph_tools import listen, spin_for, spin_until
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState

from fold_bringup import middleware
from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_ros import messages

TICK_COUNT = 20
PERIOD_S = 0.1


class ExternalRobot:
    def __init__(self, node, image_shape):
        profile = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._node = node
        self._pixels = np.zeros(image_shape, np.uint8)
        self._cameras = [node.create_publisher(Image, name, profile) for name in topics.IMAGES]
        self._joints = node.create_publisher(JointState, topics.JOINT_STATES, profile)
        self.bridged_ticks = listen(node, f"{topics.BRIDGED}/{topics.JOINT_STATES}")

    def publish_tick(self):
        header = messages.header(time.time_ns())
        self._joints.publish(messages.joints_message(HOME_RAD, header))
        for camera in self._cameras:
            camera.publish(messages.image_message(self._pixels, header))
        spin_for(self._node, PERIOD_S)

    def publish_until_bridged(self):
        tick_count = len(self.bridged_ticks)
        spin_until(self._node, lambda: self.publish_tick() or len(self.bridged_ticks) > tick_count)


@contextmanager
def run_bridge(*ros_arguments):
    program = f"{get_package_prefix('fold_sim_bridge')}/lib/fold_sim_bridge/external"
    variables = os.environ | middleware.ros_environment("loopback", has_external_cameras=True)
    with subprocess.Popen([program, "--ros-args", *ros_arguments], env=variables) as bridge:
        try:
            yield psutil.Process(bridge.pid)
        finally:
            bridge.terminate()


@pytest.mark.skipif(not middleware._has_large_udp_buffers(), reason="net.core.rmem_max is small")
class TestUdpProfile:
    @pytest.fixture(scope="class")
    @classmethod
    def bridge(cls):
        with run_bridge() as process:
            yield process

    def test_best_effort_frames_of_640x480_arrive(self, bridge, probe):
        robot = ExternalRobot(probe, (480, 640, 3))
        robot.publish_until_bridged()
        robot.bridged_ticks.clear()

        for _ in range(TICK_COUNT):
            robot.publish_tick()
        spin_for(probe, 0.5)

        assert len(robot.bridged_ticks) >= 0.9 * TICK_COUNT  # each needs all three frames

    def test_it_opens_only_loopback_sockets(self, bridge, probe):
        ExternalRobot(probe, (4, 4, 3)).publish_until_bridged()

        addresses = {connection.laddr.ip for connection in bridge.net_connections()}

        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


@pytest.mark.parametrize(
    ("name", "value"),
    [("FASTRTPS_DEFAULT_PROFILES_FILE", "mine.xml"), ("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")],
)
def test_without_our_profile_the_discovery_range_keeps_to_loopback(monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    variables = middleware.ros_environment("loopback", has_external_cameras=True)

    assert variables["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_small_udp_buffers_get_a_warning_with_the_remedy(monkeypatch):
    monkeypatch.setattr(middleware, "_has_large_udp_buffers", lambda: False)

    assert "sysctl -w" in middleware.get_middleware_warning(has_external_cameras=True)


def test_with_use_sim_time_ticks_are_stamped_by_the_robots_clock(probe):
    robot = ExternalRobot(probe, (4, 4, 3))
    clock = probe.create_publisher(Clock, "/clock", 10)
    probe.create_timer(PERIOD_S, lambda: clock.publish(Clock(clock=messages.header(10**9).stamp)))

    with run_bridge("-p", "use_sim_time:=true"):
        robot.publish_until_bridged()

    stamp_ns = messages.nanoseconds(robot.bridged_ticks[0].header.stamp)
    assert stamp_ns == pytest.approx(10**9, rel=0.1)
