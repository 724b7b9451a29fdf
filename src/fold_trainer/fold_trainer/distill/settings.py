"""The settings of `foldbot distill`. The defaults are meant for `medium`, a GPU and 16 cores."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fold_core.config import Config, Share
from fold_core.knobs import HORIZON
from fold_core.success import Level
from fold_trainer.recipe import RECIPES, LossWeights, Optimiser

MAX_BATCH = 4096  # the renderer indexes pixels with 32 bits

type LevelWeights = dict[Level, PositiveFloat]


class Settings(Config):
    minutes: PositiveFloat = 10
    """Of training, after compilation. The learning rate follows the clock."""
    seed: NonNegativeInt = 0

    # Rollouts. An episode's physics and a frame's appearance are sampled independently.
    physics_levels: LevelWeights = {Level.STANDARD: 0.2, Level.HARD: 0.35, Level.WILD: 0.45}
    appearance_levels: LevelWeights = {Level.STANDARD: 0.12, Level.HARD: 0.26, Level.WILD: 0.62}
    wild_ramp_share: Share = 0.3
    """Of the run, over which rollouts begin to see `wild` appearances. Training always does."""
    max_steps: PositiveInt = 450
    simulators: Annotated[int, Field(ge=1, le=32)] = 6
    """In each actor process."""
    actors_per_worker: PositiveFloat = 1.4
    """Above 1, so that a core has work while an actor waits for its plans."""
    appearances_per_episode: PositiveInt = 8
    teacher_noise_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.07
    """The teacher drives until the training step has compiled."""

    # Samples: one for each tick.
    max_committed_steps: Annotated[int, Field(ge=1, lt=HORIZON)] = 8
    delay_share: Share = 0.5
    cloth_shift_m: NonNegativeFloat = 0.012
    """The standard deviation by which cloth that no hand holds is moved, in half of the samples."""
    own_action_share: Share = 0.06
    """These learn the policy's own commands, as not advantaged, and the episode's outcome."""
    pinch_emphasis: PositiveInt = 3
    sample_capacity: PositiveInt = 900_000
    """6 kB each, on the device. The oldest are overwritten."""
    appearance_capacity: PositiveInt = 20_000
    """400 kB each."""

    batch: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 1280
    flow_draws: PositiveInt = 2
    tail_weight: Share = 0.3
    state_noise: NonNegativeFloat = 0.01
    losses: LossWeights = RECIPES["medium"].losses
    optimiser: Optimiser = RECIPES["medium"].optimiser.model_copy(update={"muon_decay": 0.04})
    """Its `warm_up_steps` are ten-thousandths of the run."""
    compile: bool = True
