"""What a cheap camera does to its frames at the level `wild`: blur, exposure drift and noise."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

MAX_BLUR_PX = 1.2  # the Gaussian's sigma, in a frame of _REFERENCE_WIDTH_PX
MAX_NOISE = 8.0  # the standard deviation, in levels of 255
MAX_EXPOSURE_DRIFT = 0.25

_REFERENCE_WIDTH_PX = 256
_DRIFT_PERIODS_S = 3, 10


@dataclass(frozen=True)
class Sensor:
    blur_px: float
    noise: float
    drift_amplitude: float
    drift_period_s: float
    drift_phase_rad: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        return cls(
            blur_px=rng.uniform(0.1, MAX_BLUR_PX),
            noise=rng.uniform(0, MAX_NOISE),
            drift_amplitude=rng.uniform(0, MAX_EXPOSURE_DRIFT),
            drift_period_s=rng.uniform(*_DRIFT_PERIODS_S),
            drift_phase_rad=rng.uniform(0, 2 * np.pi),
        )

    def compute_exposure(self, time_s: float) -> float:
        """Return the gain on every pixel."""
        phase_rad = 2 * np.pi * time_s / self.drift_period_s + self.drift_phase_rad
        return float(1 + self.drift_amplitude * np.sin(phase_rad))

    def degrade_frame(
        self, frame: np.ndarray, time_s: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a new (height, width, 3) uint8 frame."""
        sigma_px = self.blur_px * frame.shape[1] / _REFERENCE_WIDTH_PX
        blurred = cv2.GaussianBlur(frame, (0, 0), sigma_px)
        # Uniform bytes cost a tenth of Gaussian floats, and resizing averages them anyway.
        uniform = np.frombuffer(rng.bytes(frame.size), np.uint8).reshape(frame.shape)
        scale = self.noise * 12**0.5 / 256
        exposure = self.compute_exposure(time_s)
        return cv2.addWeighted(blurred, exposure, uniform, scale, -127.5 * scale)
