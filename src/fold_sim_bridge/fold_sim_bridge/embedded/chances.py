"""What an episode's seed decides about its physics: the drop and, at `hard`, what goes wrong."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from fold_core.garments import Garment, GarmentType
from fold_core.robot import JOINTS
from fold_core.success import Level
from fold_sim_bridge.scenery import Staging, WildPart

_DROP_FROM_M = np.array([0.0, 0.015, 0.2])
_DROP_SHIFT_M = {Level.STANDARD: 0.03, Level.HARD: 0.05, Level.WILD: 0.05}
_DROP_TURN_DEG = {  # about x, y and z
    Level.STANDARD: (20, 36, 15),
    Level.HARD: (20, 36, 35),
    Level.WILD: (20, 36, 35),
}
_BACKLASH_DEG = 0.5
_JOINT_ZERO_DEG = 2
_SLIP_CHANCE = 0.25
_SLIP_WITHIN_S = 1.5  # about as long as cloth is carried
_DRAG_FROM_S = (0.5, 4.0)  # before the quickest fold has ended
_DRAG_M, _DRAG_S = (0.03, 0.05), 0.25


@dataclass(frozen=True)
class Chances:
    staging: Staging
    garment: Garment  # at the size that was drawn
    drop_m: np.ndarray  # (3,)
    drop_turn: Rotation
    base_shifts_m: np.ndarray  # (2 arms, 2)
    base_yaws_deg: np.ndarray  # (2 arms,)
    joint_zeros_rad: np.ndarray  # (12,) the true angles less the measured ones
    drag_from_s: float
    drag_m: np.ndarray  # (3,)

    @classmethod
    def drawn(cls, staging: Staging) -> Self:
        level, spread, garment = staging.scenery.level, staging.scenery.spread, staging.garment
        rng, is_hard = np.random.default_rng(staging.seed), level.includes_hard

        def within(limit: float, *shape: int) -> np.ndarray:
            return rng.uniform(-limit, limit, shape)

        drop_m = _DROP_FROM_M + np.r_[within(_DROP_SHIFT_M[level], 2), 0]
        turn_deg = _DROP_TURN_DEG[level] * within(1, 3) + within(spread.garment_turn_deg, 3)
        turn = Rotation.from_euler("xyz", turn_deg, degrees=True)
        if garment.type is GarmentType.PANT_SHORT:  # they fold side to side
            is_waist_right = (
                staging.scenery.has_part(WildPart.SHORTS)
                and WildPart.SHORTS.make_rng(staging.seed).random() < 0.5
            )
            turn *= Rotation.from_euler("z", -90 if is_waist_right else 90, degrees=True)
        x_m, y_m, z_m = within(spread.garment_shift_m, 3)
        scale, heading = 1 + float(within(spread.garment_scale)), within(np.pi)
        drag_m = rng.uniform(*_DRAG_M) * np.array([np.cos(heading), np.sin(heading), 0])
        return cls(
            staging=staging,
            garment=replace(
                garment, width_m=garment.width_m * scale, length_m=garment.length_m * scale
            ),
            drop_m=np.add(drop_m, (x_m, y_m, abs(z_m))),
            drop_turn=turn,
            base_shifts_m=within(spread.base_shift_m, 2, 2),
            base_yaws_deg=within(spread.base_yaw_deg, 2),
            joint_zeros_rad=np.radians(within(_JOINT_ZERO_DEG, len(JOINTS))) * is_hard,
            drag_from_s=rng.uniform(*_DRAG_FROM_S),
            drag_m=drag_m * is_hard,
        )

    def apply_backlash(self, targets_rad: np.ndarray, previous_rad: np.ndarray) -> np.ndarray:
        """Return the (12,) effective targets, which stay put until the gears' play is taken up."""
        if not self.staging.scenery.has_part(WildPart.BACKLASH):
            return targets_rad
        half_play_rad = np.radians(_BACKLASH_DEG) / 2
        return previous_rad.clip(targets_rad - half_play_rad, targets_rad + half_play_rad)

    def dragged_m(self, time_s: float) -> np.ndarray:
        """How far the garment has been dragged by then, (3,)."""
        return self.drag_m * min(max((time_s - self.drag_from_s) / _DRAG_S, 0), 1)

    def slips_after_s(self, pinch: int) -> float:
        """How long the episode's n-th pinch holds."""
        slips, when = np.random.default_rng([self.staging.seed, 5, pinch]).random(2)
        is_hard = self.staging.scenery.level.includes_hard
        return when * _SLIP_WITHIN_S if is_hard and slips < _SLIP_CHANCE else np.inf
