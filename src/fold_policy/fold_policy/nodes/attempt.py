"""One attempt inside the executor node: observations and plans in, commands and events out."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from rclpy.node import Node
from rclpy.task import Future
from sensor_msgs.msg import JointState

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.planning import Request
from fold_msgs.action import FoldGarment, PlanChunk
from fold_msgs.msg import Chunk, Driving, EpisodeEvent, Prediction, Proposal
from fold_policy.execution import ChunkExecutor
from fold_policy.images import letterbox
from fold_policy.nodes.planner import Planner
from fold_ros import messages, qos
from fold_ros.observations import Tick

FOLDED, NOT_FOLDED, OUT_OF_TICKS, STOPPED = "folded", "not folded", "out of ticks", "stopped"
_JUMP_S = 0.5


def _date_offset_s() -> float:
    return time.time() - time.monotonic()


class Wires:
    """The executor's connections, which outlive an attempt."""

    def __init__(self, node: Node, planner: Planner, dagger: bool) -> None:
        self.planner, self.dagger = planner, dagger
        self.sender_name = node.get_fully_qualified_name()
        kind, topic = (Proposal, topics.PROPOSAL) if dagger else (JointState, topics.JOINT_COMMANDS)
        self.commands = node.create_publisher(kind, topic, qos.EVERY_MESSAGE)
        self.chunks = node.create_publisher(Chunk, topics.CHUNK, qos.EVERY_MESSAGE)
        self.predictions = node.create_publisher(Prediction, topics.PREDICTION, qos.EVERY_MESSAGE)
        self.events = node.create_publisher(EpisodeEvent, topics.EVENTS, qos.EVERY_MESSAGE)

    def tell_dagger(self, phase: int) -> None:
        if self.dagger:
            self.commands.publish(Proposal(phase=phase))


@dataclass(frozen=True)
class Brief:
    start_ns: int  # earlier observations are of the last garment
    rate_hz: int
    max_ticks: int  # 0 for no limit
    lockstep: bool
    has_policy: bool  # without one, an operator drives throughout
    image_size: tuple[int, ...]  # the policy's, if it has one
    details: dict[str, Any]  # for the bag
    report: Callable[[FoldGarment.Feedback], None]


class Attempt:
    def __init__(self, wires: Wires, chunks: ChunkExecutor, brief: Brief, ended: Future) -> None:
        self.chunks, self.ended = chunks, ended  # `ended` gets the FoldGarment result
        self._wires, self._brief = wires, brief
        self._tick: Tick | None = None
        self._date_offset_s = _date_offset_s()
        self._commanded_ns = 0
        self._turn = self._planned_turn = 0
        self._result = FoldGarment.Result()
        self._first_s = self._last_s = 0.0
        self._progress_s = time.monotonic()
        self._is_playing = False  # whether the last command came from a chunk

    @property
    def hold_duration_s(self) -> float:
        """The time since the arms last had a command from a chunk or were the operator's."""
        return time.monotonic() - self._progress_s

    def hear(self, driving: Driving) -> None:
        self._turn = driving.turn
        self._result.human_ticks += driving.mode == "human"
        if driving.mode in ("human", "handover") or (driving.mode == "policy" and self._is_playing):
            self._progress_s = time.monotonic()

    def observe(self, tick: Tick) -> None:
        if not self._brief.lockstep and abs(_date_offset_s() - self._date_offset_s) > _JUMP_S:
            # Its bag would be out of order, or hours long.
            self.end("the clock jumped", FoldGarment.Result.CLOCK_JUMPED)
        judged_ns = messages.nanoseconds(tick.garment.header.stamp) if tick.garment else math.inf
        if self.ended.done() or (
            not self.began and min(tick.first_ns, judged_ns) < self._brief.start_ns
        ):
            return
        if self._tick is None:
            names = ("garment", "garment_type") if tick.garment else ()
            garment = {name: getattr(tick.garment, name) for name in names}
            self._announce(EpisodeEvent.STARTED, tick.first_ns, self._brief.details | garment)
        elif tick.garment and tick.first_ns == tick.last_ns:  # a simulator numbers its ticks
            self._result.lost_frames = max(0, tick.garment.steps - self._result.ticks)
        else:
            ticks = (tick.last_ns - self._tick.last_ns) / 1e9 * self._brief.rate_hz
            self._result.lost_frames += max(0, int(ticks + 0.2) - 1)
        self._tick = tick
        if self._planned_turn != self._turn:
            self._void()
        if tick.garment:
            self._result.garment = tick.garment
        if tick.garment and tick.garment.done:
            self.end(FOLDED if tick.garment.success else NOT_FOLDED)
        elif 0 < self._brief.max_ticks <= self._result.ticks:
            self.end(OUT_OF_TICKS)
        else:
            self._advance(tick)

    def end(self, ending: str, error_code: int = FoldGarment.Result.NONE) -> None:
        """Send no more commands, which holds the arms, and void the plan that is on its way."""
        if self.ended.done():
            return
        self._void()
        result = self._result
        result.ending, result.starved_ticks = ending, self.chunks.starved_ticks
        result.error_code = error_code
        if result.ticks > 1:
            result.rate_hz = (result.ticks - 1) / (self._last_s - self._first_s)
        if self._tick:
            outcome = {
                "ending": ending,
                "success": {FOLDED: True, NOT_FOLDED: False}.get(ending),
                "voted_type": self.chunks.vote.leader or "",
            }
            self._announce(EpisodeEvent.ENDED, self._commanded_ns, outcome)
        self.ended.set_result(result)

    @property
    def began(self) -> bool:
        return self._tick is not None

    def _void(self) -> None:
        self._wires.planner.withdraw()
        self._planned_turn = self._turn
        self.chunks.void()

    def _advance(self, tick: Tick) -> None:
        if not self._wires.planner.expects_answer():
            self.chunks.give_up()
        # The policy is asked while an operator drives too: its predictions are still wanted.
        is_due = self._brief.has_policy and self.chunks.due and self._wires.planner.is_ready
        request = self.chunks.request(tick.observation) if is_due else None
        if not (self._brief.lockstep and self.chunks.planning):
            self._command(tick)  # before the images are sent, so that the arms never wait for that
        if request:
            self._ask(request, tick.last_ns)

    def _command(self, tick: Tick) -> None:
        head, joints_rad = messages.header(tick.last_ns), tick.observation.joints_rad
        self._is_playing = self.chunks.has_chunk and not self.chunks.starved
        command_rad = self.chunks.command(joints_rad)
        if self._wires.dagger:
            message = Proposal(header=head, phase=Proposal.TICK, turn=self._planned_turn)
            message.joints_rad = messages.floats(joints_rad)
            if self.chunks.has_chunk:
                message.targets_rad = messages.floats(command_rad)
        else:
            head.frame_id = self._wires.sender_name  # by which the driver tells senders apart
            message = messages.joints_message(command_rad, head)
            if self._is_playing:
                self._progress_s = time.monotonic()
        self._wires.commands.publish(message)
        now_s, result = time.monotonic(), self._result
        if result.ticks:
            result.longest_tick_s = max(result.longest_tick_s, now_s - self._last_s)
        else:
            self._first_s = now_s
        self._last_s, self._commanded_ns = now_s, tick.last_ns
        result.ticks += 1

    def _ask(self, request: Request, stamp_ns: int) -> None:
        if self._brief.image_size:  # fitting the frames here is quicker than sending them whole
            seen, (height, width) = request.observation, self._brief.image_size
            images = [letterbox(image, (height, width)) for image in seen.images]
            request = replace(request, observation=replace(seen, images=images))
        self._wires.planner.ask(request, stamp_ns, self._on_planned)

    def _on_planned(self, result: PlanChunk.Result) -> None:
        if self.chunks.vote.leader is None:  # the first plan is never played: allow for a second
            self._progress_s = time.monotonic()
        try:
            if result.error:
                raise FoldbotError(result.error)
            self.chunks.accept(messages.plan_of(result))
        except FoldbotError as error:
            self.end(f"the policy failed: {error}", FoldGarment.Result.POLICY_FAILED)
            return
        self._wires.chunks.publish(result.chunk)
        self._wires.predictions.publish(result.prediction)
        self._brief.report(
            FoldGarment.Feedback(ticks=self._result.ticks, prediction=result.prediction)
        )
        if self._brief.lockstep and self._tick:
            self._advance(self._tick)

    def _announce(self, kind: int, stamp_ns: int, details: dict[str, Any]) -> None:
        head, ticks = messages.header(stamp_ns), self._result.ticks
        event = EpisodeEvent(header=head, kind=kind, ticks=ticks, details=json.dumps(details))
        self._wires.events.publish(event)
