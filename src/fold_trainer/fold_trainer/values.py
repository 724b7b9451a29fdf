"""From the predictions logged during one attempt to its advantage at each frame."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from fold_core.garments import GarmentType

GAMMA, LAMBDA = 0.999, 0.99
_DECAY = GAMMA * LAMBDA
_PULL, _TAIL_FRAMES = 0.2, 30
_COMPLETION_WEIGHT = 0.5
_PAST_CHECKPOINT = 0.4  # of running reward


@dataclass(frozen=True)
class Trial:
    """A stretch that the policy drove, up to a known outcome. A takeover counts as a failure."""

    garment: str
    garment_type: GarmentType
    success: bool
    reward: np.ndarray  # (T,), adding up to `success`
    predictions: np.ndarray  # (T, 2) success and completion, or NaN
    reached_checkpoint: bool
    is_fresh: bool = True
    share: float = 1.0
    margin: float | None = None  # of a simulated success
    segment_only: bool = False

    @property
    def checkpoint_frame(self) -> int | None:
        past = self.reward.cumsum() > _PAST_CHECKPOINT
        return int(past.argmax()) if past.any() else None

    def logged(self, column: int) -> np.ndarray | None:
        """One head's predictions. The frames before the first get that one."""
        values = self.predictions[:, column].astype(float)
        is_known = np.isfinite(values)
        return np.where(is_known, values, values[is_known.argmax()]) if is_known.any() else None


def smoothed(raw: np.ndarray, pull: float = _PULL) -> np.ndarray:
    return lfilter([pull], [1, pull - 1], raw, zi=[(1 - pull) * raw[0]])[0]


def tail_corrected(values: np.ndarray, outcome: float, frames: int = _TAIL_FRAMES) -> np.ndarray:
    """Successes stop at once while near misses linger, so the head under-rates the last frames."""
    if len(values) <= frames + 1:
        return values
    kept = len(values) - frames
    return np.r_[values[:kept], np.linspace(values[kept - 1], outcome, frames + 1)[1:]]


def value(reward: np.ndarray, success: np.ndarray) -> np.ndarray:
    """What is still to be earned, by the estimate `success`."""
    return success - (reward.cumsum() - reward)


def estimate(raw: np.ndarray, outcome: float) -> np.ndarray:
    """The chance of success that values are made from."""
    return tail_corrected(smoothed(raw), outcome)


def gae(
    reward: np.ndarray | float, worth: np.ndarray, gamma: float = GAMMA, lam: float = LAMBDA
) -> np.ndarray:
    """(T,), from the worth of each state and of the one after the last, (T + 1,)."""
    errors = reward + gamma * worth[1:] - worth[:-1]
    return lfilter([1], [1, -gamma * lam], errors[::-1])[::-1]


def success_gae(
    reward: np.ndarray, success: np.ndarray, damping: float, **discounts: float
) -> np.ndarray:
    """Undamped, the value would cancel the checkpoints' rewards."""
    return gae(reward, damping * np.append(value(reward, success), 0), **discounts)


def completion_gae(
    completion: np.ndarray, outcome: float, weight: float = _COMPLETION_WEIGHT, **discounts: float
) -> np.ndarray:
    return gae(0, weight * np.append(smoothed(completion), outcome), **discounts)


def segment_advantage(trial: Trial, whole: float, before: float, after: float) -> np.ndarray:
    """From outcomes alone, given the usual return: in all, and each side of the checkpoint."""

    def spread(surplus: float, frames: int) -> np.ndarray:
        return np.full(frames, surplus * (1 - _DECAY**frames) / ((1 - _DECAY) * frames))

    reward, frame = trial.reward, trial.checkpoint_frame
    if not frame or frame == len(reward) - 1:
        return spread(trial.success - whole, len(reward))
    first, rest = np.split(reward, [frame + 1])
    return np.r_[spread(first.sum() - before, len(first)), spread(rest.sum() - after, len(rest))]


def fitted_damping(trials: Iterable[Trial]) -> float | None:
    """The CUPED coefficient. It skips the tail correction, which would leak the outcome."""
    pairs = [
        (value(trial.reward, smoothed(success)), value(trial.reward, np.array(trial.success)))
        for trial in trials
        if trial.is_fresh and (success := trial.logged(0)) is not None
    ]
    if len(pairs) < 2:
        return None
    (variance, covariance), _ = np.cov(np.hstack(pairs))
    return float(np.clip(covariance / variance, 0, 1)) if variance > 1e-12 else None
