"""Changes the pace of recorded motion."""

import functools
import math
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from fold_core.episode import Episode
from fold_core.knobs import HORIZON

REAL_RATE_HZ, _REAL_STRETCH = 20, 4 / 3


def frames_needed(speed: float) -> int:
    return math.ceil(HORIZON * speed) + 1


def _spline_at(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    if len(rows) == 1:
        return rows.repeat(len(positions), axis=0)
    return CubicSpline(np.arange(len(rows)), rows, bc_type="natural")(positions)


@functools.cache
def _speed_matrix(speed: float, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """A spline is linear in its data, so one (HORIZON, frames) matrix serves every chunk."""
    positions = np.minimum(np.arange(HORIZON) * speed, frames - 1)
    return _spline_at(np.eye(frames), positions).round(12), positions


def at_speed(
    actions: np.ndarray, real_frames: np.ndarray, speed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Chunks (n, HORIZON, joints) that go `speed` frames a step, and which steps are real.

    Of each of the (n, frames, joints) actions, the first `real_frames` are not padding.
    """
    matrix, positions = _speed_matrix(speed, actions.shape[1])
    return matrix @ actions, positions < real_frames[:, None]


def real_grid(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(T, n) simulated rows, a third more finely, and the nearest old row to each."""
    positions = np.linspace(0, 1, round((len(rows) - 1) * _REAL_STRETCH) + 1) * (len(rows) - 1)
    return _spline_at(rows, positions), np.rint(positions).astype(int)


def in_real_format(episode: Episode) -> Episode:
    """A simulated episode as the challenge's real rig would have it: 20 Hz, the top view 16:9."""
    joints_rad, nearest = real_grid(episode.joints_rad)
    frames = []
    for top, *wrists in episode.frames:
        margin = (len(top) - top.shape[1] * 9 // 16) // 2
        frames.append([top[max(0, margin) : len(top) - margin][::-1, ::-1], *wrists])
    kept = ("intervention", "held", "keypoints_m", "predictions")
    return replace(
        episode,
        rate_hz=REAL_RATE_HZ,
        frames=[frames[index] for index in nearest],
        joints_rad=joints_rad,
        actions_rad=real_grid(episode.actions_rad)[0],
        pinching=None if episode.pinching is None else episode.pinching[nearest],
        **{name: getattr(episode, name)[nearest] for name in kept},
    )
