"""The dense reward of one episode, from the success conditions at every frame."""

from typing import NamedTuple

import numpy as np

from fold_core.garments import GarmentType
from fold_core.success import CONDITIONS, FoldRule

# The conditions that make the first checkpoint. Shorts have none but success itself.
_CHECKPOINT = {
    GarmentType.TOP_LONG: [1, 3, 4],
    GarmentType.TOP_SHORT: [1, 3, 4],
    GarmentType.PANT_LONG: [4, 5, 6],
    GarmentType.PANT_SHORT: [0, 1, 2, 3],
}
_CUFFS = 1
_LEG_TO_LEG_SHARE = 20 / 30  # of the waist-to-cuff threshold
_TOLERANCE = 1e-9


class Checks(NamedTuple):
    passed: np.ndarray  # (T, conditions) bool
    ratios: np.ndarray  # (T, conditions) distance over threshold; NaN on a frame with no check


def check(rule: FoldRule, keypoints_m: np.ndarray) -> Checks:
    """Long pants get the paper's three further conditions, which shape reward but never success."""
    passed, ratios = rule.passed(keypoints_m), rule.ratios(keypoints_m)
    if rule.garment_type is not GarmentType.PANT_LONG:
        return Checks(passed, ratios)
    across_m = np.linalg.norm(keypoints_m[:, ::2] - keypoints_m[:, 1::2], axis=-1)
    extra = across_m / (_LEG_TO_LEG_SHARE * rule.thresholds_m[0])
    granted = passed.all(axis=1, keepdims=True)
    return Checks(np.hstack([passed, (extra < 1) | granted]), np.hstack([ratios, extra]))


def checkpoint_held(garment_type: GarmentType, checks: Checks) -> np.ndarray:
    """(T,) bool. A frame with no check keeps the state of the one before."""
    holds = checks.passed[:, _CHECKPOINT[garment_type]].all(axis=1)
    checked = np.where(np.isnan(checks.ratios[:, 0]), -1, np.arange(len(holds)))
    return np.append(holds, False)[np.maximum.accumulate(checked)]


def earned_reward(garment_type: GarmentType, checks: Checks) -> np.ndarray:
    """(T,), before the outcome is known."""
    held = checkpoint_held(garment_type, checks)
    reward = np.diff(held.astype(float), prepend=0)
    if garment_type is GarmentType.PANT_SHORT:
        return reward
    reward /= 2
    if garment_type.is_top and held.any():  # pay for the first checkpoint as the cuffs close in
        reached = held.argmax()
        frames = np.flatnonzero(~np.isnan(checks.ratios[: reached + 1, _CUFFS]))
        gaps = checks.ratios[frames, _CUFFS]
        if gaps[0] > gaps[-1] + 1e-6:
            progress = (gaps[0] - np.minimum.accumulate(gaps)) / (gaps[0] - gaps[-1])
            reward[frames] = np.diff(progress.clip(0, 1), prepend=0) / 2
    if (whole := checks.passed.all(axis=1)).any():
        reward[whole.argmax()] += 0.5
    return reward


def settled(reward: np.ndarray, success: bool) -> np.ndarray:
    """Make it add up to the outcome. A failure pays back evenly, from its peak onwards."""
    reward, running = reward.copy(), reward.cumsum()
    if abs(excess := running[-1] - success) > _TOLERANCE:
        peaks = np.flatnonzero((reward > 0) & (running >= running.max() - _TOLERANCE))
        first = (
            len(reward) - 1 if success or not len(peaks) else min(peaks[-1] + 1, len(reward) - 1)
        )
        reward[first:] -= excess / (len(reward) - first)
    return reward


def margin(garment_type: GarmentType, ratios: np.ndarray) -> float:
    """How clearly one frame passes its tightest condition. A ratio of 0 has no threshold."""
    is_near = [condition.near for condition in CONDITIONS[garment_type]]
    is_near += [True] * (len(ratios) - len(is_near))
    return float(np.where(is_near, 1 - ratios, ratios - 1)[ratios != 0].min())
