"""Plays episodes in simulators, in this process.

An episode is a generator that yields each request for a plan, so that many can share one batch.
"""

import functools
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fold_core.episode import Episode, Notes, Outcome
from fold_core.planning import Plan, Prediction, Request
from fold_core.robot import Observation
from fold_core.success import Referee
from fold_policy.execution import ChunkExecutor
from fold_sim_bridge.simulator import Simulator
from fold_trainer.drivers import Driver, Scene

type Playing[Result] = Generator[Request, Plan, Result]


@dataclass
class Log:
    """The episode so far, a row a tick."""

    joints_rad: list[np.ndarray] = field(default_factory=list)
    actions_rad: list[np.ndarray] = field(default_factory=list)
    commands_rad: list[np.ndarray] = field(default_factory=list)
    intervention: list[bool] = field(default_factory=list)
    keypoints_m: list[np.ndarray] = field(default_factory=list)
    pinching: list[np.ndarray] = field(default_factory=list)
    predictions: list[tuple[float, float]] = field(default_factory=list)
    frames: list[Sequence[np.ndarray]] = field(default_factory=list)


# Sees each scene before its row is logged, with any prediction of success that was just made.
# It may end the episode by returning how many rows to keep.
type Watch = Callable[[Log, Scene, float | None], int | None]


class DelayedLink:
    """Delivers each plan `delay_ticks` after its request. The executor plays on in between."""

    def __init__(self, delay_ticks: int) -> None:
        self._delay_ticks = delay_ticks
        self._pending: Plan | None = None
        self._arrival_tick = 0

    def exchange_plans(
        self, executor: ChunkExecutor, scene: Scene, tick: int
    ) -> Playing[Prediction | None]:
        """Send the requests and deliver the plans that are due. Return the newest prediction."""
        prediction = None
        while executor.due or (executor.planning and tick >= self._arrival_tick):
            if executor.due:
                self._pending = yield executor.request(scene.observe())
                self._arrival_tick = tick + self._delay_ticks
            else:
                assert self._pending
                executor.accept(self._pending)
                prediction = self._pending.prediction
        return prediction


def roll_out(
    simulator: Simulator,
    driver: Driver,
    notes: Notes,
    *,
    film: bool,
    max_steps: int | None = None,
    watch: Watch | None = None,
    log: Log | None = None,
) -> Playing[Episode]:
    """From the simulator's present state. Without `film`, cameras are drawn only for the policy."""
    staging, log = simulator.snapshot().staging, log or Log()
    referee, said = Referee(max_steps or staging.scenery.level.max_steps), (np.nan, np.nan)
    kept = None
    delay_ms = staging.scenery.sample_delay_ms(staging.seed)
    link = DelayedLink(math.ceil(delay_ms * simulator.ticks_a_second / 1000))

    def observe() -> Observation:
        return Observation(simulator.render(), simulator.joints_rad())

    while not referee.done:
        scene = Scene(simulator.joints_rad(), simulator.garment_state(), functools.cache(observe))
        fresh = None
        if executor := driver.executor:
            prediction = yield from link.exchange_plans(executor, scene, referee.steps)
            if prediction:
                fresh = prediction.success
                said = prediction.success, prediction.completion
        if watch and (kept := watch(log, scene, fresh)):
            break
        action_rad, command_rad, intervention = driver.decide(scene)
        log.joints_rad.append(scene.joints_rad)
        log.actions_rad.append(action_rad)
        log.commands_rad.append(command_rad)
        log.intervention.append(intervention)
        log.keypoints_m.append(scene.garment.keypoints_m)
        log.pinching.append(scene.garment.pinching)
        log.predictions.append(said if driver.executor else (np.nan, np.nan))
        if film:
            is_due = len(log.frames) % notes.film_every == 0
            log.frames.append(scene.observe().images if is_due else log.frames[-1])
        simulator.step(command_rad)
        referee.watch(simulator.garment_state(), simulator.joints_rad())
    garment = simulator.garment_state()
    names = ("joints_rad", "actions_rad", "intervention", "keypoints_m", "pinching", "predictions")
    columns = {name: np.array(getattr(log, name)[:kept]) for name in names}
    simulator_notes: dict[str, object] = {"joint_zeros_rad": garment.joint_zeros_rad.tolist()}
    if simulator.ticks_a_second != simulator.rate_hz:
        simulator_notes["ticks_per_second"] = simulator.ticks_a_second
    return Episode(
        outcome=Outcome.judged(staging.garment, staging.seed, garment, referee),
        rate_hz=simulator.rate_hz,
        frames=log.frames[:kept],
        held=np.zeros_like(columns["intervention"]),
        notes=notes.model_copy(update=simulator_notes),
        **columns,
    )


def play_together[Result](
    games: Sequence[Playing[Result]], plan_many: Callable[[list[Request]], list[Plan]] | None
) -> list[Result]:
    """Each runs until it needs a plan, and then all of those are planned in one batch."""
    results: dict[int, Result] = {}
    answers: dict[int, Plan | None] = dict.fromkeys(range(len(games)))
    while answers:
        requests = {}
        for index, answer in answers.items():
            try:
                requests[index] = games[index].send(answer) if answer else next(games[index])
            except StopIteration as end:
                results[index] = end.value
        plans = plan_many(list(requests.values())) if requests and plan_many else []
        answers = dict(zip(requests, plans, strict=True))
    return [results[index] for index in range(len(games))]
