"""`foldbot eval`: scores a policy, or the teacher, on the embedded benchmark."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fold_core.episode import Episode, Outcome
from fold_core.errors import FoldbotError
from fold_sim_bridge.simulator import SimulatorFaultError
from fold_trainer.player import Match, try_play_many
from fold_trainer.workers import in_order, progress_bar

type Entry = dict[str, Any]  # an episode in `result.json`


def _entry(episode: Episode) -> Entry:
    chances = episode.predictions[:: episode.rate_hz, 0]
    said = {"predicted_success": chances.round(3).tolist()} if np.isfinite(chances).all() else {}
    return episode.outcome.model_dump(mode="json") | said


def _make_fault_entry(match: Match, seed: int, fault: SimulatorFaultError) -> Entry:
    """It counts as not folded: the policy may be what made the physics diverge."""
    garment = match.backend.garment(seed, match.split, match.garment_type)
    outcome = Outcome(
        garment_type=garment.type, garment=garment.name, seed=seed, success=False, steps=0
    )
    return outcome.model_dump(mode="json") | {"simulator_fault": str(fault)}


def _entries(match: Match, seeds: Sequence[int]) -> list[Entry]:
    return [
        _entry(result) if isinstance(result, Episode) else _make_fault_entry(match, seed, result)
        for seed, result in zip(seeds, try_play_many(match, seeds, film=False), strict=True)
    ]


def evaluate(match: Match, seeds: Sequence[int], workers: int) -> list[Entry]:
    """Which seeds share a batch does not depend on `workers`, and so neither does the rounding."""
    entries: list[Entry] = []
    groups = itertools.batched(seeds, match.simulators)
    with progress_bar("Evaluating", len(seeds)) as advance:
        played = in_order(functools.partial(_entries, match), groups, workers)
        for entry in itertools.chain.from_iterable(played):
            entries.append(entry)
            advance(f"{sum(bool(each['success']) for each in entries)} folded")
    if all("simulator_fault" in entry for entry in entries):
        raise FoldbotError(f"the simulator failed on every seed: {entries[0]['simulator_fault']}")
    return entries
