"""A scripted teacher that folds from true keypoints.

It keeps no clock: where the hands go next depends only on where they and the cloth are. So it can
take over at any moment, it pinches again after a miss or a slip, and it can say of any recorded
frame what it would have done from there. Arrays here may have leading axes, one entry a scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fold_core import arm
from fold_core.knobs import HORIZON
from fold_core.robot import GRIPPERS
from fold_core.success import GarmentState
from fold_sim_bridge.moves import holding, level_direction, next_move, orient_garment

_HOVER_M, _CLEAR_M, _RELEASE_M = 0.028, 0.07, 0.015  # heights
_ARC_SLOPE = 0.9
_PINCH_WITHIN_M, _RELEASE_WITHIN_M = 0.01, 0.012
_FINISH_WITHIN_M, _DROP_M = 0.07, 0.02  # cloth may be let go from that much too high
_PRESS_M, _PRESS_M_S = 0.008, 0.1
_FREE_M_S, _LADEN_M_S, _CREEP_M_S, _GAIN_HZ = 0.36, 0.22, 0.05, 5.5
_JAW_RAD_S, _TILT_RAD_S = 3.6, 1.2
_OPENING_RAD_S = 5.4  # one frame cannot tell a jaw that is half open from one that is half shut
# A jaw's command is wound on past shut, which gives the servo time to take hold.
_GIVE_UP_RAD = arm.JAW_SHUT_RAD - 0.15 * _JAW_RAD_S
_SERVO_LAG_S, _EASE_IN_S = 0.017, 0.25
_HOME_M = arm.hand_poses(arm.HOME_RAD)[0]
_HOME_TILT_RAD = arm.HOME_RAD.reshape(2, 6)[:, :5] - arm.reach(_HOME_M)


class Task(NamedTuple):
    """A move as the hands meet it. Places are where the measured angles must put the fingertips."""

    spots_m: np.ndarray  # (2, 3) where to pinch
    presses_m: np.ndarray  # (2,) how far below that to push, where the table stops the hand
    goals_m: np.ndarray  # (2, 3)
    needed: np.ndarray  # (2,) bool
    holding: np.ndarray  # (2,) bool: its keypoint
    pinching: np.ndarray  # (2,) bool: any cloth
    arc_m: np.ndarray  # (1,)
    is_done: np.ndarray  # (1,) bool

    @classmethod
    def of(cls, garment: GarmentState, tips_m: np.ndarray, true_tips_m: np.ndarray) -> Self:
        garment = orient_garment(garment)
        if (move := next_move(garment, true_tips_m)) is None:
            no = np.zeros(2, bool)
            return cls(tips_m, np.zeros(2), tips_m, no, no, no, np.zeros(1), np.ones(1, bool))
        points_m, error_m = garment.keypoints_m[move.keypoints], true_tips_m - tips_m
        spots_m = points_m + 0.004 * level_direction(garment.keypoints_m.mean(axis=0) - points_m)
        spots_m[:, 2] = np.maximum(spots_m[:, 2], 0.002)  # a finger can push cloth into the table
        # Cloth that lies on cloth is pinched from higher up, to take the top layer alone.
        spots_m[:, 2] += np.interp(points_m[:, 2], (0.003, 0.006, 0.016), (0.003, 0.009, 0.003))
        return cls(
            spots_m - error_m,
            np.interp(points_m[:, 2], (0.003, 0.006), (_PRESS_M, 0)),
            np.add(move.goals_m, (0, 0, _RELEASE_M)) - error_m,
            move.needed,
            holding(garment, move.keypoints, true_tips_m),
            garment.pinching,
            np.array([move.arc_m]),
            np.zeros(1, bool),
        )


@dataclass
class Hands:
    tips_m: np.ndarray  # (2, 3)
    tilts_rad: np.ndarray  # (2, 5) from the pose that `reach` would choose
    jaws_rad: np.ndarray  # (2,)
    is_reopening: np.ndarray  # (2,) bool: a jaw that has shut must open before it can pinch again
    presses_m: np.ndarray  # (2,) how far below `tips_m` the hands are commanded

    @classmethod
    def at(cls, joints_rad: np.ndarray) -> Self:
        tips_m, jaws_rad = arm.hand_poses(joints_rad)[0], joints_rad[..., GRIPPERS]
        tilts_rad = joints_rad.reshape(*jaws_rad.shape, 6)[..., :5] - arm.reach(tips_m)
        is_reopening = jaws_rad < -0.05  # a pinch would have taken hold a tick ago
        return cls(tips_m, tilts_rad, jaws_rad, is_reopening, np.zeros_like(jaws_rad))

    def joints_rad(self) -> np.ndarray:
        jaws_rad = self.jaws_rad.clip(arm.JAW_SHUT_RAD)[..., None]
        tips_m = self.tips_m - self.presses_m[..., None] * (0, 0, 1)
        arms_rad = np.concatenate([arm.reach(tips_m) + self.tilts_rad, jaws_rad], -1)
        return arms_rad.reshape(*arms_rad.shape[:-2], -1).clip(*arm.LIMITS_RAD)

    def advance(self, task: Task, step_s: float) -> None:
        """Cloth is carried once every hand that is needed has hold of it, or when nearly there.

        So a shut jaw at its goal always opens, and a policy need not tell whether it is empty.
        """
        seeks = task.needed & ~task.holding
        left_m = np.linalg.norm((task.goals_m - self.tips_m)[..., :2], axis=-1)
        finishes = (left_m < _FINISH_WITHIN_M) & (task.arc_m > 0)
        carries = task.holding & (finishes | ~seeks.any(-1, keepdims=True))
        places_m = np.select(
            [seeks[..., None], carries[..., None], task.is_done[..., None]],
            [task.spots_m, task.goals_m, _HOME_M],
            self.tips_m,
        )
        ways_m = abs(places_m - self.tips_m)
        ways_m[..., 2] = (ways_m[..., 2] - np.where(seeks, task.presses_m / 2, _DROP_M)).clip(0)
        shuts = self._work_jaws(task, seeks, carries, np.linalg.norm(ways_m, axis=-1), step_s)
        # A policy misjudges height by some millimetres. Pressed down, it pinches all the same.
        stride_m = step_s * _PRESS_M_S
        self.presses_m += (shuts * task.presses_m - self.presses_m).clip(-stride_m, stride_m)
        self._move(task, seeks, carries, places_m, step_s)
        turns_rad = _GAIN_HZ * (task.is_done[..., None] * _HOME_TILT_RAD - self.tilts_rad)
        largest_rad = abs(turns_rad).max(-1, keepdims=True)
        self.tilts_rad += step_s * turns_rad / np.maximum(1, largest_rad / _TILT_RAD_S)

    def _work_jaws(
        self, task: Task, seeks: np.ndarray, carries: np.ndarray, gaps_m: np.ndarray, step_s: float
    ) -> np.ndarray:
        """Returns which are shutting, (2,)."""
        # A jaw that has begun to shut, or to let go, is allowed a larger gap.
        slack = np.interp(self.jaws_rad, (arm.JAW_RELEASES_RAD, arm.JAW_OPEN_RAD), (1.6, 1))
        shuts = seeks & (gaps_m < slack * _PINCH_WITHIN_M) & ~self.is_reopening
        shuts &= self.jaws_rad > _GIVE_UP_RAD
        slack = np.interp(self.jaws_rad, (arm.JAW_SHUT_RAD, arm.JAW_GRIPS_RAD), (1, 2))
        keeps = task.holding & ~(carries & (gaps_m < slack * _RELEASE_WITHIN_M))
        jaws_rad = np.where(shuts, self.jaws_rad, self.jaws_rad.clip(arm.JAW_SHUT_RAD))
        jaws_rad += np.where(shuts | keeps, -_JAW_RAD_S, _OPENING_RAD_S) * step_s
        self.jaws_rad = jaws_rad.clip(np.where(shuts, -np.inf, arm.JAW_SHUT_RAD), arm.JAW_OPEN_RAD)
        self.is_reopening |= ~shuts & (self.jaws_rad < arm.JAW_GRIPS_RAD)
        self.is_reopening &= self.jaws_rad < arm.JAW_OPEN_RAD
        return shuts

    def _move(
        self,
        task: Task,
        seeks: np.ndarray,
        carries: np.ndarray,
        places_m: np.ndarray,
        step_s: float,
    ) -> None:
        """The height to keep depends on the way still to go: a funnel to pinch, an arc to carry."""
        ways_m, heights_m = places_m - self.tips_m, self.tips_m[..., 2]
        left_m = np.linalg.norm(ways_m[..., :2], axis=-1)
        funnel_m = np.interp(left_m, (0.005, 0.03, 0.1), (0, _HOVER_M, _CLEAR_M))
        wanted_m = places_m[..., 2] + np.select(
            [seeks, carries, task.holding],
            [funnel_m, np.minimum(_ARC_SLOPE * left_m, task.arc_m), 0],
            (_CLEAR_M - places_m[..., 2]).clip(0),
        )
        rises_m = wanted_m - heights_m
        # Two hands with cloth between them arrive together.
        longest_m = np.where(carries, (left_m * carries).max(-1, keepdims=True), left_m)
        limits_m_s = np.where(carries, _LADEN_M_S, _FREE_M_S)
        steps_m = _stride_m(longest_m, limits_m_s, step_s) * left_m / (longest_m + 1e-9)
        # A hand that is too low rises before it travels, or it would plough the cloth.
        clearance_m = np.minimum(wanted_m, _CLEAR_M + 0.02 * carries) - heights_m
        steps_m *= np.interp(clearance_m, (0.008, 0.035), (1, 0)).clip(0.2 * carries)
        moves_m = level_direction(ways_m) * steps_m[..., None]
        moves_m[..., 2] = np.sign(rises_m) * _stride_m(abs(rises_m), limits_m_s, step_s)
        is_snagged = task.pinching & ~task.holding  # the wrong part: let go before moving
        self.tips_m = self.tips_m + moves_m * ~is_snagged[..., None]


def _stride_m(left_m: np.ndarray, limits_m_s: np.ndarray, step_s: float) -> np.ndarray:
    return np.minimum(left_m, step_s * np.clip(_GAIN_HZ * left_m, _CREEP_M_S, limits_m_s))


class Teacher:
    """Call `act` once a tick. `care` then says how exactly that command has to be followed."""

    def __init__(self, joints_rad: np.ndarray, rate_hz: int = 30) -> None:
        self.care = 0.0  # 0 in free space, 1 at the pinch
        self._hands, self._command_rad = Hands.at(joints_rad), joints_rad
        self._tick_s, self._elapsed_s = 1 / rate_hz, 0.0

    def act(self, garment: GarmentState) -> np.ndarray:
        """The next (12,) joint targets."""
        poses_rad = np.stack([self._command_rad, self._command_rad + garment.joint_zeros_rad])
        task, hands = Task.of(garment, *arm.hand_poses(poses_rad)[0]), self._hands
        self._elapsed_s += self._tick_s
        hands.advance(task, self._tick_s * min(1, self._elapsed_s / _EASE_IN_S))
        gaps_m = np.linalg.norm(task.spots_m - hands.tips_m, axis=1)
        cares = np.where(task.holding, 0.85, np.interp(gaps_m, (0.005, 0.05, 0.15), (1, 0.4, 0)))
        self.care = float((cares * task.needed).max())
        self._command_rad = hands.joints_rad()
        return self._command_rad


def advise(garments: Sequence[GarmentState], joints_rad: np.ndarray, rate_hz: float) -> np.ndarray:
    """The teacher's next (n, HORIZON, 12) targets from each of n states, with (n, 12) joints.

    No physics is run. The cloth is imagined to lie still, and to stay in a hand that pinches it.
    """
    hands, chunk_rad = Hands.at(joints_rad), []
    true_tips_m = arm.hand_poses(joints_rad + [each.joint_zeros_rad for each in garments])[0]
    tasks = map(Task.of, garments, hands.tips_m, true_tips_m)
    task = Task(*map(np.array, zip(*tasks, strict=True)))
    for step in range(HORIZON):
        hands.advance(task, 1 / rate_hz + _SERVO_LAG_S * (step == 0))
        chunk_rad.append(hands.joints_rad())
        is_open = hands.jaws_rad > arm.JAW_RELEASES_RAD + _JAW_RAD_S / rate_hz
        takes_hold = task.needed & ~hands.is_reopening & (hands.jaws_rad <= arm.JAW_SHUT_RAD)
        task = task._replace(
            needed=task.needed & ~(task.holding & is_open),
            holding=(task.holding | takes_hold) & ~is_open,
            pinching=task.pinching & ~is_open,
        )
    return np.stack(chunk_rad, 1)
