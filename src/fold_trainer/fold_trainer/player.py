"""Plays episodes by seed, inside a worker process that keeps its simulator and policy."""

import functools
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
from pydantic import Field, PositiveInt

from fold_core.config import Config
from fold_core.episode import Episode, Notes, Strategy
from fold_core.garments import GarmentType, Split, restyled
from fold_policy import sources
from fold_policy.card import WEIGHTS_FILE
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.scenery import HEAVY, Scenery
from fold_sim_bridge.simulator import Simulator, SimulatorFaultError
from fold_trainer.drivers import CorrectingDriver, Driver, PolicyDriver, ReplayDriver, TeacherDriver
from fold_trainer.resampling import in_real_format
from fold_trainer.rollout import Log, Playing, play_together, roll_out
from fold_trainer.workers import available_cores

_RESTARTS, _SIMULATORS = 3, 8
_ISAAC_BYTES = 12e9
_log = logging.getLogger(__name__)


class Match(Config):
    """With a seed, this fixes an episode."""

    checkpoint: Path | None = None  # the teacher drives if there is none
    overrides: tuple[str, ...] = ()  # `name=value` changes to the checkpoint's settings
    device: str = "auto"
    corrections: bool = False  # the teacher takes over from the policy
    teacher_noise_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    restyle_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    film_every: PositiveInt = 1
    split: Split = Split.SEEN
    garment_type: GarmentType | None = None
    real_format: bool = False  # replay a success as the challenge's real rig would see it
    scenery: Scenery = Scenery()
    backend: Backend = Backend()

    @property
    def simulators(self) -> int:
        """How many episodes a process should play at once."""
        return _SIMULATORS if self.checkpoint and self.backend.robot == "mujoco" else 1

    def workers_that_fit(self) -> int:
        """One a core, unless their copies of the policy would fill the memory."""
        weights_bytes = (self.checkpoint / WEIGHTS_FILE).stat().st_size if self.checkpoint else 0
        each_bytes = 1e9 + 2.5 * weights_bytes  # 16-bit weights may be widened to 32
        each_bytes += _ISAAC_BYTES * (self.backend.robot == "isaac")
        return max(1, min(available_cores(), int(psutil.virtual_memory().available / each_bytes)))


def play(match: Match, seed: int, *, film: bool) -> Episode:
    """An episode that the simulator spoils is played again."""
    _simulator(match.backend, 0)
    for _ in range(_RESTARTS):
        try:
            return _together(match, [seed], film)[0]
        except SimulatorFaultError as fault:
            _log.warning(f"Starting seed {seed} again: {fault}")
    return _together(match, [seed], film)[0]


def play_many(match: Match, seeds: Sequence[int], *, film: bool) -> list[Episode]:
    """As `try_play_many`, but raise the first fault."""
    episodes = []
    for result in try_play_many(match, seeds, film=film):
        if isinstance(result, SimulatorFaultError):
            raise result
        episodes.append(result)
    return episodes


def try_play_many(
    match: Match, seeds: Sequence[int], *, film: bool
) -> Sequence[Episode | SimulatorFaultError]:
    """Play each seed in a simulator of its own, sharing the calls to the policy.

    A seed on which the simulator fails at every attempt gives that error in place of its episode.
    """
    _simulator(match.backend, 0)  # a simulator that cannot start is not a seed's fault
    with suppress(SimulatorFaultError):
        if len(seeds) > 1:
            return _together(match, seeds, film)
    results: list[Episode | SimulatorFaultError] = []
    for seed in seeds:
        try:
            results.append(play(match, seed, film=film))
        except SimulatorFaultError as fault:
            _log.warning(f"Seed {seed} failed in {_RESTARTS + 1} attempts: {fault}")
            results.append(fault)
    return results


def _together(match: Match, seeds: Sequence[int], film: bool) -> list[Episode]:
    games = [
        _game(match, _simulator(match.backend, place), seed, film)
        for place, seed in enumerate(seeds)
    ]
    policy = match.checkpoint and _policy(match.checkpoint, match.overrides, match.device)
    return play_together(games, policy.plan_many if policy else None)


def _game(match: Match, simulator: Simulator, seed: int, film: bool) -> Playing[Episode]:
    rng = np.random.default_rng([seed, 1])  # another stream than the one that drops the garment
    garment = match.backend.garment(seed, match.split, match.garment_type)
    if rng.random() < match.restyle_share:
        garment = restyled(garment, rng)
    teacher = TeacherDriver(simulator.ticks_a_second, match.teacher_noise_rad, rng)
    driver: Driver = teacher
    strategy = Strategy.DEMONSTRATION
    if match.checkpoint:
        policy = _policy(match.checkpoint, match.overrides, match.device)
        executor = ChunkExecutor(policy.card.knobs, policy.card.rate_hz, simulator.rate_hz, seed)
        driver, strategy = PolicyDriver(executor), Strategy.FULL
        if match.corrections:
            driver, strategy = CorrectingDriver(driver, teacher, rng), Strategy.CORRECTION
    simulator.reset(garment, seed, scenery=match.scenery)
    log, notes = Log(), Notes(strategy=strategy, film_every=match.film_every)
    episode = yield from roll_out(
        simulator, driver, notes, film=film and not match.real_format, log=log
    )
    if not match.real_format:
        return episode
    if not episode.outcome.success:  # there is nothing to replay
        return replace(episode, notes=Notes(strategy=Strategy.SUCCESS_REPLAY))
    scenery = match.scenery.restaged(HEAVY, 1).model_copy(update={"real_overhead": True})
    simulator.reset(garment, seed, scenery=scenery)
    replay = ReplayDriver(np.array(log.commands_rad), None, hands_over=False)
    replayed = yield from roll_out(simulator, replay, Notes(), film=film)
    # The physics is the same, so only the frames are new. Whoever drove, it is now a demonstration.
    shown = replace(episode, frames=replayed.frames, intervention=np.ones(len(episode), bool))
    return in_real_format(replace(shown, notes=replayed.notes))


@functools.cache
def _simulator(backend: Backend, place: int) -> Simulator:
    return backend.open()


_policy = functools.cache(sources.load)
