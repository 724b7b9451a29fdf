"""A simulator that knows nothing of foldbot, and speaks as an Isaac Sim stage does.

Each arm has its own topics and joint names. It starts stopped, its clock restarts at a reset, and
its top camera is mounted the other way up. `/folded` says what only it can know.
"""

import array
import os
import sys

import numpy as np
import rclpy
from mujoco_world import World
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import Image, JointState
from simulation_interfaces.msg import Result, SimulationState
from simulation_interfaces.srv import ResetSimulation, SetSimulationState
from std_msgs.msg import Bool, Header

NAMES = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "Jaw"]
STATES, COMMANDS = ("/joint_states", "/b/joint_states"), ("/joint_commands", "/b/joint_command")


class Stage(Node):
    def __init__(self):
        super().__init__("stage")
        self.world, self.playing = World(sys.executable, os.environ["PYTHONPATH"], "256x192"), False
        self.cameras = [
            self.create_publisher(Image, f"/{n}/rgb", 10) for n in ("top", "left", "right")
        ]
        self.states = [self.create_publisher(JointState, topic, 10) for topic in STATES]
        self.folded = self.create_publisher(Bool, "/folded", 10)
        for side, topic in enumerate(COMMANDS):
            self.create_subscription(JointState, topic, lambda m, s=side: self.obey(s, m), 10)
        self.create_service(ResetSimulation, "/reset_simulation", self.reset)
        self.create_service(SetSimulationState, "/set_simulation_state", self.set_state)
        self.create_timer(1 / 30, self.step)
        self.reset(None, ResetSimulation.Response())

    def reset(self, _, response):
        self.targets = self.world(garment="Pant_Short_Seen_0", scale=1, seed=3)["home"].copy()
        for _ in range(30):
            self.world(targets=self.targets)
        self.steps, response.result.result = 0, Result.RESULT_OK
        return response

    def set_state(self, request, response):
        was, self.playing = self.playing, request.state.state == SimulationState.STATE_PLAYING
        is_same = was == self.playing
        response.result.result = response.ALREADY_IN_TARGET_STATE if is_same else Result.RESULT_OK
        return response

    def obey(self, side, command):
        for name, position in zip(command.name, command.position, strict=True):
            self.targets[6 * side + NAMES.index(name)] = position

    def step(self):
        if not self.playing:
            return
        state, self.steps = self.world(targets=self.targets), self.steps + 1
        header = Header(stamp=Time(seconds=self.steps / 30).to_msg())
        top, *wrists = state["frames"]
        for camera, frame in zip(self.cameras, (top[::-1, ::-1], *wrists), strict=True):
            shape, data = {"height": 192, "width": 256, "step": 768}, frame[..., ::-1].tobytes()
            camera.publish(
                Image(header=header, encoding="bgr8", data=array.array("B", data), **shape)
            )
        for out, joints in zip(self.states, np.split(state["joints"], 2), strict=True):
            out.publish(JointState(header=header, name=NAMES[::-1], position=joints[::-1].tolist()))
        self.folded.publish(Bool(data=bool(state["folded"])))


rclpy.init()
rclpy.spin(Stage())
