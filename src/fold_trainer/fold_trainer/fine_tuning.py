"""Fine-tuning that keeps a checkpoint's skills: a low rate, a short schedule and rehearsal."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fold_core.episode import Episode, Strategy
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES
from fold_policy.card import CARD_FILE, Card
from fold_trainer.collect import collect
from fold_trainer.dataset import Dataset
from fold_trainer.player import Match
from fold_trainer.recipe import FineTuning, Recipe, Source

_RATE_FRACTION = 0.1  # of the preset's peak learning rate
_WARM_UP_STEPS = 40  # a run on a few bags ends before the rate reaches its peak
_MAX_BATCH = 64
_STEPS_PER_ROOT_SECOND = 14  # 40 steps for one 8 s episode, 400 for a hundred
_MIN_SAMPLES_TO_COMPILE = 30_000  # compilation takes about two minutes
_FIRST_REHEARSAL_SEED = 700_000  # below the benchmark's seeds
_REHEARSAL_LEVELS = ("standard", "hard")
_REHEARSAL_BUCKET = "rehearsal"
_log = logging.getLogger(__name__)


def make_fine_tuning_recipe(preset: Recipe) -> Recipe:
    batch = min(preset.batch, _MAX_BATCH)
    changes = {
        "fine_tune": {},
        "batch": batch,
        "micro_batch": min(preset.micro_batch, batch // preset.cpu_processes),
        "optimiser": {
            "rate": _RATE_FRACTION * preset.optimiser.rate,
            "warm_up_steps": _WARM_UP_STEPS,
            "decay": "linear",
            "final_rate_share": 0,
            "muon_decay": 0,  # it would shrink the weights of skills that get no gradient
            "ema": 0.95,
        },
    }
    return preset.updated(changes, "fine-tuning")


def compute_step_count(recipe: Recipe, episodes: Sequence[Episode]) -> int:
    """Return `recipe.steps`, or fewer with `fine_tune.scale_steps`: 14 sqrt(seconds of data)."""
    if not (recipe.fine_tune and recipe.fine_tune.scale_steps):
        return recipe.steps
    duration_s = sum(np.count_nonzero(~episode.held) / episode.rate_hz for episode in episodes)
    return min(recipe.steps, max(1, round(_STEPS_PER_ROOT_SECOND * math.sqrt(duration_s))))


def collect_rehearsal(
    checkpoint: Path, settings: FineTuning, output_directory: Path, device: str, workers: int
) -> None:
    """Roll `checkpoint` out in the embedded simulator: a quarter at `standard`, the rest at `hard`.

    Only a checkpoint that was trained on simulated keypoints can have skills there. If it folds
    nothing at `standard`, the `hard` episodes are skipped.
    """
    if "keypoint_distance" not in Card.load(checkpoint / CARD_FILE).trained_heads:
        return
    standard_count = math.ceil(settings.rehearsal_episodes / 4)
    first_seed = _FIRST_REHEARSAL_SEED
    episode_counts = (standard_count, settings.rehearsal_episodes - standard_count)
    for level, episode_count in zip(_REHEARSAL_LEVELS, episode_counts, strict=True):
        if not episode_count:
            return
        # With one appearance per episode, a small network would memorise episodes by colour.
        spread = {"redrawn": True, "texture_swap_chance": 0.9}
        values = {"checkpoint": checkpoint, "device": device, "film_every": 5}
        match = Match.parse(values | {"scenery": {"level": level, "spread": spread}}, "rehearsal")
        _log.info(f"Recording {episode_count} of the checkpoint's episodes at {level} to rehearse")
        process_count = min(workers, episode_count, match.workers_that_fit())
        try:
            dataset = collect(
                match, episode_count, first_seed, output_directory / level, process_count
            )
        except FoldbotError as error:
            raise FoldbotError(
                f"cannot record the rehearsal episodes: {error}. To train without them, and risk "
                "the checkpoint's other skills, set fine_tune.rehearsal_episodes to 0 in --config"
            ) from None
        if not any(episode.outcome.success for episode in dataset):
            return
        first_seed += episode_count


def load_rehearsal(directory: Path) -> list[Episode]:
    """Return every rollout, for the heads, and each success again as a demonstration."""
    paths = [directory / level for level in _REHEARSAL_LEVELS]
    rollouts = [episode for path in paths if path.exists() for episode in Dataset(path)]
    demonstrations = [
        replace(
            episode,
            intervention=np.ones(len(episode), bool),
            notes=episode.notes.model_copy(update={"strategy": Strategy.DEMONSTRATION}),
        )
        for episode in rollouts
        if episode.outcome.success
    ]
    return rollouts + demonstrations if demonstrations else []


def plan_fine_tuning(
    recipe: Recipe, by_source: list[list[Episode]], rehearsal_directory: Path
) -> tuple[Recipe, list[list[Episode]]]:
    """Return the recipe to train by and its sources' episodes, with rehearsal as a last source."""
    assert recipe.fine_tune
    changes: dict[str, Any] = {
        "compile": recipe.compile and recipe.steps * recipe.batch >= _MIN_SAMPLES_TO_COMPILE
    }
    if rehearsal := load_rehearsal(rehearsal_directory):
        share = recipe.fine_tune.rehearsal_share
        buckets = recipe.buckets or {"": 1.0}
        data_total = sum(buckets[name] for name in {source.bucket for source in recipe.sources})
        source = Source(path=rehearsal_directory, bucket=_REHEARSAL_BUCKET)
        changes["buckets"] = buckets | {_REHEARSAL_BUCKET: data_total * share / (1 - share)}
        changes["sources"] = (*recipe.sources, source)
        by_source = [*by_source, rehearsal]
    elif recipe.fine_tune.rehearsal_episodes:
        _log.warning(
            "The checkpoint has no skill in the embedded simulator to rehearse, so only the low "
            "learning rate protects its skills. Add some of its earlier training data as a source"
        )
    garment_types = {episode.outcome.garment_type for episodes in by_source for episode in episodes}
    if not garment_types.issuperset(GARMENT_TYPES):
        # The classifier would learn that the missing types never occur.
        changes["losses"] = recipe.losses.model_copy(update={"garment_type": 0.0})
    return recipe.model_copy(update=changes), by_source
