"""The replay node: plays a bag to the executor a tick at a time, and compares the commands."""

import time
from pathlib import Path

import numpy as np
from rclpy.action import ActionClient
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, JointState

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.files import write_json
from fold_core.name_map import NameMap
from fold_dagger.bag_episodes import read_episode
from fold_dagger.comparison import compare
from fold_msgs.action import FoldGarment
from fold_msgs.msg import GarmentState, Prediction
from fold_msgs.srv import ResetGarment
from fold_ros import messages, qos
from fold_ros.body import Body
from fold_ros.running import every, run, setting


class ReplayNode(Node):
    """To the executor it is a simulator in lockstep that takes no notice of commands."""

    def __init__(self) -> None:
        super().__init__("replay")
        bag = Path(setting(self, "bag", "", "The bag to play")).expanduser()
        mapping = setting(self, "mapping", "", "The names in someone else's bag")
        self._result_dir = setting(self, "result_dir", "", "Where replay.json goes, if anywhere")
        self._hurries = setting(self, "lockstep", False, "Play as fast as the policy can")
        self._episode = read_episode(bag, NameMap.load(Path(mapping)) if mapping else NameMap())
        self._frames = iter(self._episode.frames)
        self._images = next(self._frames)
        kinds = dict.fromkeys(topics.IMAGES, Image)
        kinds |= {topics.JOINT_STATES: JointState, topics.GARMENT_STATE: GarmentState}
        kinds |= {topics.CLOCK: Clock}  # for use_sim_time
        self._out = {
            name: self.create_publisher(kind, name, qos.EVERY_MESSAGE)
            for name, kind in kinds.items()
        }
        self._body, self._stamp_ns = Body(self), time.time_ns()
        self._tick_ns = 10**9 // self._episode.rate_hz
        self._first_ns: int | None = None
        self._began_s = 0.0
        self._commands_rad: list[np.ndarray] = []
        self._success: dict[int, float] = {}  # by tick
        self.create_subscription(
            JointState, topics.JOINT_COMMANDS, self._on_command, qos.EVERY_MESSAGE
        )
        self.create_subscription(
            Prediction, topics.PREDICTION, self._on_prediction, qos.EVERY_MESSAGE
        )
        self.create_service(ResetGarment, topics.RESET_GARMENT, self._on_reset)
        self._client = ActionClient(self, FoldGarment, topics.FOLD_GARMENT)
        self._timer = every(self, 0.1, self._run_once_ready, MutuallyExclusiveCallbackGroup())

    async def _run_once_ready(self) -> None:
        if not self._client.server_is_ready():
            self._publish()  # the executor opens for business only once it sees a robot
            return
        self._timer.cancel()
        # It ends by tick count: the recorded outcome says nothing about this policy.
        goal = await self._client.send_goal_async(FoldGarment.Goal(max_ticks=len(self._episode)))
        ending = (await goal.get_result_async()).result.ending
        if len(self._commands_rad) < len(self._episode):
            raise FoldbotError(f"the replay did not finish: {ending}")
        comparison = compare(self._episode, np.array(self._commands_rad), self._success)
        if self._result_dir:
            write_json(Path(self._result_dir).expanduser() / "replay.json", comparison)
        for driver, figures in comparison["by_driver"].items():
            self.get_logger().info(
                f"Over the {figures['ticks']} ticks that the {driver} drove, commands differ by "
                f"{figures['mean_difference_rad']:.4f} rad on average, "
                f"{figures['largest_difference_rad']:.4f} at most"
            )
        raise SystemExit

    def _on_reset(
        self, _: ResetGarment.Request, reply: ResetGarment.Response
    ) -> ResetGarment.Response:
        self._publish()
        self._first_ns, self._began_s = self._stamp_ns, time.monotonic()
        reply.seed, reply.stamp = self._episode.outcome.seed, messages.header(self._stamp_ns).stamp
        return reply

    def _on_prediction(self, prediction: Prediction) -> None:
        since_ns = messages.nanoseconds(prediction.header.stamp) - (self._first_ns or 0)
        self._success[since_ns // self._tick_ns] = prediction.success

    def _on_command(self, command: JointState) -> None:
        self._commands_rad.append(messages.joints_of(command))
        self._images = next(self._frames, self._images)
        if not self._hurries:
            due_s = self._began_s + len(self._commands_rad) / self._episode.rate_hz
            time.sleep(max(0, due_s - time.monotonic()))
        self._publish()

    def _publish(self) -> None:
        self._stamp_ns += self._tick_ns
        head, tick = messages.header(self._stamp_ns), len(self._commands_rad)
        joints_rad = self._episode.joints_rad[min(tick, len(self._episode) - 1)]
        self._out[topics.CLOCK].publish(Clock(clock=head.stamp))
        for topic, pixels in zip(topics.IMAGES, self._images, strict=True):
            self._out[topic].publish(messages.image_message(pixels, head))
        self._out[topics.JOINT_STATES].publish(messages.joints_message(joints_rad, head))
        self._body.publish(joints_rad, head)
        self._out[topics.GARMENT_STATE].publish(GarmentState(header=head, steps=tick))


def main() -> None:
    run(ReplayNode)
