"""Names and order of the robot's joints and cameras, and one instant of what they sense."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fold_core.errors import FoldbotError

SIDES = ("left", "right")
ARM_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
JOINTS = tuple(f"{side}_{joint}" for side in SIDES for joint in ARM_JOINTS)
GRIPPERS = [JOINTS.index(f"{side}_gripper") for side in SIDES]
CAMERAS = ("top", "left_wrist", "right_wrist")
# After real arms have held for longer than this, only the operator resumes their motion.
HOLD_TIMEOUT_S = 2.0


class Robot(StrEnum):
    """What is behind the camera and joint topics."""

    MUJOCO = "mujoco"
    ISAAC = "isaac"  # the LeHome environment
    EXTERNAL = "external"  # anyone's simulator or driver, through a mapping
    EMULATED = "emulated"  # the SO-101 driver, on emulated servos and cameras
    SO101 = "so101"
    REPLAY = "replay"  # a bag

    @property
    def has_driver(self) -> bool:
        return self in (Robot.EMULATED, Robot.SO101)

    @property
    def has_referee(self) -> bool:
        """Whether it says when an attempt is over, and how it went."""
        return self not in (Robot.SO101, Robot.EXTERNAL)

    @property
    def resets(self) -> bool:
        """Whether it is asked to set up each attempt."""
        return self is not Robot.SO101

    @property
    def is_simulator(self) -> bool:
        return self in (Robot.MUJOCO, Robot.ISAAC)


@dataclass(frozen=True)
class Observation:
    """All that a policy may see."""

    images: Sequence[np.ndarray]  # one (height, width, 3) uint8 RGB frame for each of CAMERAS
    joints_rad: np.ndarray  # (12,) in the order of JOINTS


def in_joint_order(names: Sequence[str], values: Sequence[float]) -> np.ndarray:
    """Pick our twelve joints, by name, out of a list in any order. Returns (12,) float64."""
    if len(names) != len(values):
        raise FoldbotError(f"{len(names)} joint names came with {len(values)} positions")
    by_name = dict(zip(names, values, strict=True))
    if missing := [joint for joint in JOINTS if joint not in by_name]:
        raise FoldbotError(f"no position for {', '.join(missing)}")
    ordered = np.array([by_name[joint] for joint in JOINTS], dtype=np.float64)
    if bad := [joint for joint, ok in zip(JOINTS, np.isfinite(ordered), strict=True) if not ok]:
        raise FoldbotError(f"the position of {', '.join(bad)} is not a finite number")
    return ordered


def disagreements(leaders_rad: np.ndarray, followers_rad: np.ndarray) -> list[str]:
    """The joints at which arms that stand in one pose read more than 10 degrees apart."""
    offsets_deg = np.degrees(leaders_rad - followers_rad)
    return [
        f"{joint} by {offset:+.0f} degrees"
        for joint, offset in zip(JOINTS, offsets_deg, strict=True)
        if abs(offset) > 10
    ]
