"""Chooses what a worker plays next, by each strategy's rule."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fold_core.config import Config
from fold_core.episode import Strategy
from fold_core.garments import (
    GARMENT_TYPES,
    GARMENTS_PER_SPLIT,
    Garment,
    GarmentType,
    garment_for_seed,
)
from fold_core.knobs import Knobs
from fold_trainer.advantages import Rates
from fold_trainer.flywheel.ledger import Ledger
from fold_trainer.flywheel.snapshots import STARTS_FROM, Snapshots

SEEN = tuple(map(garment_for_seed, range(len(GARMENT_TYPES) * GARMENTS_PER_SPLIT)))
TRAINING_SEEDS = (100_000, 500_000)  # well clear of those that scores use
_CURRICULUM_WIDTH = 0.233


class Job(Config):
    index: int
    strategy: Strategy
    seed: int
    garment: Garment
    knobs: Knobs | None  # None for the checkpoint's own
    snapshot: str = ""


def curriculum(
    garments: Sequence[tuple[str, GarmentType]], rates: Rates, target: float
) -> np.ndarray:
    """The chance of each: weak types first, and within a type, garments near the target rate."""
    known = np.array([rates.by_garment.get(name, target) for name, _ in garments])
    within = np.maximum(np.exp(-((known - target) ** 2) / (2 * _CURRICULUM_WIDTH**2)), 0.02)
    types = np.array([garment_type.id for _, garment_type in garments])
    of_type = np.array([max(1 - rates.by_type.get(each, 0), 0.05) for _, each in garments])
    chances = of_type * within / np.bincount(types, within)[types]
    return chances / chances.sum()


def snapshot_chances(garments: Sequence[tuple[str, GarmentType]], rates: Rates) -> np.ndarray:
    """Failing garments first, and no type ahead just for having more snapshots."""
    counts = Counter(garment_type for _, garment_type in garments)
    chances = np.array([max(1 - rates.at(*each), 0.01) / counts[each[1]] for each in garments])
    return chances / chances.sum()


def _named(garments: Sequence[Garment]) -> list[tuple[str, GarmentType]]:
    return [(each.name, each.type) for each in garments]


def choose_jobs(
    strategy: Strategy, ledger: Ledger, snapshots: Snapshots, rng: np.random.Generator
) -> list[Job]:
    settings, count = ledger.settings, ledger.settings.round.wanted[strategy]
    pool: Mapping[str, Garment] = {garment.name: garment for garment in SEEN}
    if strategy is Strategy.FULL:  # type by type, so that even a short sweep covers them evenly
        picks = (len(GARMENT_TYPES) * rng.integers(GARMENTS_PER_SPLIT) + np.arange(count)) % len(
            SEEN
        )
    elif strategy is Strategy.RANDOM:
        picks = rng.integers(len(SEEN), size=count)
    elif strategy is Strategy.CURRICULUM:
        picks = rng.choice(
            len(SEEN), count, p=curriculum(_named(SEEN), ledger.rates, settings.curriculum_target)
        )
    elif pool := snapshots.garments(STARTS_FROM[strategy]):
        chances = snapshot_chances(_named(list(pool.values())), ledger.rates)
        picks = rng.choice(len(pool), min(count, len(pool)), replace=False, p=chances)
    else:
        return []
    jobs, choices = [], list(pool.items())
    for index, (key, garment) in enumerate(choices[pick] for pick in picks):
        knobs, first = None, ledger.first_knobs[garment.type]
        if settings.explore and strategy.is_fresh:
            knobs = ledger.bandit.choose(garment.type, first, rng)
        elif settings.explore:
            knobs = ledger.bandit.best(garment.type, first)
        seed, snapshot = int(rng.integers(*TRAINING_SEEDS)), "" if strategy.is_fresh else key
        jobs.append(
            Job(
                index=index,
                strategy=strategy,
                seed=seed,
                garment=garment,
                knobs=knobs,
                snapshot=snapshot,
            )
        )
    return jobs
