"""The executor's line to the policy node: one question at a time, which a network may lose."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.action.client import ClientGoalHandle
from rclpy.node import Node
from rclpy.task import Future

from fold_core import topics
from fold_core.planning import Request
from fold_msgs.action import PlanChunk
from fold_ros import messages

_LEAST_PATIENCE_S, _MOST_PATIENCE_S = 1.0, 16.0


@dataclass
class _Question:
    asked_s: float
    on_answer: Callable[[PlanChunk.Result], None]
    goal: ClientGoalHandle | None = None


class Planner:
    def __init__(self, node: Node, *, is_remote: bool) -> None:
        self._client = ActionClient(node, PlanChunk, topics.PLAN_CHUNK)
        self._is_remote = is_remote
        self._question: _Question | None = None
        self._patience_s = _LEAST_PATIENCE_S if is_remote else math.inf

    @property
    def is_ready(self) -> bool:
        return bool(self._client.server_is_ready())

    def ask(
        self, request: Request, stamp_ns: int, on_answer: Callable[[PlanChunk.Result], None]
    ) -> None:
        goal = messages.goal_message(request, messages.header(stamp_ns), compressed=self._is_remote)
        self._question = question = _Question(time.monotonic(), on_answer)
        accepted = self._client.send_goal_async(goal)
        accepted.add_done_callback(functools.partial(self._on_accepted, question))

    def withdraw(self) -> None:
        """Its answer, if one comes, is ignored."""
        if self._question and self._question.goal:
            self._question.goal.cancel_goal_async()
        self._question = None

    def expects_answer(self) -> bool:
        """Gives up on a late one. The next may take twice as long, in case the policy is slow."""
        if self._question and time.monotonic() - self._question.asked_s > self._patience_s:
            self._patience_s = min(2 * self._patience_s, _MOST_PATIENCE_S)
            self.withdraw()
        return self._question is not None

    def _on_accepted(self, question: _Question, answer: Future) -> None:
        if question is not self._question:
            answer.result().cancel_goal_async()
            return
        question.goal = goal = answer.result()
        goal.get_result_async().add_done_callback(functools.partial(self._on_result, question))

    def _on_result(self, question: _Question, answer: Future) -> None:
        if question is not self._question:
            return
        self._question = None
        if self._is_remote:
            self._patience_s = max(_LEAST_PATIENCE_S, 2 * (time.monotonic() - question.asked_s))
        if answer.result().status in (GoalStatus.STATUS_SUCCEEDED, GoalStatus.STATUS_ABORTED):
            question.on_answer(answer.result().result)
        elif not self._is_remote:  # in lockstep no tick would come to ask again
            question.on_answer(PlanChunk.Result(error="its result expired"))
