"""The four garment types and the benchmark's eighty garments."""

import colorsys
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from fold_core.errors import FoldbotError

TASK = "fold the garment on the table"  # LeRobot's datasets and policies want it in words
GARMENTS_PER_SPLIT = 10
PATTERNS = ("plain", "stripes", "pinstripes", "checks", "dots")

type Colour = tuple[int, int, int]


class GarmentType(StrEnum):
    """In the challenge's order, which the policy's garment ids follow."""

    TOP_LONG = "top_long"
    TOP_SHORT = "top_short"
    PANT_LONG = "pant_long"
    PANT_SHORT = "pant_short"

    @classmethod
    def named(cls, name: str) -> "GarmentType":
        try:
            return cls(name.strip().lower())
        except ValueError:
            raise FoldbotError(f"'{name}' is no garment type: use {', '.join(cls)}") from None

    @property
    def id(self) -> int:
        return GARMENT_TYPES.index(self)

    @property
    def is_top(self) -> bool:
        return self in (GarmentType.TOP_LONG, GarmentType.TOP_SHORT)


GARMENT_TYPES = tuple(GarmentType)


class Split(StrEnum):
    SEEN = "seen"
    UNSEEN = "unseen"


@dataclass(frozen=True)
class Fabric:
    pattern: str
    repeat_m: float
    ground: Colour
    figure: Colour
    trim: Colour


@dataclass(frozen=True)
class Garment:
    name: str
    type: GarmentType
    width_m: float  # of a top's body, or of the waist
    length_m: float  # shoulder to hem, or waist to cuff
    limb_scale: float  # on the length of sleeves, or the spread of legs
    young_pa: float
    fabric: Fabric


NOMINAL_SIZE_M = {
    GarmentType.TOP_LONG: (0.24, 0.30),
    GarmentType.TOP_SHORT: (0.24, 0.30),
    GarmentType.PANT_LONG: (0.19, 0.33),
    GarmentType.PANT_SHORT: (0.23, 0.20),
}


def garment(garment_type: GarmentType, split: Split, index: int) -> Garment:
    """One of the benchmark's garments, named as in the challenge: `Top_Long_Seen_3`."""
    rng = np.random.default_rng([garment_type.id, split is Split.UNSEEN, index])
    # Each garment takes its own tenth of the size range, so both splits cover all of it.
    size = 0.87 + 0.26 * (index * 3 % GARMENTS_PER_SPLIT + rng.random()) / GARMENTS_PER_SPLIT
    squareness = rng.uniform(0.96, 1.04)
    width_m, length_m = NOMINAL_SIZE_M[garment_type]
    return Garment(
        name=f"{garment_type}_{split}_{index}".title(),
        type=garment_type,
        width_m=width_m * size * squareness,
        length_m=length_m * size / squareness,
        limb_scale=rng.uniform(0.9, 1.1),
        young_pa=2e4 * 1.5 ** rng.uniform(-1, 1),
        fabric=random_fabric(rng),
    )


def garment_for_seed(
    seed: int, split: Split = Split.SEEN, garment_type: GarmentType | None = None
) -> Garment:
    """Consecutive seeds take the types in turn, then each type's garments in turn."""
    turn, type_id = divmod(seed, len(GARMENT_TYPES))
    if garment_type is not None:
        return garment(garment_type, split, seed % GARMENTS_PER_SPLIT)
    return garment(GARMENT_TYPES[type_id], split, turn % GARMENTS_PER_SPLIT)


def restyled(original: Garment, rng: np.random.Generator) -> Garment:
    """The same cut in another fabric and up to 3% larger or smaller, to vary training data."""
    wider, longer = rng.uniform(0.97, 1.03, 2)
    return replace(
        original,
        width_m=original.width_m * wider,
        length_m=original.length_m * longer,
        fabric=random_fabric(rng),
    )


def random_fabric(rng: np.random.Generator) -> Fabric:
    hue, saturation, value = rng.uniform((0, 0.35, 0.35), (1, 0.85, 0.9))

    def shade(hue_shift: float, saturation_gain: float, value_gain: float) -> Colour:
        hsv = (hue + hue_shift) % 1, saturation * saturation_gain, min(value * value_gain, 1)
        red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(*hsv))
        return red, green, blue

    return Fabric(
        pattern=PATTERNS[rng.integers(len(PATTERNS))],
        repeat_m=rng.uniform(0.025, 0.05),
        ground=shade(0, 1, 1),
        figure=shade(rng.uniform(-0.15, 0.15), rng.uniform(0.4, 1), rng.uniform(1.15, 1.5)),
        trim=shade(rng.uniform(-0.1, 0.1), 1, rng.uniform(0.45, 0.75)),
    )
