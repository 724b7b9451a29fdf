"""The time that training takes for one sample, with its loading and its share of the optimiser.

`small` and `medium` stand beside themselves in eager float32, the others beside LeRobot's pi0.5.
"""

import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from fold_bringup.bench.trial import OUR_OWN, Figures, Trial, median_s
from fold_bringup.bench.weights import lerobot_pi05, noting_memory, random_network
from fold_core.episode import Episode, Outcome, unknown
from fold_core.files import write_json
from fold_core.garments import GARMENT_TYPES
from fold_core.robot import CAMERAS, JOINTS
from fold_policy import checkpoint
from fold_trainer.batches import Batches
from fold_trainer.corpus import Corpus
from fold_trainer.recipe import RECIPES, Recipe, Source
from fold_trainer.samples import Samples
from fold_trainer.start import Start
from fold_trainer.stepper import Stepper
from fold_trainer.team import Team, in_processes, usual_processes
from fold_trainer.workers import Crew

_TICKS, _RATE_HZ = 200, 30
_PEER_MICRO_BATCH = 32  # with gradient checkpointing, as LeRobot's guide to pi0.5 has it


def ours(trial: Trial) -> Figures:
    return time_training(trial, RECIPES[trial.preset])


def peer(trial: Trial) -> Figures:
    recipe = RECIPES[trial.preset]
    if trial.preset in OUR_OWN:
        return time_training(trial, recipe.model_copy(update={"compile": False, "bfloat16": False}))
    device = checkpoint.pick_device(trial.device)
    figures: Figures = {}
    with noting_memory(device, figures):
        policy, sample = lerobot_pi05(
            device,
            gradient_checkpointing=True,
            freeze_vision_encoder=True,
            compile_mode="default",  # its usual one has CUDA graphs, which cannot add up gradients
        )
        figures |= time_lerobot_training(policy, sample, _PEER_MICRO_BATCH, trial)
    return figures


def time_lerobot_training(
    policy: torch.nn.Module, sample: dict[str, torch.Tensor], micro_batch: int, trial: Trial
) -> Figures:
    """Time optimiser steps on our recipe's batch size, made of copies of `sample`."""
    batch = {name: values.repeat_interleave(micro_batch, 0) for name, values in sample.items()}
    weights = [weight for weight in policy.train().parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, fused=True)
    micro_batch_count = RECIPES[trial.preset].batch // micro_batch

    def take_step() -> None:
        for _ in range(micro_batch_count):
            policy(batch)[0].backward()
        torch.nn.utils.clip_grad_norm_(weights, 1).item()
        optimiser.step()
        optimiser.zero_grad()

    torch.backends.cuda.matmul.allow_tf32 = True  # as lerobot-train does
    seconds = median_s(take_step, 3 * trial.size) / (micro_batch_count * micro_batch)
    return {"seconds": seconds, "samples_per_s": 1 / seconds, "micro_batch": micro_batch}


@dataclass(frozen=True)
class _Static:
    """Frames of noise."""

    seed: int

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        rng, shape = np.random.default_rng(self.seed), (len(CAMERAS), 48, 64, 3)
        return (list(rng.integers(256, size=shape, dtype=np.uint8)) for _ in range(_TICKS))


def wandering(seed: int) -> Episode:
    """Half are a policy's, so that every head has targets."""
    rng, garment_type = np.random.default_rng(seed), GARMENT_TYPES[seed % len(GARMENT_TYPES)]
    joints_rad = 0.02 * rng.standard_normal((_TICKS, len(JOINTS))).cumsum(0)
    thresholds_m = [0.1] * (5 if garment_type.is_top else 4)
    return Episode(
        outcome=Outcome(
            garment_type=garment_type, success=True, steps=_TICKS, thresholds_m=thresholds_m
        ),
        rate_hz=_RATE_HZ,
        frames=_Static(seed),
        joints_rad=joints_rad,
        actions_rad=joints_rad,
        intervention=np.full(_TICKS, seed < len(GARMENT_TYPES)),
        held=np.zeros(_TICKS, bool),
        keypoints_m=rng.uniform(-0.2, 0.2, (_TICKS, 6, 3)),
        predictions=unknown(_TICKS, 2),
    )


def time_training(trial: Trial, recipe: Recipe) -> Figures:
    """In as many processes as `foldbot train` would use."""
    count, path = usual_processes(recipe, trial.device), trial.folder / "figures.json"
    in_processes(count, trial.device, functools.partial(_time_steps, trial, recipe, path))
    return {"processes": count, **json.loads(path.read_bytes())}


def _time_steps(trial: Trial, recipe: Recipe, path: Path) -> None:
    team, figures = Team(trial.device), dict[str, object]()
    episodes = [wandering(seed) for seed in range(2 * len(GARMENT_TYPES))]
    with (
        mock.patch.dict(os.environ, FOLDBOT_CACHE=str(trial.folder)),
        noting_memory(team.device, figures),
    ):
        start = Start(random_network(recipe.architecture, torch.device("cpu"), halved=False))
        corpus = Corpus(
            Source(path=trial.folder), episodes, recipe, start.image_size, _RATE_HZ, Crew(1)
        )
        samples = Samples([corpus], recipe, start.image_size)
        batches = Batches(samples, recipe, start.units, *start.fitted(samples), team.device)
        count = trial.size * (30 if trial.preset in OUR_OWN else 3)
        steps = Stepper(start.network, recipe, team).run(batches, count + 1, trial.folder)
        seconds = median_s(lambda: next(steps), count) / recipe.batch
        list(steps)  # lets it close its curves
    if team.leads:
        figures |= {"seconds": seconds, "samples_per_s": 1 / seconds, "batch": recipe.batch}
        figures["micro_batch"] = recipe.micro_batch
        write_json(path, figures)
