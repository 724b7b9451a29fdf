"""The time of one simulated tick on one core, with the shipped policy driving.

The peer has one simulator, draws its cameras at every tick, and runs eager float32.
"""

import itertools
import time

import torch

from fold_bringup.bench.trial import Figures, Trial
from fold_core.results import FIRST_TEST_SEED
from fold_policy.card import SHIPPED
from fold_trainer.dataset_writer import EncodedEpisode
from fold_trainer.player import Match, play_many


def ours(trial: Trial) -> Figures:
    match = Match(checkpoint=SHIPPED, device="cpu")
    recorded = _play(trial, match, match.simulators, film=True, encode=True)
    return _play(trial, match, match.simulators, film=False) | {"recording_every_frame": recorded}


def peer(trial: Trial) -> Figures:
    match = Match(checkpoint=SHIPPED, overrides=("compiled=false",), device="cpu")
    return _play(trial, match, 1, film=True)


def _play(trial: Trial, match: Match, at_once: int, *, film: bool, encode: bool = False) -> Figures:
    torch.set_num_threads(1)
    seeds, outcomes = range(FIRST_TEST_SEED, FIRST_TEST_SEED + 16 * trial.size), []
    play_many(match, seeds[:at_once], film=False)
    began_s = time.perf_counter()
    for some in itertools.batched(seeds, at_once):
        for episode in play_many(match, some, film=film):
            outcomes.append(episode.outcome)
            if encode:
                EncodedEpisode.encode(episode)
    seconds = time.perf_counter() - began_s
    return {
        "seconds": seconds / sum(each.steps for each in outcomes),
        "episodes_an_hour": 3600 * len(outcomes) / seconds,
        "folded": sum(bool(each.success) for each in outcomes),
        "episodes": len(outcomes),
    }
