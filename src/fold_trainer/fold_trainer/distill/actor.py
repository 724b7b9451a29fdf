"""An actor process: steps the physics and labels episodes. It loads neither torch nor OpenGL."""

import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import NamedTuple, NoReturn

import cv2
import numpy as np
import safetensors.numpy

from fold_core.episode import Notes, Strategy
from fold_core.garments import Garment, garment_for_seed, restyled
from fold_core.planning import Request
from fold_core.processes import signal_when_orphaned
from fold_core.success import Level
from fold_policy.card import Card
from fold_policy.execution import ChunkExecutor
from fold_policy.statistics import Statistics
from fold_sim_bridge.embedded.export import Arrays, export_appearances, export_geometry
from fold_sim_bridge.embedded.simulator import EmbeddedSimulator
from fold_sim_bridge.scenery import Scenery, Spread, Staging, WildPart
from fold_sim_bridge.simulator import SimulatorFaultError
from fold_trainer.distill.labels import label_episode
from fold_trainer.distill.settings import LevelWeights, Settings
from fold_trainer.drivers import Driver, PolicyDriver, TeacherDriver
from fold_trainer.flywheel.jobs import TRAINING_SEEDS
from fold_trainer.rollout import Playing, roll_out

SAMPLE_PREFIX, APPEARANCE_PREFIX = "sample/", "appearance/"

_PHYSICAL_PARTS = WildPart.SHORTS, WildPart.BACKLASH, WildPart.DELAY
_REDRAWN = Spread(redrawn=True, texture_swap_chance=1)
_NICENESS = 10  # the learner's one thread must never wait for a core


class SceneRequest(NamedTuple):
    """A request whose frames the learner is to render."""

    request: Request
    geometry: Arrays
    episode_seed: int
    garment_id: int  # the true type, which selects the mesh; the policy does not receive it


@dataclass(frozen=True)
class ActorContext:
    settings: Settings
    card: Card
    statistics: Statistics
    spool_directory: Path  # each finished episode appears here as one file
    is_policy_ready: Event


def stack_rows(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def run_actor(context: ActorContext, index: int, connection: Connection) -> NoReturn:
    """Send a list of `SceneRequest` and receive their plans, until the process is terminated."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal_when_orphaned(signal.SIGKILL)
    os.nice(_NICENESS)
    cv2.setNumThreads(1)
    settings = context.settings
    rng = np.random.default_rng([settings.seed, index])
    players = [_Player(context, rng) for _ in range(settings.simulators)]
    games = [player.play_forever() for player in players]
    requests = [next(game) for game in games]
    while True:
        connection.send([p.attach_scene(r) for p, r in zip(players, requests, strict=True)])
        requests = [game.send(plan) for game, plan in zip(games, connection.recv(), strict=True)]


class _BlindSimulator(EmbeddedSimulator):
    def render(self, *, garment: bool = True) -> list[np.ndarray]:
        return []


class _Player:
    def __init__(self, context: ActorContext, rng: np.random.Generator) -> None:
        self._context, self._rng = context, rng
        self._simulator = _BlindSimulator()

    def attach_scene(self, request: Request) -> SceneRequest:
        return SceneRequest(request, self._export_geometry(), self._seed, self._garment.type.id)

    def play_forever(self) -> Playing[NoReturn]:
        while True:
            self._seed = int(self._rng.integers(*TRAINING_SEEDS))
            self._garment = restyled(garment_for_seed(self._seed), self._rng)
            try:
                yield from self._play_episode()
            except SimulatorFaultError:
                continue

    def _play_episode(self) -> Playing[None]:
        context, simulator, rng = self._context, self._simulator, self._rng
        settings = context.settings
        level = self._sample_level(settings.physics_levels)
        scenery = Scenery(level=level, wild_parts=_PHYSICAL_PARTS if level is Level.WILD else ())
        simulator.reset(self._garment, self._seed, scenery=scenery)
        driver: Driver = TeacherDriver(simulator.rate_hz, settings.teacher_noise_rad, rng)
        strategy = Strategy.DEMONSTRATION
        if context.is_policy_ready.is_set():
            card = context.card
            driver = PolicyDriver(
                ChunkExecutor(card.knobs, card.rate_hz, simulator.rate_hz, self._seed)
            )
            strategy = Strategy.FULL
        scenes: list[Arrays] = []
        episode = yield from roll_out(
            simulator,
            driver,
            Notes(strategy=strategy),
            film=False,
            max_steps=settings.max_steps,
            watch=lambda *_: scenes.append(self._export_geometry()),
        )
        samples = label_episode(episode, stack_rows(scenes), context.statistics, settings, rng)
        arrays = {SAMPLE_PREFIX + name: values for name, values in samples.items()}
        appearances = self._sample_appearances(self._garment)
        arrays |= {APPEARANCE_PREFIX + name: values for name, values in appearances.items()}
        group = "teacher" if strategy is Strategy.DEMONSTRATION else level.value
        metadata = {"group": group, "success": str(int(bool(episode.outcome.success)))}
        draft = context.spool_directory / f"{os.getpid()}_{self._seed}.draft"
        safetensors.numpy.save_file(arrays, draft, metadata)
        draft.rename(draft.with_suffix(".safetensors"))

    def _sample_appearances(self, garment: Garment) -> Arrays:
        settings = self._context.settings
        scenery = Scenery(level=self._sample_level(settings.appearance_levels), spread=_REDRAWN)
        staging = Staging(garment=garment, seed=self._seed, scenery=scenery)
        return stack_rows(list(export_appearances(staging, settings.appearances_per_episode)))

    def _sample_level(self, weights: LevelWeights) -> Level:
        chances = np.array(list(weights.values()))
        return list(weights)[self._rng.choice(len(chances), p=chances / chances.sum())]

    def _export_geometry(self) -> Arrays:
        return export_geometry(self._simulator.model, self._simulator.data)
