"""How far a camera's view is from a reference frame, and a picture of one over the other.

The scenes differ: the garment of the reference is not on the table. So views are compared by the
direction of their edges, where things that are only in one of them add noise but no bias.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

_WORK_WIDTH = 256
_TRUSTED_MATCH = 0.25  # unrelated views reach 0.15 by chance


class Offset(NamedTuple):
    """How the live view is moved from the reference. Shifts are in the reference's pixels."""

    right_px: float
    down_px: float
    clockwise_deg: float
    zoom: float
    match: float  # from 0 to 1: how much of the two views' edges then coincide

    def __str__(self) -> str:
        if self.match < _TRUSTED_MATCH:
            return "too little in common to tell"
        return (
            f"{abs(self.right_px):.0f} px {'right' if self.right_px >= 0 else 'left'}, "
            f"{abs(self.down_px):.0f} px {'down' if self.down_px >= 0 else 'up'}, "
            f"turned {self.clockwise_deg:+.1f} deg, zoom {self.zoom - 1:+.0%}"
        )


def _edges(grey: np.ndarray) -> np.ndarray:
    """Complex: twice an edge's angle, so light-to-dark matches dark-to-light; length up to 1."""
    gradient = cv2.Sobel(grey, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(grey, cv2.CV_32F, 0, 1)
    return gradient**2 / (abs(gradient) ** 2 + 40**2)


def measure(reference: np.ndarray, live: np.ndarray) -> Offset:
    """Both are (height, width, 3) uint8. Finds turns up to 12 degrees and zooms up to 12%."""
    shrink = reference.shape[1] / _WORK_WIDTH
    size = (_WORK_WIDTH, round(reference.shape[0] / shrink))
    fixed, moving = (
        cv2.GaussianBlur(
            cv2.resize(each.mean(-1, np.float32), size, interpolation=cv2.INTER_AREA), (0, 0), 0.8
        )
        for each in (reference, live)
    )
    seen, padded = _edges(moving), (size[1] * 3 // 2, size[0] * 3 // 2)
    spectrum, centre = fft.fft2(seen, padded), ((size[0] - 1) / 2, (size[1] - 1) / 2)

    def fit(turn_deg: float, zoom: float) -> Offset:
        matrix = cv2.getRotationMatrix2D(centre, -turn_deg, zoom)
        expected = _edges(cv2.warpAffine(fixed, matrix, size, borderMode=cv2.BORDER_REPLICATE))
        scores = fft.fftshift(fft.ifft2(spectrum * fft.fft2(expected, padded).conj()).real)
        down, right = np.array(np.unravel_index(scores.argmax(), padded)) - np.array(padded) // 2
        match = scores.max() / (np.linalg.norm(seen) * np.linalg.norm(expected) + 1e-6)
        return Offset(right * shrink, down * shrink, turn_deg, zoom, float(match))

    def best(turns_deg: Iterable[float], zooms: Iterable[float]) -> Offset:
        return max(
            itertools.starmap(fit, itertools.product(turns_deg, zooms)), key=lambda o: o.match
        )

    rough = best(np.linspace(-12, 12, 13), np.linspace(0.88, 1.12, 7))
    return best(
        rough.clockwise_deg + np.linspace(-1, 1, 5), rough.zoom + np.linspace(-0.02, 0.02, 5)
    )


def overlay(
    references: Sequence[np.ndarray], views: Sequence[np.ndarray], captions: Sequence[str]
) -> np.ndarray:
    """Each view blended half and half with its reference, side by side, with a line under each."""
    tiles = []
    for reference, view, caption in zip(references, views, captions, strict=True):
        size = (round(480 * reference.shape[1] / reference.shape[0]), 480)
        blend = cv2.addWeighted(cv2.resize(reference, size), 0.5, cv2.resize(view, size), 0.5, 0)
        tile = np.pad(blend, ((0, 32), (0, 0), (0, 0)))
        cv2.putText(
            tile, caption, (8, 502), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA
        )
        tiles.append(tile)
    return np.hstack(tiles)
