"""The executor node: starts and ends attempts. It never imports the model."""

import functools
from collections.abc import Callable

from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from fold_core import topics
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_core.robot import HOLD_TIMEOUT_S, Robot
from fold_msgs.action import FoldGarment
from fold_msgs.msg import DriverState, Driving, PolicyInfo, Proposal, Recording
from fold_msgs.srv import ResetGarment
from fold_policy.execution import ChunkExecutor
from fold_policy.nodes.attempt import (
    FOLDED,
    NOT_FOLDED,
    STOPPED,
    Attempt,
    Brief,
    Wires,
)
from fold_policy.nodes.live_knobs import LiveKnobs
from fold_policy.nodes.planner import Planner
from fold_ros import messages, qos
from fold_ros.callbacks import spin_while
from fold_ros.observations import ObservationFeed, Tick
from fold_ros.running import every, offer, run, setting

type Report = Callable[[FoldGarment.Feedback], None]

_Result = FoldGarment.Result
_ERROR_CODE_BY_DRIVER_MODE = {
    "waiting": _Result.PARKED,
    "parking": _Result.PARKED,
    "paused": _Result.HOLD_TIMEOUT,
    "stopped": _Result.STOPPED,
    "fault": _Result.DRIVER_FAULT,
}
_SHUTDOWN_TIMEOUT_S = 2.5  # for the recorder to save the bag


class ExecutorNode(Node):
    def __init__(self) -> None:
        super().__init__("executor")
        self._rate_hz = setting(self, "rate_hz", 30, "The robot's ticks a second")
        self._lockstep = setting(
            self, "lockstep", False, "Wait for each plan; the simulator waits too"
        )
        self._robot = Robot(setting(self, "robot", "so101", "What the launch argument says"))
        self._recorded = setting(self, "record", False, "Wait for the recorder, and for each bag")
        self._has_policy = setting(self, "has_policy", True, "Without one, an operator drives")
        self._garment_type = setting(self, "garment", "", "A real garment's type, for its bag")
        self._has_hold_timeout = setting(
            self,
            "hold_timeout",
            self._robot.has_driver or self._robot is Robot.EXTERNAL,
            f"End an attempt in which the arms have held for over {HOLD_TIMEOUT_S:g} s",
        )
        is_remote = setting(self, "remote_policy", False, "Send it JPEG, and ask again if need be")
        dagger = setting(self, "dagger", False, "Propose commands to that node")
        self._wires = Wires(self, Planner(self, is_remote=is_remote), dagger)
        self._driving: Driving | None = None
        self.create_subscription(Driving, topics.DRIVING, self._on_driving, qos.EVERY_MESSAGE)
        self._reset = self.create_client(ResetGarment, topics.RESET_GARMENT)
        sensing = qos.EVERY_MESSAGE if self._lockstep else qos.FRESH
        self._feed = ObservationFeed(self, self._on_tick, sensing, self._rate_hz, self._robot)
        self.create_subscription(PolicyInfo, topics.POLICY_INFO, self._on_policy, qos.LATCHED)
        self.create_subscription(Recording, topics.RECORDING, self._on_recording, qos.LATCHED)
        self.create_subscription(DriverState, topics.DRIVER_STATE, self._on_driver, qos.LATCHED)
        self._arm = self.create_client(Trigger, topics.ARM)
        self._go_to_start = self.create_client(Trigger, topics.GO_TO_START)
        self._stop_driver = self.create_client(Trigger, topics.STOP)
        self._driver: DriverState | None = None
        self._policy: PolicyInfo | None = None
        self._latest: Tick | None = None
        self._recording: Future | None = None  # None until the recorder is ready
        self._attempt: Attempt | None = None
        self._server: ActionServer | None = None
        self._busy = self._stopping = False
        every(self, 0.1, self._watch)

    def destroy_node(self) -> None:
        """End a running attempt, so that its bag is labelled and its goal gets a result."""
        if self._attempt:
            self._attempt.end("interrupted", _Result.SHUTDOWN)
            spin_while(self, lambda: self._attempt is not None, _SHUTDOWN_TIMEOUT_S)
        super().destroy_node()

    def _check_hold_timeout(self) -> None:
        """Call before anything that could resume motion: this process may have been suspended."""
        attempt = self._attempt
        if self._has_hold_timeout and attempt and attempt.hold_duration_s > HOLD_TIMEOUT_S:
            cause = self._feed.waiting_for() or "the next chunk"
            attempt.end(
                f"held for over {HOLD_TIMEOUT_S:g} s: waiting for {cause}", _Result.HOLD_TIMEOUT
            )

    def _watch(self) -> None:
        """Offer the action and services once all is ready; after that, say why the arms hold."""
        self._check_hold_timeout()
        if self._server is None:
            if missing := self._missing():
                self.get_logger().info(f"Waiting for {missing}", throttle_duration_sec=5)
            else:
                self._open_for_business()
        elif self._attempt and not self._lockstep:
            if missing := self._feed.waiting_for():
                self.get_logger().warning(f"Holding for {missing}", throttle_duration_sec=2)
            elif self._attempt.chunks.starved:
                self.get_logger().warning("Holding for the next chunk", throttle_duration_sec=2)

    def _missing(self) -> str | None:
        if self._has_policy and not (self._policy and self._wires.planner.is_ready):
            return "the policy to load"
        if self._robot.resets and not self._reset.service_is_ready():
            return "the simulator"
        driver_serves = self._arm.service_is_ready() and self._go_to_start.service_is_ready()
        if self._robot.has_driver and not (self._driver and driver_serves):
            return "the driver"
        if self._recorded and self._recording is None:
            return "the recorder"
        listeners = self._wires.commands.get_subscription_count()
        if self._wires.dagger and not (self._driving and listeners):
            return "the dagger node and its operator"
        if not self._wires.dagger and listeners <= self._recorded:
            return f"the robot to subscribe to {topics.JOINT_COMMANDS}"
        return self._feed.waiting_for()

    def _open_for_business(self) -> None:
        self._server = ActionServer(
            self,
            FoldGarment,
            topics.FOLD_GARMENT,
            self._serve,
            callback_group=ReentrantCallbackGroup(),
            goal_callback=lambda _: GoalResponse.ACCEPT if self._claim() else GoalResponse.REJECT,
            cancel_callback=self._on_cancel,
        )
        self.create_service(
            Trigger, topics.START, self._on_start, callback_group=ReentrantCallbackGroup()
        )
        if not self._robot.has_driver:  # a driver serves it itself, so that it works without us
            offer(self, topics.STOP, self._stop)
        offer(self, topics.FOLDED, functools.partial(self._judge, FOLDED))
        offer(self, topics.NOT_FOLDED, functools.partial(self._judge, NOT_FOLDED))
        start = self.resolve_service_name(topics.START)
        self.get_logger().info(f"Ready. To fold: ros2 service call {start} std_srvs/srv/Trigger")

    def _on_policy(self, info: PolicyInfo) -> None:
        knobs = dict(zip(GARMENT_TYPES, map(messages.knobs_of, info.knobs), strict=True))
        if self._policy is None:
            self._knobs = LiveKnobs(self, knobs)
        elif info != self._policy:  # the same comes again after a cut link
            if self._attempt:
                self._attempt.end("the policy was replaced", _Result.POLICY_FAILED)
            self._knobs.reset(knobs)
            self.get_logger().info(f"The knobs are now those of {info.checkpoint}")
        self._policy = info

    def _on_driver(self, state: DriverState) -> None:
        self._driver = state
        if state.mode != "armed" and self._attempt:
            self._attempt.end(state.reason, _ERROR_CODE_BY_DRIVER_MODE[state.mode])

    def _on_driving(self, driving: Driving) -> None:
        self._driving = driving
        self._check_hold_timeout()
        if self._attempt:
            self._attempt.hear(driving)

    def _on_recording(self, report: Recording) -> None:
        if report.error and self._attempt:
            self._attempt.end(report.error, _Result.RECORDING_FAILED)
        self._recording = self._recording or Future(executor=self.executor)
        if not self._recording.done():
            self._recording.set_result(report)

    def _on_tick(self, tick: Tick) -> None:
        self._latest = tick
        self._check_hold_timeout()
        if self._attempt:
            self._attempt.observe(tick)

    def _claim(self) -> bool:
        if self._busy:
            return False
        self._busy, self._stopping = True, False
        return True

    def _stop(self) -> str:
        self._stopping = True  # also heard by an attempt whose garment is still being dropped
        if self._attempt:
            self._attempt.end(STOPPED, _Result.STOPPED)
        return "the arms hold"

    def _judge(self, ending: str) -> str:
        if not self._attempt or self._attempt.ended.done():
            raise FoldbotError("no attempt is running")
        self._attempt.end(ending)
        return ending

    async def _on_start(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        """The operator's word. Unlike a goal, it also arms the driver and clears a stop."""
        if not self._claim():
            return Trigger.Response(message="an attempt is already running")
        if self._robot.has_driver:
            armed = await self._arm.call_async(Trigger.Request())
            if not armed.success:
                self._busy = False
                return armed
        self.executor.create_task(self._fold, FoldGarment.Goal(), lambda _: None)
        return Trigger.Response(success=True, message="started")

    def _on_cancel(self, _: ServerGoalHandle) -> CancelResponse:
        self._stop()
        return CancelResponse.ACCEPT

    async def _serve(self, goal: ServerGoalHandle) -> FoldGarment.Result:
        result = await self._fold(goal.request, goal.publish_feedback)
        if goal.is_cancel_requested:
            goal.canceled()
        elif result.error_code == _Result.NONE:
            goal.succeed()
        else:
            goal.abort()
        return result

    async def _fold(self, goal: FoldGarment.Goal, report: Report) -> FoldGarment.Result:
        self._wires.tell_dagger(Proposal.PREPARING)
        try:
            result = await self._drop_and_play(goal, report)
        finally:
            self._wires.tell_dagger(Proposal.ENDED)
            self._busy, self._attempt = False, None
        self.get_logger().info(
            f"{result.garment.garment or 'Attempt'}: {result.ending} after {result.ticks} ticks"
        )
        return result

    async def _drop_and_play(self, goal: FoldGarment.Goal, report: Report) -> FoldGarment.Result:
        assert self._latest
        if self._robot.has_driver:
            arrived = await self._go_to_start.call_async(Trigger.Request())
            if not arrived.success:
                return _Result(ending=arrived.message, error_code=_Result.START_FAILED)
        seed, start_ns = max(goal.seed, 0), self._latest.last_ns + 1
        if self._robot.resets:
            wanted = ResetGarment.Request(seed=goal.seed, garment_type=goal.garment_type)
            dropped = await self._reset.call_async(wanted)
            if dropped.error:
                return _Result(ending=dropped.error, error_code=_Result.RESET_FAILED)
            seed, start_ns = dropped.seed, messages.nanoseconds(dropped.stamp)
        if self._stopping:
            return _Result(ending=STOPPED, error_code=_Result.STOPPED)
        if self._driver and self._driver.mode != "armed":
            error_code = _ERROR_CODE_BY_DRIVER_MODE[self._driver.mode]
            return _Result(ending=self._driver.reason, error_code=error_code)
        knobs, policy = self._knobs.by_type if self._policy else {}, self._policy or PolicyInfo()
        details = {
            "checkpoint": policy.checkpoint,
            "garment_type": goal.garment_type or self._garment_type,
            "robot": self._robot,
            "calibration": self._driver.calibration if self._driver else "",
            "seed": seed,
            "rate_hz": self._rate_hz,
            "knobs": {name: each.model_dump() for name, each in knobs.items()},
        }
        self._recording = recording = Future(executor=self.executor)
        chunks = ChunkExecutor(knobs, policy.rate_hz or self._rate_hz, self._rate_hz, seed)
        brief = Brief(
            start_ns,
            self._rate_hz,
            goal.max_ticks,
            self._lockstep,
            self._has_policy,
            tuple(policy.image_size),
            details,
            report,
        )
        self._attempt = attempt = Attempt(
            self._wires, chunks, brief, Future(executor=self.executor)
        )
        if self._driving:
            attempt.hear(self._driving)
        attempt.observe(self._latest)  # the first observation may have overtaken the reset's reply
        result = await attempt.ended
        is_resumable = self._driver and self._driver.mode in ("armed", "paused")
        if result.error_code == _Result.HOLD_TIMEOUT and is_resumable:
            # Latch it, or a client that retries its goal would move the arms with no operator.
            await self._stop_driver.call_async(Trigger.Request())
        if self._recorded and attempt.began:
            saved = await recording
            result.bag = saved.bag
            result.lost_frames += saved.lost_messages
            if saved.error:
                result.ending = saved.error
                result.error_code = _Result.RECORDING_FAILED
        return result


def main() -> None:
    run(ExecutorNode)
