"""The leaders' node. It is apart from the driver, so that their bus never delays the followers."""

import signal
from pathlib import Path

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Header

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_hw_so101.leaders import Leaders
from fold_hw_so101.rig import Station
from fold_msgs.msg import Driving
from fold_ros import messages, qos
from fold_ros.callbacks import subscribe_to_joints
from fold_ros.running import every, received_signals, run, setting

_RATE_HZ = 60  # well above the robot's, so that each command uses a recent reading


class LeadersNode(Node):
    def __init__(self) -> None:
        super().__init__("leaders")
        path = setting(self, "rig", "", "The rig's YAML; empty for the user's default")
        self._leaders = Leaders(Station.find(Path(path) if path else None))
        self._followers_rad: np.ndarray | None = None
        self._tracks = False
        self._states = self.create_publisher(JointState, topics.LEADER_STATES, qos.EVERY_MESSAGE)
        subscribe_to_joints(self, topics.JOINT_STATES, self._on_followers)
        self.create_subscription(Driving, topics.DRIVING, self._on_driving, qos.FRESH)
        every(self, 1 / _RATE_HZ, self._tick)

    def destroy_node(self) -> None:
        try:
            if set(received_signals) == {signal.SIGINT}:
                self._leaders.park()
        except FoldbotError as error:
            self.get_logger().warning(str(error))
        self._leaders.close()
        super().destroy_node()

    def _on_followers(self, joints_rad: np.ndarray, _: Header) -> None:
        self._followers_rad = joints_rad

    def _on_driving(self, driving: Driving) -> None:
        self._tracks = driving.leaders_track

    def _tick(self) -> None:
        try:
            joints_rad = self._leaders.tick(self._followers_rad if self._tracks else None)
        except FoldbotError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5)
            return
        head = messages.header(self.get_clock().now().nanoseconds)
        self._states.publish(messages.joints_message(joints_rad, head))


def main() -> None:
    run(LeadersNode)
