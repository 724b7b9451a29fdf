"""The bridge node: makes a robot of our kind out of someone else's topics and services."""

import functools
from pathlib import Path
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.client import Client
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image, JointState
from simulation_interfaces.msg import Result, SimulationState
from simulation_interfaces.srv import ResetSimulation, SetSimulationState
from std_msgs.msg import Float64MultiArray, Header

from fold_core import topics
from fold_core.arm import LIMITS_RAD
from fold_core.errors import FoldbotError
from fold_core.name_map import JointTopic
from fold_core.pixels import rgb_pixels
from fold_core.units import check_radians
from fold_msgs.srv import ResetGarment
from fold_ros import messages, qos
from fold_ros.matched_subscription import MatchedSubscription
from fold_ros.running import every, run, setting
from fold_sim_bridge.external import ExternalRobot, JointMerger, MonotonicStamps, Pacer

_WATCH_S = 2.0
_JOINTS_SOURCE = "all joints"  # for the pacer; no topic can have this name
_TICKS_IN_FLIGHT = 3  # after a reset, these may still be of the scene before it
_FINE = Result.RESULT_OK, SetSimulationState.Response.ALREADY_IN_TARGET_STATE


class ExternalNode(Node):
    def __init__(self) -> None:
        super().__init__("external")
        mapping = setting(self, "mapping", "", "The robot's names; empty if they are ours")
        self._robot = robot = ExternalRobot.load(Path(mapping)) if mapping else ExternalRobot()
        self._pacer = Pacer([*robot.camera_topics, _JOINTS_SOURCE], robot.rate_hz)
        self._ticks = 0
        self._skips = 0
        self._merger = JointMerger(robot)
        self._stamps = MonotonicStamps()
        for topic in dict.fromkeys(robot.camera_topics):
            image_type = CompressedImage if topic.endswith("/compressed") else Image
            MatchedSubscription(self, image_type, topic, functools.partial(self._hear, topic))
        for source in robot.states:
            on_state = functools.partial(self._on_joint_state, source)
            self.create_subscription(JointState, source.topic, on_state, qos.FRESH)
        ours = dict.fromkeys(topics.IMAGES, Image) | {topics.JOINT_STATES: JointState}
        *self._images, self._joints = [
            self.create_publisher(kind, f"{topics.BRIDGED}/{name}", qos.EVERY_MESSAGE)
            for name, kind in ours.items()
        ]
        self._sinks = [
            self.create_publisher(
                Float64MultiArray if each.order else JointState, each.topic, qos.LATEST
            )
            for each in robot.commands
        ]
        commands = f"{topics.BRIDGED}/{topics.JOINT_COMMANDS}"
        self.create_subscription(JointState, commands, self._on_command, qos.FRESH)
        self._reset = self._client(ResetSimulation, robot.reset_service)
        self._play = self._client(SetSimulationState, robot.state_service)
        self._has_played, self._their_stamp = False, Header().stamp
        group = ReentrantCallbackGroup()  # it awaits replies
        self.create_service(
            ResetGarment, topics.RESET_GARMENT, self._on_reset, callback_group=group
        )
        every(self, _WATCH_S, self._watch)

    def _client(self, kind: Any, name: str) -> Client | None:
        return self.create_client(kind, name) if name else None

    def _watch(self) -> None:
        """A stage that is stopped publishes nothing, so it is started once to be seen at all."""
        if self._play and self._play.service_is_ready() and not self._has_played:
            self._has_played = True
            self._play.call_async(_playing())
        warn = functools.partial(self.get_logger().warning, throttle_duration_sec=10)
        if not self.get_clock().now().nanoseconds:
            warn("Waiting for messages on /clock, because use_sim_time is true")
        elif not self._ticks:
            joints = self._merger.describe_missing_joints()
            silent = [joints if name == _JOINTS_SOURCE else name for name in self._pacer.silent]
            warn(f"Waiting for messages on {', '.join(silent)}")
        elif deaf := [each.topic_name for each in self._sinks if not each.get_subscription_count()]:
            warn(f"Nothing listens for commands on {', '.join(deaf)}")
        self._ticks = 0

    def _on_joint_state(self, source: JointTopic, message: JointState) -> None:
        try:
            self._merger.add_message(source, message)
        except FoldbotError as error:
            self.get_logger().error(f"Ignoring {source.topic}: {error}", throttle_duration_sec=2)
            return
        if self._merger.is_complete:
            self._hear(_JOINTS_SOURCE, message)

    def _hear(self, name: str, message: Any) -> None:
        now_ns, robot = self.get_clock().now().nanoseconds, self._robot
        if not now_ns:  # simulated time has not started
            return
        stamp_ns = messages.nanoseconds(message.header.stamp) or now_ns
        if not (latest := self._pacer.hear(name, stamp_ns, message)):
            return
        joints_rad = self._merger.pop_joints_rad()
        self._ticks, self._skips = self._ticks + 1, self._skips - 1
        if self._skips >= 0:
            return
        try:
            images = robot.upright([rgb_pixels(latest[topic]) for topic in robot.camera_topics])
            check_radians(joints_rad[None], robot.states[0].topic)
        except FoldbotError as error:
            self.get_logger().error(f"Holding: {error}", throttle_duration_sec=2)
            return
        self._their_stamp = latest[_JOINTS_SOURCE].header.stamp
        head = messages.header(self._stamps.make_stamp(now_ns))
        for out, pixels in zip(self._images, images, strict=True):
            out.publish(messages.image_message(pixels, head))
        self._joints.publish(messages.joints_message(joints_rad, head))

    def _on_command(self, command: JointState) -> None:
        try:
            targets_rad = messages.joints_of(command).clip(*LIMITS_RAD)
        except FoldbotError as error:
            self.get_logger().error(f"Holding: {error}", throttle_duration_sec=2)
            return
        for sink, out in zip(self._robot.commands, self._sinks, strict=True):
            named = self._robot.command(sink, targets_rad)
            names, values, head = list(named), list(named.values()), Header(stamp=self._their_stamp)
            as_array = Float64MultiArray(data=values)
            out.publish(
                as_array if sink.order else JointState(header=head, name=names, position=values)
            )

    async def _on_reset(
        self, request: ResetGarment.Request, response: ResetGarment.Response
    ) -> ResetGarment.Response:
        for client, wish in (self._reset, ResetSimulation.Request()), (self._play, _playing()):
            if client is None:
                continue
            if not client.service_is_ready():
                response.error = f"nothing serves {client.srv_name}"
                return response
            result = (await client.call_async(wish)).result
            if result.result not in _FINE:  # 0 is not success: it means unsupported
                response.error = (
                    f"{client.srv_name} failed ({result.result}): {result.error_message}"
                )
                return response
        self._skips = _TICKS_IN_FLIGHT
        response.seed = max(request.seed, 0)
        start_ns = self._stamps.make_stamp(self.get_clock().now().nanoseconds)
        response.stamp = messages.header(start_ns).stamp
        return response


def _playing() -> SetSimulationState.Request:
    return SetSimulationState.Request(state=SimulationState(state=SimulationState.STATE_PLAYING))


def main() -> None:
    run(ExternalNode)
