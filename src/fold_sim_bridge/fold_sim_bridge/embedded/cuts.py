"""Sewing patterns: each garment as one flat layer of triangles, centred, its hem towards -y."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fold_core.garments import Garment, GarmentType

type Node = tuple[int, int]  # column (0 is the centre line) and row (0 is the hem) of the grid


@dataclass(frozen=True)
class Cut:
    points_m: np.ndarray  # (vertices, 2)
    triangles: np.ndarray  # (triangles, 3) vertex indices
    keypoints: list[int]  # six vertex indices, as fold_core.success orders them
    bands_m: list[np.ndarray]  # each (n, 2): a line along which the cloth is trimmed
    seams_m: list[np.ndarray]  # each (n, 2): a line of stitching


def cut_out(garment: Garment) -> Cut:
    return _top(garment) if garment.type.is_top else _pants(garment)


def _top(garment: Garment) -> Cut:
    half, rows, armhole = 4, 9, 2
    half_m, length_m = garment.width_m / 2, garment.length_m
    is_long = garment.type is GarmentType.TOP_LONG
    sleeve, sleeve_m, droop_rad, taper = (5, 0.18, 0.72, 0.3) if is_long else (3, 0.112, 0.3, 0.1)
    sleeve_m *= garment.limb_scale * garment.width_m / 0.24
    armhole_m = 0.3 * length_m
    heights_m = np.r_[
        np.linspace(0, length_m - armhole_m, rows - armhole + 1),
        np.linspace(length_m - armhole_m, length_m, armhole + 1)[1:],
    ]

    def place(column: int, row: int) -> tuple[float, float]:
        if column <= half:
            neck_m = 0.11 * length_m * max(1 - (column / 2.1) ** 2, 0)
            return half_m * column / half, heights_m[row] - neck_m * (row == rows)
        out = (column - half) / sleeve
        # The sleeve's cross-section starts upright at the armhole and ends square to the sleeve.
        across_m = (heights_m[row] - heights_m[rows - 1]) * (1 - taper * out)
        tilt_rad = droop_rad * out**0.5
        return (
            half_m + out * sleeve_m * np.cos(droop_rad) + across_m * np.sin(tilt_rad),
            heights_m[rows - 1] - out * sleeve_m * np.sin(droop_rad) + across_m * np.cos(tilt_rad),
        )

    cuff, sleeve_rows = half + sleeve, range(rows - armhole, rows + 1)
    return _mirrored(
        cells=[
            (column, row)
            for row in range(rows)
            for column in range(cuff if row in sleeve_rows else half)
        ],
        place=place,
        keypoints=[(half, rows), (cuff, rows - 1), (half, 0)],
        bands=[
            [(0, 0), (half, 0)],
            [(column, rows) for column in range(3)],
            [(cuff, row) for row in sleeve_rows],
        ],
        seams=[[(half, row) for row in sleeve_rows]],
    )


def _pants(garment: Garment) -> Cut:
    is_long = garment.type is GarmentType.PANT_LONG
    half, rows, crotch = (2, 10, 7) if is_long else (4, 6, 2)
    half_m, length_m = garment.width_m / 2, garment.length_m
    gap_m = (0.36 if is_long else 0.2) * half_m * garment.limb_scale
    flare_m = (0.1 if is_long else 0.2) * half_m * garment.limb_scale

    def place(column: int, row: int) -> tuple[float, float]:
        inner_m = gap_m * max(1 - row / crotch, 0)
        outer_m = half_m + flare_m * (1 - row / rows)
        return inner_m + (outer_m - inner_m) * column / half, length_m * row / rows

    return _mirrored(
        cells=[(column, row) for row in range(rows) for column in range(half)],
        place=place,
        keypoints=[(half, rows), (half, rows // 2), (1 if is_long else half, 0)],
        bands=[[(0, rows), (half, rows)], [(0, 0), (half, 0)]],
        seams=[[(0, crotch), (0, rows)], [(half // 2, rows), (half, rows - 2)]],
    )


def _mirrored(
    cells: list[Node],
    place: Callable[[int, int], tuple[float, float]],
    keypoints: list[Node],
    bands: list[list[Node]],
    seams: list[list[Node]],
) -> Cut:
    """Build both halves from the right one. They are joined wherever they touch the centre line."""
    vertices: dict[tuple[float, float], int] = {}

    def vertex(node: Node, sign: int) -> int:
        x, y = place(*node)
        return vertices.setdefault((sign * x, y), len(vertices))

    triangles = []
    for sign in (-1, 1):
        for i, j in cells:
            corners = ((i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1))
            a, b, c, d = (vertex(corner, sign) for corner in corners)
            # Alternating diagonals let the cloth bend equally well in every direction.
            pair = [(a, b, c), (a, c, d)] if (i + j) % 2 else [(a, b, d), (b, c, d)]
            triangles += [triangle[::sign] for triangle in pair]
    points_m = np.array(list(vertices))
    points_m[:, 1] -= (points_m[:, 1].min() + points_m[:, 1].max()) / 2

    def lines(paths: list[list[Node]]) -> list[np.ndarray]:
        return [points_m[[vertex(n, sign) for n in path]] for path in paths for sign in (-1, 1)]

    indices = [vertex(node, sign) for node in keypoints for sign in (-1, 1)]
    return Cut(points_m, np.array(triangles), indices, lines(bands), lines(seams))
