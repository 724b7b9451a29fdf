"""How an episode looks, as its seed decides. Each simulator paints that in its own way."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from fold_core.garments import random_fabric
from fold_core.robot import CAMERAS
from fold_sim_bridge.scenery import Spread, Staging, WildPart

_HARD = Spread(
    top_shift_m=0.015,
    top_turn_deg=1.5,
    wrist_shift_m=0.015,
    wrist_turn_deg=1.5,
    table_colour=0.2,
    light_turn_deg=30,
)
_HARD_LIGHT = 0.25
_ORANGES = (0.95, 0.31, 0), (1, 0.39, 0.04)
FLICKER_STEPS = 3
# The way that each camera is knocked: along, and about, its mount's axes.
_KNOCKS = np.array([[0.8, -0.6, 0], [0.8, 0, 0.6], [-0.8, 0, -0.6]])
_RED_TO_BLUE_PER_K = np.array([-5e-5, 0, 7e-5])  # about how daylight's colour goes with temperature


class CameraMove(NamedTuple):
    """In the frame of the camera's mount, which for the top one is the world's."""

    camera: str
    shift_m: np.ndarray
    turn_deg: np.ndarray  # a rotation vector
    focal_gain: float = 1


_REAL_OVERHEAD = CameraMove("top", np.array([0.016, -0.27, 0.12]), np.array([24, 0, 0]), 0.79)


class Flicker(NamedTuple):
    light_gain: np.ndarray  # (3,)
    tint_gain: np.ndarray  # (3,) on the garment's colours
    tint_offset: np.ndarray  # (3,) from 0 to 255


@dataclass(frozen=True)
class Variation:
    moves: list[CameraMove]
    table_gain: np.ndarray  # (3,)
    light_turn_deg: np.ndarray  # a rotation vector
    gloss: float
    arm_colour: np.ndarray | None

    @classmethod
    def drawn(cls, spread: Spread, rng: np.random.Generator) -> Self:
        def within(limit: float, size: int = 3) -> np.ndarray:
            return rng.uniform(-limit, limit, size)

        wrist, moves = (spread.wrist_shift_m, spread.wrist_turn_deg), []
        mounts = [(spread.top_shift_m, spread.top_turn_deg), wrist, wrist]
        for camera, (shift_m, turn_deg) in zip(CAMERAS, mounts, strict=True):
            focal_gain = 1 + within(spread.focal_length, 1)[0]
            if shift_m or turn_deg or spread.focal_length:
                moves.append(CameraMove(camera, within(shift_m), within(turn_deg), focal_gain))
        return cls(
            moves,
            table_gain=1 + within(spread.table_colour, 1) + within(spread.table_colour / 3),
            light_turn_deg=within(spread.light_turn_deg),
            gloss=abs(within(spread.roughness, 1))[0],
            arm_colour=rng.uniform(*_ORANGES) if spread.orange_arms else None,
        )


class Looks:
    def __init__(self, staging: Staging, step: int = 0) -> None:
        scenery, self._spread = staging.scenery, staging.scenery.spread
        looks_seed = scenery.looks_seed + self._spread.redrawn * (step // FLICKER_STEPS)
        self._seed = (staging.seed, looks_seed)
        self.variations: list[Variation] = []  # to be applied one after another
        self.light_gain = self.ambient_gain = 1.0
        if scenery.level.includes_hard:
            rng = np.random.default_rng([staging.seed, 2, looks_seed])
            self.variations.append(Variation.drawn(_HARD, rng))
            self.light_gain, self.ambient_gain = 1 + rng.uniform(-_HARD_LIGHT, _HARD_LIGHT, 2)
        self._rng = rng = np.random.default_rng([*self._seed, 3])
        self.variations.append(Variation.drawn(self._spread, rng))
        is_swapped = rng.random() < self._spread.texture_swap_chance
        self.fabric = random_fabric(rng) if is_swapped else None  # in place of the garment's own
        self.is_remapped = rng.random() < self._spread.lab_remap_chance
        is_real_overhead = scenery.real_overhead
        if scenery.has_part(WildPart.OVERHEAD):
            is_real_overhead |= self.make_rng(WildPart.OVERHEAD).random() < 0.5
        self.moves = [_REAL_OVERHEAD] if is_real_overhead else []
        if knock := scenery.camera_knock:
            ways = zip(CAMERAS, _KNOCKS, strict=True)
            self.moves += [CameraMove(name, knock / 100 * way, knock * way) for name, way in ways]
        self.moves += [move for each in self.variations for move in each.moves]

    def make_rng(self, part: WildPart) -> np.random.Generator:
        return part.make_rng(*self._seed)

    def recoloured(self, texture: np.ndarray) -> np.ndarray:
        """Of the garment, (height, width, 3) uint8. Call it once."""
        return _remapped(texture, self._rng) if self.is_remapped else texture

    def flicker(self, step: int) -> Flicker:
        """What changes during an episode, every FLICKER_STEPS."""
        spread, rng = self._spread, np.random.default_rng([*self._seed, 4, step // FLICKER_STEPS])
        gain = np.full(3, 1 + spread.light_intensity * rng.uniform(-1, 1))
        gain *= 1 + spread.light_colour * rng.uniform(-1, 1, 3)
        gain *= 1 + spread.light_temperature_k * rng.uniform(-1, 1) * _RED_TO_BLUE_PER_K
        if spread.garment_tint:
            return Flicker(gain, rng.uniform(0.3, 0.8, 3), rng.uniform(0, 89, 3))
        return Flicker(gain, np.ones(3), np.zeros(3))


def _remapped(texture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move each of 16 x 16 bins of hue and chroma somewhere else. Lightness is kept."""
    lab = cv2.cvtColor(texture, cv2.COLOR_RGB2LAB)
    bins = (lab[..., 1] // 16 * 16 + lab[..., 2] // 16).astype(int)
    counts = np.bincount(bins.ravel(), minlength=256).clip(1)
    for channel in (1, 2):
        means = np.bincount(bins.ravel(), lab[..., channel].ravel(), 256) / counts
        lab[..., channel] = (lab[..., channel] + (rng.uniform(20, 235, 256) - means)[bins]).clip(
            0, 255
        )
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
