"""Cuts an episode into the stretches that say something about the policy."""

from collections.abc import Iterator

import numpy as np

from fold_core.episode import Episode, Strategy
from fold_core.success import FoldRule
from fold_trainer import rewards
from fold_trainer.values import Trial


def checks_of(episode: Episode) -> rewards.Checks | None:
    """None without a simulator's keypoints."""
    thresholds_m = np.array(episode.outcome.thresholds_m)
    if not len(thresholds_m) or not np.isfinite(episode.keypoints_m).all():
        return None
    return rewards.check(FoldRule(episode.garment_type, thresholds_m), episode.keypoints_m)


def mark_takeovers(episode: Episode) -> np.ndarray:
    """(T,) bool: the operator's ticks, and the hand-over ticks that lead up to them.

    The policy loses control when the hand-over begins, however long that then lasts.
    """
    controlled_ticks = np.flatnonzero(episode.intervention | ~episode.held)
    next_index = np.searchsorted(controlled_ticks, np.arange(len(episode)))
    return np.append(episode.intervention[controlled_ticks], False)[next_index]


def trials_of(episode: Episode) -> Iterator[tuple[slice, Trial]]:
    """Each with its ticks. An attempt at a station uses no keypoints, even where there are some."""
    strategy, success = episode.notes.strategy, episode.outcome.success
    if strategy is Strategy.CORRECTION:
        return
    edges = np.flatnonzero(np.diff(~mark_takeovers(episode), prepend=False, append=False))
    checks = None if strategy is Strategy.STATION else checks_of(episode)
    for start, stop in edges.reshape(-1, 2).tolist():
        ticks, was_taken_over = slice(start, stop), stop < len(episode)
        if episode.held[ticks].all() or (success is None and not was_taken_over):
            continue
        won = bool(success) and not was_taken_over
        reward, reached, margin = np.zeros(stop - start), won, None
        if checks:
            own = rewards.Checks(checks.passed[ticks], checks.ratios[ticks])
            reward = rewards.earned_reward(episode.garment_type, own)
            reached |= bool(rewards.checkpoint_held(episode.garment_type, own).any())
            official = own.ratios[-1, : len(episode.outcome.thresholds_m)]
            margin = rewards.margin(episode.garment_type, official) if won else None
        yield (
            ticks,
            Trial(
                garment=episode.garment_type.value if checks is None else episode.garment,
                garment_type=episode.garment_type,
                success=won,
                reward=rewards.settled(reward, won),
                predictions=episode.predictions[ticks],
                reached_checkpoint=reached,
                is_fresh=strategy.is_fresh,
                margin=margin,
            ),
        )
