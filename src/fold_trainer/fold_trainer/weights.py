"""How often each source and each frame is drawn, and the weights that undo that for the heads."""

from collections.abc import Mapping, Sequence

import numpy as np

from fold_core.units import Units
from fold_trainer.advantages import CLIP

_IDLE_MOTION, _IDLE_SPREADS, _IDLE_NEAR = 3.0, 3.0, 5.0  # in LeRobot's degrees
_LEADING_IDLE_FRAMES = 5
_MOST_DEBIAS = 2.0


def awr_priority(advantage: np.ndarray, clip: float = CLIP) -> np.ndarray:
    return np.exp(advantage.clip(-clip, clip))


def failure_priority(success_rate: float) -> float:
    """Demonstrations count most where the policy fails most."""
    return float(np.exp(3 * max(1 - success_rate, 0.01)))


def crowding(episodes_by_garment: Mapping[str, int], garment: str) -> float:
    """Divides the priority of corrections, so that a much-corrected garment cannot take over."""
    counts = episodes_by_garment
    return max(counts[garment], sum(counts.values()) / len(counts))


def importance(probability: np.ndarray, episode_frames: np.ndarray) -> np.ndarray:
    """Undoes the priorities of one source's frames, and makes each episode count alike."""
    drawn = len(probability) * probability * episode_frames
    return np.divide(1, drawn, out=np.zeros_like(drawn), where=drawn > 0)


def source_masses(
    frames: Sequence[int],
    shares: Sequence[float],
    buckets: Sequence[str],
    bucket_shares: Mapping[str, float],
) -> np.ndarray:
    """With buckets, the fullest for its share keeps its size, and the others are scaled up."""
    sizes = np.array(frames)
    masses = np.floor(sizes * np.array(shares)).clip(1, sizes.clip(1))
    if not bucket_shares:
        return masses
    totals = {name: masses[np.array(buckets) == name].sum() for name in buckets}
    scale = max(total / bucket_shares[name] for name, total in totals.items())
    return np.rint(masses * [scale * bucket_shares[name] / totals[name] for name in buckets])


def aged_share(share: float, versions: int, decay: float, least: float) -> float:
    """The share of rollouts after so many newer policies, or 0 once it falls below `least`."""
    for _ in range(versions):
        if (share := round(share * decay, 4)) < least:
            return 0
    return share


def intervention_weights(
    by_operator: np.ndarray, window_ticks: float, operator: float, policy: float, doomed: float
) -> np.ndarray:
    """(T,). The policy's frames fade to `doomed` as a takeover draws near."""
    ticks, takeovers = np.arange(len(by_operator)), np.flatnonzero(by_operator)
    ticks_left = np.append(takeovers, np.inf)[np.searchsorted(takeovers, ticks)] - ticks
    faded = doomed + (policy - doomed) * np.minimum(ticks_left / window_ticks, 1)
    return np.where(by_operator, operator, faded)


def idle_weights(
    joints_rad: Sequence[np.ndarray], actions_rad: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """For each of a source's episodes, (T,): less wherever the arms rest at their usual start."""
    states, actions = (
        [Units.DEGREES.from_radians(each) for each in rad] for rad in (joints_rad, actions_rad)
    )
    firsts = np.array([state[0] for state in states])
    rest, room = firsts.mean(axis=0), np.maximum(_IDLE_SPREADS * firsts.std(axis=0), _IDLE_NEAR)
    weights = []
    for state, action in zip(states, actions, strict=True):
        idle = (abs(action - state).mean(axis=1) < _IDLE_MOTION) & (abs(state - rest) < room).all(
            axis=1
        )
        leading, trailing = (
            np.logical_and.accumulate(idle),
            np.logical_and.accumulate(idle[::-1])[::-1],
        )
        waiting = leading & (leading.sum() >= _LEADING_IDLE_FRAMES)
        weights.append(np.select([trailing, waiting, idle], [0.3, 0, 0.2], 1))
    return weights


def debias(rate: float, met_mass: float, missed_mass: float) -> float:
    """The factor on trials that met a mark, so that they make up its true rate in a head's loss."""
    if met_mass == 0 or rate == 1:
        return _MOST_DEBIAS
    if missed_mass == 0 or rate == 0:
        return 1.0
    return min(_MOST_DEBIAS, rate * missed_mass / ((1 - rate) * met_mass))
