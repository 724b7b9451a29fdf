"""The emulator node: emulated servos and cameras, with the embedded simulator as their world."""

import shutil
import time
from pathlib import Path

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_hw_so101.emulator.rig import CAMERA_FPS, PARK_RAD, EmulatedRig
from fold_msgs.srv import InjectFault
from fold_ros import messages, qos
from fold_ros.callbacks import subscribe_to_joints
from fold_ros.running import every, run, setting
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.embedded.scene import PHYSICS_HZ
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.nodes.table import Table

_JUDGE_HZ = 20
_QUIET_S, _LINGER_S = 0.7, 20


class EmulatorNode(Node):
    def __init__(self) -> None:
        super().__init__("emulator")
        folder = setting(self, "folder", "out/emulator", "For the ports, calibration and rig file")
        self._is_temporary = setting(self, "temporary", False, "Delete that folder on exit")
        image_size = setting(self, "image_size", "auto", "Of every camera: WIDTHxHEIGHT")
        self._simulator = EmbeddedSimulator(PHYSICS_HZ, image_size)
        self._joints_rad, self._steps = PARK_RAD, 0
        self._table = Table(
            self, Backend(), self._simulator, lambda: self._joints_rad, self._on_dropped
        )
        self._rig = EmulatedRig(Path(folder).resolve(), self._simulator.image_size)
        self._goals = self.create_publisher(JointState, topics.EMULATOR_GOALS, qos.EVERY_MESSAGE)
        self.create_service(InjectFault, topics.INJECT_FAULT, self._on_fault)
        subscribe_to_joints(
            self, topics.EMULATOR_HANDS, lambda pose_rad, _: self._rig.move_leaders(pose_rad)
        )
        self._began_s = time.monotonic()
        every(self, 1 / PHYSICS_HZ, self._catch_up)
        self.get_logger().info(f"The emulated rig is ready: {self._rig.path}")

    def destroy_node(self) -> None:
        """Servos do not vanish on Ctrl-C. Stay for as long as a driver is still parking them."""
        deadline_s = time.monotonic() + _LINGER_S
        buses = self._rig.buses.values()
        while time.monotonic() < min(deadline_s, max(bus.heard_s for bus in buses) + _QUIET_S):
            self._catch_up()
            time.sleep(1 / PHYSICS_HZ)
        self._rig.close()
        self._simulator.close()
        if self._is_temporary:
            shutil.rmtree(self._rig.path.parent)
        super().destroy_node()

    def _on_dropped(self) -> int:
        self._rig.show(self._simulator.render())
        self._began_s = time.monotonic() - self._steps / PHYSICS_HZ  # the drop took no time
        return int(self.get_clock().now().nanoseconds)

    def _on_fault(
        self, request: InjectFault.Request, response: InjectFault.Response
    ) -> InjectFault.Response:
        try:
            self._rig.inject(request.fault, request.target)
        except FoldbotError as error:
            response.error = str(error)
        return response

    def _catch_up(self) -> None:
        """Keep the world on the wall clock, as hardware is, even after a late timer."""
        before, due = self._steps, round((time.monotonic() - self._began_s) * PHYSICS_HZ)
        self._steps = max(before, due - PHYSICS_HZ // 10)  # further behind than that, skip
        while self._steps < due:
            self._simulator.step(self._rig.advance(self._joints_rad, 1 / PHYSICS_HZ))
            self._joints_rad, self._steps = self._simulator.joints_rad(), self._steps + 1
        self._rig.advance(self._joints_rad, 0)

        def is_due(rate_hz: int) -> bool:
            return self._steps * rate_hz // PHYSICS_HZ > before * rate_hz // PHYSICS_HZ

        if is_due(CAMERA_FPS):
            self._rig.show(self._simulator.render())
        if is_due(_JUDGE_HZ):
            head = messages.header(self.get_clock().now().nanoseconds)
            self._table.judge()
            self._table.publish(head)
            servos = self._rig.followers
            goals = messages.joints_message(np.array([servo.goal_rad for servo in servos]), head)
            goals.effort = [float(servo.is_powered) for servo in servos]
            self._goals.publish(goals)


def main() -> None:
    run(EmulatorNode)
