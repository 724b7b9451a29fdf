"""Frames from a publisher in another process, with Fast DDS's default shared-memory segment."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import rclpy
from rclpy.experimental import EventsExecutor
from sensor_msgs.msg import Image

from fold_ros.matched_subscription import MatchedSubscription

TIMEOUT_S = 60
CAMERA_DRIVER = """
import array, itertools, sys, time
import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

rclpy.init()
profile = QoSProfile(depth=10, reliability=ReliabilityPolicy[sys.argv[1]])
publisher = rclpy.create_node("camera").create_publisher(Image, "image", profile)
image = Image(data=array.array("B", bytes(int(sys.argv[2]))))
for image.header.stamp.sec in itertools.count(int(sys.argv[3])):
    publisher.publish(image)
    time.sleep(1 / 30)
"""


@contextmanager
def run_camera_driver(reliability, byte_count, first_index=0):
    command = [sys.executable, "-c", CAMERA_DRIVER, reliability, str(byte_count), str(first_index)]
    with subprocess.Popen(command) as driver:
        try:
            yield
        finally:
            driver.terminate()


@pytest.fixture
def receive_until():
    """A function that spins until a frame's index reaches its argument, and returns all indices."""
    rclpy.init()
    node = rclpy.create_node("bridge")
    executor = EventsExecutor()
    executor.add_node(node)
    indices = [-1]
    MatchedSubscription(node, Image, "image", lambda image: indices.append(image.header.stamp.sec))

    def receive(last_index):
        deadline_s = time.monotonic() + TIMEOUT_S
        while indices[-1] < last_index:
            assert time.monotonic() < deadline_s
            executor.spin_once(timeout_sec=0.1)
        return indices

    yield receive
    node.destroy_node()
    rclpy.shutdown()


def test_a_reliable_publishers_large_frames_arrive(receive_until):
    with run_camera_driver("RELIABLE", 1280 * 720 * 3):
        first_index = receive_until(0)[-1] + 15  # by when the subscription is reliable
        indices = receive_until(first_index + 60)

    received = set(indices) & set(range(first_index, first_index + 60))
    assert len(received) >= 54  # a busy machine may overrun the publisher's history


def test_a_driver_that_restarts_as_best_effort_is_matched_again(receive_until):
    with run_camera_driver("RELIABLE", 12):
        receive_until(receive_until(0)[-1] + 15)

    with run_camera_driver("BEST_EFFORT", 12, first_index=10**6):
        assert receive_until(10**6)[-1] >= 10**6
