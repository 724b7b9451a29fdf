"""Paints a garment's texture: the fabric's pattern, then its trim and stitching."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from fold_core.garments import Fabric

TEXTURE_PX = 256
TEXTURE_M = 0.64  # the side of the square that the texture covers; every garment fits inside it
_ROWS_AND_COLUMNS = np.ogrid[:TEXTURE_PX, :TEXTURE_PX]


def texture_coordinates(points_m: np.ndarray) -> np.ndarray:
    """Where (n, 2) points of a cut fall on the texture, from 0 to 1."""
    return points_m / TEXTURE_M + 0.5


def paint(
    fabric: Fabric, bands_m: Sequence[np.ndarray] = (), seams_m: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """A (TEXTURE_PX, TEXTURE_PX, 3) uint8 texture, with trim and stitching along (n, 2) lines."""
    y, x = (each * (TEXTURE_M / TEXTURE_PX / fabric.repeat_m) % 1 for each in _ROWS_AND_COLUMNS)
    match fabric.pattern:
        case "stripes":
            halves = 2 * (y < 0.4)
        case "pinstripes":
            halves = 2 * (x < 0.25)
        case "checks":
            halves = 1 * (x < 0.5) + (y < 0.5)
        case "dots":
            halves = 2 * ((x - 0.5) ** 2 + (y - 0.5) ** 2 < 0.24**2)
        case _:
            halves = np.zeros(1, int)
    image = Image.fromarray(np.broadcast_to(halves.astype(np.uint8), (TEXTURE_PX, TEXTURE_PX)))
    image.putpalette(np.linspace(fabric.ground, fabric.figure, 3).astype(np.uint8).tobytes())
    image = image.convert("RGB")
    draw = ImageDraw.Draw(image)
    for lines_m, width_m in ((bands_m, 0.028), (seams_m, 0.004)):
        for line_m in lines_m:
            path = (texture_coordinates(line_m) * TEXTURE_PX).ravel().tolist()
            draw.line(path, fabric.trim, round(width_m / TEXTURE_M * TEXTURE_PX), joint="curve")
    return np.asarray(image)
