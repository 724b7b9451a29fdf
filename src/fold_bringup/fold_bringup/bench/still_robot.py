"""A robot for the control benchmark: it shows one scene on time, and notes when it is answered."""

import time

import numpy as np
from action_msgs.msg import GoalStatusArray
from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import Header

from fold_core import topics
from fold_core.arm import HOME_RAD
from fold_msgs.action import FoldGarment
from fold_msgs.msg import Chunk
from fold_msgs.srv import ResetGarment
from fold_ros import messages, qos
from fold_ros.running import every

RATE_HZ = 30


class StillRobot(Node):
    def __init__(self, namespace: str, ticks: int) -> None:
        super().__init__("robot", namespace=namespace)
        self.result: FoldGarment.Result | None = None
        self.commanded_s: list[float] = []
        self.waits_s: list[float] = []  # from a frame's stamp until the policy node took its goal
        self.sending_s: list[float] = []  # from that stamp until all of the tick was sent
        self.answering_s: list[float] = []  # and until the executor's command for it came back
        self._goal: FoldGarment.Goal | None = FoldGarment.Goal(max_ticks=ticks)
        self._taken_ns: set[int] = set()
        pixels = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
        image = messages.image_message(pixels, messages.header(0))
        joints = messages.joints_message(HOME_RAD, image.header)
        self._outputs = [
            (self.create_publisher(type(message), topic, qos.EVERY_MESSAGE), message)
            for topic, message in (
                dict.fromkeys(topics.IMAGES, image) | {topics.JOINT_STATES: joints}
            ).items()
        ]
        statuses = f"{topics.PLAN_CHUNK}/_action/status"
        self.create_subscription(GoalStatusArray, statuses, self._on_statuses, qos.EVERY_MESSAGE)
        self.create_subscription(Chunk, topics.CHUNK, self._on_chunk, qos.EVERY_MESSAGE)
        self.create_subscription(JointState, topics.JOINT_COMMANDS, self._on_command, qos.FRESH)
        self.create_service(ResetGarment, topics.RESET_GARMENT, lambda _, response: response)
        self._folder = ActionClient(self, FoldGarment, topics.FOLD_GARMENT)
        every(self, 1 / RATE_HZ, self._on_timer)

    def _on_timer(self) -> None:
        head = messages.header(self.get_clock().now().nanoseconds)
        for publisher, message in self._outputs:
            message.header = head
            publisher.publish(message)
        self.sending_s.append(self._age_s(head))
        if self._goal and self._folder.server_is_ready():
            self._folder.send_goal_async(self._goal).add_done_callback(self._on_accepted)
            self._goal = None

    def _on_accepted(self, answer: Future) -> None:
        answer.result().get_result_async().add_done_callback(self._on_ended)

    def _on_ended(self, answer: Future) -> None:
        self.result = answer.result().result

    def _age_s(self, head: Header) -> float:
        return float(self.get_clock().now().nanoseconds - messages.nanoseconds(head.stamp)) / 1e9

    def _on_command(self, command: JointState) -> None:
        self.commanded_s.append(time.perf_counter())
        self.answering_s.append(self._age_s(command.header))

    def _on_statuses(self, statuses: GoalStatusArray) -> None:
        self._taken_ns |= {
            messages.nanoseconds(each.goal_info.stamp) for each in statuses.status_list
        }

    def _on_chunk(self, chunk: Chunk) -> None:
        seen_ns = messages.nanoseconds(chunk.header.stamp)
        self._taken_ns = {taken_ns for taken_ns in self._taken_ns if taken_ns > seen_ns}
        if self._taken_ns:
            self.waits_s.append((min(self._taken_ns) - seen_ns) / 1e9)
