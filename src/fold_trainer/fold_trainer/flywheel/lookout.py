"""Watches a rollout: notes the moments worth coming back to, and ends it when it is stuck."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fold_core.episode import Episode
from fold_core.robot import JOINTS
from fold_core.value_drop import ValueDrop
from fold_sim_bridge.overseer import Overseer
from fold_sim_bridge.simulator import Simulator, Snapshot
from fold_trainer.drivers import Scene
from fold_trainer.flywheel.snapshots import Moment, Saved
from fold_trainer.rewards import checkpoint_held
from fold_trainer.rollout import Log
from fold_trainer.trials import checks_of

_STUCK_FRAMES, _STUCK_KEPT, _STILL = 120, 30, 0.01
_START_FRAME, _FEWEST_COMMANDS = 5, 60
_CONFIDENT = 0.9
# Ours: besides where the policy lost heart, where the simulator saw it go wrong, just before that,
# and a while after, when it has carried on as though nothing had happened.
_AFTERMATH_S = (1.0, 6.0)
_MOST_MISTAKES, _MISTAKES_APART_S = 2, 0.5
_REWIND_EVERY, _REWINDS = 10, 5


def is_stuck(joints_rad: ArrayLike, actions_rad: ArrayLike, success: ArrayLike) -> bool:
    """Whether nothing has moved lately, not even the policy's estimate, if it has one."""
    windows = [np.asarray(each)[-_STUCK_FRAMES:] for each in (joints_rad, actions_rad, success)]
    return len(windows[0]) == _STUCK_FRAMES and not any(
        w.std(axis=0).mean() >= _STILL for w in windows
    )


class Lookout:
    def __init__(
        self, simulator: Simulator, rng: np.random.Generator, *, seeks_failures: bool
    ) -> None:
        self._simulator, self._rng, self._seeks_failures = simulator, rng, seeks_failures
        self._value, self._overseer = ValueDrop(), Overseer(simulator.ticks_a_second)
        self._start: Snapshot | None = None
        self._confident_tick: int | None = None
        self._recent: deque[Snapshot] = deque(maxlen=_REWINDS)
        self._failures: list[Snapshot] = []
        self._mistakes: list[int] = []  # their ticks
        self._has_dropped, self._aftermath_tick = False, -1

    def watch(self, log: Log, scene: Scene, success: float | None) -> int | None:
        tick = len(log.joints_rad)
        if tick == _START_FRAME:
            self._start = self._simulator.snapshot()
        if self._seeks_failures and len(self._mistakes) < _MOST_MISTAKES:
            self._look_for_mistakes(tick, scene)
        if tick == self._aftermath_tick:
            self._failures.append(self._simulator.snapshot())
        if success is None:
            return None
        if self._value.hear(success) and self._seeks_failures and not self._has_dropped:
            self._has_dropped = True
            self._failures.append(self._simulator.snapshot())
        if self._confident_tick is None and self._value.smoothed > _CONFIDENT:
            self._confident_tick = tick
        late = slice(-_STUCK_FRAMES, None)
        said = [success for success, _ in log.predictions[late]]
        if is_stuck(log.joints_rad[late], log.actions_rad[late], said):
            return tick - _STUCK_FRAMES + _STUCK_KEPT
        return None

    def worth_keeping(
        self, episode: Episode, commands_rad: Sequence[np.ndarray], success_rate: float
    ) -> list[Saved]:
        if episode.outcome.success:
            is_kept = success_rate < 0.5 or self._rng.random() > success_rate
            return self._from_start(Moment.SUCCESS, commands_rad) * is_kept
        if not self._seeks_failures:
            return []
        checks, until = checks_of(episode), self._confident_tick
        if checks and (held := checkpoint_held(episode.garment_type, checks)).any():
            until = int(held.argmax())
        failures = [
            Saved(Moment.FAILURE, each, np.empty((0, len(JOINTS)))) for each in self._failures
        ]
        return failures + self._from_start(Moment.SEMI_SUCCESS, commands_rad[: until or 0])

    def _from_start(self, moment: Moment, commands_rad: Sequence[np.ndarray]) -> list[Saved]:
        later_rad = np.array(commands_rad[_START_FRAME:])
        return (
            [Saved(moment, self._start, later_rad)]
            if self._start and len(later_rad) >= _FEWEST_COMMANDS
            else []
        )

    def _look_for_mistakes(self, tick: int, scene: Scene) -> None:
        if tick % _REWIND_EVERY == 0:
            self._recent.append(self._simulator.snapshot())
        is_new = (
            not self._mistakes
            or tick - self._mistakes[-1] > _MISTAKES_APART_S * self._simulator.ticks_a_second
        )
        if self._overseer.mistake(scene.garment, scene.joints_rad) and is_new:
            if not self._mistakes:
                self._failures.append(self._recent[self._rng.integers(len(self._recent))])
                later_s = self._rng.uniform(*_AFTERMATH_S)
                self._aftermath_tick = tick + round(later_s * self._simulator.ticks_a_second)
            self._mistakes.append(tick)
            self._failures.append(self._simulator.snapshot())
