"""The node behind `episodes:=N`: asks for N attempts, writes `result.json`, and exits."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.client import Client
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.episode import Outcome
from fold_core.errors import FoldbotError
from fold_core.files import write_json
from fold_core.results import summarise
from fold_core.robot import Robot
from fold_msgs.action import FoldGarment
from fold_ros.running import every, run, setting

_ARM_TIMEOUT_S = 10
_MEASURED = ("human_ticks", "rate_hz", "longest_tick_s", "starved_ticks", "lost_frames", "bag")


def _entry(result: FoldGarment.Result) -> dict[str, Any]:
    state = result.garment
    outcome = Outcome(
        garment_type=state.garment_type,
        garment=state.garment,
        seed=state.seed,
        success=state.success,
        steps=state.steps,
        final_keypoints_m=np.reshape(state.keypoints_m, (-1, 3)).tolist(),
        thresholds_m=list(state.thresholds_m),
    )
    return outcome.model_dump(mode="json") | {name: getattr(result, name) for name in _MEASURED}


class AttemptsNode(Node):
    def __init__(self) -> None:
        super().__init__("attempts")
        self._episodes = setting(self, "episodes", 1, "How many attempts to make")
        self._result_dir = setting(self, "result_dir", "", "Where result.json goes, if anywhere")
        self._client = ActionClient(self, FoldGarment, topics.FOLD_GARMENT)
        has_driver = Robot(setting(self, "robot", "mujoco", "mujoco or emulated")).has_driver
        self._arm = self.create_client(Trigger, topics.ARM) if has_driver else None
        self._arm_reply: Future | None = None
        self._arm_sent_s = -np.inf
        # Its own group: the timer awaits replies that the default group would make it block.
        self._timer = every(self, 0.1, self._run_once_ready, MutuallyExclusiveCallbackGroup())

    async def _run_once_ready(self) -> None:
        if not self._client.server_is_ready() or (self._arm and not self._arm.service_is_ready()):
            return
        if self._arm and not self._poll_arm_request(self._arm):
            return
        self._timer.cancel()
        entries = []
        for _ in range(self._episodes):
            entries.append(_entry(await self._attempt()))
            if self._result_dir:
                write_json(Path(self._result_dir).expanduser() / "result.json", summarise(entries))
        helped = sum(entry["human_ticks"] > 0 for entry in entries)
        self.get_logger().info(
            f"Folded {summarise(entries)['folded']} of {len(entries)}"
            + (f"; the operator drove in {helped}" if helped else "")
        )
        raise SystemExit

    def _poll_arm_request(self, client: Client) -> bool:
        """Return whether the driver is armed. DDS can drop a request sent during discovery."""
        if self._arm_reply and self._arm_reply.done():
            if not self._arm_reply.result().success:
                raise FoldbotError(self._arm_reply.result().message)
            return True
        if time.monotonic() - self._arm_sent_s > _ARM_TIMEOUT_S:
            self._arm_reply = client.call_async(Trigger.Request())
            self._arm_sent_s = time.monotonic()
        return False

    async def _attempt(self) -> FoldGarment.Result:
        goal = await self._client.send_goal_async(FoldGarment.Goal())
        if not goal.accepted:
            raise FoldbotError("the executor is busy with someone else's attempt")
        answer = await goal.get_result_async()
        if answer.status != GoalStatus.STATUS_SUCCEEDED:
            raise FoldbotError(f"the attempt did not finish: {answer.result.ending}")
        return answer.result


def main() -> None:
    run(AttemptsNode)
