"""The one path from a camera frame to the network's input, for training and serving alike."""

import functools

import cv2
import numpy as np
from PIL import Image
from scipy import sparse

_MIN_QUARTERED_RATIO = 8  # leaves the filter enough pixels to give the same picture
_MIN_SPARSE_RATIO = 4
_PAPER_SIZE = (224, 224)  # Pillow gives exactly the pixels that the paper's checkpoints expect


def letterbox(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Fit a (height, width, 3) uint8 frame, undistorted, mid-way on a black canvas of `size`."""
    canvas = np.zeros((*size, 3), np.uint8)
    region = canvas[compute_letterbox_region(frame.shape, size)]
    if is_quartered(frame.shape, size):
        for _ in range(2):  # OpenCV halves with SIMD
            frame = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    height, width, _ = region.shape
    if size != _PAPER_SIZE and _compute_ratio(frame.shape, size) >= _MIN_SPARSE_RATIO:
        region[:] = _resize_with_sparse_filters(frame, height, width)
    else:
        resized = Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR)
        region[:] = np.asarray(resized)
    return canvas


def compute_letterbox_region(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[slice, slice]:
    """Return the rows and columns that a frame of `shape` fills in a canvas of `size`."""
    ratio = _compute_ratio(shape, size)
    height, width = (max(1, int(side / ratio)) for side in shape[:2])
    top = (size[0] - height) // 2
    left = (size[1] - width) // 2
    return slice(top, top + height), slice(left, left + width)


def is_quartered(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Whether a frame of `shape` is halved twice before it is filtered down to `size`."""
    return _compute_ratio(shape, size) >= _MIN_QUARTERED_RATIO and min(shape[:2]) >= 4


def _compute_ratio(shape: tuple[int, ...], size: tuple[int, int]) -> float:
    return max(shape[0] / size[0], shape[1] / size[1])


def _resize_with_sparse_filters(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pillow's bilinear resize to within one grey level, in a third of its time."""
    pixels = frame.astype(np.float32)
    for length in (height, width):
        rows = _build_triangle_filter(len(pixels), length) @ pixels.reshape(len(pixels), -1)
        pixels = cv2.transpose(rows.reshape(length, -1, 3))
    return cv2.convertScaleAbs(pixels)  # rounds to uint8


@functools.lru_cache(16)
def _build_triangle_filter(input_length: int, output_length: int) -> sparse.csr_array:
    """Return (output_length, input_length) weights. Each row sums to 1."""
    ratio = input_length / output_length
    centres = (np.arange(output_length)[:, None] + 0.5) * ratio
    distances = abs(np.arange(input_length) + 0.5 - centres)
    weights = (1 - distances / max(ratio, 1)).clip(0)
    return sparse.csr_array(weights / weights.sum(1, keepdims=True), dtype=np.float32)
