"""What the simulator's teacher would have done at the frames of an episode, whoever drove it."""

import functools
from collections.abc import Sequence

import numpy as np

from fold_core.arm import JAW_GRIPS_RAD
from fold_core.episode import Episode
from fold_core.knobs import HORIZON
from fold_core.robot import GRIPPERS, JOINTS
from fold_core.success import FoldRule, GarmentState
from fold_sim_bridge.teacher import advise
from fold_trainer.workers import Crew

_FEW_EPISODES = 30  # advised sooner here than workers could start


def can_be_advised(episode: Episode) -> bool:
    return episode.pinching is not None and bool(episode.outcome.thresholds_m)


def advice_for(
    episodes: Sequence[Episode],
    ticks: Sequence[np.ndarray],
    delay_steps: Sequence[np.ndarray],
    rate_hz: float,
    crew: Crew,
) -> list[np.ndarray]:
    """For each episode, `advise_after_delay` at its `ticks`: (n, HORIZON, 12) float32."""
    work = functools.partial(_advise_job, rate_hz)
    jobs = zip(episodes, ticks, delay_steps, strict=True)
    is_many = crew.size > 1 and len(episodes) > _FEW_EPISODES
    return list(crew.in_order(work, jobs) if is_many else map(work, jobs))


def _advise_job(rate_hz: float, job: tuple[Episode, np.ndarray, np.ndarray]) -> np.ndarray:
    return advise_after_delay(*job, rate_hz)


def sample_delays(count: int, max_steps: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Return (count,) delays: uniform from 1 to `max_steps` with chance `share`, and else 0."""
    delay_steps = np.ceil((1 - rng.random(count)) * max_steps).astype(int)
    return np.where(rng.random(count) < share, delay_steps, 0)


def advise_after_delay(
    episode: Episode,
    ticks: np.ndarray,
    delay_steps: np.ndarray,
    rate_hz: float,
    cloth_shifts_m: np.ndarray | None = None,
) -> np.ndarray:
    """Return the (n, HORIZON, 12) float32 chunks to learn from the frames at `ticks`.

    A chunk holds the `delay_steps` commands that were really sent from its tick, and then the
    advice for the state that they led to, with the cloth moved by `cloth_shifts_m` (n, 3).
    """
    assert episode.pinching is not None
    rule = FoldRule(episode.garment_type, np.array(episode.outcome.thresholds_m))
    zeros_rad = np.array(episode.notes.joint_zeros_rad or np.zeros(len(JOINTS)))
    arrivals = ticks + delay_steps
    keypoints_m = episode.keypoints_m[arrivals].astype(float)
    if cloth_shifts_m is not None:
        keypoints_m += cloth_shifts_m[:, None]
    garments = [
        GarmentState(rule, points_m, pinching, zeros_rad)
        for points_m, pinching in zip(keypoints_m, episode.pinching[arrivals], strict=True)
    ]
    # In Isaac a tick is a third of what the data's rate says, and the teacher moves accordingly.
    time_scale = (episode.notes.ticks_per_second or episode.rate_hz) / episode.rate_hz
    chunks_rad = advise(garments, episode.joints_rad[arrivals].astype(float), rate_hz * time_scale)
    for chunk_rad, tick, delay in zip(chunks_rad, ticks, delay_steps, strict=True):
        committed_rad = episode.actions_rad[tick : tick + delay]
        chunk_rad[:] = np.concatenate([committed_rad, chunk_rad[: HORIZON - delay]])
    return chunks_rad.astype(np.float32)


def limit_delays(episode: Episode, ticks: np.ndarray, delay_steps: np.ndarray) -> np.ndarray:
    """Shorten each delay so that it spans only the policy's commands, within the episode.

    The teacher's commands would reveal its advice, and the policy would learn to extrapolate them.
    """
    stops = np.append(np.flatnonzero(episode.intervention | episode.held), len(episode) - 1)
    return np.minimum(delay_steps, stops[np.searchsorted(stops, ticks)] - ticks)


def is_pinch_imminent(chunks_rad: np.ndarray, rate_hz: int) -> np.ndarray:
    """Return (n,) bool: whether a jaw shuts in the first half second of each chunk."""
    is_shut = chunks_rad[:, : rate_hz // 2, GRIPPERS] < JAW_GRIPS_RAD
    return (is_shut[:, 1:] & ~is_shut[:, :-1]).any((1, 2))
