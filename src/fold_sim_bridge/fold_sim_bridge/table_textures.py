"""Procedural table textures for the level `wild`. Every texture tiles without a seam."""

import colorsys
from collections.abc import Callable

import cv2
import numpy as np

from fold_core.garments import Split

TEXTURE_PX = 256

_Y, _X = np.mgrid[:TEXTURE_PX, :TEXTURE_PX].astype(np.float32) / TEXTURE_PX

type Pattern = Callable[[np.random.Generator], np.ndarray]  # (TEXTURE_PX, TEXTURE_PX), 0 to 1


def _sample_noise(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Periodic value noise from -1 to 1, interpolated from a `rows` x `columns` lattice."""
    lattice = rng.uniform(-1, 1, (rows, columns)).astype(np.float32)
    return cv2.remap(lattice, _X * columns, _Y * rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)


def _sample_fractal_noise(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    gain = float(rng.uniform(0.4, 0.8))
    octaves = [gain**i * _sample_noise(rng, rows << i, columns << i) for i in range(3)]
    return np.sum(octaves, axis=0) / (1 + gain)


def _draw_clouds(rng: np.random.Generator) -> np.ndarray:
    cell_count = int(rng.integers(2, 32))
    return 0.5 + rng.uniform(0.4, 2) * _sample_fractal_noise(rng, cell_count, cell_count)


def _draw_brushed(rng: np.random.Generator) -> np.ndarray:
    noise = _sample_fractal_noise(rng, int(rng.integers(8, 48)), int(rng.integers(1, 5)))
    return 0.5 + rng.uniform(0.4, 1.2) * noise


def _draw_stripes(rng: np.random.Generator) -> np.ndarray:
    phase = rng.integers(2, 24) * _X + rng.integers(-12, 13) * _Y
    return 0.5 + rng.uniform(0.5, 4) * (np.sin(2 * np.pi * phase) + rng.uniform(-0.6, 0.6))


def _draw_checks(rng: np.random.Generator) -> np.ndarray:
    count = rng.integers(2, 16)
    rows = _Y * count % 1 < 0.5
    columns = _X * count % 1 < 0.5
    return np.where(rows == columns, rows, rng.random())


def _draw_tiles(rng: np.random.Generator) -> np.ndarray:
    row_count, column_count = rng.integers(2, 14, 2)
    shades = rng.uniform(0, 0.6, (row_count, column_count))
    tiles = shades[(_Y * row_count).astype(int), (_X * column_count).astype(int)]
    is_joint = np.minimum(_Y * row_count % 1, _X * column_count % 1) < rng.uniform(0.02, 0.12)
    return np.where(is_joint, 1, tiles)


def _draw_scribbles(rng: np.random.Generator) -> np.ndarray:
    canvas = np.full((2 * TEXTURE_PX, 2 * TEXTURE_PX), 0, np.uint8)
    for _ in range(rng.integers(4, 40)):
        centre = rng.integers(TEXTURE_PX // 2, 3 * TEXTURE_PX // 2, 2).tolist()
        axes = rng.integers(2, TEXTURE_PX // 3, 2).tolist()
        angle_deg, arc_deg, shade = rng.uniform((0, 60, 80), (360, 360, 255))
        cv2.ellipse(canvas, centre, axes, angle_deg, 0, arc_deg, shade, int(rng.integers(1, 6)))
    return canvas.reshape(2, TEXTURE_PX, 2, TEXTURE_PX).max(axis=(0, 2)) / 255


def _draw_wood(rng: np.random.Generator) -> np.ndarray:
    rings = rng.integers(8, 20) * _Y + rng.uniform(0.8, 2) * _sample_fractal_noise(rng, 4, 2)
    return 0.75 * (rings % 1) ** 2 + 0.15 + 0.15 * _sample_noise(rng, 128, 8)


def _draw_marble(rng: np.random.Generator) -> np.ndarray:
    phase = rng.integers(1, 4) * _X + rng.integers(1, 4) * _Y + _sample_fractal_noise(rng, 5, 5)
    return (1 - abs(np.sin(np.pi * phase))) ** 3


def _draw_terrazzo(rng: np.random.Generator) -> np.ndarray:
    canvas = np.zeros((2 * TEXTURE_PX, 2 * TEXTURE_PX), np.uint8)
    for _ in range(rng.integers(100, 300)):
        corners = rng.integers(TEXTURE_PX, size=2) + rng.integers(rng.integers(5, 16), size=(5, 2))
        cv2.fillConvexPoly(canvas, cv2.convexHull(corners.astype(np.int32)), rng.uniform(80, 255))
    return canvas.reshape(2, TEXTURE_PX, 2, TEXTURE_PX).max(axis=(0, 2)) / 255


# Nothing is trained or tuned on an unseen family.
FAMILIES: dict[Split, tuple[Pattern, ...]] = {
    Split.SEEN: (
        _draw_clouds,
        _draw_brushed,
        _draw_stripes,
        _draw_checks,
        _draw_tiles,
        _draw_scribbles,
    ),
    Split.UNSEEN: (_draw_wood, _draw_marble, _draw_terrazzo),
}


def sample_table_texture(split: Split, rng: np.random.Generator) -> np.ndarray:
    """Return (TEXTURE_PX, TEXTURE_PX, 3) uint8, from one of the split's families."""
    pattern = FAMILIES[split][rng.integers(len(FAMILIES[split]))]
    hue, saturation, value = rng.uniform((0, 0, 0.45), (1, 0.6, 0.95))
    if pattern is _draw_wood:
        hue, saturation = rng.uniform((0.05, 0.35), (0.11, 0.65))
    hue_shift, saturation_gain, value_gain = rng.uniform((-0.08, 0.6, 0.4), (0.08, 1.4, 0.85))
    light = colorsys.hsv_to_rgb(hue, saturation, value)
    dark = colorsys.hsv_to_rgb(
        (hue + hue_shift) % 1, saturation * saturation_gain, value * value_gain
    )
    ends = (light, dark) if rng.random() < 0.7 else (dark, light)
    palette = (255 * np.linspace(*ends, 256)).astype(np.uint8)
    shades = (255 * pattern(rng).clip(0, 1)).astype(np.uint8)
    if rng.random() < 0.5:
        shades = shades.T
    return palette.take(shades, axis=0)
