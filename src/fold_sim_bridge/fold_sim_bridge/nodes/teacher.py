"""The teacher as a DAgger operator: it stands in for the leader arms, and for the middle pedal."""

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from fold_core import success, topics
from fold_core.garments import GarmentType
from fold_msgs.msg import Driving, GarmentState
from fold_ros import messages, qos
from fold_ros.callbacks import subscribe_to_joints
from fold_ros.running import run, setting
from fold_sim_bridge.overseer import Overseer
from fold_sim_bridge.teacher import Teacher


class TeacherNode(Node):
    def __init__(self) -> None:
        super().__init__("teacher")
        self._rate_hz = setting(self, "rate_hz", 30, "The robot's ticks a second")
        self._overseer: Overseer | None = None  # while it is waiting for a mistake
        self._teacher: Teacher | None = None  # while it drives
        self._garment: success.GarmentState | None = None
        self._joints_rad, self._mode = np.empty(0), "reset"
        self._hands = self.create_publisher(JointState, topics.LEADER_STATES, qos.EVERY_MESSAGE)
        self._take_over = self.create_client(Trigger, topics.TAKE_OVER)
        self.create_subscription(GarmentState, topics.GARMENT_STATE, self._on_garment, qos.FRESH)
        subscribe_to_joints(self, topics.JOINT_STATES, self._on_joints)
        self.create_subscription(Driving, topics.DRIVING, self._on_driving, qos.EVERY_MESSAGE)

    def _on_garment(self, state: GarmentState) -> None:
        self._garment = success.GarmentState(
            success.FoldRule(GarmentType(state.garment_type), np.array(state.thresholds_m)),
            np.reshape(state.keypoints_m, (-1, 3)),
            np.array(state.pinching),
            np.array(state.joint_zeros_rad),
        )

    def _on_joints(self, joints_rad: np.ndarray, header: Header) -> None:
        self._joints_rad = joints_rad
        if not self._teacher and self._garment and self._take_over.service_is_ready():
            self._hands.publish(messages.joints_message(joints_rad, header))

    def _on_driving(self, driving: Driving) -> None:
        if not self._garment or not self._joints_rad.size:
            return
        if driving.mode == "human":
            self._teacher = self._teacher or Teacher(self._joints_rad, self._rate_hz)
            targets_rad = self._teacher.act(self._garment)
            self._hands.publish(messages.joints_message(targets_rad, driving.header))
        else:
            self._teacher = None
        if driving.mode == "policy":
            if self._mode != "policy":
                self._overseer = Overseer(self._rate_hz)
            if self._overseer and (why := self._overseer.mistake(self._garment, self._joints_rad)):
                self.get_logger().info(f"Taking over: {why}")
                self._take_over.call_async(Trigger.Request())
                self._overseer = None
        self._mode = driving.mode


def main() -> None:
    run(TeacherNode)
