"""When a garment counts as folded: the challenge's conditions on six keypoints.

Keypoints come in left-right pairs. Tops: 0, 1 shoulders; 2, 3 cuffs; 4, 5 hem corners.
Pants: 0, 1 waist corners; 2, 3 halfway down the outer seams; 4, 5 the ends of the legs.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from fold_core.arm import JAW_RELEASES_RAD
from fold_core.garments import Garment, GarmentType
from fold_core.robot import GRIPPERS, JOINTS

HOLD_STEPS = 30
MAX_STEPS = 600


class Level(StrEnum):
    """Of the embedded benchmark."""

    STANDARD = "standard"
    HARD = "hard"
    WILD = "wild"

    @property
    def includes_hard(self) -> bool:
        return self is not Level.STANDARD

    @property
    def max_steps(self) -> int:
        return 900 if self.includes_hard else MAX_STEPS


class Condition(NamedTuple):
    first: int
    second: int
    near: bool  # at most the threshold; otherwise at least


def _near(first: int, second: int) -> Condition:
    return Condition(first, second, near=True)


def _apart(first: int, second: int) -> Condition:
    return Condition(first, second, near=False)


_TOP = (_near(0, 4), _near(2, 3), _near(1, 5), _apart(0, 1), _apart(4, 5))
CONDITIONS = {
    GarmentType.TOP_LONG: _TOP,
    GarmentType.TOP_SHORT: _TOP,
    GarmentType.PANT_LONG: (_near(0, 4), _apart(0, 2), _apart(1, 3), _near(1, 5)),
    GarmentType.PANT_SHORT: (_near(0, 1), _near(4, 5), _apart(0, 4), _apart(1, 5)),
}


def distances_m(garment_type: GarmentType, keypoints_m: np.ndarray) -> np.ndarray:
    """One distance for each condition, from (..., 6, 3) keypoints."""
    first, second, _ = zip(*CONDITIONS[garment_type], strict=True)
    return np.linalg.norm(keypoints_m[..., first, :] - keypoints_m[..., second, :], axis=-1)


@dataclass(frozen=True)
class FoldRule:
    garment_type: GarmentType
    thresholds_m: np.ndarray  # one for each of CONDITIONS[garment_type]

    @classmethod
    def for_garment(cls, garment: Garment, flat_keypoints_m: np.ndarray) -> Self:
        """The embedded benchmark's thresholds."""
        if garment.type.is_top:
            along, across = garment.length_m / 0.30, garment.width_m / 0.24
            scales = np.array([along, across, along, across, across])
            return cls(garment.type, scales * (0.07, 0.12, 0.07, 0.16, 0.16))
        shares = [0.3 if condition.near else 2 / 3 for condition in CONDITIONS[garment.type]]
        return cls(garment.type, distances_m(garment.type, flat_keypoints_m) * shares)

    def ratios(self, keypoints_m: np.ndarray) -> np.ndarray:
        """Distance over threshold for each condition. A threshold of 0, as LeHome has, gives 0."""
        thresholds_m = np.where(self.thresholds_m > 0, self.thresholds_m, np.inf)
        return distances_m(self.garment_type, keypoints_m) / thresholds_m

    def passed(self, keypoints_m: np.ndarray) -> np.ndarray:
        distances = distances_m(self.garment_type, keypoints_m)
        near = [condition.near for condition in CONDITIONS[self.garment_type]]
        return np.where(near, distances <= self.thresholds_m, distances >= self.thresholds_m)


@dataclass(frozen=True)
class GarmentState:
    """What only a simulator knows. The teacher and the referee read it; a policy never does."""

    rule: FoldRule
    keypoints_m: np.ndarray  # (6, 3)
    pinching: np.ndarray  # (2,) bool: whether each gripper has cloth in it
    joint_zeros_rad: np.ndarray = field(default_factory=lambda: np.zeros(len(JOINTS)))
    """The true joint angles less the measured ones."""
    verdict: bool | None = None
    """What the challenge's own checker said at this step, under its protocol. It overrules ours."""


@dataclass
class Referee:
    """Ends an attempt when the fold has stood untouched for HOLD_STEPS, or time is up."""

    max_steps: int = MAX_STEPS
    steps: int = 0
    held_steps: int = 0

    def watch(self, garment: GarmentState, joints_rad: np.ndarray) -> None:
        """Judge the state after one more step."""
        jaws_open = (joints_rad[GRIPPERS] > JAW_RELEASES_RAD).all()
        folded = jaws_open and garment.rule.passed(garment.keypoints_m).all()
        self.held_steps = self.held_steps + 1 if folded else 0
        if garment.verdict is not None:
            self.held_steps = HOLD_STEPS * garment.verdict
        self.steps += 1

    @property
    def success(self) -> bool:
        return self.held_steps >= HOLD_STEPS

    @property
    def done(self) -> bool:
        return self.success or self.steps >= self.max_steps
