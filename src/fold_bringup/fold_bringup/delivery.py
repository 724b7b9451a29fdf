"""Sends camera-sized observations between two processes, set up as the launch files set them up."""

import multiprocessing
import os
import time
from collections.abc import Sequence

import numpy as np
import rclpy
from sensor_msgs.msg import Image, JointState

from fold_bringup.isolation import enter_private_domain
from fold_bringup.middleware import ros_environment
from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_core.robot import Robot
from fold_ros import messages, qos
from fold_ros.observations import ObservationFeed, Tick

_TRIAL_S, _PATIENCE_S = 2, 20


def _send(namespace: str, shapes: Sequence[tuple[int, ...]], rate_hz: int) -> None:
    rclpy.init()
    node = rclpy.create_node("sender", namespace=namespace)
    cameras = [node.create_publisher(Image, name, qos.EVERY_MESSAGE) for name in topics.IMAGES]
    joints = node.create_publisher(JointState, topics.JOINT_STATES, qos.EVERY_MESSAGE)
    while not all(each.get_subscription_count() for each in (*cameras, joints)):
        time.sleep(0.05)
    time.sleep(0.5)  # the other side learns of the match a moment later
    for _ in range(_TRIAL_S * rate_hz):
        head = messages.header(time.time_ns())
        joints.publish(messages.joints_message(HOME_RAD, head))
        for camera, shape in zip(cameras, shapes, strict=True):
            camera.publish(messages.image_message(np.zeros(shape, np.uint8), head))
        time.sleep(1 / rate_hz)
    node.destroy_node()
    rclpy.shutdown()


def measure(shapes: Sequence[tuple[int, ...]], rate_hz: int) -> tuple[int, list[float]]:
    """How many observations were sent, and the delay in seconds of each one that arrived."""
    enter_private_domain()
    os.environ.update(ros_environment("loopback"))
    namespace, delays_s = f"doctor_{os.getpid()}", []  # apart from any rig that is running

    def on_tick(tick: Tick) -> None:
        delays_s.append((time.time_ns() - tick.last_ns) / 1e9)

    rclpy.init()
    node = rclpy.create_node("receiver", namespace=namespace)
    ObservationFeed(node, on_tick, qos.FRESH, rate_hz, Robot.SO101)
    sender = multiprocessing.get_context("spawn").Process(
        target=_send, args=(namespace, shapes, rate_hz)
    )
    sender.start()
    deadline_s = time.monotonic() + _PATIENCE_S
    while sender.is_alive() and time.monotonic() < deadline_s:
        rclpy.spin_once(node, timeout_sec=0.05)
    sender.kill()
    node.destroy_node()
    rclpy.shutdown()
    return _TRIAL_S * rate_hz, delays_s
