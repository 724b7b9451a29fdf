"""One source, loaded: all about its training frames that does not depend on the other sources."""

from collections.abc import Sequence

import numpy as np

from fold_core.arm import JAW_GRIPS_RAD
from fold_core.episode import Episode, Strategy
from fold_core.errors import FoldbotError
from fold_core.garments import GarmentType
from fold_core.robot import GRIPPERS
from fold_trainer.advice import (
    advice_for,
    can_be_advised,
    is_pinch_imminent,
    limit_delays,
    sample_delays,
)
from fold_trainer.frames import Reel, cache
from fold_trainer.recipe import Recipe, Source
from fold_trainer.targets import scene_targets
from fold_trainer.trials import trials_of
from fold_trainer.weights import idle_weights
from fold_trainer.workers import Crew

type Columns = dict[str, np.ndarray]

_GRASP_FROM_FRAME = 10


def joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def trained_ticks(episode: Episode, source: Source, stride: int) -> np.ndarray:
    every = episode.notes.film_every
    is_used = ~episode.held & (np.arange(len(episode)) % every == 0)
    if episode.notes.strategy is Strategy.CORRECTION:
        is_used = is_used & episode.intervention
    if source.skip_long_pants_grasp and episode.garment_type is GarmentType.PANT_LONG:
        is_used[_GRASP_FROM_FRAME : round(len(episode) / 2)] = False
    return np.flatnonzero(is_used)[:: max(1, stride // every)]


class Corpus:
    def __init__(
        self,
        source: Source,
        episodes: Sequence[Episode],
        recipe: Recipe,
        image_size: tuple[int, int],
        rate_hz: int,
        crew: Crew,
    ) -> None:
        """`rate_hz` is the policy's. Chunks are resampled to it."""
        if any(episode.outcome.garment_type is None for episode in episodes):
            raise FoldbotError(
                f"{source.path} does not say which type of garment it folds: add --garment TYPE, "
                "or garment_type to its mapping"
            )
        if source.advised and not all(map(can_be_advised, episodes)):
            raise FoldbotError(
                f"{source.path} cannot be advised: the teacher needs the keypoints and pinches "
                "that `collect` and the flywheel record"
            )
        self.source, self.episodes = source, episodes
        self.ticks = [trained_ticks(episode, source, recipe.frame_stride) for episode in episodes]
        if not sum(map(len, self.ticks)):
            raise FoldbotError(f"{source.path} holds no frame to train on")
        self.reels = [Reel(*each, image_size) for each in zip(episodes, self.ticks, strict=True)]
        cache(self.reels, crew)
        self.trials = [[] if source.advised else list(trials_of(episode)) for episode in episodes]
        discounts = [np.ones(len(episode)) for episode in episodes]
        if source.discount_idle:
            discounts = idle_weights(
                [e.joints_rad for e in episodes], [e.actions_rad for e in episodes]
            )
        delays = [
            _choose_delays(episode, ticks, source, recipe, rate_hz)
            for episode, ticks in zip(episodes, self.ticks, strict=True)
        ]
        advice = []
        if source.advised:
            advice = advice_for(episodes, self.ticks, delays, rate_hz / source.speed, crew)
        columns, targets = [], []
        for index, (episode, ticks) in enumerate(zip(episodes, self.ticks, strict=True)):
            speed = source.speed * episode.rate_hz / rate_hz
            if source.advised:
                is_pinching_soon = is_pinch_imminent(advice[index], rate_hz)
            else:
                is_pinching_soon = _before_pinch(episode)[ticks]
            emphasis = discounts[index][ticks] * np.where(
                is_pinching_soon, recipe.pinch_emphasis, 1
            )
            own = {"speed": np.full(len(ticks), speed), "emphasis": emphasis}
            own["delay_steps"] = delays[index]
            columns.append(_columns(episode, ticks) | own)
            targets.append({k: v[ticks] for k, v in scene_targets(episode, speed).items()})
        self.columns, self.targets = joined(columns), joined(targets)
        self.advice_rad = np.concatenate(advice) if advice else None  # (frames, HORIZON, 12)

    def __len__(self) -> int:
        return len(self.columns["tick"])


def _choose_delays(
    episode: Episode, ticks: np.ndarray, source: Source, recipe: Recipe, rate_hz: int
) -> np.ndarray:
    """Return how many leading steps of each frame's chunk the network receives as committed."""
    rng = np.random.default_rng([recipe.seed, episode.outcome.seed, len(episode)])
    max_steps = recipe.architecture.max_committed_steps
    delay_steps = sample_delays(len(ticks), max_steps, recipe.delay_share, rng)
    if not source.advised:
        return delay_steps
    if source.speed * episode.rate_hz != rate_hz:  # recorded commands are not steps of the chunk
        return np.zeros_like(delay_steps)
    return limit_delays(episode, ticks, delay_steps)


def _before_pinch(episode: Episode) -> np.ndarray:
    """(T,) bool: in the second before the operator shuts a jaw."""
    is_shut, ticks = episode.actions_rad[:, GRIPPERS] < JAW_GRIPS_RAD, np.arange(len(episode))
    pinches = np.flatnonzero((is_shut[1:] & ~is_shut[:-1]).any(axis=1))
    ticks_left = np.append(pinches, np.inf)[np.searchsorted(pinches, ticks)] - ticks
    return (ticks_left < episode.rate_hz) & episode.intervention


def _columns(episode: Episode, ticks: np.ndarray) -> Columns:
    # A chunk ends where its driver stopped: at a hand-over, at a gap, or with the episode.
    driver = np.where(episode.held, 2, episode.intervention)
    ends = np.flatnonzero(np.diff(driver, append=-1))
    return {
        "joints_rad": episode.joints_rad[ticks],
        "tick": ticks,
        "last_tick": ends[np.searchsorted(ends, ticks)],
        "garment": np.full(len(ticks), episode.garment_type.id),
        "frame": np.arange(len(ticks)),  # in the episode's file of frames
        "episode_frames": np.full(len(ticks), len(ticks)),
    }
