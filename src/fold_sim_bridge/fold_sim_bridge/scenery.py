"""All that sets one simulated episode's world apart, besides its garment and its seed."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from fold_core.arm import CHALLENGE_HOME_RAD, HOME_RAD
from fold_core.config import Config, Share
from fold_core.garments import Garment, Split
from fold_core.success import Level


class Spread(Config):
    """The augmentation engine. Unless it is a chance, each value is drawn evenly within +- this."""

    # Once an episode. These change the physics, so a replay keeps the ones that it was made with.
    garment_shift_m: NonNegativeFloat = 0
    garment_turn_deg: NonNegativeFloat = 0
    garment_scale: Annotated[float, Field(ge=0, le=0.2)] = 0
    base_shift_m: NonNegativeFloat = 0
    base_yaw_deg: NonNegativeFloat = 0
    # Once an episode, and only seen.
    texture_swap_chance: Share = 0
    lab_remap_chance: Share = 0
    roughness: Share = 0
    top_shift_m: NonNegativeFloat = 0
    top_turn_deg: NonNegativeFloat = 0
    wrist_shift_m: NonNegativeFloat = 0
    wrist_turn_deg: NonNegativeFloat = 0
    focal_length: Annotated[float, Field(ge=0, le=0.5)] = 0
    table_colour: Share = 0
    light_turn_deg: NonNegativeFloat = 0
    orange_arms: bool = False
    # Every third step.
    redrawn: bool = False
    """Draw all that is only seen afresh, the level's part too. Isaac keeps one look an episode."""
    garment_tint: bool = False
    light_intensity: Share = 0
    light_colour: Share = 0
    light_temperature_k: Annotated[float, Field(ge=0, le=3000)] = 0

    def with_looks_of(self, other: "Spread") -> "Spread":
        physical = {name for name in Spread.model_fields if name.startswith("base_")}
        physical |= {"garment_shift_m", "garment_turn_deg", "garment_scale"}
        return other.model_copy(update=self.model_dump(include=physical))


_FLICKER: dict[str, Any] = {
    "garment_tint": True,
    "light_intensity": 200 / 1200,
    "light_colour": 0.2 / 0.75,
}
# The paper's two settings: light while a policy has to act on the frames, heavy for replays.
LIGHT = Spread(
    garment_shift_m=0.02,
    garment_turn_deg=2,
    garment_scale=0.05,
    texture_swap_chance=0.4,
    lab_remap_chance=0.4,
    roughness=0.1,
    **_FLICKER,
)
HEAVY = Spread(
    texture_swap_chance=0.8,
    lab_remap_chance=0.8,
    top_shift_m=0.015,
    top_turn_deg=1.5,
    wrist_shift_m=0.005,
    wrist_turn_deg=0.5,
    focal_length=0.05,
    table_colour=0.25,
    light_turn_deg=15,
    orange_arms=True,
    light_temperature_k=1000,
    **_FLICKER,
)


class WildPart(StrEnum):
    """What `wild` adds to `hard`. The order seeds each part's random numbers: only append."""

    TABLE = "table"
    SHADOWS = "shadows"
    OBJECTS = "objects"
    OVERHEAD = "overhead"
    SHORTS = "shorts"
    SENSOR = "sensor"
    BACKLASH = "backlash"
    DELAY = "delay"

    def make_rng(self, *seeds: int) -> np.random.Generator:
        """Return this part's own stream, so that it is the same with or without the others."""
        return np.random.default_rng([seeds[0], 7, list(WildPart).index(self), *seeds[1:]])


MAX_DELAY_MS = 2000
_MAX_WILD_DELAY_MS = 200


def _omit_default(default: Any) -> Any:
    """A dataset resumes only if its stored settings match, and older ones lack these keys."""
    return Field(default, exclude_if=lambda value: value == default)


class Scenery(Config):
    level: Level = Level.STANDARD
    spread: Spread = Spread()
    looks_seed: NonNegativeInt = 0
    """Another one gives the same physics another appearance."""
    camera_knock: Annotated[float, Field(ge=0, le=10)] = 0
    """Moves each camera by so many centimetres and degrees, the same way in every episode."""
    real_overhead: bool = False
    """Puts the top camera where the challenge's real rig has it."""

    home: Literal["auto", "foldbot", "challenge"] = "auto"
    """Whose pose the arms start in. A policy expects that of its training data."""

    split: Split = _omit_default(Split.SEEN)
    """At `wild`, which families the table and the objects come from."""
    wild_parts: tuple[WildPart, ...] = _omit_default(())
    """At `wild`, add only these to `hard`. Empty means all."""
    delay_ms: Annotated[float, Field(ge=0, le=MAX_DELAY_MS)] = _omit_default(0)
    """Each plan arrives so much later in simulated time, on top of the level's own delay."""

    @model_validator(mode="after")
    def _check_wild_parts(self) -> Self:
        if self.wild_parts and self.level is not Level.WILD:
            raise ValueError(f"wild_parts needs the level wild, not {self.level}")
        return self

    def has_part(self, part: WildPart) -> bool:
        return self.level is Level.WILD and part in (self.wild_parts or WildPart)

    def sample_delay_ms(self, seed: int) -> float:
        """Return the delay of every plan in that seed's episode."""
        if not self.has_part(WildPart.DELAY):
            return self.delay_ms
        return self.delay_ms + WildPart.DELAY.make_rng(seed).uniform(0, _MAX_WILD_DELAY_MS)

    def home_rad(self, otherwise_rad: np.ndarray) -> np.ndarray:
        return {"foldbot": HOME_RAD, "challenge": CHALLENGE_HOME_RAD}.get(self.home, otherwise_rad)

    def restaged(self, looks: Spread, looks_seed: int) -> "Scenery":
        changes = {"spread": self.spread.with_looks_of(looks), "looks_seed": looks_seed}
        return self.model_copy(update=changes)


class Staging(Config):
    """Everything that a simulator was reset with."""

    garment: Garment
    seed: int
    scenery: Scenery
