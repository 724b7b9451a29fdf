"""The one place where joint units are converted. ROS, bags and our datasets carry radians."""

from enum import StrEnum

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.robot import GRIPPERS, JOINTS


class Units(StrEnum):
    RADIANS = "radians"
    DEGREES = "degrees"
    """LeRobot's `use_degrees`: arm joints in degrees, grippers from 0 (shut) to 100 (open)."""

    def to_radians(self, joints: np.ndarray) -> np.ndarray:
        """Convert (..., 12) values in these units."""
        return joints if self is Units.RADIANS else np.radians(joints * _GAIN + _OFFSET_DEG)

    def from_radians(self, joints_rad: np.ndarray) -> np.ndarray:
        if self is Units.RADIANS:
            return joints_rad
        return (np.degrees(joints_rad) - _OFFSET_DEG) / _GAIN


def check_radians(joints_rad: np.ndarray, source: object) -> None:
    """Refuse (n, 12) values that no arm can have had."""
    if not np.isfinite(joints_rad).all():
        raise FoldbotError(f"{source} has a joint value that is not a finite number")
    if (largest := abs(joints_rad).max(axis=0)).max() > 2 * np.pi:
        raise FoldbotError(
            f"{source} has {JOINTS[largest.argmax()]} at {largest.max():.0f} radians. If it is in "
            "degrees, say `units: degrees` in a mapping"
        )


def normalised_to_radians(joints: np.ndarray, range_rad: np.ndarray) -> np.ndarray:
    """LeRobot's other convention: -100 to 100 (grippers 0 to 100) across each joint's range.

    It looks like degrees and is not, and means nothing without the (2, 12) ranges of the arms that
    it was recorded on. So it is no member of Units, and nothing of ours is ever stored in it.
    """
    shares = (joints + 100) / 200
    shares[..., GRIPPERS] = joints[..., GRIPPERS] / 100
    return range_rad[0] + shares * (range_rad[1] - range_rad[0])


# A gripper's 0 to 100 spans its joint's -10 to 100 degrees.
_GAIN, _OFFSET_DEG = np.ones(len(JOINTS)), np.zeros(len(JOINTS))
_GAIN[GRIPPERS], _OFFSET_DEG[GRIPPERS] = 1.1, -10
