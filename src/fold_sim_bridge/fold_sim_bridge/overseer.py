"""Watches a policy with the simulator's knowledge, and says when it has gone wrong."""

import numpy as np

from fold_core import arm
from fold_core.robot import GRIPPERS
from fold_core.success import GarmentState
from fold_sim_bridge.moves import next_move, orient_garment

_ABOUT_TO_PINCH_M = 0.025  # the height of an open hand
_WIDE_OF_THE_MARK_M = 0.018
_IDLE_S = 4.0


class Overseer:
    def __init__(self, rate_hz: int) -> None:
        self._rate_hz, self._idle_ticks = rate_hz, 0
        self._was_pinching = np.zeros(2, bool)
        self._empty_ticks = np.zeros(2, int)
        self._has_risen = np.ones(2, bool)  # since it last let go

    def mistake(self, garment: GarmentState, joints_rad: np.ndarray) -> str | None:
        """Call once a tick."""
        garment = orient_garment(garment)
        true_rad = joints_rad + garment.joint_zeros_rad
        tips_m, is_shut = arm.hand_poses(true_rad)[0], true_rad[GRIPPERS] < arm.JAW_GRIPS_RAD / 2
        is_low = tips_m[:, 2] < _ABOUT_TO_PINCH_M
        self._has_risen = (self._has_risen | (tips_m[:, 2] > 2 * _ABOUT_TO_PINCH_M)) & ~is_shut
        is_same = (garment.pinching == self._was_pinching).all()
        self._idle_ticks, self._was_pinching = (self._idle_ticks + 1) * is_same, garment.pinching
        self._empty_ticks = (self._empty_ticks + 1) * (is_shut & ~garment.pinching)
        if (move := next_move(garment, tips_m)) is None:
            return None
        if (
            move.needed & (self._empty_ticks > 1)
        ).any():  # a pinch takes hold a tick after the jaw shuts
            return "a hand is shut and empty"
        gaps_m = np.linalg.norm((garment.keypoints_m[move.keypoints] - tips_m)[:, :2], axis=1)
        if (is_low & self._has_risen & move.needed & (gaps_m > _WIDE_OF_THE_MARK_M)).any():
            return "a hand is coming down in the wrong place"
        return "nothing is happening" if self._idle_ticks > _IDLE_S * self._rate_hz else None
