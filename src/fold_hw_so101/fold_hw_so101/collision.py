"""Limits a step of both arms so that they stay off the table and apart from each other.

Each arm is approximated by spheres along its links. The moving jaw is left out, so a gripper can
always open: its force is limited separately.
"""

import math

import numpy as np

from fold_core.arm import LINKS, Vector, link_poses
from fold_core.robot import SIDES
from fold_hw_so101.rig import Geometry

# (link, start, end, radius) in metres, in the link's frame.
_CAPSULES: tuple[tuple[str, Vector, Vector, float], ...] = (
    ("upper_arm", (0, 0, 0.018), (-0.113, -0.014, 0.018), 0.022),
    ("lower_arm", (0, 0, 0.018), (-0.135, 0.005, 0.018), 0.022),
    ("palm", (0, 0, 0.06), (0, 0, -0.025), 0.026),
    ("palm", (-0.006, 0, -0.05), (-0.006, 0, -0.094), 0.01),
)
_SPHERES_PER_CAPSULE = 7
_LINK_NAMES = [link.name for link in LINKS]
_LINK_INDICES = np.repeat([_LINK_NAMES.index(link) for link, *_ in _CAPSULES], _SPHERES_PER_CAPSULE)
_CENTRES_M = np.vstack(
    [np.linspace(start, end, _SPHERES_PER_CAPSULE) for _, start, end, _ in _CAPSULES]
)
_RADII_M = np.repeat([radius for *_, radius in _CAPSULES], _SPHERES_PER_CAPSULE)
# A fingertip moves about 1 cm between samples, so two fingers cannot pass through each other.
_SAMPLE_SPACING_RAD = 0.02
_ROUNDING_M = 1e-9


def compute_clearances_m(geometry: Geometry, joints_rad: np.ndarray) -> np.ndarray:
    """Return the clearances (n, 3) of poses (n, 12): left arm to table, right arm to table, and
    arm to arm. A negative clearance is a penetration depth.
    """
    origins_m, rotations = link_poses(joints_rad.reshape(-1, len(SIDES), len(LINKS)))
    offsets_m = np.einsum("snaij,sj->snai", rotations[_LINK_INDICES], _CENTRES_M)
    left_m, right_m = (origins_m[_LINK_INDICES] + offsets_m).transpose(2, 1, 0, 3)
    left_m[..., 1] += geometry.base_spacing_m  # in a base's frame, y points left
    table_m = [
        (centres_m[..., 2] - _RADII_M).min(axis=1) - geometry.table_height_m
        for centres_m in (left_m, right_m)
    ]
    distances_m = np.linalg.norm(left_m[:, :, None] - right_m[:, None], axis=-1)
    arm_to_arm_m = (distances_m - _RADII_M[:, None] - _RADII_M).min(axis=(1, 2))
    return np.column_stack([*table_m, arm_to_arm_m])


def find_collision(geometry: Geometry, joints_rad: np.ndarray) -> str | None:
    """Describe the limit that the pose (12,) exceeds, if there is one."""
    [margins_m] = _compute_margins_m(geometry, joints_rad[None])
    return _describe_limit(geometry, int(margins_m.argmin())) if margins_m.min() < 0 else None


def limit_step(
    geometry: Geometry, start_rad: np.ndarray, end_rad: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """Return the last permitted pose on the line from `start_rad` to `end_rad`, both (12,), and
    a description of the limit if that is not `end_rad`.

    Arms that start beyond a limit may move in any way that does not exceed it further.
    """
    sample_count = math.ceil(abs(end_rad - start_rad).max() / _SAMPLE_SPACING_RAD) + 1
    poses_rad = np.linspace(start_rad, end_rad, sample_count)
    margins_m = _compute_margins_m(geometry, poses_rad)
    violations = np.argwhere(margins_m < np.minimum(margins_m[0], 0) - _ROUNDING_M)
    if not len(violations):
        return end_rad, None
    sample_index, limit_index = violations[0]
    return poses_rad[sample_index - 1], _describe_limit(geometry, limit_index)


def _compute_margins_m(geometry: Geometry, joints_rad: np.ndarray) -> np.ndarray:
    tolerances_m = [geometry.table_tolerance_m] * len(SIDES) + [geometry.arm_tolerance_m]
    return compute_clearances_m(geometry, joints_rad) + tolerances_m


def _describe_limit(geometry: Geometry, limit_index: int) -> str:
    if limit_index < len(SIDES):
        return (
            f"the {SIDES[limit_index]} arm would press into the table (the rig file's geometry has "
            f"table_height_m={geometry.table_height_m:g} and "
            f"table_tolerance_m={geometry.table_tolerance_m:g})"
        )
    return (
        "the arms would collide (the rig file's geometry has "
        f"base_spacing_m={geometry.base_spacing_m:g} and "
        f"arm_tolerance_m={geometry.arm_tolerance_m:g})"
    )
