"""`replay.json`: what a policy commands on an episode's observations, beside what was recorded."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fold_core.episode import Episode
from fold_core.robot import JOINTS


def compare(
    episode: Episode, commands_rad: np.ndarray, success: Mapping[int, float]
) -> dict[str, Any]:
    """`commands_rad` is (T, 12), and `success` holds the new predictions by tick."""
    differences_rad = abs(commands_rad - episode.actions_rad)
    drove = {"policy": ~episode.intervention, "operator": episode.intervention}
    return {
        "format_version": 1,
        "by_driver": {
            driver: {
                "ticks": len(rows),
                "mean_difference_rad": rows.mean(),
                "largest_difference_rad": rows.max(),
                "by_joint_rad": dict(zip(JOINTS, rows.mean(axis=0).tolist(), strict=True)),
            }
            for driver, ticks in drove.items()
            if len(rows := differences_rad[ticks & ~episode.held])
        },
        "predicted_success": [
            {
                "tick": tick,
                "recorded": _known(episode.predictions[tick, 0]),
                "replayed": _known(new),
            }
            for tick, new in sorted(success.items())
        ],
        "commands_rad": commands_rad.tolist(),
    }


def _known(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
