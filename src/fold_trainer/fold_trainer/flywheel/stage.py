"""One rollout process: several simulators that share a policy, playing jobs of any strategy."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fold_core.episode import Notes, Strategy
from fold_core.garments import GARMENT_TYPES
from fold_core.success import HOLD_STEPS
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.simulator import Simulator
from fold_trainer.advantages import Rates
from fold_trainer.dataset_writer import EncodedEpisode
from fold_trainer.drivers import Driver, PolicyDriver, ReplayDriver, TeacherDriver
from fold_trainer.flywheel.jobs import Job
from fold_trainer.flywheel.lookout import Lookout
from fold_trainer.flywheel.settings import Settings
from fold_trainer.flywheel.snapshots import Saved
from fold_trainer.rollout import Log, Playing, play_together, roll_out

type Task = tuple[Job, Saved | None]


@dataclass(frozen=True)
class Played:
    job: Job
    encoded: EncodedEpisode | None = None  # None if nothing was worth keeping
    saved: Sequence[Saved] = ()


class Stage:
    def __init__(self, device: str) -> None:
        self._device, self._simulators = device, list[Simulator]()
        self._backend: Backend | None = None  # of `_simulators`

    def load(self, files: Mapping[str, bytes], settings: Settings, rates: Rates) -> None:
        """The checkpoint comes as bytes: a cluster's machines need share no disk."""
        from fold_policy.policy import Policy  # torch belongs in this process only

        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self._policy = Policy.load(Path(folder), device=self._device)
        self._settings, self._rates = settings, rates
        if settings.backend != self._backend:
            while self._simulators:
                self._simulators.pop().close()
            self._backend = settings.backend
        self._simulators += [
            settings.backend.open() for _ in range(settings.simulators - len(self._simulators))
        ]

    def play(self, tasks: Sequence[Task]) -> list[Played]:
        """At most one for each simulator."""
        games = [
            self._game(simulator, *task)
            for task, simulator in zip(tasks, self._simulators, strict=False)
        ]
        return play_together(games, self._policy.plan_many)

    def _game(self, simulator: Simulator, job: Job, saved: Saved | None) -> Playing[Played]:
        strategy = job.strategy
        for attempt in range(1 if strategy.is_fresh else self._settings.retries):
            rng, log = np.random.default_rng([job.seed, attempt]), Log()
            driver, max_steps = self._set_up(simulator, job, saved, rng)
            lookout = Lookout(simulator, rng, seeks_failures=strategy.is_fresh)
            notes = Notes(
                strategy=strategy,
                knobs=job.knobs,
                job=job.index,
                film_every=self._settings.film_every,
            )
            episode = yield from roll_out(
                simulator,
                driver,
                notes,
                film=True,
                max_steps=max_steps,
                watch=lookout.watch,
                log=log,
            )
            if strategy.is_fresh or episode.outcome.success:
                rate = self._rates.at(job.garment.name, job.garment.type)
                is_own_work = strategy not in (Strategy.SUCCESS_REPLAY, Strategy.RESCUE)
                kept = lookout.worth_keeping(episode, log.commands_rad, rate) if is_own_work else []
                return Played(job, EncodedEpisode.encode(episode), kept)
        return Played(job)

    def _set_up(
        self, simulator: Simulator, job: Job, saved: Saved | None, rng: np.random.Generator
    ) -> tuple[Driver, int | None]:
        """Who is to drive, and for how long at most."""
        settings, card, seed = self._settings, self._policy.card, int(rng.integers(2**31))
        knobs = dict.fromkeys(GARMENT_TYPES, job.knobs) if job.knobs else card.knobs
        executor = ChunkExecutor(knobs, card.rate_hz, simulator.rate_hz, seed)
        if saved is None:
            simulator.reset(job.garment, job.seed, scenery=settings.scenery(job.seed))
            return PolicyDriver(executor), settings.max_steps
        staging = saved.snapshot.staging
        if job.strategy is not Strategy.HARD_MINING:
            looks = (
                settings.replay_spread
                if job.strategy is Strategy.SUCCESS_REPLAY
                else settings.spread
            )
            staging = staging.model_copy(update={"scenery": staging.scenery.restaged(looks, seed)})
        simulator.restore(replace(saved.snapshot, staging=staging))
        match job.strategy:
            case Strategy.SUCCESS_REPLAY:
                steps = len(saved.commands_rad) + HOLD_STEPS
                return ReplayDriver(saved.commands_rad, executor, hands_over=False), steps
            case Strategy.SEMI_SUCCESS_REPLAY:
                return ReplayDriver(
                    saved.commands_rad, executor, hands_over=True
                ), settings.max_steps
            case Strategy.HARD_MINING:
                simulator.drop_again()
                return PolicyDriver(executor), settings.max_steps
        return TeacherDriver(
            simulator.ticks_a_second, settings.teacher_noise_rad, rng
        ), settings.max_steps
