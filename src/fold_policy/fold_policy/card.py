"""`policy.json`: all that a checkpoint says about itself. Reading it needs no torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeInt, field_validator

from fold_core.config import Config
from fold_core.errors import FoldbotError
from fold_core.garments import GARMENT_TYPES, GarmentType
from fold_core.knobs import Knobs
from fold_core.robot import CAMERAS
from fold_core.units import Units
from fold_policy.architecture import Architecture

CARD_FILE = "policy.json"
WEIGHTS_FILE, STATISTICS_FILE = "model.safetensors", "statistics.safetensors"
POINTER_FILE = "latest.json"  # of a flywheel's store
SHIPPED = Path(__file__).resolve().parent / "shipped"

_SETTINGS = ("units", "rate_hz", "precision", "compiled")
_SWITCHES = ("xsa", "rotate_top_image")

type Compilation = bool | Literal["triton"]


def version_folder(number: int) -> str:
    return f"versions/{number:06d}"


class Pointer(Config):
    """`latest.json`."""

    format_version: Literal[1] = 1
    version: NonNegativeInt


class Terms(Config):
    """What it takes to play a policy's chunks, whoever made the policy."""

    units: Units
    rate_hz: Annotated[int, Field(ge=1, le=240)]
    knobs: dict[GarmentType, Knobs]

    @field_validator("knobs")
    @classmethod
    def _every_type(cls, knobs: dict[GarmentType, Knobs]) -> dict[GarmentType, Knobs]:
        if missing := [name for name in GARMENT_TYPES if name not in knobs]:
            raise ValueError(f"none for {', '.join(missing)}")
        return knobs

    def overridden(self, overrides: Iterable[str]) -> Self:
        """Apply `name=value` texts: `xsa=false`, `candidates=3` or `top_long.candidates=3`."""
        card = self
        for override in overrides:
            name, equals, value = (part.strip() for part in override.partition("="))
            if not equals:
                raise FoldbotError(f"'{override}' should look like name=value")
            try:
                card = card.updated(_change(name.lower(), yaml.safe_load(value)), override)
            except yaml.YAMLError:
                raise FoldbotError(f"{override}: '{value}' is not a value") from None
        return card


class Card(Terms):
    format_version: Literal[1] = 1
    architecture: Architecture
    cameras: tuple[str, ...] = CAMERAS
    trained_heads: tuple[str, ...]
    """The other heads' outputs mean nothing."""
    precision: Literal["auto", "float32", "bfloat16", "float8", "int8"] = "auto"
    """`auto` is bfloat16 if that is native here, and the weights are stored so or are compiled."""
    compiled: Compilation = True
    """Compile the network where that pays: on a GPU, and on a CPU if it is small.
    `triton` uses our fused GPU kernels in place of torch.compile."""

    @field_validator("cameras")
    @classmethod
    def _our_cameras(cls, cameras: tuple[str, ...]) -> tuple[str, ...]:
        if cameras != CAMERAS:
            raise ValueError(f"the robot's cameras are {', '.join(CAMERAS)}")
        return cameras


def _change(name: str, value: Any) -> dict[str, Any]:
    if name in _SETTINGS:
        return {name: value}
    if name in _SWITCHES:
        return {"architecture": {name: value}}
    garment_type, _, knob = name.rpartition(".")
    if knob not in Knobs.model_fields:
        names = ", ".join([*_SETTINGS, *_SWITCHES, *Knobs.model_fields])
        raise FoldbotError(f"there is no setting '{knob}'. These can be set: {names}")
    types = [garment_type] if garment_type else GARMENT_TYPES
    return {"knobs": {str(each): {knob: value} for each in types}}
