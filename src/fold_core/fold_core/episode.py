"""One attempt at one garment, whether it came from a rollout, a dataset or a bag."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol, Self, runtime_checkable

import numpy as np
from pydantic import PositiveInt

from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.garments import Garment, GarmentType
from fold_core.knobs import Knobs
from fold_core.success import GarmentState, Referee

PINCHING_LABEL = "has_pinching"  # "false" where a format needs that field and stores zeros in it


class Outcome(Config):
    """How an attempt ended: one entry of `result.json`. Only a simulator knows all of it."""

    garment_type: GarmentType | None = None
    garment: str = ""
    seed: int = 0
    success: bool | None = None
    steps: int
    final_keypoints_m: list[list[float]] = []  # (6, 3)
    thresholds_m: list[float] = []  # one for each of the type's conditions

    @classmethod
    def judged(cls, garment: Garment, seed: int, state: GarmentState, referee: Referee) -> Self:
        return cls(
            garment_type=garment.type,
            garment=garment.name,
            seed=seed,
            success=referee.success,
            steps=referee.steps,
            final_keypoints_m=state.keypoints_m.tolist(),
            thresholds_m=state.rule.thresholds_m.tolist(),
        )


class Strategy(StrEnum):
    """How an episode came about, which decides what training takes from it."""

    DEMONSTRATION = "demonstration"
    CORRECTION = "correction"  # the teacher took over, whether it had to or not
    STATION = "station"  # a policy ran in the graph, and any takeover was for a reason
    RANDOM = "random"
    FULL = "full"
    CURRICULUM = "curriculum"
    SUCCESS_REPLAY = "success_replay"
    SEMI_SUCCESS_REPLAY = "semi_success_replay"
    HARD_MINING = "hard_mining"
    RESCUE = "rescue"

    @property
    def is_fresh(self) -> bool:
        """Whether it is kept however it ends, and so counts towards success rates."""
        return self in (Strategy.STATION, Strategy.RANDOM, Strategy.FULL, Strategy.CURRICULUM)


class Gap(Config):
    """A stretch of a recording in which a topic had no usable message."""

    topic: str
    start_s: float
    duration_s: float
    cause: str = ""  # why its messages were unusable; empty if there were none


class Notes(Config):
    strategy: Strategy = Strategy.DEMONSTRATION
    knobs: Knobs | None = None
    job: int | None = None  # its place in a flywheel batch
    film_every: PositiveInt = 1  # ticks. Those between repeat the last frames, and teach nothing
    ticks_per_second: PositiveInt | None = None  # of simulated time, where that is not rate_hz
    joint_zeros_rad: list[float] = []  # a simulator's true angles less the measured ones
    labels: dict[str, str] = {}  # those of the bag that it came from
    gaps: list[Gap] = []


@runtime_checkable
class Seekable(Protocol):
    """An episode's frames, where any tick can be reached without reading all before it."""

    def at(self, ticks: Sequence[int]) -> Iterable[Sequence[np.ndarray]]:
        """`ticks` rise."""


def unknown(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


@dataclass(frozen=True)
class Episode:
    """Row t holds what was sensed at tick t and the action chosen on seeing it."""

    outcome: Outcome
    rate_hz: int
    frames: Iterable[Sequence[np.ndarray]]  # T times a (height, width, 3) uint8 for each camera
    joints_rad: np.ndarray  # (T, 12)
    actions_rad: np.ndarray  # (T, 12)
    intervention: np.ndarray  # (T,) bool: the teacher or a person chose the action, not a policy
    held: np.ndarray  # (T,) bool: nobody chose it, in a hand-over or a gap in the recording
    keypoints_m: np.ndarray  # (T, 6, 3), for labels only; NaN outside a simulator
    predictions: np.ndarray  # (T, 2) success and completion, as the policy saw them then, or NaN
    notes: Notes = field(default_factory=Notes)
    pinching: np.ndarray | None = None  # (T, 2) bool: a simulator's word on who holds cloth

    def __len__(self) -> int:
        return len(self.actions_rad)

    @property
    def garment_type(self) -> GarmentType:
        if self.outcome.garment_type is None:
            raise FoldbotError("an episode does not say its garment's type: add --garment TYPE")
        return self.outcome.garment_type

    @property
    def garment(self) -> str:
        """What success rates are kept by. Real garments have no names, so they go by type."""
        return self.outcome.garment or self.garment_type.value
