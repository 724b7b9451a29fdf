"""The settings of a flywheel, and one set for each preset."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from fold_core.config import Config, Share
from fold_core.episode import Strategy
from fold_core.knobs import Knobs
from fold_core.success import Level
from fold_sim_bridge.backend import Backend
from fold_sim_bridge.scenery import HEAVY, LIGHT, MAX_DELAY_MS, Scenery, Spread
from fold_trainer.recipe import RECIPES, Recipe

type Arms = dict[str, Annotated[tuple[float, ...], Field(min_length=1)]]

PAPER_ARMS: Arms = {
    "execute_steps": (3, 5, 10),
    "playback_stretch": (1.0, 1.2),
    "anchor_steps": (0, 3, 6),
    "inpaint_until": (0.4, 0.5),
    "guidance_scale": (5, 7, 9, 11),
    "temperature": (0.7, 0.8, 0.9),
    "candidates": (1, 2, 3, 4),
}
# Each simulator is a process of its own, and they are stepped in turn under one timeout.
_ISAAC_DEFAULTS = {"simulators": 1, "patience_s": 1800}


class Round(Config):
    """How many episodes a worker asks of each strategy, in turn, before it starts again."""

    full: NonNegativeInt = 40
    random: NonNegativeInt = 0
    curriculum: NonNegativeInt = 0
    success_replay: NonNegativeInt = 0
    semi_success_replay: NonNegativeInt = 0
    hard_mining: NonNegativeInt = 0
    rescue: NonNegativeInt = 0

    @property
    def wanted(self) -> dict[Strategy, int]:
        return {Strategy(name): count for name, count in self if count}


class Settings(Config):
    recipe: Recipe
    """Its `steps` are those of one iteration, and its sources the demonstrations."""
    iterations: PositiveInt = 300
    backend: Backend = Backend()
    level: Level = Level.STANDARD
    standard_share: Share = 0
    """Of the episodes, played at `standard` whatever the level, so that it is not forgotten."""
    camera_knock: Annotated[float, Field(ge=0, le=10)] = 0
    delay_ms: Annotated[float, Field(ge=0, le=MAX_DELAY_MS)] = 0
    """Each plan arrives so much later, in simulated time."""
    max_steps: PositiveInt | None = None
    """Ends rollouts before the level's own limit: a failure's last minutes teach little."""
    round: Round = Round()
    retries: PositiveInt = 2
    curriculum_target: Share = 0.5
    teacher_noise_rad: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    advice: bool = False
    """The teacher says what it would do at each simulated frame, the policy's own included."""
    spread: Spread = LIGHT
    steady_share: Share = 0
    """Of the episodes, given one look despite `redrawn`, whose jitter hides a policy's stalls."""
    film_every: Annotated[int, Field(ge=1, le=30)] = 1
    """Ticks. At the policy's `execute_steps`, only the frames that it is shown are drawn."""
    replay_spread: Spread = HEAVY
    share_decay: Share = 0.98
    least_share: Share = 0.1
    mix: dict[Literal["demonstrations", "corrections", "rollouts"], PositiveFloat] = {}
    """Each one's part of a batch. Without it, sources are drawn by their size and share."""
    explore: bool = True
    """Let the bandit choose the knobs. Otherwise the checkpoint's are used."""
    arms: Arms = PAPER_ARMS
    simulators: PositiveInt = 4
    """In each rollout process, sharing their calls to the policy."""
    patience_s: PositiveFloat = 300
    """A rollout process that takes longer over its episodes is restarted."""

    def scenery(self, seed: int) -> Scenery:
        """Of a fresh episode."""
        draws = np.random.default_rng([seed, 6]).random(2)
        is_standard, is_steady = draws < (self.standard_share, self.steady_share)
        return Scenery(
            level=Level.STANDARD if is_standard else self.level,
            spread=self.spread.model_copy(update={"redrawn": False}) if is_steady else self.spread,
            camera_knock=self.camera_knock,
            delay_ms=self.delay_ms,
        )

    def override(self, changes: Mapping[str, Any], source: object) -> Self:
        """As `updated`. A change to Isaac also brings its defaults, unless `changes` sets them."""
        changed = self.updated(changes, source)
        if changed.backend.robot == "isaac" and self.backend.robot != "isaac":
            unchanged = {
                name: value
                for name, value in _ISAAC_DEFAULTS.items()
                if name not in changes
                and getattr(self, name) == Settings.model_fields[name].default
            }
            return changed.updated(unchanged, source)
        return changed

    @field_validator("round")
    @classmethod
    def _starts_somewhere(cls, counts: Round) -> Round:
        if not any(strategy.is_fresh for strategy in counts.wanted):
            raise ValueError(
                "snapshots come from full, random or curriculum episodes: ask for some"
            )
        return counts

    @field_validator("mix")
    @classmethod
    def _all_or_none(cls, mix: dict[str, float]) -> dict[str, float]:
        if 0 < len(mix) < 3:
            raise ValueError("give demonstrations, corrections and rollouts each a part")
        return mix

    @field_validator("arms")
    @classmethod
    def _can_be_played(cls, arms: Arms) -> Arms:
        for name, values in arms.items():
            for value in values:
                Knobs.parse({"execute_steps": 1, "anchor_steps": 0, name: value}, "arms")
        return arms


_LOOPING = {"steps": 1000, "start_from": None, "weighting": {"kind": "advantage"}}
PRESETS = {name: Settings(recipe=each.updated(_LOOPING, name)) for name, each in RECIPES.items()}
PRESETS["small"] = PRESETS["small"].updated(
    {
        "recipe": {"steps": 500, "optimiser": {"warm_up_steps": 30}},
        "iterations": 12,
        "max_steps": 320,
        "round": {"full": 100, "rescue": 8},
        "retries": 1,
        "advice": True,
        # With one look an episode, a network this small learns each episode by its colours.
        "spread": Spread(redrawn=True, texture_swap_chance=0.9, garment_scale=0.03).model_dump(),
        "share_decay": 0.95,
        "mix": {"demonstrations": 0.38, "corrections": 0.55, "rollouts": 0.07},
        "arms": {
            "execute_steps": (3, 5),
            "guidance_scale": (1, 1.5, 2),
            "temperature": (0.3, 0.5, 0.7),
            "candidates": (1, 3),
        },
    },
    "small",
)
PRESETS["medium"] = PRESETS["medium"].updated(
    PRESETS["small"].model_dump(exclude={"recipe"})
    | {
        "recipe": {"steps": 800, "optimiser": {"warm_up_steps": 30}},
        "iterations": 20,
        "standard_share": 0.25,
        "max_steps": 420,
        "round": {"full": 160, "curriculum": 160, "rescue": 80},
        "steady_share": 0.5,
        "film_every": 5,
        "share_decay": 0.97,
        "mix": {"demonstrations": 0.18, "corrections": 0.74, "rollouts": 0.08},
        "arms": {
            "execute_steps": (5,),  # any other would draw frames that are not filmed
            "playback_stretch": (1,),
            "anchor_steps": (6, 12),
            "guidance_scale": (1, 1.5),
            "temperature": (0.1, 0.3, 0.7),
            "candidates": (1, 2),
        },
    },
    "medium",
)
