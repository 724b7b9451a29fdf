"""`foldbot collect`: plays episodes and keeps them as a dataset."""

import functools
import itertools
from contextlib import closing
from pathlib import Path

from fold_core.errors import FoldbotError
from fold_core.files import sole_writer
from fold_sim_bridge.simulator import SimulatorFaultError
from fold_trainer.dataset import Dataset
from fold_trainer.dataset_writer import DatasetWriter, EncodedEpisode
from fold_trainer.player import Match, try_play_many
from fold_trainer.workers import in_order, progress_bar

_MAX_FAILURES_IN_A_ROW = 50


def _film(match: Match, seed: int) -> EncodedEpisode | None:
    """A policy's failures say something about it. A failed demonstration is only misleading."""
    [episode] = try_play_many(match, [seed], film=True)
    if isinstance(episode, SimulatorFaultError):
        return None
    is_kept = episode.outcome.success or episode.notes.strategy.is_fresh
    return EncodedEpisode.encode(episode) if is_kept else None


def collect(match: Match, episodes: int, first_seed: int, out: Path, workers: int) -> Dataset:
    """Grow the dataset in `out` to `episodes`. Stopping and resuming changes nothing in it."""
    recipe = match.model_dump(mode="json", exclude={"device"}) | {"seed": first_seed}
    with sole_writer(out):
        dataset = DatasetWriter(out, recipe)
        next_seed = Dataset(out)[len(dataset) - 1].outcome.seed + 1 if len(dataset) else first_seed
        results = in_order(functools.partial(_film, match), itertools.count(next_seed), workers)
        dropped = in_a_row = 0
        with closing(results), progress_bar("Collecting", episodes, len(dataset)) as advance:
            while len(dataset) < episodes:
                if encoded := next(results):
                    dataset.append(encoded)
                    advance(f"{dropped} failed demonstrations dropped")
                    in_a_row = 0
                    continue
                dropped, in_a_row = dropped + 1, in_a_row + 1
                if in_a_row == _MAX_FAILURES_IN_A_ROW:
                    raise FoldbotError(
                        f"{in_a_row} attempts in a row failed: lower --noise, or change the policy"
                    )
        dataset.write_stats()
    return Dataset(out)
