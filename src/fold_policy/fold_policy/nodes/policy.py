"""The policy node: serves chunks as a cancellable action, and remembers nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.planning import Plan, Request
from fold_msgs.action import PlanChunk
from fold_msgs.msg import PolicyInfo
from fold_policy import kernels, sources
from fold_ros import messages, qos
from fold_ros.running import run, setting

# rclpy keeps every result for this long, and gets slower with each one that it keeps.
_RESULT_TIMEOUT_S = 1


class PolicyNode(Node):
    def __init__(self) -> None:
        super().__init__("policy")
        name = setting(self, "checkpoint", "", "A folder or a Hub id; empty for the shipped policy")
        overrides = setting(self, "set", "", "Changes to its settings, as name=value name=value")
        device = setting(self, "device", "auto", "auto, cpu or cuda")
        self._delay_s = setting(self, "policy_delay_s", 0.0, "Added to the time of each plan")
        folder = sources.resolve(name, to_run=True)
        self._policy = policy = sources.load(folder, overrides.split(), device)
        # For a small network, more threads would only take the cameras' core.
        is_small = kernels.size_of(policy.network) < kernels.LARGE_FROM
        threads = 1 if is_small else torch.get_num_threads()
        # Inference has a thread of its own, so that a cancel request is heard while it runs.
        self._worker = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self._worker.submit(policy.warm_up).result()
        self._server = ActionServer(
            self,
            PlanChunk,
            topics.PLAN_CHUNK,
            self._serve,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=_RESULT_TIMEOUT_S,
        )
        knobs = [messages.knobs_message(policy.card.knobs[each]) for each in GARMENT_TYPES]
        info = PolicyInfo(
            checkpoint=name or "shipped",
            rate_hz=float(policy.card.rate_hz),
            knobs=knobs,
            image_size=policy.image_size,
        )
        self.create_publisher(PolicyInfo, topics.POLICY_INFO, qos.LATCHED).publish(info)

    def destroy_node(self) -> None:
        self._worker.shutdown(cancel_futures=True)
        super().destroy_node()

    async def _serve(self, goal: ServerGoalHandle) -> PlanChunk.Result:
        try:
            request = messages.request_of(goal.request)
        except FoldbotError as error:
            goal.abort()
            return PlanChunk.Result(error=str(error))
        finished = Future(executor=self.executor)
        work = self._worker.submit(self._plan_unless_cancelled, request, goal)
        work.add_done_callback(finished.set_result)
        await finished
        if goal.is_cancel_requested:
            goal.canceled()
            return PlanChunk.Result(error="cancelled")
        if failure := work.exception():
            goal.abort()
            return PlanChunk.Result(error=repr(failure))
        plan = work.result()
        assert plan is not None
        goal.succeed()
        return messages.result_message(plan, goal.request.joints.header)

    def _plan_unless_cancelled(self, request: Request, goal: ServerGoalHandle) -> Plan | None:
        if goal.is_cancel_requested:
            return None
        time.sleep(self._delay_s)
        return self._policy.plan(request)


def main() -> None:
    run(PolicyNode)
