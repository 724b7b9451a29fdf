"""Objects that lie beside the garment at the level `wild`. They are rendered, and never collide."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fold_core.arm import BASES_M
from fold_core.garments import Split

MAX_OBJECTS, MAX_PARTS = 3, 2

_AREA_M = (-0.4, -0.25), (0.4, 0.33)  # about what the overhead camera sees
_CLOTH_CLEARANCE_M, _BASE_RADIUS_M = 0.03, 0.07
_CANDIDATE_COUNT = 32


class Part(NamedTuple):
    shape: Literal["box", "cylinder", "ellipsoid"]  # a cylinder stands upright
    half_sizes_m: tuple[float, float, float]
    offset_m: float = 0  # along the object's x axis
    bottom_m: float = 0  # above the table


type Family = Callable[[np.random.Generator], list[Part]]


@dataclass(frozen=True)
class ClutterObject:
    parts: list[Part]
    colours: list[tuple[float, float, float]]  # one for each part
    position_m: np.ndarray  # (2,)
    yaw_rad: float


def _make_book(rng: np.random.Generator) -> list[Part]:
    x, y, z = rng.uniform((0.02, 0.015, 0.003), (0.08, 0.055, 0.025))
    return [Part("box", (x, y, z))]


def _make_can(rng: np.random.Generator) -> list[Part]:
    radius, z = rng.uniform((0.015, 0.003), (0.05, 0.04))
    return [Part("cylinder", (radius, radius, z))]


def _make_ball(rng: np.random.Generator) -> list[Part]:
    x, y, z = rng.uniform(0.015, 0.04, 3)
    return [Part("ellipsoid", (x, y, z))]


def _make_bottle(rng: np.random.Generator) -> list[Part]:
    radius, z = rng.uniform((0.015, 0.02), (0.035, 0.04))
    cap = Part("cylinder", (radius / 2, radius / 2, 0.01), bottom_m=2 * z)
    return [Part("cylinder", (radius, radius, z)), cap]


def _make_pen(rng: np.random.Generator) -> list[Part]:
    x, y = rng.uniform((0.03, 0.004), (0.06, 0.012))
    return [Part("box", (x, y, y)), Part("box", (0.01, 1.2 * y, 1.2 * y), x)]


def _make_mug(rng: np.random.Generator) -> list[Part]:
    radius, z = rng.uniform((0.028, 0.03), (0.042, 0.045))
    handle = Part("box", (0.014, 0.005, 0.6 * z), radius + 0.01, 0.4 * z)
    return [Part("cylinder", (radius, radius, z)), handle]


def _make_hammer(rng: np.random.Generator) -> list[Part]:
    x, y = rng.uniform((0.05, 0.025), (0.07, 0.04))
    return [Part("box", (x, 0.008, 0.008)), Part("box", (0.012, y, 0.012), x)]


def _make_spoon(rng: np.random.Generator) -> list[Part]:
    x, y = rng.uniform((0.04, 0.015), (0.06, 0.025))
    return [Part("box", (x, 0.005, 0.003)), Part("ellipsoid", (1.4 * y, y, 0.008), x)]


# Nothing is trained or tuned on an unseen family.
FAMILIES: dict[Split, tuple[Family, ...]] = {
    Split.SEEN: (_make_book, _make_can, _make_ball, _make_bottle, _make_pen),
    Split.UNSEEN: (_make_mug, _make_hammer, _make_spoon),
}


def sample_clutter(
    split: Split, cloth_m: np.ndarray, rng: np.random.Generator
) -> list[ClutterObject]:
    """Return up to MAX_OBJECTS, clear of each other, the arms' bases and (n, 3) cloth vertices."""
    obstacles_m = np.vstack([cloth_m, BASES_M])[:, :2]
    clearances_m = np.repeat([_CLOTH_CLEARANCE_M, _BASE_RADIUS_M], [len(cloth_m), len(BASES_M)])
    objects = []
    for _ in range(rng.integers(MAX_OBJECTS + 1)):
        parts = FAMILIES[split][rng.integers(len(FAMILIES[split]))](rng)
        radius_m = max(np.hypot(p.offset_m + p.half_sizes_m[0], p.half_sizes_m[1]) for p in parts)
        candidates_m = rng.uniform(*_AREA_M, (_CANDIDATE_COUNT, 2))
        distances_m = np.linalg.norm(candidates_m[:, None] - obstacles_m, axis=-1)
        free_m = candidates_m[(distances_m > clearances_m + radius_m).all(axis=1)]
        if not len(free_m):
            continue
        colours = [colorsys.hsv_to_rgb(*rng.uniform((0, 0, 0.1), 1)) for _ in parts]
        objects.append(ClutterObject(parts, colours, free_m[0], rng.uniform(-np.pi, np.pi)))
        obstacles_m = np.vstack([obstacles_m, free_m[0]])
        clearances_m = np.append(clearances_m, radius_m)
    return objects
