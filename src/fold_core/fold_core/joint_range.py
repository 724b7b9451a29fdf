"""Catches recorded joint angles that an SO-101 cannot have had."""

from dataclasses import replace

import numpy as np

from fold_core.arm import LIMITS_RAD
from fold_core.episode import Episode, Gap
from fold_core.errors import FoldbotError
from fold_core.robot import JOINTS
from fold_core.units import Units

# For calibration error, a leader arm's wider travel, and a wrist roll that turns a full circle.
_MARGIN_RAD = 0.5
_MAX_GLITCH_FRACTION = 0.01
_MAX_GLITCH_ROWS = 2  # in an episode too short for the fraction


def check_joint_range(episode: Episode, source: object, *, is_ours: bool) -> Episode:
    """Return `episode` with each impossible row held, filled from a valid row and noted as a gap.

    More than a few such rows mean other units or zeros, so the episode is refused, unless foldbot
    itself recorded it (`is_ours`).
    """
    angles_rad = np.stack([episode.joints_rad, episode.actions_rad], axis=1)  # (T, 2, 12)
    is_possible = (angles_rad >= LIMITS_RAD[0] - _MARGIN_RAD) & (
        angles_rad <= LIMITS_RAD[1] + _MARGIN_RAD
    )
    is_valid = is_possible.all(axis=(1, 2))
    if is_valid.all():
        return episode
    max_invalid_count = max(_MAX_GLITCH_ROWS, _MAX_GLITCH_FRACTION * len(episode))
    invalid_count = np.count_nonzero(~is_valid)
    if not is_valid.any() or (invalid_count > max_invalid_count and not is_ours):
        raise FoldbotError(
            f"{source} has impossible angles in {invalid_count} of {len(episode)} rows: "
            f"{_describe_angle(angles_rad, is_possible)}. If it is in degrees, say "
            "`units: degrees` in a mapping; otherwise check its joint names and zero positions"
        )
    edges = np.flatnonzero(np.diff(is_valid, prepend=True, append=True))
    gaps = [
        Gap(
            topic="joint angles",
            start_s=start / episode.rate_hz,
            duration_s=(end - start) / episode.rate_hz,
            cause=_describe_angle(angles_rad[start:end], is_possible[start:end]),
        )
        for start, end in edges.reshape(-1, 2)
    ]
    rows = np.maximum.accumulate(np.where(is_valid, np.arange(len(episode)), is_valid.argmax()))
    return replace(
        episode,
        joints_rad=episode.joints_rad[rows],
        actions_rad=episode.actions_rad[rows],
        held=episode.held | ~is_valid,
        notes=episode.notes.model_copy(update={"gaps": [*episode.notes.gaps, *gaps]}),
    )


def check_mapped_units(joints_rad: np.ndarray, units: Units | None, source: object) -> None:
    """Refuse (T, 12) radians that a mapping declared to be degrees, which shrinks every motion."""
    if units is Units.DEGREES and abs(units.from_radians(joints_rad)).max() <= np.pi:
        raise FoldbotError(
            f"{source} is mapped with `units: degrees`, but none of its joint values exceeds 3.14, "
            "so they are radians. Give it a foldbot_mapping.yaml of its own with `units: radians`"
        )


def _describe_angle(angles_rad: np.ndarray, is_possible: np.ndarray) -> str:
    row, column, joint = np.argwhere(~is_possible)[0]
    low_rad, high_rad = LIMITS_RAD[:, joint]
    return (
        f"the {('state', 'action')[column]} of {JOINTS[joint]} is "
        f"{angles_rad[row, column, joint]:.2f} rad, and its range is "
        f"{low_rad:.2f} to {high_rad:.2f}"
    )
