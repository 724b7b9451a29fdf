"""The simulator node: a robot like any other, which can also drop a garment and judge the fold."""

import math
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from diagnostic_updater import DiagnosticStatusWrapper
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, JointState

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.robot import CAMERAS
from fold_ros import messages, qos
from fold_ros.body import Body
from fold_ros.diagnostics import create_updater
from fold_ros.running import every, run, setting
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.health import SimulatorHealth
from fold_sim_bridge.nodes.table import Table
from fold_sim_bridge.nodes.timeline import Timeline
from fold_sim_bridge.simulator import SimulatorFaultError

_LEVELS = {
    "ok": DiagnosticStatus.OK,
    "warn": DiagnosticStatus.WARN,
    "error": DiagnosticStatus.ERROR,
}


def camera_info(width: int, height: int, fovy_deg: float) -> CameraInfo:
    focal_px = height / 2 / math.tan(math.radians(fovy_deg) / 2)
    k = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
    return CameraInfo(
        width=width,
        height=height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=np.pad(k, ((0, 0), (0, 1))).ravel(),
    )


class SimulatorNode(Node):
    def __init__(self) -> None:
        super().__init__("simulator")
        rate_hz = setting(self, "rate_hz", 30, "Ticks a second: 30 or 20")
        choice = {
            "robot": setting(self, "robot", "mujoco", "mujoco or isaac"),
            "image_size": setting(self, "image_size", "auto", "Of every camera: WIDTHxHEIGHT"),
            "self_check": setting(self, "self_check", True, "For isaac: check the physics first"),
        }
        backend = Backend.parse(choice, "parameters")
        self._lockstep = setting(
            self, "lockstep", False, "During an attempt, wait for each command"
        )
        self._simulator = backend.open(rate_hz)
        width, height = self._simulator.image_size
        self._infos = [camera_info(width, height, fovy) for fovy in self._simulator.fovy_deg]
        kinds = {
            **dict.fromkeys(topics.IMAGES, Image),
            **dict.fromkeys(topics.CAMERA_INFOS, CameraInfo),
            topics.JOINT_STATES: JointState,
            topics.CLOCK: Clock,
        }
        self._out = {
            name: self.create_publisher(kind, name, qos.EVERY_MESSAGE)
            for name, kind in kinds.items()
        }
        commands = qos.EVERY_MESSAGE if self._lockstep else qos.FRESH
        self.create_subscription(JointState, topics.JOINT_COMMANDS, self._on_command, commands)
        self._body = Body(self)
        self._table = Table(self, backend, self._simulator, lambda: None, self._on_dropped)
        self._timeline = Timeline(self, self._step, self._start_over)
        self._targets_rad, self._is_commanded = self._simulator.joints_rad(), False
        # This node is the source of simulated time, so it never reads its own ROS clock.
        self._uses_sim_time = self._lockstep or self.get_parameter("use_sim_time").value
        self._stamp_ns = self._dropped_ns = time.time_ns()
        self._timer = every(self, 1 / rate_hz, self._on_timer)
        self._health = SimulatorHealth(None if self._lockstep else rate_hz, time.monotonic())
        create_updater(self, backend.robot).add("simulation", self._fill_status)

    def destroy_node(self) -> None:
        self._simulator.close()
        super().destroy_node()

    def _fill_status(self, status: DiagnosticStatusWrapper) -> DiagnosticStatusWrapper:
        report = self._health.make_report(time.monotonic(), self._timeline.is_playing)
        status.summary(_LEVELS[report.level], report.summary)
        for key, value in report.values.items():
            status.add(key, value)
        return status

    def _on_dropped(self) -> int:
        self._targets_rad = self._simulator.joints_rad()
        self._publish()
        self._timer.reset()
        self._dropped_ns = self._stamp_ns
        return self._stamp_ns

    def _on_command(self, command: JointState) -> None:
        stamp_ns = messages.nanoseconds(command.header.stamp)
        if 0 < stamp_ns < self._dropped_ns:  # meant for the last garment; unstamped means now
            return
        try:
            self._targets_rad = messages.joints_of(command)
        except FoldbotError as error:
            self.get_logger().error(f"Holding: {error}", throttle_duration_sec=2)
            return
        self._is_commanded |= stamp_ns == self._stamp_ns
        if self._lockstep and self._table.is_judging:
            self._on_timer()

    def _on_timer(self) -> None:
        waits = self._lockstep and self._table.is_judging and not self._is_commanded
        if self._timeline.is_playing and not waits:
            self._step()

    def _step(self) -> None:
        try:
            self._simulator.step(self._targets_rad)
        except SimulatorFaultError as fault:
            self.get_logger().error(f"Restarting the simulator: {fault}")
            self._health.record_fault(str(fault))
            self._start_over()
            return
        self._health.record_tick()
        self._table.judge()
        self._publish()

    def _start_over(self) -> None:
        self._table.start_over()
        self._on_dropped()

    def _publish(self) -> None:
        simulator, out, self._is_commanded = self._simulator, self._out, False
        if self._uses_sim_time:
            self._stamp_ns += 10**9 // simulator.rate_hz
        else:
            self._stamp_ns = time.time_ns()
        head = messages.header(self._stamp_ns)
        for index, pixels in enumerate(simulator.render()):
            info = self._infos[index]
            info.header = messages.header(self._stamp_ns, f"{CAMERAS[index]}_camera_optical")
            out[topics.IMAGES[index]].publish(messages.image_message(pixels, info.header))
            out[topics.CAMERA_INFOS[index]].publish(info)
        out[topics.JOINT_STATES].publish(messages.joints_message(simulator.joints_rad(), head))
        self._table.publish(head)
        self._body.publish(simulator.joints_rad(), head)
        out[topics.CLOCK].publish(Clock(clock=head.stamp))


def main() -> None:
    run(SimulatorNode)
