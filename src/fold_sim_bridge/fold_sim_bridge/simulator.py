"""What every simulator offers."""

from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field

from fold_core.errors import FoldbotError
from fold_core.garments import Garment
from fold_core.success import GarmentState
from fold_sim_bridge.scenery import Scenery, Staging

ImageSize = Annotated[str, Field(pattern=r"^(auto|[1-9]\d{1,3}x[1-9]\d{1,3})$")]
PLAIN = Scenery()


def width_and_height(image_size: str, auto: tuple[int, int]) -> tuple[int, int]:
    width, height = auto if image_size == "auto" else map(int, image_size.split("x"))
    return width, height


class SimulatorFaultError(FoldbotError):
    """The physics diverged, hung or crashed. The episode is lost, and a reset starts afresh."""


@dataclass(frozen=True)
class Snapshot:
    staging: Staging
    state: dict[str, np.ndarray]  # whatever the simulator needs to go on from here


class Simulator(Protocol):
    rate_hz: int
    ticks_a_second: int  # of simulated time, where that is not what its data is said to have
    image_size: tuple[int, int]  # width, height
    fovy_deg: tuple[float, ...]  # each camera's vertical field of view

    def reset(
        self,
        garment: Garment,
        seed: int,
        pose_rad: np.ndarray | None = None,
        scenery: Scenery = PLAIN,
    ) -> None:
        """Start an episode with the arms at home, or at a (12,) pose. A seed fixes it."""

    def step(self, targets_rad: np.ndarray) -> None:
        """Advance by one tick towards (12,) joint targets."""

    def joints_rad(self) -> np.ndarray:
        """The measured joint angles, (12,)."""

    def render(self) -> list[np.ndarray]:
        """One (height, width, 3) uint8 RGB frame for each camera."""

    def garment_state(self) -> GarmentState: ...

    def snapshot(self) -> Snapshot: ...

    def restore(self, snapshot: Snapshot) -> None:
        """Return to a snapshot of this or another instance, exactly."""

    def drop_again(self) -> None:
        """Send the arms home, and let the garment fall once more in the shape that it has."""

    def close(self) -> None: ...
