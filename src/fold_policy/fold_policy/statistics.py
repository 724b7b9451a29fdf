"""Normalisation of states and chunks, and the correlation of the noise that chunks start from."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from fold_core.errors import FoldbotError
from fold_core.knobs import HORIZON
from fold_core.robot import JOINTS

_EPS = 1e-6
_SHRINKAGE = 0.5  # of the correlation matrix, towards the identity
# A joint that never moves would otherwise turn its own jitter into a full-scale signal.
MIN_STATE_RANGE_RAD, MIN_ACTION_STD_RAD = 0.2, 0.02


@dataclass(frozen=True)
class Statistics:
    """In the checkpoint's own units. A chunk is modelled as its offset from the current state."""

    state_low: np.ndarray  # (12,)
    state_high: np.ndarray
    offset_mean: np.ndarray  # (HORIZON, 12)
    offset_std: np.ndarray
    correlation_cholesky: np.ndarray  # (360, 360), of step-major flattened chunks

    def __post_init__(self) -> None:
        joints, flat = len(JOINTS), HORIZON * len(JOINTS)
        shapes = [(joints,)] * 2 + [(HORIZON, joints)] * 2 + [(flat, flat)]
        for field, shape in zip(fields(self), shapes, strict=True):
            values = getattr(self, field.name)
            if values.shape != shape or not np.isfinite(values).all():
                raise FoldbotError(f"the statistic {field.name} is not a finite array of {shape}")

    @classmethod
    def fit(cls, states_rad: np.ndarray, chunks_rad: np.ndarray) -> Self:
        """From (n, 12) states and the (n, HORIZON, 12) targets that followed each."""
        low, high = states_rad.min(axis=0).astype(float), states_rad.max(axis=0).astype(float)
        margin = (MIN_STATE_RANGE_RAD - (high - low)).clip(0) / 2
        offsets = chunks_rad.astype(float) - states_rad[:, None]
        mean, std = offsets.mean(axis=0), offsets.std(axis=0).clip(MIN_ACTION_STD_RAD)
        steps = np.arange(HORIZON)
        smooth_mean = np.vander(steps, 2) @ np.polyfit(steps, mean, 1)
        smooth_std = np.stack([_square_root_fit(joint) for joint in std.T], axis=1)
        scores = ((offsets - mean) / std).reshape(len(offsets), -1)
        # A joint below the floor has less than unit variance here; the rest is independent noise.
        correlation = scores.T @ scores / len(scores)
        np.fill_diagonal(correlation, 1 + _EPS)
        cholesky = np.linalg.cholesky(correlation)
        return cls(low - margin, high + margin, smooth_mean, smooth_std, cholesky)

    def normalise_state(self, state: np.ndarray) -> np.ndarray:
        return 2 * (state - self.state_low) / (self.state_high - self.state_low + _EPS) - 1

    def normalise_chunk(self, targets: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The first n steps of chunks, (..., n, 12), given (..., 12) states."""
        steps = targets.shape[-2]
        offsets = targets - state[..., None, :]
        return (offsets - self.offset_mean[:steps]) / (self.offset_std[:steps] + _EPS)

    def restore_chunk(self, normalised: np.ndarray, state: np.ndarray) -> np.ndarray:
        return normalised * (self.offset_std + _EPS) + self.offset_mean + state[..., None, :]

    @cached_property
    def noise_covariance(self) -> np.ndarray:
        correlation = self.correlation_cholesky @ self.correlation_cholesky.T
        return (1 - _SHRINKAGE) * correlation + _SHRINKAGE * np.eye(len(correlation))

    @cached_property
    def noise_cholesky(self) -> np.ndarray:
        return np.linalg.cholesky(self.noise_covariance).astype(np.float32)

    def draw_noise(self, rng: np.random.Generator, *batch: int) -> np.ndarray:
        """Correlated noise of unit variance, (*batch, HORIZON, 12) float32."""
        white = rng.standard_normal((*batch, len(self.noise_cholesky)), np.float32)
        return (white @ self.noise_cholesky.T).reshape(*batch, HORIZON, -1)

    def inpainting_gain(self, anchors: int) -> np.ndarray:
        """How the rest of a flattened chunk is expected to move when its first steps are moved."""
        known = anchors * len(JOINTS)
        among = self.noise_covariance[:known, :known]
        ridge = _EPS * max(1, among.diagonal().mean()) * np.eye(known)
        return np.linalg.solve(among + ridge, self.noise_covariance[:known, known:])


def _square_root_fit(std: np.ndarray) -> np.ndarray:
    """The curve a + b sqrt(step + e), e > 0, of least relative error from (HORIZON,) values."""
    curves = []
    for e in np.geomspace(0.01, 1000, 40):
        root = np.sqrt(np.arange(len(std)) + e)
        curves.append(np.polyval(np.polyfit(root, std, 1, w=1 / std), root))
    return min(curves, key=lambda curve: np.square(curve / std - 1).sum()).clip(MIN_ACTION_STD_RAD)
