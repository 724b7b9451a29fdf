"""The SO-101 arm: its links, where the two stand, and forward and inverse kinematics.

Offsets, limits and inertias are the figures published by The Robot Studio (SO-ARM100, Apache-2.0).
In the world frame the table top is z = 0, and the arms stand at y = -0.25 facing +y.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

type Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Link:
    """A body that turns about its own z axis, placed in the frame of the link before it."""

    name: str
    joint: str
    offset_m: Vector
    quat_wxyz: tuple[float, float, float, float]
    limits_rad: tuple[float, float]
    mass_kg: float
    centre_of_mass_m: Vector
    inertia_kg_m2: Vector  # the diagonal: the products of inertia vanish beside the motor's own


_R = 0.5**0.5
# fmt: off
LINKS = (
    Link("shoulder", "shoulder_pan", (0.0388353, 0, 0.0624), (0, 0, -1, 0),
         (-1.91986, 1.91986), 0.100, (-0.03076, 0, -0.02527), (8.38e-5, 8.10e-5, 2.40e-5)),
    Link("upper_arm", "shoulder_lift", (-0.0303992, -0.0182778, -0.0542), (0.5, -0.5, -0.5, -0.5),
         (-1.74533, 1.74533), 0.103, (-0.08985, -0.00838, 0.01841), (4.08e-5, 1.473e-4, 1.425e-4)),
    Link("lower_arm", "elbow_flex", (-0.11257, -0.028, 0), (_R, 0, 0, _R),
         (-1.69, 1.69), 0.104, (-0.09807, 0.00324, 0.01828), (2.87e-5, 1.598e-4, 1.453e-4)),
    Link("wrist", "wrist_flex", (-0.1349, 0.0052, 0), (_R, 0, 0, -_R),
         (-1.65806, 1.65806), 0.079, (-0.0001, -0.03861, 0.02812), (3.68e-5, 2.54e-5, 2.10e-5)),
    Link("palm", "wrist_roll", (0, -0.0611, 0.0181), (0.0172091, -0.0172091, 0.706897, 0.706897),
         (-2.74385, 2.84121), 0.087, (0.00021, 0.00025, -0.02519), (2.75e-5, 4.34e-5, 3.45e-5)),
    Link("jaw", "gripper", (0.0202, 0.0188, -0.0234), (_R, _R, 0, 0),
         (-0.17453, 1.74533), 0.012, (-0.00157, -0.03002, 0.01928), (6.61e-6, 1.89e-6, 5.29e-6)),
)
# fmt: on
LIMITS_RAD = np.array([link.limits_rad for link in LINKS] * 2).T  # (2, 12): lowest, highest
BASES_M = np.array([[-0.23, -0.25, 0.0], [0.23, -0.25, 0.0]])
BASE_QUAT_WXYZ = (_R, 0, 0, _R)
PINCH_POINT_M = np.array([-0.006, 0.0, -0.100])  # between the fingertips, in the palm's frame

JAW_OPEN_RAD, JAW_SHUT_RAD = 0.5, -0.15
JAW_GRIPS_RAD, JAW_RELEASES_RAD = 0.1, 0.2  # measured angles; the gap is hysteresis
HOME_RAD = np.tile([0.0, -1.2, 0.6, 1.3, 0.0, JAW_OPEN_RAD], 2)
CHALLENGE_HOME_RAD = np.array(
    [[pan, -1.7135, 1.4979, 1.0534, -0.085, -0.01176] for pan in (-1.2363, 1.2363)]
).ravel()

_PALM = 4
_BASE = Rotation.from_quat(BASE_QUAT_WXYZ, scalar_first=True).as_matrix()
_MOUNTS = Rotation.from_quat([link.quat_wxyz for link in LINKS], scalar_first=True).as_matrix()


def link_poses(arm_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Origins (6, ..., 3) and rotations (6, ..., 3, 3) of LINKS in the base's frame.

    `arm_rad` is (..., 6).
    """
    turns = np.zeros((*arm_rad.shape, 3, 3))
    turns[..., 0, 0] = turns[..., 1, 1] = np.cos(arm_rad)
    turns[..., 1, 0], turns[..., 0, 1], turns[..., 2, 2] = np.sin(arm_rad), -np.sin(arm_rad), 1
    origin, rotation = np.zeros((*arm_rad.shape[:-1], 3)), np.eye(3)
    origins, rotations = [], []
    for link, turn in zip(LINKS, np.moveaxis(_MOUNTS @ turns, -3, 0), strict=True):
        origin, rotation = origin + rotation @ link.offset_m, rotation @ turn
        origins.append(origin)
        rotations.append(rotation)
    return np.array(origins), np.array(rotations)


def _pinch_point_m(origins: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    return origins[_PALM] + rotations[_PALM] @ PINCH_POINT_M


def hand_poses(joints_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pinch points (..., 2, 3) and palm rotations (..., 2, 3, 3) in the world, from (..., 12)."""
    origins, rotations = link_poses(joints_rad.reshape(*joints_rad.shape[:-1], 2, 6))
    return BASES_M + _pinch_point_m(origins, rotations) @ _BASE.T, _BASE @ rotations[_PALM]


# Lift, elbow and wrist turn in one vertical plane. Points in it are complex: outward + i upward.
_PAN_AXIS_M = LINKS[0].offset_m[0]
_AT_ZERO = link_poses(np.zeros(6))
_CHAIN = np.vstack([_AT_ZERO[0][1:4], _pinch_point_m(*_AT_ZERO)]) @ [1, 0, 1j]
_UPPER, _LOWER, _HAND = np.diff(_CHAIN)
_PITCH_LIMITS_RAD = np.radians([-10, 125])
_PITCH_SEARCH_RAD = np.radians(np.outer([12, 1.2, 0.12], np.arange(-10, 11)))  # coarse to fine


def reach(tips_m: np.ndarray) -> np.ndarray:
    """Five angles an arm, (..., 2, 5), that put the pinch points at, or nearest to, (..., 2, 3).

    The hand points straight down near the base and leans outward with distance, which keeps the
    elbow away from its singularity. It leans further only where the joint limits demand it.
    """
    forward, left, up = np.moveaxis((tips_m - BASES_M) @ _BASE - (_PAN_AXIS_M, 0, 0), -1, 0)
    radii_m = np.hypot(forward, left)
    points = _PAN_AXIS_M + radii_m + 1j * up - _CHAIN[0]
    preferred_rad = np.radians(np.interp(radii_m, [0.17, 0.42], [90, 25]))
    angles_rad, violation = _bend(points, preferred_rad)
    if (is_awkward := violation > 0).any():
        points, preferred_rad = points[is_awkward, None], preferred_rad[is_awkward, None]
        best_rad = preferred_rad
        for offsets_rad in _PITCH_SEARCH_RAD:
            tried_rad = (best_rad + offsets_rad).clip(*_PITCH_LIMITS_RAD)
            costs = 100 * _bend(points, tried_rad)[1] + abs(tried_rad - preferred_rad)
            best_rad = np.take_along_axis(tried_rad, costs.argmin(1, keepdims=True), 1)
        angles_rad[is_awkward] = _bend(points, best_rad)[0][:, 0]
    pans_rad = np.clip(-np.arctan2(left, forward), *LIMITS_RAD[:, 0])[..., None]
    return np.concatenate([pans_rad, angles_rad, np.zeros_like(pans_rad)], -1)


def _bend(points: np.ndarray, pitches_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lift, elbow and wrist (..., 3) within their limits, and by how much they fall short."""
    wrist = points - _HAND * np.exp(-1j * pitches_rad)
    upper_m, lower_m = abs(_UPPER), abs(_LOWER)
    cosine = (abs(wrist) ** 2 - upper_m**2 - lower_m**2) / (2 * upper_m * lower_m)
    elbow = np.arccos(cosine.clip(-1, 0.97)) + np.angle(_LOWER / _UPPER)
    lift = np.angle((_UPPER + _LOWER * np.exp(-1j * elbow)) / wrist)
    wanted = np.stack([lift, elbow, pitches_rad - lift - elbow], -1)
    allowed = wanted.clip(*LIMITS_RAD[:, 1:4])
    return allowed, abs(wanted - allowed).sum(-1) + (cosine - 0.97).clip(0)
