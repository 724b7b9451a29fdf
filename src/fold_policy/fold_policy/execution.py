"""Turns a stream of chunks into one command a tick. Knows neither ROS nor torch.

The next chunk is asked for while this one plays. Its anchors are the commands that will go out in
the meantime, and it is entered at the step that those commands have really reached. A caller that
waits for each plan gets the paper's blocking execution as the case of zero delay.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.knobs import HORIZON, Knobs
from fold_core.planning import Plan, Planner, Prediction, Request
from fold_core.robot import JOINTS, Observation

MAX_SPEED_RAD_S = 6.0  # a little above what the servos can follow
VOTES = 5
_STEPS_WHILE_VOTING = 5
_LATE_STEPS, _LATE_INPAINT_UNTIL = 4, 0.2


def stretch(steps_rad: np.ndarray, count: int) -> np.ndarray:
    """Resample (n, joints) to (count, joints) with a not-a-knot spline that keeps both ends."""
    if count == len(steps_rad) or len(steps_rad) == 1:
        return np.resize(steps_rad, (count, steps_rad.shape[1]))
    spline = CubicSpline(np.arange(len(steps_rad)), steps_rad)
    return spline(np.linspace(0, len(steps_rad) - 1, count))


def _at(steps_rad: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of (n, 12) at fractional positions, carried on in a line just past either end."""
    below = np.floor(positions).clip(0, len(steps_rad) - 2).astype(int)
    slopes = steps_rad[below + 1] - steps_rad[below]
    return steps_rad[below] + slopes * (positions - below)[:, None]


class GarmentVote:
    """The first prediction is a guess to start from; the next VOTES decide by majority."""

    def __init__(self) -> None:
        self._predictions: list[GarmentType] = []

    def cast(self, prediction: GarmentType) -> None:
        if not self.settled:
            self._predictions.append(prediction)

    @property
    def settled(self) -> bool:
        return len(self._predictions) > VOTES

    @property
    def leader(self) -> GarmentType | None:
        """Among equals, the one predicted first."""
        ranking = Counter(self._predictions[1:] or self._predictions).most_common(1)
        return ranking[0][0] if ranking else None


@dataclass
class _InFlight:
    request: Request
    played_ticks: int = 0


class ChunkExecutor:
    """The state of one attempt. Each tick: `request` if `due`, `accept` any plan, `command`."""

    def __init__(
        self, knobs: Mapping[GarmentType, Knobs], policy_hz: float, robot_hz: float, seed: int = 0
    ) -> None:
        self.knobs = knobs  # may be replaced at any time
        self.vote = GarmentVote()
        self.prediction: Prediction | None = None
        self.starved_ticks = 0  # ticks held because a chunk ran out before the next one came
        self._steps_per_tick = policy_hz / robot_hz
        self._max_change_rad = MAX_SPEED_RAD_S / robot_hz
        self._seeds = np.random.default_rng(seed)
        self._steps_rad = np.empty((0, len(JOINTS)))  # the chunk being played, once stretched
        self._tick = self._replan_tick = self._delay_ticks = 0  # counted from its observation
        self._in_flight: _InFlight | None = None
        self._command_rad: np.ndarray | None = None

    @property
    def planning(self) -> bool:
        return self._in_flight is not None

    @property
    def has_chunk(self) -> bool:
        return len(self._steps_rad) > 0

    @property
    def starved(self) -> bool:
        """Whether a chunk has run out. Waiting for the very first one does not count."""
        return self._exhausted and self.has_chunk

    @property
    def due(self) -> bool:
        return not self.planning and (self._tick >= self._replan_tick or self._exhausted)

    def request(self, observation: Observation) -> Request:
        garment_type = self.vote.leader or GarmentType.TOP_LONG
        knobs = self.knobs[garment_type]
        # Expect the last delay again, and anchor one step beyond it to cover the seam.
        delay_steps = math.ceil(self._delay_ticks * self._steps_per_tick)
        committed = delay_steps + 1 if delay_steps else 0
        count = max(knobs.anchor_steps, committed)
        if committed > _LATE_STEPS:
            # These will be played whatever the plan says, so it must go on from them. Any further
            # anchors, held as firmly, would only add to the delay.
            until = min(knobs.inpaint_until, _LATE_INPAINT_UNTIL)
            count, knobs = committed, knobs.model_copy(update={"inpaint_until": until})
        positions = self._tick * self._steps_per_tick + np.arange(min(count, HORIZON - 1))
        anchors_rad = _at(self._steps_rad, positions[positions <= len(self._steps_rad) - 1])
        seed = int(self._seeds.integers(2**63))
        committed_steps = min(delay_steps, len(anchors_rad))
        request = Request(observation, garment_type, anchors_rad, knobs, seed, committed_steps)
        self._in_flight = _InFlight(request)
        return request

    def accept(self, plan: Plan) -> None:
        """Take the answer to the last request."""
        assert self._in_flight is not None
        knobs, delay_ticks = self._in_flight.request.knobs, self._in_flight.played_ticks
        self._in_flight = None
        if plan.chunk_rad.shape != (HORIZON, len(JOINTS)) or not np.isfinite(plan.chunk_rad).all():
            raise FoldbotError(f"the policy's chunk is not {HORIZON} steps of finite joint targets")
        knew_type, was_settled = self.vote.leader is not None, self.vote.settled
        self.prediction = plan.prediction
        self.vote.cast(plan.prediction.garment_type)
        if not knew_type:
            return  # planned for an arbitrary type: ask again
        execute, play = knobs.execute_steps, knobs.playback_steps
        if not was_settled:
            execute = play = _STEPS_WHILE_VOTING
        # The steps that went by in the meantime were played unstretched, as their anchors.
        first = round(delay_ticks * self._steps_per_tick)
        gone, ahead, tail = np.split(plan.chunk_rad, [first, first + execute])
        if len(ahead) == execute:
            ahead = stretch(ahead, play)
        self._steps_rad = np.concatenate([gone, ahead, tail])
        self._tick = self._delay_ticks = delay_ticks
        self._replan_tick = max(1, round(play / self._steps_per_tick))
        if delay_ticks:  # ask early enough for the answer to come before this chunk runs out
            last_tick = int(len(self._steps_rad) / self._steps_per_tick) - 1
            self._replan_tick = min(self._replan_tick, last_tick - 2 * delay_ticks)

    def command(self, joints_rad: np.ndarray) -> np.ndarray:
        """The next (12,) targets. With nothing to play, the last ones, or the measured pose."""
        last_rad = joints_rad if self._command_rad is None else self._command_rad
        if self._exhausted:
            self.starved_ticks += self.starved
            self._command_rad = last_rad
        else:
            # A command is held for a whole tick, so take the chunk at the middle of that tick.
            position = (self._tick + 0.5) * self._steps_per_tick - 0.5
            target_rad = _at(self._steps_rad, np.array([position]))[0]
            limit = self._max_change_rad
            self._command_rad = target_rad.clip(last_rad - limit, last_rad + limit)
            self._tick += 1
            if self._in_flight:
                self._in_flight.played_ticks += 1
        return self._command_rad

    def void(self) -> None:
        """Someone else has had the arms: forget the chunk and the plan in flight, not the vote."""
        self._steps_rad, self._in_flight, self._command_rad = self._steps_rad[:0], None, None
        self._tick = self._replan_tick = 0

    def give_up(self) -> None:
        """The last request will not be answered. What is playing plays on."""
        self._in_flight = None

    def plan_blocking(self, planner: Planner, observe: Callable[[], Observation]) -> None:
        """Wait for whatever plans this tick needs. The cameras are read only if it needs one."""
        observation = None
        while self.due:
            observation = observation or observe()
            try:
                self.accept(planner(self.request(observation)))
            finally:
                self.give_up()  # or a planner that failed would be waited for ever after

    @property
    def _exhausted(self) -> bool:
        return self._tick * self._steps_per_tick > len(self._steps_rad) - 1
