"""Which simulator to use, and the garments that it has."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES, Garment, GarmentType, Split, garment_for_seed
from fold_core.success import Level
from fold_sim_bridge.isaac.installation import Installation
from fold_sim_bridge.self_check import self_check
from fold_sim_bridge.simulator import ImageSize, Simulator


class Backend(Config):
    robot: Literal["mujoco", "isaac"] = "mujoco"
    image_size: ImageSize = "auto"
    protocol: Literal["foldbot", "official"] = "foldbot"
    """The challenge's has its own list of garments, and takes its own checker's first yes."""
    self_check: bool = True
    """For Isaac, whose set-up is not ours."""

    @model_validator(mode="after")
    def _is_official(self) -> Self:
        if self.protocol == "official" and (self.robot, self.image_size) != ("isaac", "auto"):
            raise ValueError("the official protocol needs the robot isaac, at its own image size")
        return self

    def check(self, level: Level) -> None:
        """Refuse at once what would fail only after minutes."""
        if self.robot == "isaac":
            if level is not Level.STANDARD:
                raise FoldbotError(
                    f"the level `{level}` is the embedded simulator's: Isaac has none"
                )
            Installation.here().check()

    def open(self, rate_hz: int = 30) -> Simulator:
        """OpenGL is loaded only by the process that calls this."""
        if self.robot == "mujoco":
            from fold_sim_bridge.embedded.simulator import EmbeddedSimulator

            return EmbeddedSimulator(rate_hz, self.image_size)
        from fold_sim_bridge.isaac.simulator import IsaacSimulator

        Installation.here().check()
        if rate_hz != IsaacSimulator.rate_hz:
            raise FoldbotError(f"Isaac ticks only at {IsaacSimulator.rate_hz} Hz")
        simulator = IsaacSimulator(self.image_size, official=self.protocol == "official")
        with ExitStack() as on_failure:
            on_failure.callback(simulator.close)
            if self.self_check:
                self_check(simulator, self.garment(0, Split.SEEN, GarmentType.PANT_LONG))
            on_failure.pop_all()
        return simulator

    def garment(self, seed: int, split: Split, garment_type: GarmentType | None = None) -> Garment:
        """Consecutive seeds take the types in turn, then each type's garments in turn."""
        ours = garment_for_seed(seed, split, garment_type)
        if self.robot == "mujoco":
            return ours
        names = Installation.here().garments(ours.type)
        if self.protocol != "official":
            names = [name for name in names if f"_{split}_" in name.lower()]
        if not names:
            raise FoldbotError(f"LeHome lists no {split} garment of the type {ours.type}")
        turn = seed if garment_type else seed // len(GARMENT_TYPES)
        return replace(ours, name=names[turn % len(names)])
