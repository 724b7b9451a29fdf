"""Who moves the simulated arms: the teacher, a policy, saved commands, or two of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fold_core.arm import JAW_GRIPS_RAD
from fold_core.robot import GRIPPERS, JOINTS, Observation
from fold_core.success import GarmentState
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.teacher import Teacher


@dataclass(frozen=True)
class Scene:
    joints_rad: np.ndarray
    garment: GarmentState
    observe: Callable[[], Observation]  # drawing the cameras is most of a tick's cost


class Decision(NamedTuple):
    action_rad: np.ndarray  # what is recorded
    command_rad: np.ndarray  # what the arms are sent
    intervention: bool


class Driver(Protocol):
    @property
    def executor(self) -> ChunkExecutor | None:
        """To be given the plans that it is due before the next decision, if there is one."""

    def decide(self, scene: Scene) -> Decision: ...


class TeacherDriver:
    """The arms get the teacher's targets plus drifting noise; the clean targets are recorded.

    A policy trained on that learns to come back to the path. The noise fades near a pinch.
    """

    _MEMORY, _SMOOTHING = 0.93, 0.6
    executor = None

    def __init__(self, rate_hz: int, max_noise_rad: float, rng: np.random.Generator) -> None:
        self._rate_hz, self._rng = rate_hz, rng
        self._amplitude_rad = rng.uniform(0, max_noise_rad)
        self._drift, self._noise_rad = np.zeros((2, len(JOINTS)))
        self._teacher: Teacher | None = None

    def decide(self, scene: Scene) -> Decision:
        self._teacher = self._teacher or Teacher(scene.joints_rad, self._rate_hz)
        action_rad = self._teacher.act(scene.garment)
        fresh = self._rng.standard_normal(len(JOINTS))
        self._drift = self._MEMORY * self._drift + np.sqrt(1 - self._MEMORY**2) * fresh
        wanted_rad = self._drift * self._amplitude_rad * (1 - 0.88 * self._teacher.care)
        self._noise_rad = self._SMOOTHING * self._noise_rad + (1 - self._SMOOTHING) * wanted_rad
        return Decision(action_rad, action_rad + self._noise_rad, intervention=True)


@dataclass(frozen=True)
class PolicyDriver:
    executor: ChunkExecutor

    def decide(self, scene: Scene) -> Decision:
        command_rad = self.executor.command(scene.joints_rad)
        return Decision(command_rad, command_rad, intervention=False)


class CorrectingDriver:
    """The policy drives until it has missed a pinch or had its time; the teacher finishes."""

    def __init__(self, policy: Driver, teacher: Driver, rng: np.random.Generator) -> None:
        self._policy, self._teacher = policy, teacher
        self._ticks_left = rng.integers(10, 260)
        # A late takeover shows the policy what a miss looks like once the hand has moved on.
        self._empty_ticks_left = rng.integers(2, 25)

    @property
    def executor(self) -> ChunkExecutor | None:
        return None if self._is_taken_over else self._policy.executor

    @property
    def _is_taken_over(self) -> bool:
        return bool(min(self._ticks_left, self._empty_ticks_left) < 0)

    def decide(self, scene: Scene) -> Decision:
        empty = (scene.joints_rad[GRIPPERS] < JAW_GRIPS_RAD) & ~scene.garment.pinching
        self._ticks_left -= 1
        self._empty_ticks_left -= empty.any()
        return (self._teacher if self._is_taken_over else self._policy).decide(scene)


class ReplayDriver:
    """Plays saved (n, 12) commands, and then holds the last or lets the policy go on.

    A policy that is given is asked all along, for its predictions.
    """

    def __init__(
        self, commands_rad: np.ndarray, executor: ChunkExecutor | None, *, hands_over: bool
    ) -> None:
        self.executor, self._commands_rad, self._hands_over = executor, commands_rad, hands_over
        self._tick = 0

    def decide(self, scene: Scene) -> Decision:
        command_rad = self._commands_rad[min(self._tick, len(self._commands_rad) - 1)]
        self._tick += 1
        if self.executor:
            wanted_rad = self.executor.command(scene.joints_rad)
            if self._hands_over and self._tick == len(self._commands_rad):
                self.executor.void()
            elif self._hands_over and self._tick > len(self._commands_rad):
                command_rad = wanted_rad
        return Decision(command_rad, command_rad, intervention=False)
