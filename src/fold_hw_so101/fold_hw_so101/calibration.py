"""Compares calibrated joint ranges with the SO-101's mechanical ones.

A joint's zero is the middle of its calibrated range, so a wrong range means a wrong zero.
"""

from collections.abc import Mapping

import numpy as np
from lerobot.motors import MotorCalibration

from fold_core.arm import LINKS

DEGREES_PER_TICK = 360 / 4095

_MAX_TICK = 4095
_MECHANICAL_RANGES_DEG = {link.joint: np.degrees(np.ptp(link.limits_rad)) for link in LINKS}
_RANGE_TOLERANCE_DEG = 45  # printed end stops, cables and a leader's trigger all vary
_FULL_TURN_JOINT = "wrist_roll"  # lerobot-calibrate assigns it the whole encoder


def find_impossible_ranges(calibration: Mapping[str, MotorCalibration]) -> list[str]:
    """Describe each joint of one arm whose range no SO-101 can have."""
    problems = []
    for joint, servo in calibration.items():
        max_range_deg = _MECHANICAL_RANGES_DEG[joint] + _RANGE_TOLERANCE_DEG
        if not 0 <= servo.range_min < servo.range_max <= _MAX_TICK:
            problems.append(
                f"{joint} has range_min={servo.range_min} and range_max={servo.range_max}, "
                f"which must increase within 0 to {_MAX_TICK}"
            )
        elif joint != _FULL_TURN_JOINT and _compute_range_deg(servo) > max_range_deg:
            problems.append(
                f"{_describe_range(joint, servo)}: its sweep crossed the encoder's zero. Hold it "
                "at the middle of its range at the first prompt"
            )
    return problems


def find_incomplete_ranges(calibration: Mapping[str, MotorCalibration]) -> list[str]:
    """Describe each joint of one arm whose range is much smaller than the mechanical one."""
    return [
        f"{_describe_range(joint, servo)}: move it to both end stops while calibrating"
        for joint, servo in calibration.items()
        if _compute_range_deg(servo) < _MECHANICAL_RANGES_DEG[joint] - _RANGE_TOLERANCE_DEG
    ]


def _compute_range_deg(servo: MotorCalibration) -> float:
    return (servo.range_max - servo.range_min) * DEGREES_PER_TICK


def _describe_range(joint: str, servo: MotorCalibration) -> str:
    return (
        f"{joint} is calibrated over {_compute_range_deg(servo):.0f} degrees, but an SO-101's "
        f"turns about {_MECHANICAL_RANGES_DEG[joint]:.0f}"
    )
