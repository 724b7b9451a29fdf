"""Joins the three cameras and the joints into one observation a tick."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from message_filters import ApproximateTimeSynchronizer, Subscriber
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import Image, JointState

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.robot import CAMERAS, Observation, Robot
from fold_msgs.msg import GarmentState
from fold_ros.driver_ticks import DriverTickSynchronizer
from fold_ros.messages import nanoseconds, observation_of

_QUEUE = 5
_QUIET_S = 0.25


@dataclass(frozen=True)
class Tick:
    observation: Observation
    first_ns: int  # the earliest and the latest stamp among its messages
    last_ns: int
    garment: GarmentState | None  # for the referee's verdict; never passed to a policy


class ObservationFeed:
    def __init__(
        self,
        node: Node,
        on_tick: Callable[[Tick], None],
        qos: QoSProfile,
        rate_hz: float,
        robot: Robot,
    ) -> None:
        self._garment: GarmentState | None = None
        if robot is Robot.EMULATED:  # its referee and the driver keep their own time
            node.create_subscription(GarmentState, topics.GARMENT_STATE, self._hear_garment, qos)
        simulated = not robot.has_driver
        self._node, self._on_tick = node, on_tick
        types = dict.fromkeys(topics.IMAGES, Image) | {topics.JOINT_STATES: JointState}
        if simulated and robot.has_referee:
            types[topics.GARMENT_STATE] = GarmentState
        self._stamps_ns = dict.fromkeys(types, 0)
        self._heard_s = dict.fromkeys(types, -float("inf"))
        self._ticked_s = -float("inf")
        subscribers = [
            Subscriber(node, kind, topic, qos_profile=qos) for topic, kind in types.items()
        ]
        for topic, subscriber in zip(types, subscribers, strict=True):
            subscriber.registerCallback(functools.partial(self._hear, topic))
        self._queues: dict[str, dict[int, Any]] = {}
        if simulated:  # a simulator or a bridge stamps a whole tick alike
            synchronizer = ApproximateTimeSynchronizer(subscribers, _QUEUE, 1e-6)
            synchronizer.registerCallback(self._join)
            self._queues = dict(zip(types, synchronizer.queues, strict=True))
        else:
            driver_ticks = DriverTickSynchronizer(rate_hz, self._join)
            *cameras, joints = subscribers
            for index, camera in enumerate(cameras):
                camera.registerCallback(functools.partial(driver_ticks.add_image, index))
            joints.registerCallback(driver_ticks.add_joints)

    def waiting_for(self) -> str | None:
        """Why observations are not arriving, or None if they are."""
        now_s = time.monotonic()
        if now_s - self._ticked_s < _QUIET_S:
            return None
        if quiet := [topic for topic, heard in self._heard_s.items() if now_s - heard > _QUIET_S]:
            return f"messages on {', '.join(quiet)}"
        oldest, *_, newest = sorted(self._stamps_ns, key=self._stamps_ns.__getitem__)
        skew_s = (self._stamps_ns[newest] - self._stamps_ns[oldest]) / 1e9
        return (
            f"matching stamps: {oldest} is {skew_s:.3f} s behind {newest}. Do they share a clock?"
        )

    def _hear_garment(self, garment: GarmentState) -> None:
        self._garment = garment

    def _hear(self, topic: str, message: Any) -> None:
        stamp_ns = nanoseconds(message.header.stamp)
        if stamp_ns < self._stamps_ns[topic] and self._queues:
            # The clock went back. A full queue would now drop every new message as the oldest.
            self._queues[topic].clear()
        self._stamps_ns[topic], self._heard_s[topic] = stamp_ns, time.monotonic()

    def _join(self, *messages: Any) -> None:
        images, (joints, *garment) = messages[: len(CAMERAS)], messages[len(CAMERAS) :]
        try:
            observation = observation_of(images, joints)
        except FoldbotError as error:
            self._node.get_logger().error(
                f"Ignoring an observation: {error}", throttle_duration_sec=2
            )
            return
        self._ticked_s = time.monotonic()
        stamps_ns = [nanoseconds(message.header.stamp) for message in messages]
        self._on_tick(
            Tick(observation, min(stamps_ns), max(stamps_ns), next(iter(garment), self._garment))
        )
