"""Turns a played episode into one training sample for each tick."""

from dataclasses import replace

import numpy as np

from fold_core.episode import Episode, unknown
from fold_core.knobs import HORIZON
from fold_core.success import MAX_STEPS
from fold_policy.committed import encode_committed
from fold_policy.statistics import Statistics
from fold_sim_bridge.embedded.export import Arrays
from fold_trainer.advice import advise_after_delay, is_pinch_imminent, limit_delays, sample_delays
from fold_trainer.distill.settings import Settings
from fold_trainer.targets import scene_targets
from fold_trainer.trials import trials_of

TARGET_PREFIX = "target/"


def label_episode(
    episode: Episode,
    geometry: Arrays,
    statistics: Statistics,
    settings: Settings,
    rng: np.random.Generator,
) -> Arrays:
    """Return columns with a row for each tick. `geometry` has the episode's exported scenes."""
    ticks = np.arange(len(episode))
    delay_steps = sample_delays(len(ticks), settings.max_committed_steps, settings.delay_share, rng)
    delay_steps = limit_delays(episode, ticks, delay_steps)
    is_advised = episode.intervention | (rng.random(len(ticks)) >= settings.own_action_share)
    shifts_m = _sample_cloth_shifts(episode, delay_steps, settings.cloth_shift_m, rng)
    shifts_m[~is_advised] = 0
    chunks_rad = advise_after_delay(episode, ticks, delay_steps, episode.rate_hz, shifts_m)
    played_ticks = np.minimum(ticks[~is_advised, None] + np.arange(HORIZON), ticks[-1])
    chunks_rad[~is_advised] = episode.actions_rad[played_ticks]
    actions = statistics.normalise_chunk(chunks_rad, episode.joints_rad)
    targets = scene_targets(replace(episode, keypoints_m=episode.keypoints_m + shifts_m[:, None]))
    targets |= _compute_outcome_targets(episode, ~is_advised)
    is_emphasised = is_pinch_imminent(chunks_rad, episode.rate_hz)
    floats = geometry | {
        "vertices": geometry["vertices"] + shifts_m[:, None],
        "state": statistics.normalise_state(episode.joints_rad),
        "actions": actions,
        "committed": encode_committed(actions, delay_steps, settings.max_committed_steps),
        "weight": np.where(is_emphasised, settings.pinch_emphasis, 1),
        **{TARGET_PREFIX + name: values for name, values in targets.items()},
    }
    return {name: np.ascontiguousarray(values, np.float32) for name, values in floats.items()} | {
        "garment": np.full(len(ticks), episode.garment_type.id),
        "is_advised": is_advised,
    }


def _sample_cloth_shifts(
    episode: Episode, delay_steps: np.ndarray, deviation_m: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (T, 3) level shifts. They give new near misses of a pinch at no cost in physics."""
    assert episode.pinching is not None
    ticks = np.arange(len(episode))
    pinch_counts = np.r_[0, episode.pinching.any(axis=1).cumsum()]
    is_free = pinch_counts[ticks + delay_steps + 1] == pinch_counts[ticks]
    is_shifted = is_free & (rng.random(len(ticks)) < 0.5)
    shifts_m = rng.normal(0, (deviation_m, deviation_m, 0), (len(ticks), 3))
    return np.where(is_shifted[:, None], shifts_m, 0)


def _compute_outcome_targets(episode: Episode, is_known: np.ndarray) -> Arrays:
    """Each is (T, 1), and NaN except where `is_known`."""
    success, checkpoint = unknown(2, len(episode))
    for span, trial in trials_of(episode):
        success[span] = trial.success
        checkpoint[span] = trial.reached_checkpoint
    ticks_left = np.arange(len(episode))[::-1]
    time_to_complete = success * (1 - ticks_left / MAX_STEPS).clip(0)
    targets = {"success": success, "checkpoint": checkpoint, "ttc": time_to_complete}
    return {name: np.where(is_known, values, np.nan)[:, None] for name, values in targets.items()}
