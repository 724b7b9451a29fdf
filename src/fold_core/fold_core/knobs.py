"""The settings that shape inference and playback. A checkpoint has one set per garment type."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fold_core.config import Config

HORIZON = 30  # steps in a chunk


class Knobs(Config):
    execute_steps: Annotated[int, Field(ge=1, le=HORIZON)] = 5
    """How many steps of a chunk are played before the next one is planned."""
    playback_stretch: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    """Above 1, those steps are played more slowly."""
    anchor_steps: Annotated[int, Field(ge=0, lt=HORIZON)] = 3
    """How many of the steps after them guide the start of the next chunk."""
    inpaint_until: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The flow time, falling from 1 to 0, at which anchors stop being enforced."""
    guidance_scale: Annotated[float, Field(ge=0, le=50)] = 1.0
    """How far to push towards advantaged actions. At 1, guidance is off."""
    temperature: Annotated[float, Field(ge=0, le=4)] = 0.7
    """The variance of the starting noise."""
    candidates: Annotated[int, Field(ge=1, le=64)] = 1
    """The N of best-of-N."""
    pick_at_random: bool = False
    """Draw the same candidates but ignore their scores: the control for best-of-N."""
    euler_steps: Annotated[int, Field(ge=1, le=100)] = 10
    explore_noise: Annotated[float, Field(ge=0, le=4)] = 0.0
    """Correlated noise added to the finished chunk, in standard deviations of the actions."""

    @model_validator(mode="after")
    def _fit_one_chunk(self) -> Self:
        if self.execute_steps + self.anchor_steps > HORIZON:
            raise ValueError(f"execute_steps + anchor_steps must be at most {HORIZON}")
        return self

    @property
    def playback_steps(self) -> int:
        # The margin keeps a product such as 15 * 1.4 = 20.999... from losing a step.
        return max(1, int(self.playback_stretch * self.execute_steps + 1e-9))
