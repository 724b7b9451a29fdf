"""Helpers for a node's callbacks: validated joint subscriptions, and spinning during shutdown."""

import time
from collections.abc import Callable

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Header

from fold_core.errors import FoldbotError
from fold_ros import messages, qos


def subscribe_to_joints(
    node: Node, topic: str, callback: Callable[[np.ndarray, Header], None]
) -> None:
    """Call `callback` with the (12,) positions and the header of each valid JointState.

    A message that lacks a joint or has a non-finite position is logged and ignored.
    """

    def on_message(message: JointState) -> None:
        try:
            joints_rad = messages.joints_of(message)
        except FoldbotError as error:
            node.get_logger().error(
                f"Ignoring a message on {topic}: {error}", throttle_duration_sec=2
            )
            return
        callback(joints_rad, message.header)

    node.create_subscription(JointState, topic, on_message, qos.FRESH)


def spin_while(node: Node, condition: Callable[[], bool], timeout_s: float) -> None:
    """Run the node's callbacks from `destroy_node`, after the main loop has ended."""
    deadline_s = time.monotonic() + timeout_s
    while condition() and time.monotonic() < deadline_s:
        node.executor.spin_once(timeout_sec=0.05)
